"""An unfinished run continues with the config, the data and the working folder that it started with."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from survcli.config.load import Config, Request, load_config
from survcli.errors import InputError
from survcli.store.folder import StoredRun
from survcli.store.preparation import Preparation, prepare
from survcli.version import __version__


def stored_config(run: StoredRun, launcher_overrides: dict[str, str] | None = None) -> Config:
    """Load the run's config.yaml, and refuse it if it has been edited."""
    config = load_config(Request("train", launcher_overrides or {}, config_file=run.folder / "config.yaml"))
    run.check_config()
    return config


def check_version(run: StoredRun) -> None:
    if (version := run.record["versions"]["survcli"]) != __version__:
        raise InputError(f"survcli {version} started this run.\nResume it with that version.")


def prepare_unchanged(run: StoredRun, config: Config) -> Preparation:
    """Prepare the run's data. Refuse if the data or survcli's version has changed, which its checkpoints rely on."""
    check_version(run)
    data = prepare(config)
    if run.record["data_fingerprint"] not in (None, data.fingerprint):
        raise InputError(
            f"{config.data.label} has changed since this run was started.\nPut it back, or start a new run."
        )
    return data


@contextmanager
def in_working_folder(run: StoredRun) -> Iterator[None]:
    """Work in the folder where the run was started, if that still exists.

    Only a run that is resumed from another folder changes directory. Its config's paths cannot be made absolute
    instead, because they are part of the data's fingerprint, and a plug-in may have paths that survcli cannot see.
    """
    started_in = Path(run.resume_record()["working_folder"])
    if started_in.is_dir() and started_in != Path.cwd():
        run.folder = run.folder.absolute()
        with chdir(started_in):
            yield
    else:
        yield
