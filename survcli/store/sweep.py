"""A sweep's folder holds a numbered folder for each run, and one table of them all."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from survcli.data.table.spreadsheet import write_csv
from survcli.files import replacing
from survcli.store.folder import Status, StoredRun, claim_folder
from survcli.store.formats import read_json, write_json
from survcli.store.listing import headline


@dataclass(frozen=True)
class Sweep:
    folder: Path

    @classmethod
    def claim(cls, command: str, out: Path | None, overrides: list[dict[str, str]]) -> "Sweep":
        swept = [key for key in overrides[0] if len({each[key] for each in overrides}) > 1]
        sweep = cls(claim_folder(f"{command}-sweep", out))
        write_json(sweep.folder / "sweep.json", {"runs": [{key: each[key] for key in swept} for each in overrides]})
        return sweep

    @classmethod
    def at(cls, folder: Path) -> "Sweep | None":
        return cls(folder) if (folder / "sweep.json").is_file() else None

    def settings(self) -> list[dict[str, str]]:
        """Return each run's values of the keys that are swept."""
        return read_json(self.folder / "sweep.json")["runs"]

    def runs(self) -> list[StoredRun]:
        folders = (self.folder / str(number) for number in range(len(self.settings())))
        return [StoredRun.open(folder) for folder in folders if (folder / "run.json").exists()]

    def table(self) -> pd.DataFrame:
        """Return a row for each run, ranked on the validation set if they all have the same one."""
        settings, runs = self.settings(), self.runs()
        rows = [
            {"run": run.folder.name, **settings[int(run.folder.name)], "status": run.status, **headline(run)}
            for run in runs
        ]
        table = pd.DataFrame(rows).astype({"val": float, "test": float})
        validated_on = {run.record.get("val_digest") for run in runs if run.status is Status.FINISHED}
        if len(validated_on) > 1 or table["metric"].nunique() != 1 or table["val"].isna().all():
            return table
        table.insert(0, "rank", table["val"].rank(method="min", ascending=False).astype("Int64"))
        return table.sort_values("rank", kind="stable", ignore_index=True)

    def write(self, table: pd.DataFrame) -> None:
        with replacing(self.folder / "sweep.csv") as partial:
            write_csv(table, partial)


def write_ended_sweeps(runs: Sequence[StoredRun]) -> dict[Path, pd.DataFrame]:
    """Write the table of each sweep among the runs that has ended, and return the tables by folder."""
    tables = {}
    for folder in dict.fromkeys(run.folder.parent for run in runs):
        sweep = Sweep.at(folder)
        if sweep and all(run.status.has_ended for run in sweep.runs()):
            tables[folder] = sweep.table()
            with suppress(OSError):
                sweep.write(tables[folder])
    return tables
