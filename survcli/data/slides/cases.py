"""A table with one row per slide, and a folder of files, become a cohort with one row per case."""

import hashlib
import json
import os
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from survcli.cohort import Cohort, Remarks, SlideCohort
from survcli.console import say
from survcli.data.inputs import Inputs
from survcli.data.slides.finder import EMBEDDING_SUFFIXES, SLIDE_SUFFIXES, Finder
from survcli.data.slides.modalities import Modalities, asked_for, known_columns, note_lacking
from survcli.data.slides.origin import ANOTHER_ENCODER, ANOTHER_SCALE
from survcli.data.slides.slide import UnusableError
from survcli.data.table.audit.codes import code_questions
from survcli.data.table.audit.leaks import cohort_leaks
from survcli.data.table.audit.readings import without_leaks
from survcli.data.table.identifiers import barcodes_in, find_id_column, read_ids, read_patient_ids
from survcli.data.table.infer import given_roles, infer_schema, read_covariates, with_split_named
from survcli.data.table.layout import KeyedTable
from survcli.data.table.names import named_like_id
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.questions import Problems, with_all_problems
from survcli.data.table.read.files import Tabular
from survcli.data.table.read.frame import Frame
from survcli.data.table.reader import Reader
from survcli.data.table.reported import read_reported
from survcli.data.table.schema import Schema
from survcli.data.table.statuses import alert_to_ignored_deaths
from survcli.data.table.values import Values, filled_within, require_agreement
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Feature, Unknown

ROOT = Path("data/slides")
USABLE = "ok"
PICTURES = (".png", ".jpg", ".jpeg")
FAULTS_SHOWN = 20  # or a quarter as many, if no slide can be used
CURES = {
    "no resolution": "For a slide without a resolution, put its microns per pixel in a column and name that in "
    "data.slide_mpp.",
    "several files": "If the folder holds several encoders or tools' files, give data.folder the folder of one.",
    "too coarse": "For a slide that is too coarse, raise data.mpp.",
    "blurred": "A blurred slide can be scanned again, or used as it is with data.artefacts=keep.",
    ANOTHER_ENCODER: "Embed every slide with one encoder. If you know that it was one, add data.same_encoder=true.",
    ANOTHER_SCALE: "Embed every slide at one magnification and patch size, or accept this with data.same_encoder=true.",
}


