"""`survcli select-architecture` takes the steps of `train`, and chooses the architecture on Vl as it fits."""

from typing import Any

from survcli.commands.train import Train
from survcli.config.load import NUMBERS, Config
from survcli.evaluation.section import Results
from survcli.selection.grid import Grid
from survcli.selection.random_search import Search
from survcli.selection.space import searchable
from survcli.selection.study import Selection


class SelectArchitecture(Train):
    """Fits by the method in the `select` section of the config."""

    name = "select-architecture"

    def title(self, config: Config, results: Results) -> str:
        return f"Choice of architecture. {super().title(config, results)}"

    def selection(self, config: Config) -> Selection:
        return config.select

    def ignores(self, key: str, config: Config) -> bool:
        """Return whether the key is `model.restarts` or `model.folds`, and the search has no counterpart of it."""
        select, name = config.select, NUMBERS.get(key)
        has_own_way = config.model.trains_as_population and isinstance(select, Grid | Search)
        return has_own_way and name is not None and not hasattr(select, name)

    def chosen(self, config: Config, results: Results) -> dict[str, Any]:
        configured, choice = searchable(config.model, config.recipe), results.metrics.get("selection", {})
        found = {key: value for key, value in choice.items() if key in configured}
        if results.predictor and type(estimator := results.predictor.model.estimator) is type(config.model):
            found |= {f"model.{key}": value for key, value in estimator.model_dump().items()}
        # These models keep the settings that they were given, whatever they then chose.
        found |= {f"model.{name}": choice[name] for name in ("sigma", "clusters") if name in choice}
        return {key: value for key, value in found.items() if value != configured[key]}
