"""Writing results into a run folder, and reading those of a finished run."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from survcli.arrays import LARGE_COHORT
from survcli.console import LONG_FILE, progress, warn
from survcli.data.roles import ROLES
from survcli.data.table.predictions import tested_once
from survcli.data.table.reader import Reader
from survcli.data.table.reported import SUBGROUP
from survcli.data.table.spreadsheet import read_csv, write_csv
from survcli.errors import InputError, damaged, listing
from survcli.evaluation.predictors.base import Predictor
from survcli.evaluation.section import Results, Section
from survcli.findings import Finding
from survcli.process import meanwhile
from survcli.report.latex import latex
from survcli.report.outline import Outline
from survcli.report.tables import PLAIN, displays
from survcli.report.tripod import FILES, checklist
from survcli.report.wording import Wording
from survcli.store.folder import Status, StoredRun
from survcli.store.formats import read_json, write_json
from survcli.store.saved_model import load_model, save_model

TEXT_COLUMNS = (
    "id",
    "stratum",
    "site",
    "competing",
    "treatment",
    "recommended",
    "covariates",
    "term",
    "covariate",
    "column",
    "panel",
    "by_time",
    *("level", "other_covariate", "reference_value", "lowest_risk_at", "highest_risk_at"),
)


def write_results(
    folder: Path, title: str, results: Results, wording: Wording = PLAIN, with_word: bool = False
) -> None:
    """Write the model first and the report last, so that a fault in showing the results cannot cost the fit."""
    from survcli.report.calculator import write_calculator  # `predict` reads run folders, and draws nothing
    from survcli.report.page import render_page

    if results.predictor is not None and results.layout is not None:
        save_model(folder / "model", results.predictor, results.layout)
    is_long = results.predictions is not None and len(results.predictions) >= LARGE_COHORT
    with (
        progress("Writing the results", 2, is_long) as advance,
        meanwhile(partial(_write_rows, folder, results), is_long),
    ):
        write_json(folder / "metrics.json", dict(results.metrics))
        write_tables(folder, results.tables, wording)
        write_figures(folder, results.figures, wording)
        advance(1)
    if results.heatmaps is not None:
        from survcli.report.heatmaps import write_heatmaps

        write_heatmaps(folder / "heatmaps", results.heatmaps)
    write_calculator(folder, title, results, wording)
    outline = Outline.of(results, wording)
    tripod = checklist(results, outline, [name for name in FILES if (folder / name).exists()])
    if with_word:
        from survcli.report.word import write_word

        write_word(folder / "tables.docx", title, outline, tripod)
    (folder / "report.html").write_text(render_page(title, results, outline, tripod, folder), encoding="utf-8")


def _write_rows(folder: Path, results: Results) -> None:
    for name in ("predictions", "training_patients"):
        if (rows := getattr(results, name)) is not None:
            write_csv(rows, folder / f"{name}.csv")


def write_figures(folder: Path, figures: Mapping[str, pd.DataFrame], wording: Wording) -> None:
    """Write each figure as PNG and PDF, and its points as CSV. Warn of the characters that no font has."""
    from survcli.report.figures import save_figure
    from survcli.report.fonts import style_for

    undrawable = set[str]()
    for name, points in figures.items():
        (folder / "figures").mkdir(exist_ok=True)
        write_csv(points, folder / f"figures/{name}.csv")
        labelled = wording.labelled(points)
        fonts, lacking = style_for(labelled)
        save_figure(name, labelled, wording.time_unit, folder / "figures", fonts)
        undrawable |= lacking
    if undrawable:
        warn(
            f"Warning: no font on this machine has {listing(sorted(undrawable), 3)}, so the figures show boxes. "
            f"Install one, such as Noto Sans for that script, and draw them again: survcli evaluate {folder}"
        )


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame], wording: Wording = PLAIN) -> None:
    """Write each table as CSV, Markdown and LaTeX."""
    (folder / "tables").mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_csv(table, folder / f"tables/{name}.csv")
        shown = displays(name, table, wording)
        (folder / f"tables/{name}.md").write_text("\n".join(each.markdown() for each in shown), encoding="utf-8")
        (folder / f"tables/{name}.tex").write_text("\n".join(map(latex, shown)), encoding="utf-8")


def check_whole(predictions: Path) -> None:
    """Refuse a run's predictions.csv unless it has every row that its metrics.json counts."""
    metrics, content = read_json(predictions.with_name("metrics.json")), predictions.read_bytes()
    if not content.endswith(b"\n"):
        raise damaged(predictions, "it is cut short")
    table = pd.read_csv(
        predictions, usecols=lambda name: name in ("id", "time", "split", "fold"), dtype=str, keep_default_na=False
    )
    if "split" not in table:
        raise damaged(predictions, "it has no column called split")
    if "id" in table:
        table = table[tested_once(table)]
    # A run may keep only its test rows, as a cross-validation does.
    has_only_test = "fold" in table or 0 < len(table) == _rows_scored(metrics, "test")
    for role in ["test"] if has_only_test else ROLES:
        found, scored = int((table["split"] == role).sum()), _rows_scored(metrics, role)
        if found != scored:
            raise damaged(predictions, f"it has {found:,} {role} rows, but the run scored {scored:,}")