class CaseReader(Reader):
    """Reads slides. Its listings are DataFrames with a row for each slide: its `slide`, `case` and any `mpp`."""

    kind = "slides"
    supports = frozenset({Feature.COMPETING, Feature.WEIGHTS})
    suffixes: ClassVar[tuple[str, ...]]

    folder: str
    slide: str | None
    clinical: tuple[str, ...]
    unusable: Literal["refuse", "skip"]

    @model_validator(mode="after")
    def _has_only_its_own_keys(self) -> Self:
        self.require("slide" if not self.id else "id")
        if idle := [key for key in ("treatment", "target") if getattr(self, key)]:
            raise InputError(f"data.{idle[0]} has no meaning for slides.\nList the clinical columns in data.clinical.")
        return self

    @property
    def trained_modalities(self) -> Modalities:
        """Return the columns that a fitted joint model takes. A model of the image alone has none."""
        return self.schema_.modalities if self.schema_ else {}

    @abstractmethod
    def examine(self, file: Path, row: Any) -> dict[str, Any]:
        """Return a slide's `file` for the model, its `patches` and what else is known, or raise `UnusableError`."""

    def make(self, listed: pd.DataFrame, finder: Finder) -> None:
        """Do any slow work that `examine` needs."""

    def remark_on(self, survey: pd.DataFrame, remarks: Remarks) -> None:
        """Say what the user should know of the slides that can be used."""

    def learned(self, survey: pd.DataFrame) -> Schema:
        """Return what the model keeps of its training slides, to check new ones against."""
        return Schema()

    @property
    def where_to_look(self) -> str:
        """Return a sentence on what `make` leaves for the user to check."""
        return ""

    @property
    def mpp_column(self) -> str | None:
        """Return the column that states each slide's resolution."""
        return None

    def stated_mpp(self, values: Values) -> np.ndarray:
        if self.mpp_column is None:
            return np.full(len(values.frame), np.nan)
        return values.numbers(values.frame.find(self.mpp_column, "data.slide_mpp; data.slide_mpp=null goes without"))

    @property
    def work_folder(self) -> Path:
        """Return a folder that is named after the slides' folder and the settings that shape their patches."""
        folder = Path(self.folder).expanduser().resolve()
        digest = hashlib.sha256(json.dumps([str(folder), self.shaping]).encode()).hexdigest()
        return ROOT / f"{folder.name}-{digest[:10]}"

    @property
    def shaping(self) -> dict[str, Any]:
        return {}

    def slides_in(self, table: Tabular, remarks: Remarks) -> tuple[Self, pd.DataFrame, Values | None]:
        """List the slides of a table or of a folder, or one slide. Return their reader too, and any table's values."""
        path = None if isinstance(table, pd.DataFrame) else Path(table).expanduser()
        if path and path.suffix.lower() in {*SLIDE_SUFFIXES, *EMBEDDING_SUFFIXES, *PICTURES} - {*self.suffixes}:
            raise InputError(
                f"this model cannot read {path.name}.\n"
                f"Give a table, a folder, or a file that ends in {', '.join(self.suffixes)}."
            )
        if path and (path.is_dir() or (path.is_file() and path.suffix.lower() in self.suffixes)):
            reader = self.replace(folder=str(path if path.is_dir() else path.parent))
            slides = Finder(path, self.suffixes).every_slide() if path.is_dir() else [path.name]
            if self.mpp_column is not None:
                remarks.note(
                    "Each file's own resolution is used. To give it as training did, list the slides in a table."
                )
            return reader, pd.DataFrame({"slide": slides, "case": slides, "mpp": np.nan}), None
        column = str(self.slide or self.id)
        values = self.values(self.open(table, [column], files=column), remarks)
        return self, self.listing_of(values, remarks), values

    def listing_of(self, values: Values, remarks: Remarks) -> pd.DataFrame:
        """Return the listing of a table that needs no outcome."""
        id_column = self.id if self.id and values.frame.matches(self.id) else None
        return self._listing(values, id_column, remarks, bool(self.trained_modalities))[0]

    def cases_with_slides(self, table: Tabular, remarks: Remarks) -> Cohort:
        """Read the cases that have slides, without any of their columns."""
        reader, listed, _ = self.slides_in(table, remarks)
        if (listed := listed.dropna(subset="slide")).empty:
            raise InputError("none of these cases has a slide.\nCheck the table's column of slides.")
        by_slide = Cohort(
            pd.Index(listed["case"]), pd.DataFrame(index=range(len(listed))), Unknown.in_order(len(listed))
        )
        return reader._surveyed(by_slide, listed, remarks, joint=False)

    def new_patients(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Read cases to predict for. `table` may also be one slide or a folder of them, each of which is a case."""
        reader, listed, values = self.slides_in(table, remarks)
        covariates = pd.DataFrame(index=listed.index)
        if values is not None and inputs.strata and values.frame.matches(inputs.strata):
            name = values.frame.find(inputs.strata, "data.strata")
            covariates[inputs.strata] = filled_within(values, pd.Index(listed["case"]), [name]).strata(name)
        if self.trained_modalities:
            covariates = covariates.join(known_columns(values, pd.Index(listed["case"]), self, inputs, remarks))
        elif inputs.encoder.variables:
            raise InputError("this model uses clinical columns only.\nTo apply it, train it with data=table.")
        if inputs.strata and inputs.strata not in covariates:
            covariates[inputs.strata] = pd.Categorical([None] * len(listed))
        by_slide = Cohort(pd.Index(listed["case"]), covariates, Unknown.in_order(len(listed)))
        return reader._ready(by_slide, listed.dropna(subset="slide"), remarks)

    def read_new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        by_slide, listed, _ = self.read_slides(table, None, remarks, inputs)
        names = {name.casefold(): name for name in inputs.columns}
        names |= {name: name for name in inputs.columns}
        covariates = by_slide.covariates.rename(columns=lambda name: names.get(name, names.get(name.casefold(), name)))
        cohort = replace(
            by_slide, covariates=covariates, strata=inputs.strata, id_column=by_slide.id_column or self.slide
        )
        return self._ready(cohort, listed, remarks)

    def listed_slides(self, table: Tabular) -> pd.DataFrame:
        """Return the listing of the slides that have an outcome."""
        return self.read_slides(table, None, Remarks())[1]

    def read_slides(
        self, table: Tabular, split_column: str | None, remarks: Remarks, inputs: Inputs | None = None
    ) -> tuple[Cohort, pd.DataFrame, Schema]:
        """Return a cohort of the table's rows that have an outcome, the listing of their slides, and their schema.

        `inputs` are those of a fitted model. The schema is empty unless a joint model is to be fitted.
        """
        frame = self.open(table, self.expected)
        read = partial(CaseReader._read_slides, frame=frame, split_column=split_column, inputs=inputs)
        return with_all_problems(read, self, remarks)

    def _read_slides(
        self, remarks: Remarks, frame: Frame, split_column: str | None, inputs: Inputs | None
    ) -> tuple[Cohort, pd.DataFrame, Schema]:
        problems, values = Problems(), self.values(frame, remarks)
        facts = list(self.outcome_names(frame).values())
        keys = () if self.trained_modalities else ("features", "clinical")
        named = {frame.find(name, f"data.{key}"): key for key in keys for name in getattr(self, key)}
        others = frame.present([split_column, self.slide, self.strata])
        modalities = {} if inputs else asked_for(frame, self, [*named], [*facts, *others], remarks)
        listed, id_column = self._listing(values, self.id, remarks, bool(modalities or self.trained_modalities))
        for name in sorted({*facts, *frame.present([split_column, id_column, self.slide])}.intersection(named)):
            raise InputError(f'data.{named[name]} names "{name}", which has another role.\nRemove it from the list.')
        taken = [name for columns in modalities.values() for name in columns] if modalities else [*named]
        by_id = {name for name in taken if self.id and name in frame.joined}  # a case's rows agree in these
        facts += [name for name in taken if name not in by_id]
        facts += frame.present([self.strata, split_column, *self.also_read_])
        values = filled_within(values, pd.Index(listed["case"]), facts)
        outcome, complete = read_outcome(values, self, remarks)
        values, listed = values[complete], listed[complete].reset_index(drop=True)
        ids = pd.Index(listed["case"]).rename(None)
        layout = self.replace(features=tuple(taken), drop=() if taken else tuple(frame.columns))
        if len(taken) > len(named):  # An assay's columns were not named, so any that is of no use is left out.
            layout = self.replace(features=(), drop=tuple(frame.columns.keys() - taken))
        elif self.trained_modalities:
            layout = layout.replace(categorical=(), reference=())
        schema = infer_schema(values, layout, given_roles(values, self, split_column), pd.factorize(ids)[0], remarks)
        covariates = read_covariates(values, schema, layout, problems)
        problems += code_questions(values, covariates, self.trusted(frame))
        problems.stop()
        cause = -1 if outcome.competing is None else outcome.competing.codes
        facts_of = {str(self.time): outcome.time, str(self.event): np.where(outcome.event, -2, cause)}
        if self.weight:
            facts_of[self.weight] = outcome.weights
        require_agreement(covariates.drop(columns=[*by_id], errors="ignore").assign(**facts_of), ids, "slides")
        covariates = with_split_named(covariates, schema, split_column)
        cohort = Cohort(ids, covariates, outcome, id_column=id_column, **schema.strata_and_treatment())
        cohort = replace(cohort, reported=read_reported(values, self, covariates.columns))
        cases = cohort[~ids.duplicated()]
        leaks = cohort_leaks(
            cases.covariates[schema.named("covariate")], cases.stratified_by(None), cases.patient_codes
        )
        alert_to_ignored_deaths(KeyedTable(values, self, remarks), cohort)
        self.check_time_unit(cases, frame)
        cohort = without_leaks(cohort, leaks, {*named, *self.trusted(frame)}, problems, remarks)
        problems.stop()
        if inputs and self.trained_modalities:
            known = known_columns(values, ids, self, inputs, remarks)
            cohort = replace(cohort, covariates=cohort.covariates.join(known))
        return cohort, listed.dropna(subset="slide"), schema.replace(modalities=modalities) if modalities else Schema()

    def survey(self, listed: pd.DataFrame, finder: Finder) -> pd.DataFrame:
        """Return a table of what happened to each slide."""
        rows = []
        for row in listed.itertuples():
            try:
                source = finder.find(row.slide)
                found = {"status": USABLE, "detail": "", **self.examine(source, row), "source": str(source)}
            except UnusableError as error:
                found = dict(zip(("status", "detail"), error.args, strict=True))
            rows.append({"slide": row.slide, "case": row.case, "patches": 0, "file": None, "source": None} | found)
        return pd.DataFrame(rows)

    def by_case(
        self, by_slide: Cohort, survey: pd.DataFrame, remarks: Remarks, report: Path | None = None, joint: bool = False
    ) -> Cohort:
        """Return a row for each case. Only a `joint` model keeps the cases without a usable slide."""
        usable = (survey["status"] == USABLE).to_numpy()
        if not usable.all() and (self.unusable == "refuse" or not usable.any()):
            raise InputError(_refusal(survey[~usable], len(survey), report))
        kept = survey[usable].assign(source=lambda rows: rows["source"].map(os.path.realpath))
        kept = kept.drop_duplicates(["case", "source"])
        if len(shared := kept[kept["source"].duplicated(keep=False)]):
            raise InputError(
                f"a slide belongs to one case, but {listing(shared['slide'].unique())} is listed under "
                f"{listing(shared['case'].unique())}.\nCorrect the table."
            )
        cohort = by_slide[np.flatnonzero(~by_slide.ids.duplicated() & (by_slide.ids.isin(kept["case"]) | joint))]
        if not usable.all():
            reasons = listing(f"{count} {status}" for status, count in survey["status"][~usable].value_counts().items())
            lost = counted(by_slide.ids.nunique() - len(cohort), "case")
            remarks.note(f"Left out {counted((~usable).sum(), 'slide')} ({reasons}), and with them {lost}.")
        files = kept.groupby("case")["file"].agg(lambda files: tuple(sorted(files)))
        return _with_slides(cohort, files.to_dict())

    def _ready(self, by_slide: Cohort, listed: pd.DataFrame, remarks: Remarks) -> Cohort:
        if listed.empty and self.trained_modalities:
            remarks.alert(
                f'No case has a slide in column "{self.slide}", so the predictions rest on the other modalities.'
            )
            cohort: Cohort = _with_slides(by_slide[~by_slide.ids.duplicated()], {})
        else:
            cohort = self._surveyed(by_slide, listed, remarks, joint=bool(self.trained_modalities))
        if self.trained_modalities:
            note_lacking(cohort, self.trained_modalities, remarks)
        return cohort

    def _surveyed(self, by_slide: Cohort, listed: pd.DataFrame, remarks: Remarks, joint: bool) -> Cohort:
        finder = Finder(self.folder, self.suffixes)
        self.make(listed, finder)
        say(f"Reading {counted(len(listed), 'slide')} in {self.folder}. {self.where_to_look}".strip())
        survey = self.survey(listed, finder)
        cohort = self.by_case(by_slide, survey, remarks, joint=joint)
        self.remark_on(survey, remarks)
        return cohort

    def _listing(
        self, values: Values, id_column: str | None, remarks: Remarks, joint: bool = False
    ) -> tuple[pd.DataFrame, str | None]:
        """Return the listing, and the column that names the cases. Without `id_column`, that is looked for.

        For a `joint` model, a row that names its case may leave its slide blank.
        """
        if joint and id_column and self.slide:
            cases = read_patient_ids(values, values.frame.find(id_column, "data.id"))
            listed = pd.DataFrame({"slide": None, "case": cases, "mpp": np.nan})
            if values.frame.matches(self.slide) or not self.trained_modalities:
                given = ~values.absent(values.frame.find(self.slide, "data.slide"))
                if given.any() or not self.trained_modalities:
                    own, _ = self._listing(values[given] if given.any() else values, id_column, remarks)
                    listed.loc[given, "slide"], listed.loc[given, "mpp"] = own["slide"].array, own["mpp"].array
            return listed, id_column
        name = values.frame.find(str(self.slide or self.id), "data.slide")
        slides = read_ids(values, name, "data.slide")
        found = find_id_column(
            values, [other for other in values.frame.columns if other != name and named_like_id(other)]
        )
        if not id_column and found and len(values.frame.columns[found].unique()) < len(slides):
            id_column = found
            remarks.note(f'Column "{found}" repeats, so it serves as data.id: the slides that share it are one case.')
        if id_column:
            cases = read_patient_ids(values, values.frame.find(id_column, "data.id"))
        elif (barcodes := barcodes_in(slides)).notna().any():
            cases = barcodes.where(barcodes.notna(), slides)
            remarks.note("The case of a slide with a TCGA barcode is the barcode's first 12 characters.")
        else:
            cases = slides
            remarks.note("Each slide is taken for a patient of its own. If that is not so, set data.id.")
        return pd.DataFrame({"slide": slides, "case": cases, "mpp": self.stated_mpp(values)}), id_column


def _with_slides(cases: Cohort, files: dict[str, tuple[str, ...]]) -> SlideCohort:
    return SlideCohort(**vars(cases), slides=pd.Series([files.get(case, ()) for case in cases.ids]).to_numpy())


def faults_of(faulty: pd.DataFrame, total: int, report: Path | None) -> list[str]:
    """Return lines that name the slides that cannot be used, with any cures."""
    shown = faulty[: FAULTS_SHOWN if len(faulty) < total else FAULTS_SHOWN // 4].itertuples()
    lines = [f"{len(faulty):,} of {counted(total, 'slide')} cannot be used:"]
    lines += [f"  {row.slide}: {row.status}" + f" ({row.detail})" * bool(row.detail) for row in shown]
    lines += [f"{report} says what happened to every slide."] if report else []
    return lines + [cure for status, cure in CURES.items() if (faulty["status"] == status).any()]


def _refusal(faulty: pd.DataFrame, total: int, report: Path | None) -> str:
    lines = faults_of(faulty, total, report)
    if faulty["status"].isin([ANOTHER_ENCODER, ANOTHER_SCALE]).all():
        return "\n".join(lines)
    if len(faulty) == total:
        return "\n".join([*lines, "Check data.folder and data.slide."])
    return "\n".join([*lines, "Correct them and run this again, or add data.unusable=skip to go on without them."])
