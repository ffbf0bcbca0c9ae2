"""`survcli embed` turns slides into embeddings of their patches. It needs no outcome.

With `--run` it gives one vector for each case, as that run's model pools its patches.
"""

import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd

from survcli.cohort import Remarks
from survcli.commands.prepare import shard_of
from survcli.config.compose import compose_values
from survcli.config.load import NOT_FOR_PREDICTION, build, check_keys, for_another_file
from survcli.console import say, warn
from survcli.data.slides import embedding_file
from survcli.data.slides.cases import USABLE, CaseReader, faults_of
from survcli.data.slides.finder import Finder, without_suffix
from survcli.data.slides.slide import UnusableError
from survcli.data.slides.source import SlideReader
from survcli.data.table.identifiers import read_ids
from survcli.data.table.read.files import Tabular
from survcli.data.table.reader import Reader
from survcli.data.table.spreadsheet import write_csv
from survcli.data.table.values import Values
from survcli.errors import InputError, counted
from survcli.evaluation.predictors.base import Predictor
from survcli.evaluation.predictors.slides import JointPredictor, SlidePredictor
from survcli.files import remove_abandoned, replacing
from survcli.models.images.embedder import Exporter
from survcli.models.images.pretrained import EncoderChoice
from survcli.settings import Settings
from survcli.store.contents import FinishedRun
from survcli.training.devices import describe_device
from survcli.training.settings import Trainer

S = TypeVar("S", bound=Settings)
DEFAULT_OUT = Path("embeddings")
CUTTING = ("mpp", "patch_size", "min_tissue", "artefacts", "max_patches", "workers")
OF_A_TABLE = ("folder", "slide", "where", "sheet", "encoding", "decimal")
KEYS = [
    *(f"data.{key}" for key in (*CUTTING, *OF_A_TABLE, "slide_mpp")),
    *(f"model.{key}" for key in EncoderChoice.model_fields),
    *(f"trainer.{key}" for key in ("accelerator", "devices", "precision")),
]


class SlideList(SlideReader):
    """Reads a table's slides without their cases. A blank is no slide, as in the table of a joint model."""

    def listing_of(self, values: Values, remarks: Remarks) -> pd.DataFrame:
        column = values.frame.find(str(self.slide), "data.slide")
        values = values if values.absent(column).all() else values[~values.absent(column)]
        slides = read_ids(values, column, "data.slide")
        return pd.DataFrame({"slide": slides, "case": slides, "mpp": self.stated_mpp(values)})


def embed(
    slides: Tabular, typed: dict[str, str], out: Path | None, shard: str | None = None, *, needs_all: bool = False
) -> pd.DataFrame:
    """Embed the slides that are not yet embedded, and return what became of each.

    An unusable slide is a warning, or with `needs_all` an error once the others are done.
    """
    reader, choice, trainer = _settings(slides, typed)
    trainer.require_devices()
    number, shards = shard_of(shard or "1/1")
    reader, listed, _ = reader.slides_in(slides, remarks := Remarks())
    for remark in (*remarks.alerts, *remarks.notes):
        warn(remark)
    listed = listed.assign(slide=listed["slide"].map(without_suffix)).drop_duplicates("slide")[number::shards]
    name = choice.encoder_name + "-random" * (choice.weights == "random")
    scale = f"{embedding_file.MPP_AT_1X / reader.mpp:g}x_{reader.patch_size}px_0px_overlap"
    folder = (out or DEFAULT_OUT) / scale / f"features_{name}"
    say(f"Device: {describe_device(trainer)}")
    survey = _embedded(reader, listed, Exporter(choice.fetch(0), trainer.precision, trainer, name=name), folder)

    report = folder.with_name(f"{folder.name}{f'-{number + 1}-of-{shards}' * (shards > 1)}.csv")
    with replacing(report) as partial:
        write_csv(survey, partial)
    usable = survey["status"] == USABLE
    if usable.any():
        patches = counted(survey["patches"].sum(), "patch", "patches")
        say(f"{patches} of {counted(usable.sum(), 'slide')} are in {folder}")
        say(f"To train on them, give that folder in data.folder, with data=embeddings. {reader.where_to_look}")
    if not usable.all():
        faults = "\n".join(faults_of(survey[~usable], len(survey), report))
        if needs_all or not usable.any():
            raise InputError(faults)
        warn(faults)
    return survey


