"""A run's training/ folder records the losses of each fit as it goes, and when each fold began and ended.

The saved model's fits are recorded in training/ itself, and each fold's in training/fold-N/. Only one process writes
to each of those folders, even when the folds are separate jobs.
"""

import csv
import json
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from survcli.files import replacing

TRAINING = "training"
LOSSES = ("train_loss", "val_loss", "lr")
COLUMNS = ("fit", "epoch", "time", *LOSSES)
MAX_CURVES = 30  # a paper's run makes thousands of fits


@dataclass(frozen=True)
class Journal:
    """The record of one part of a study: the saved model, or a fold."""

    folder: Path
    has_folds: bool = False

    @classmethod
    def of(cls, run: Path, part: int = 0) -> "Journal":
        return cls(run / TRAINING / f"fold-{part}" if part else run / TRAINING)

    @classmethod
    def of_folds(cls, run: Path) -> dict[int, "Journal"]:
        """Return the journal of each fold that has begun, by its number."""
        numbers = (int(file.parent.name.removeprefix("fold-")) for file in run.glob(f"{TRAINING}/fold-*/part.json"))
        return {number: cls.of(run, number) for number in sorted(numbers)}

    def record(self) -> dict[str, Any]:
        """Return the names of the `fits`, and for a fold its `name` and the times at which it `began` and `ended`."""
        file = self.folder / "part.json"
        return json.loads(file.read_bytes()) if file.exists() else {"fits": []}

    def note_once(self, event: str, **details: str) -> None:
        """Record the time of an event, with any details. A run that is resumed keeps the first."""
        if event not in (record := self.record()):
            self._write(record | details | {event: time.time()})

    def number_of(self, fit: str) -> int:
        """Return the number, from 1, of the fit with this name. It keeps that number when it is resumed."""
        record = self.record()
        if fit not in record["fits"]:
            record["fits"].append(fit)
            self._write(record)
        return record["fits"].index(fit) + 1

    def append(self, fit: int, rows: list[dict[str, float]]) -> None:
        """Add rows of losses, each with its `epoch` and `time`."""
        if fit > MAX_CURVES:
            return
        with (self.folder / "losses.csv").open("a", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore", lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerows({"fit": fit} | row for row in rows)

    def losses(self) -> list[dict[str, float]]:
        """Return the rows that are whole. An epoch that a resumed fit repeated is given once."""
        file = self.folder / "losses.csv"
        lines = file.read_text().split("\n")[1:-1] if file.exists() else []
        rows: dict[tuple[str, ...], dict[str, float]] = {}
        for cells in csv.reader(lines):
            try:
                row = {name: float(cell) for name, cell in zip(COLUMNS, cells, strict=True) if cell}
            except ValueError:  # a kill cut this line short
                continue
            rows.setdefault(tuple(cells[:2]), row)
        return list(rows.values())

    def append_metrics(self, fit: int, epoch: int, metrics: dict[str, float]) -> None:
        """Add a line with whatever else was logged in an epoch, by the fit or by its callbacks."""
        if fit > MAX_CURVES:
            return
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"fit": fit, "epoch": epoch, "time": round(time.time(), 3), **metrics}) + "\n")

    def metrics(self) -> list[dict[str, float]]:
        """Return the lines of `append_metrics` that are whole. An epoch that a resumed fit repeated is given once."""
        file = self.folder / "metrics.jsonl"
        rows: dict[tuple[int, int], dict[str, float]] = {}
        for line in file.read_text().splitlines() if file.exists() else []:
            with suppress(ValueError):  # a kill cut this line short
                row = json.loads(line)
                rows[row["fit"], row["epoch"]] = row | rows.get((row["fit"], row["epoch"]), {})
        return list(rows.values())

    def _write(self, record: dict[str, Any]) -> None:
        with replacing(self.folder / "part.json") as partial:
            partial.write_text(json.dumps(record) + "\n")


_current = ContextVar[Journal | None]("journal", default=None)


def current() -> Journal | None:
    """Return the journal that a fit should write to now, which is None outside a run."""
    return _current.get()


def keeping(run: Path, has_folds: bool) -> AbstractContextManager[None]:
    """Record the block's fits in the run's folder. Without `has_folds`, as for a paper, they are all one part."""
    return _using(Journal(run.absolute() / TRAINING, has_folds))


def paused() -> AbstractContextManager[None]:
    """Record none of the block's fits, as for a benchmark's thousands."""
    return _using(None)


@contextmanager
def part(number: int, name: str) -> Iterator[None]:
    """Record the block as this part of the study, where 0 is the saved model and any other number is a fold."""
    whole = current()
    if not (number and whole and whole.has_folds):
        yield
        return
    fold = Journal.of(whole.folder.parent, number)
    fold.note_once("began", name=name)
    with _using(fold):
        yield
    fold.note_once("ended")


@contextmanager
def _using(journal: Journal | None) -> Iterator[None]:
    token = _current.set(journal)
    try:
        yield
    finally:
        _current.reset(token)