def _rows_scored(metrics: dict[str, Any], role: str) -> int:
    return (metrics.get(role) or {}).get("n", 0)


class FinishedRun(StoredRun):
    """A finished run reads its results from its folder, and refuses any that are missing or cut short."""

    @classmethod
    def open(cls, folder: Path) -> "FinishedRun":
        run = StoredRun.open(folder)
        if run.status is not Status.FINISHED:
            raise InputError(
                f"the run in {folder} did not finish: its status is {run.status}.\n"
                f"See survcli runs, or continue it: survcli resume {folder}"
            )
        return cls(folder, run.record)

    def predictions(self) -> pd.DataFrame:
        path = self._part("predictions.csv")
        with progress("Reading the stored predictions", 2, path.stat().st_size > LONG_FILE) as advance:
            check_whole(path)
            advance(1)
            names = pd.read_csv(path, nrows=0).columns
            labels = [name for name in names if name in ("target", "predicted") or name.startswith(("y_", SUBGROUP))]
            return read_csv(path, (*TEXT_COLUMNS, *labels))

    def training_patients(self) -> pd.DataFrame:
        path = self._part("training_patients.csv")
        content, metrics = path.read_bytes(), self.metrics()
        trained_on = _rows_scored(metrics, "train") + _rows_scored(metrics, "val")
        if not content.endswith(b"\n") or content.count(b"\n") <= trained_on:
            raise damaged(path, "it is cut short")
        return read_csv(path, TEXT_COLUMNS)

    def metrics(self) -> dict[str, Any]:
        return read_json(self._part("metrics.json"))

    def model(self) -> tuple[Predictor, Reader]:
        return load_model(self._part("model"))

    def findings(self) -> list[Finding]:
        return [Finding.from_stored(each) for each in self.record["findings"]]

    def section(self) -> Section:
        """Return what the run reported, apart from its heatmaps."""
        methods, scoring_methods, origins = (self.record[key] for key in ("methods", "scoring_methods", "origins"))
        contents = self.metrics(), self.tables(), self.tables("figures")
        return Section(self.findings(), methods, scoring_methods, *contents, origins=origins)

    def warnings(self) -> list[str]:
        """Return the serious findings about the training data, which everyone who applies the model must see."""
        return [f"About the model's training data: {text}" for text in self.record.get("alerts", [])]

    def tables(self, kind: str = "tables") -> dict[str, pd.DataFrame]:
        """Return the tables by name, or with `kind="figures"` the points of the figures."""
        files = sorted((self.folder / kind).glob("*.csv"))
        return {file.stem: read_csv(file, TEXT_COLUMNS, all_text=file.stem in ("cohort", "profiles")) for file in files}

    def _part(self, name: str) -> Path:
        if not (self.folder / name).exists():
            inner = listing(part.parent for part in sorted(self.folder.glob(f"*/{name}")))
            cure = "a folder that train or select-architecture wrote."
            if inner:
                cure = f"one of the runs inside it: {inner}"
            raise InputError(f"{self.folder} has no {name}.\nGive {cure}")
        return self.folder / name