def _embedded(reader: SlideReader, listed: pd.DataFrame, exporter: Exporter, folder: Path) -> pd.DataFrame:
    """Cut and embed the slides whose files are missing or out of date. The others need no patches."""
    finder, files, done = Finder(reader.folder, reader.suffixes), {}, []
    for row in listed.itertuples():
        with suppress(UnusableError):  # the survey names it
            cut = reader.cut_of(finder.find(row.slide), row)
            files[row.slide] = folder / (row.slide.replace("\\", "/") + ".h5")
            exporter.add(cut, files[row.slide])
            done += [row.slide] * (not exporter.is_stale(str(cut.target)))
    for parent in {file.parent for file in files.values()}:
        remove_abandoned(parent)
    if done:
        say(f"Already embedded: {counted(len(done), 'slide')}")
    survey = listed[["slide"]].assign(status=USABLE, detail="").set_index("slide")
    if len(rest := listed[~listed["slide"].isin(done)]):
        reader.make(rest, finder)
        found = reader.survey(rest, finder).set_index("slide")
        exporter.embedded(found["file"].dropna().map(lambda file: (file,)).to_numpy())
        survey.update(found)
    written = [str(files[slide]) if status == USABLE else None for slide, status in survey["status"].items()]
    patches = [embedding_file.count(file) if file else 0 for file in written]
    return survey.assign(patches=patches, file=written).reset_index()


def _settings(slides: Tabular, typed: dict[str, str]) -> tuple[SlideReader, EncoderChoice, Trainer]:
    """Return the settings. They have the defaults of `train data=slides model=backbone`, or a preset's patch size."""
    check_keys(list(typed), KEYS, {})
    defaults = compose_values("train", {"data": "slides", "model": "backbone"}, None)

    def built(cls: type[S], section: str, **others: Any) -> S:
        values = {key: value for key, value in defaults[section].items() if key in cls.model_fields}
        return build(cls, f"{section}.", values | others, typed)

    choice = built(EncoderChoice, "model")
    data: dict[str, Any] = {"time": None, "event": None}
    if choice.preset:
        data["patch_size"] = choice.preset.patch_size
    path = None if isinstance(slides, pd.DataFrame) else Path(slides).expanduser()
    if path and not path.exists():
        raise InputError(f"there is no file or folder {path}.\nGive a slide, a folder of slides, or a table of them.")
    if path and (path.is_dir() or path.suffix.lower() in SlideReader.suffixes):
        if "data.slide_mpp" in typed:
            raise InputError("data.slide_mpp names a column.\nGive a table of the slides, in place of their folder.")
        if unread := [key for key in typed if key.removeprefix("data.") in OF_A_TABLE]:
            raise InputError(f"{unread[0]} is for a table of slides, and {path} is not one.\nLeave it out.")
        data |= {"folder": str(path), "slide": "slide"}
    elif not {"data.folder", "data.slide"} <= typed.keys():
        raise InputError(
            f"{path or 'a DataFrame'} is not a slide or a folder, so it is taken for a table of slides.\n"
            "Add data.folder= with their folder, and data.slide= with the column of their names."
        )
    return built(SlideList, "data", **data), choice, built(Trainer, "trainer")


def embed_cases(run: Path, slides: Path, typed: dict[str, str], out: Path | None, shard: str | None) -> None:
    if shard:
        raise InputError("--shard is for embedding patches.\nLeave it out with --run.")
    if out is not None and out.exists():
        raise InputError(f"{out} already exists.\nGive --out a new file.")
    with redirect_stdout(sys.stderr):  # progress must not get into the table
        table = case_embeddings(*FinishedRun.open(run).model(), slides, typed)
    if out is None:
        write_csv(table, sys.stdout)
        return
    with replacing(out) as partial:
        write_csv(table, partial)
    warn(f"The embeddings of {counted(len(table), 'case')} are in {out}")
    warn("Those of the run's training and validation cases were fitted to their outcomes, so test nothing on them.")


def case_embeddings(predictor: Predictor, layout: Reader, slides: Tabular, typed: dict[str, str]) -> pd.DataFrame:
    """Return the id and the features of each case that has a slide. A joint model gives those of its image."""
    if not isinstance(predictor, SlidePredictor | JointPredictor):
        raise InputError(f"{predictor.model.estimator.label} looks at no slides.\nGive a run on slides or embeddings.")
    if predictor.image_model.fusion:
        raise InputError("a fused network has no vector of the slides alone.\nGive a run that is not fused.")
    remarks = Remarks()
    cases = cast(CaseReader, for_another_file(layout, typed, NOT_FOR_PREDICTION)).cases_with_slides(slides, remarks)
    for remark in (*remarks.alerts, *remarks.notes):
        warn(remark)
    features = pd.DataFrame(predictor.image_model.case_embeddings(cases))
    features = features.rename(columns=lambda number: f"feature_{number + 1}")
    return pd.concat([pd.DataFrame({"id": cases.ids}), features], axis=1)
