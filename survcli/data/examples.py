"""The example tables are WHAS500, a simulation, scikit-learn's, and those of the DeepSurv paper."""

import hashlib
import logging
import re
from importlib.metadata import distribution, version
from io import StringIO
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks
from survcli.console import say
from survcli.data.source import Source
from survcli.data.table.read.files import digest_of
from survcli.data.table.reader import Reader
from survcli.errors import InputError, damaged, suggestion
from survcli.outcomes import Outcome, Targets
from survcli.time_units import TimeUnit

VARIABLES = 13
BASE_RATE = 0.15  # per year
FOLLOW_UP = (2.0, 12.0)  # years

DOWNLOADS = Path("data/downloads")
PARTS = ("train", "valid", "test")


class Whas500(Source):
    """500 heart-attack patients of the Worcester study (Hosmer, Lemeshow and May 2008)."""

    @property
    def label(self) -> str:
        return "WHAS500"

    @property
    def layout(self) -> Reader:
        return Reader(time="lenfol", event="fstat", time_unit="days")

    def fingerprint(self) -> str:
        return f"scikit-survival {version('scikit-survival')}"

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        table = _whas500_table()
        remarks.left_out["los"] = "is the length of stay, which is not known at admission"
        return Cohort(
            ids=pd.RangeIndex(1, len(table) + 1).astype(str),
            covariates=table.drop(columns=["los", "lenfol", "fstat"]),
            observed=Outcome(table["lenfol"].to_numpy(copy=True), table["fstat"].to_numpy(bool)),
        )


def _whas500_table() -> pd.DataFrame:
    """Read the ARFF file that scikit-survival ships. Its own loader would import scikit-learn, which takes a second."""
    file = distribution("scikit-survival").locate_file("sksurv/datasets/data/whas500.arff")
    header, rows = file.read_text().split("@DATA")
    names = re.findall(r"@ATTRIBUTE\s+(\w+)", header)
    return pd.read_csv(StringIO(rows), names=names, dtype=float)


class Trial(Source):
    """One of the clinical trials that scikit-survival ships."""

    dataset: Literal["aids", "gbsg2", "veterans_lung_cancer"]

    @property
    def label(self) -> str:
        return f"scikit-survival's {self.dataset.replace('_', ' ')} data"

    @property
    def layout(self) -> Reader:
        return Reader(time="time", event="event", time_unit="days")

    def fingerprint(self) -> str:
        return f"scikit-survival {version('scikit-survival')}"

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        from sksurv import datasets

        covariates, outcome = getattr(datasets, f"load_{self.dataset}")()
        event, time = (outcome[name].copy() for name in outcome.dtype.names)
        return Cohort(pd.RangeIndex(1, len(time) + 1).astype(str), covariates, Outcome(time, event))


class BurkCohort(Source):
    """One of Burk et al.'s cohorts. It is not audited, so a model gets the rows and columns that theirs had."""

    path: str

    @property
    def label(self) -> str:
        return Path(self.path).name

    @property
    def layout(self) -> Reader:
        return Reader(time="time", event="status")

    def fingerprint(self) -> str:
        return digest_of(self.path)

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        table = read_published(Path(self.path), ["time", "status", "fold"])
        outcome = Outcome(table.pop("time").to_numpy(float), table.pop("status").to_numpy() == 1)
        if split_column != "fold":
            del table["fold"]
        kinds = {column: float if pd.api.types.is_numeric_dtype(table[column]) else "category" for column in table}
        return Cohort(table.index.astype(str), table.astype(kinds), outcome)


def read_published(path: Path, needed: list[str]) -> pd.DataFrame:
    """Read a paper's CSV file, which must have these columns."""
    try:
        table = pd.read_csv(path)
    except (ValueError, OSError, EOFError) as error:
        raise damaged(path, str(error)) from error
    if lacking := [name for name in needed if name not in table]:
        raise damaged(path, f"it has no column called {lacking[0]}")
    return table


def true_log_hazard(z: Floats) -> Floats:
    """Return the sum of two linear effects, an interaction and a U shape. The other eight variables are noise."""
    linear = 0.5 * z[:, 0] - 0.4 * z[:, 1]
    return np.log(BASE_RATE) + linear + z[:, 2] * z[:, 3] + 1.5 * (np.abs(z[:, 4]) - np.sqrt(2 / np.pi))


class Simulated(Source):
    """A cohort of the paper's shape, whose hazard is known and not linear."""

    patients: Annotated[int, Field(ge=20, le=5_000_000)]
    seed: NonNegativeInt

    @property
    def label(self) -> str:
        return "a simulated cohort"

    @property
    def layout(self) -> Reader:
        return Reader(time="time", event="event", time_unit="years")

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        rng = np.random.default_rng(self.seed)
        z = rng.standard_normal((self.patients, VARIABLES))
        failure = rng.exponential(np.exp(-true_log_hazard(z)))
        censoring = rng.uniform(*FOLLOW_UP, self.patients)
        return Cohort(
            ids=pd.RangeIndex(1, self.patients + 1).astype(str),
            covariates=pd.DataFrame(z, columns=[f"z{number}" for number in range(1, VARIABLES + 1)]),
            observed=Outcome(np.minimum(failure, censoring), failure <= censoring),
        )


class Toy(Source):
    """One of scikit-learn's small data sets, which have a class or a number to predict."""

    dataset: Literal["breast_cancer", "diabetes", "iris", "wine"]

    @property
    def label(self) -> str:
        return f"scikit-learn's {self.dataset.replace('_', ' ')} data"

    @property
    def layout(self) -> Reader:
        return Reader(target=("target",))

    @property
    def offers(self) -> set[str]:
        return {"target"}

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        from sklearn import datasets

        unscaled = {"scaled": False} if self.dataset == "diabetes" else {}
        found = getattr(datasets, f"load_{self.dataset}")(as_frame=True, **unscaled)
        target = pd.Categorical(found.target_names[found.target]) if "target_names" in found else 1.0 * found.target
        ids = pd.RangeIndex(1, len(target) + 1).astype(str)
        return Cohort(ids, found.data.astype(float), Targets(pd.DataFrame({"target": target})))


class Published(Source):
    """One of the seven data sets of the DeepSurv paper (Katzman et al. 2018), with its splits.

    Its files name no covariate, so they are x0, x1, ... in the files' order.
    """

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
