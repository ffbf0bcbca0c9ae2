"""These are the seven data sets of the DeepSurv paper (Katzman et al. 2018), with its splits."""

import hashlib
import logging
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.cohort import Cohort, Remarks
from survcli.console import say
from survcli.data.source import Source
from survcli.data.table.layout import TimeUnit
from survcli.data.table.reader import Reader
from survcli.errors import InputError, suggestion
from survcli.outcomes import Outcome

DOWNLOADS = Path("data/downloads")
PARTS = ("train", "valid", "test")


class Published(Source):
    """This is one of the data sets. Its files name no covariate, so they are x0, x1, ... in the files' order."""

    file: str  # as <set>/<file> below `url`
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    url: str
    root: str | None
    time_unit: TimeUnit | None
    treatment: str | None

    @property
    def label(self) -> str:
        return f"DeepSurv's {Path(self.file).parent} data"

    @property
    def layout(self) -> Reader:
        return Reader(time="time", event="event", time_unit=self.time_unit, treatment=self.treatment)

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        parts = {name: part for name, part in self.arrays().items() if name in PARTS}
        x, time, event = (np.concatenate([part[key] for part in parts.values()]).astype(float) for key in "xte")
        covariates = self.covariates(x)
        if split_column == "split":
            covariates["split"] = pd.Categorical(np.repeat(list(parts), [len(part["t"]) for part in parts.values()]))
        return Cohort(
            pd.RangeIndex(1, len(x) + 1).astype(str), covariates, Outcome(time, event == 1), treatment=self.treatment
        )

    def covariates(self, x: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(x, dtype=float).add_prefix("x")
        if self.treatment is not None:
            if self.treatment not in frame:
                raise InputError(f"there is no column {self.treatment}.\n{suggestion(self.treatment, frame)}")
            frame[self.treatment] = pd.Categorical(frame[self.treatment].map("{:g}".format))
        return frame

    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """Return x, t and e of each part. The simulations also have the true log hazard `hr`, and a part `viz`."""
        import h5py

        with h5py.File(self._download() if self.root is None else self._find(Path(self.root))) as file:
            names = [name for name in (*PARTS, "viz") if name in file]
            return {name: {key: array[:] for key, array in file[name].items()} for name in names}

    def _find(self, root: Path) -> Path:
        name = Path(self.file).name
        for path in (root.expanduser() / name, root.expanduser() / self.file):
            if path.is_file():
                if hashlib.sha256(path.read_bytes()).hexdigest() != self.sha256:
                    raise InputError(f"{path} has the wrong checksum.\nFetch it again from {self.url}/{self.file}")
                return path
        raise InputError(f"data.root={root} has no {name}.\nPut it there, or leave data.root out to download it.")

    def _download(self) -> Path:
        import pooch

        pooch.get_logger().setLevel(logging.ERROR)
        name, url = Path(self.file).name, f"{self.url}/{self.file}"
        if not (DOWNLOADS / name).exists():
            say(f"Downloading {url}")
        try:
            return Path(pooch.retrieve(url, f"sha256:{self.sha256}", name, DOWNLOADS))
        except (OSError, ValueError) as error:
            cause = "it has the wrong checksum" if "SHA256" in str(error) else type(error).__name__
            raise InputError(
                f"{url} could not be downloaded: {cause}.\n"
                "Fetch it some other way, and add data.root= with the folder that holds it."
            ) from error
