"""`survcli select-architecture` takes the steps of `train`, and chooses the architecture on Vl as it fits."""

from survcli.commands.train import Train
from survcli.config.load import Config
from survcli.selection.study import Selection


class SelectArchitecture(Train):
    """This command fits by the method in the `select` section of the config."""

    name = "select-architecture"
    title = "Choice of architecture for {}"

    def selection(self, config: Config) -> Selection:
        return config.select

    def ignores(self, key: str, config: Config) -> bool:
        return key in config.select.chooses
