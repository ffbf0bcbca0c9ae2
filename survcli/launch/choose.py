"""The `launcher` section of the config chooses the launcher."""

from survcli.config.launcher import Slurm
from survcli.config.load import Config
from survcli.errors import InputError
from survcli.launch.base import Launcher
from survcli.launch.local import LocalLauncher
from survcli.launch.slurm import SlurmLauncher


def launcher_for(configs: list[Config], dry_run: bool) -> Launcher:
    """Return the launcher that the configs name, which must be the same in all of them."""
    settings = configs[0].launcher
    if dry_run and not isinstance(settings, Slurm):
        raise InputError("--dry-run shows the scripts of jobs, and there are none.\nAdd launcher=slurm.")
    resources = {(config.launcher, config.trainer.num_nodes) for config in configs}
    devices = {config.trainer.devices for config in configs}
    if len(resources) > 1 or (isinstance(settings, Slurm) and len(devices) > 1):
        raise InputError(
            "the runs of one array share their resources.\nDo not sweep launcher, its keys or the devices."
        )
    return SlurmLauncher(settings, dry_run) if isinstance(settings, Slurm) else LocalLauncher()
