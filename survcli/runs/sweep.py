"""A sweep's folder: a numbered folder for each run, and one table of them all."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from survcli.data.table.spreadsheet import write_csv
from survcli.files import replacing
from survcli.runs.folder import Run, claim_folder
from survcli.runs.formats import read_json, write_json
from survcli.runs.register import headline

OTHER_OUTCOMES = re.compile(r"split.*|data(\.(path|seed|patients|time|event|event_value|horizon|target|strata))?")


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
        """What sets each run apart."""
        return read_json(self.folder / "sweep.json")["runs"]

    def runs(self) -> list[Run]:
        folders = (self.folder / str(number) for number in range(len(self.settings())))
        return [Run.open(folder) for folder in folders if (folder / "run.json").exists()]

    def table(self) -> pd.DataFrame:
        """Ranked on Vl. Runs that have none, as under cross-validation, or not the same one, stay in their order."""
        settings = self.settings()
        rows = [
            {"run": run.folder.name, **settings[int(run.folder.name)], "status": run.status, **headline(run)}
            for run in self.runs()
        ]
        table = pd.DataFrame(rows).astype({"val": float, "test": float})
        if any(map(OTHER_OUTCOMES.fullmatch, settings[0])):
            return table
        return table.sort_values(["metric", "val"], ascending=False, kind="stable", ignore_index=True)

    def write(self, table: pd.DataFrame) -> None:
        with replacing(self.folder / "sweep.csv") as partial:
            write_csv(table, partial)
