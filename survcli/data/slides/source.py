"""The sources `data=slides` and `data=embeddings`."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, model_validator

from survcli.cohort import Cohort, Remarks
from survcli.console import say
from survcli.data.slides import embedding_file, origin
from survcli.data.slides.cases import USABLE, CaseReader
from survcli.data.slides.cutting import DONE, SETTLED, Cut, cut_all
from survcli.data.slides.finder import EMBEDDING_SUFFIXES, SLIDE_SUFFIXES, Finder
from survcli.data.slides.modalities import note_lacking
from survcli.data.slides.patch_file import file_for
from survcli.data.slides.slide import UnusableError
from survcli.data.table.schema import Schema
from survcli.data.table.source import FileSource
from survcli.data.table.spreadsheet import write_csv
from survcli.disclosure import private
from survcli.errors import InputError, counted, listing
from survcli.files import remove_abandoned, replacing

ENLARGED = 1.1
ARTEFACTS = ("blurred", "folded")


class SlideReader(CaseReader):
    suffixes = SLIDE_SUFFIXES
    fixed = ("mpp", "patch_size")

    mpp: Annotated[float, Field(ge=0.1, le=16)]
    patch_size: Annotated[int, Field(ge=32, le=1024)]
    min_tissue: Annotated[float, Field(gt=0, le=1)]
    max_patches: PositiveInt | None
    slide_mpp: str | None
    workers: PositiveInt | None
    artefacts: Literal["drop", "keep"] = "keep"

    @property
    def shaping(self) -> dict[str, Any]:
        """Return the settings that shape the patches. Keeping artefacts leaves the folder the name that it had."""
        names = {"mpp", "patch_size", "min_tissue", "max_patches", "artefacts"}
        return self.model_dump(include=names, exclude_defaults=True)

    @property
    def where_to_look(self) -> str:
        return f"The masks are in {self.work_folder / 'previews'}"

    @property
    def mpp_column(self) -> str | None:
        return self.slide_mpp

    def make(self, listed: pd.DataFrame, finder: Finder) -> None:
        remove_abandoned(self.work_folder)
        cut_all([cut for cut in self.pending(listed, finder) if not cut.link_twin()], self.workers)

    def pending(self, listed: pd.DataFrame, finder: Finder) -> list[Cut]:
        cuts = []
        for row in listed.drop_duplicates("slide").itertuples():
            with suppress(UnusableError):
                cuts.append(self.cut_of(finder.find(row.slide), row))
        return [cut for cut in cuts if cut.record().get("status") not in SETTLED]

    def examine(self, file: Path, row: Any) -> dict[str, Any]:
        cut = self.cut_of(file, row)
        record = cut.record() or {
            "status": "not cut",
            "detail": "it changed, or it is listed twice with two resolutions",
        }
        if record["status"] != DONE:
            raise UnusableError(record["status"], record["detail"])
        names = ("patches", "slide_mpp", *(ARTEFACTS if self.artefacts == "drop" else ()))
        return {"file": str(cut.target)} | {name: record[name] for name in names}

    def cut_of(self, file: Path, row: Any) -> Cut:
        stated = None if np.isnan(row.mpp) else float(row.mpp)
        return Cut(file.resolve(), stated, file_for(self.work_folder.resolve(), row.slide, stated), **self.shaping)


class EmbeddingReader(CaseReader):
    suffixes = EMBEDDING_SUFFIXES

    same_encoder: bool = False

    def for_another_file(self) -> Self:
        return super().for_another_file().replace(same_encoder=False)

    def examine(self, file: Path, row: Any) -> dict[str, Any]:
        patches, means = embedding_file.checked(str(file))
        found = {"file": str(file.absolute()), "patches": patches, "width": len(means)}
        return found | embedding_file.origin_of(str(file)) | {"profile": origin.profile_of(means)}

    def survey(self, listed: pd.DataFrame, finder: Finder) -> pd.DataFrame:
        survey = super().survey(listed, finder)
        if "width" in survey:
            usual = survey["width"].mode().iloc[0]
            odd = (survey["status"] == USABLE) & (survey["width"] != usual)
            survey.loc[odd, ["status", "detail"]] = "another width", f"the others have {usual:g} features"
            if not self.same_encoder:
                self._mark_other_encoders(survey)
        return survey

    def learned(self, survey: pd.DataFrame) -> Schema:
        usual = origin.usual_profile(_profiles(survey))
        profile = [] if usual is None else usual.astype(float).round(5).tolist()
        return Schema(origin=origin.commonest(list(_origins(survey).values())), profile=profile)

    def remark_on(self, survey: pd.DataFrame, remarks: Remarks) -> None:
        """Alert to files whose values suggest another encoder, unless they name the right one."""
        if self.same_encoder:
            return
        profiles, trained, origins = _profiles(survey), self.schema_ or Schema(), _origins(survey)
        expected = trained.origin if self.schema_ else origin.commonest(list(origins.values()))
        unvouched = np.array(["encoder" not in own.keys() & expected.keys() for own in origins.values()])
        if len(trained.profile) == profiles.shape[1]:
            odd, others = origin.are_unrelated(profiles, np.array(trained.profile)), "the training slides"
        else:
            odd, others = origin.outsiders(profiles), "the others"
            if not unvouched.all() and odd[~unvouched].mean() > 1 / 2:  # The few that name the encoder are right.
                odd = ~odd
            if "encoder" in trained.origin and unvouched.any():
                remarks.note(f"Some files name no encoder. The model needs those of {trained.origin['encoder']}.")
        if len(slides := survey["slide"][list(origins)][odd & unvouched]):
            named = private(listing(slides, 4))
            remarks.alert(
                f"The embeddings of {counted(len(slides), 'slide')} ({named}) are unrelated to those of "
                f"{others}. They come from another encoder or from very different tissue, so their risks may mean "
                "nothing. If the encoder is the same, data.same_encoder=true says so."
            )

    def _mark_other_encoders(self, survey: pd.DataFrame) -> None:
        """Mark the files that contradict those that the model was trained on, or else most of the others."""
        trained, origins = self.schema_.origin if self.schema_ else {}, _origins(survey)
        expected = trained or origin.commonest(list(origins.values()))
        for row, own in origins.items():
            if fault := origin.conflict(own, expected, "the training slides" if trained else "the others"):
                survey.loc[row, ["status", "detail"]] = fault


def _origins(survey: pd.DataFrame) -> dict[int, origin.Origin]:
    """Return what each usable file states, by its row."""
    usable = survey[survey["status"] == USABLE].reindex(columns=origin.FACTS)
    stated = usable.to_dict("index")
    return {row: {fact: value for fact, value in own.items() if pd.notna(value)} for row, own in stated.items()}


def _profiles(survey: pd.DataFrame) -> np.ndarray:
    return np.stack(survey["profile"][survey["status"] == USABLE].tolist())


class CaseSource(CaseReader, FileSource):
    @model_validator(mode="after")
    def _has_an_outcome(self) -> Self:
        self.require("time", "event")
        if self.drop and not self.join:
            raise InputError(
                "data.drop has no meaning for slides without data.join.\n"
                "List the columns to use in data.clinical or data.features."
            )
        return self

    @property
    def report(self) -> Path:
        """Return a file that is named after the table, since several tables may list the slides of one folder."""
        return self.work_folder / f"{Path(self.path).stem}-slides.csv"

    def fingerprint(self) -> str:
        files = [file for file in Finder(self.folder, self.suffixes).files if file.exists()]
        stamps = [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return super().fingerprint() + hashlib.sha256(repr(stamps).encode()).hexdigest()

    def read_cohort(self, remarks: Remarks, split_column: str | None) -> tuple[Cohort, Schema]:
        by_slide, listed, schema = self.read_slides(self.path, split_column, remarks)
        survey, report = self.survey(listed, Finder(self.folder, self.suffixes)), self.report
        with replacing(report) as partial:
            write_csv(survey.drop(columns=["file", "profile"], errors="ignore"), partial)
        cohort = self.by_case(by_slide, survey, remarks, report, joint=bool(schema.modalities))
        if schema.modalities:
            note_lacking(cohort, schema.modalities, remarks)
        self.remark_on(survey, remarks)
        say(f"{counted(survey['patches'].sum(), 'patch', 'patches')} of {counted(len(survey), 'slide')}; see {report}")
        return cohort, self.learned(survey).replace(
            columns=schema.columns, decimal=schema.decimal, modalities=schema.modalities
        )


class Slides(SlideReader, CaseSource):
    @property
    def layout(self) -> SlideReader:
        return SlideReader.of(self)

    @property
    def offers(self) -> set[str]:
        return {"survival", "patches"}

    def make_files(self, shard: int = 0, shards: int = 1) -> None:
        listed = self.listed_slides(self.path)
        self.make(listed.drop_duplicates("slide")[shard::shards], Finder(self.folder, self.suffixes))

    def files_to_make(self) -> int:
        return len(self.pending(self.listed_slides(self.path), Finder(self.folder, self.suffixes)))

    def fingerprint(self) -> str:
        """Return a digest of the table and of its slides' files. Other slides in the folder do not matter."""
        survey = self.survey(self.listed_slides(self.path), Finder(self.folder, self.suffixes))
        stamps = [Path(file).stat().st_size for file in survey["source"].dropna()]
        return FileSource.fingerprint(self) + hashlib.sha256(f"{survey.to_csv()}{stamps}".encode()).hexdigest()

    def remark_on(self, survey: pd.DataFrame, remarks: Remarks) -> None:
        if (lost := survey.filter(ARTEFACTS).sum(axis=1)).any():
            shares = lost / (lost + survey["patches"])
            remarks.note(
                f"Left out {survey['blurred'].sum():,.0f} blurred and {survey['folded'].sum():,.0f} folded patches, "
                f"{lost.sum() / (lost + survey['patches']).sum():.1%} of all. The most that a slide lost is "
                f"{shares.max():.0%}; data.artefacts=keep keeps them."
            )
        scanned = survey["slide_mpp"].dropna()
        if scanned.max() > ENLARGED * scanned.min():
            remarks.note(
                f"The slides were scanned at {scanned.min():.3g} to {scanned.max():.3g} microns a pixel, and all "
                f"resampled to {self.mpp:g}."
            )
        if enlarged := (scanned > ENLARGED * self.mpp).sum():
            remarks.note(
                f"The patches of {counted(enlarged, 'slide')} are enlarged, so a network may tell them by their blur. "
                f"With data.mpp={scanned.max():.2g} none would be."
            )


class Embeddings(EmbeddingReader, CaseSource):
    @property
    def layout(self) -> EmbeddingReader:
        return EmbeddingReader.of(self)

    @property
    def offers(self) -> set[str]:
        return {"survival", "embeddings"}

    def remark_on(self, survey: pd.DataFrame, remarks: Remarks) -> None:
        stated = origin.commonest(list(_origins(survey).values()))
        if "encoder" in stated:
            scale = f", on patches {stated['microns']} microns wide" if "microns" in stated else ""
            remarks.note(f"The embeddings are from {stated['encoder']}{scale}.")
        super().remark_on(survey, remarks)
