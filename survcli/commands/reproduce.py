"""`survcli reproduce` builds a paper's configs, and sets its analysis beside the published tables."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pandas as pd

from survcli.commands.benchmark.command import shares_of
from survcli.commands.benchmark.fits import Row, fit_plan, forget_failures
from survcli.commands.benchmark.plan import BenchmarkPlan, Keys
from survcli.commands.evaluate import external_validation
from survcli.commands.finish import finish, working_on
from survcli.commands.select_architecture import SelectArchitecture
from survcli.commands.sync import sync
from survcli.commands.train import Train, announce_device, study_of
from survcli.config.effects import check_reports, is_unused
from survcli.config.load import Config, Request, load_config
from survcli.config.overrides import as_text
from survcli.console import say, warn
from survcli.data.slides.finder import EMBEDDING_SUFFIXES, SLIDE_SUFFIXES, Finder
from survcli.data.table.read.files import digest_of, existing_file
from survcli.data.visits.simulated import SimulatedVisits
from survcli.errors import FitError, InputError, listing, suggestion
from survcli.evaluation.predictors.base import Predictor
from survcli.evaluation.section import Results
from survcli.launch.base import Command, Plan, Share
from survcli.launch.choose import launcher_for
from survcli.models.base import SurvivalModel
from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.papers import actpc, burk, ciampi, deepsurv, mclernon, pnn, wulczyn
from survcli.selection.random_search import Search
from survcli.selection.study import Study
from survcli.store import preparation
from survcli.store.contents import FinishedRun
from survcli.store.folder import Status, StoredRun

OF_INTERVALS = ("resamples", "seed")


@dataclass(frozen=True)
class Experiment:
    """An experiment holds a paper's checked configs, and the function that does its work."""

    title: str
    configs: list[Config]  # the first is recorded as the run's
    results: Callable[[StoredRun], Results]
    files: Sequence[Path] = ()  # what it reads for itself, if it prepares no config's cohort
    own_keys: Sequence[str] = ()  # the typed keys that it obeys, although some config does not hold them
    reads: Sequence[str] | None = None  # the keys of `evaluation`, unless its runs have the whole report
    searches: bool = False
    plan: BenchmarkPlan | None = None  # if its fits are a benchmark's

    def fingerprints(self) -> list[str]:
        """Return digests of the data, preparing them if need be."""
        if self.files:
            return [hashlib.sha256("".join(map(digest_of, self.files)).encode()).hexdigest()]
        return [preparation.prepare(each).fingerprint[:16] for each in self.configs]


def reproduce(paper: str, request: Request, out: Path | None, dry_run: bool = False) -> Path | None:
    """Check every config of the paper, and hand the work to the launcher, which calls `Reproduce.execute`."""
    if paper not in PAPERS:
        raise InputError(f'there is no paper "{paper}".\n{suggestion(paper, PAPERS)}')
    command = Reproduce(paper, request)
    _check_obeyed(request.overrides, command.experiment)
    configs = command.experiment.configs[:1]
    return launcher_for(configs, dry_run).start(Plan(command, configs, out))


def _check_obeyed(typed: dict[str, str], experiment: Experiment) -> None:
    """Refuse a key that the paper sets itself, and warn of one that none of its experiments has a use for."""
    for key, text in typed.items():
        if key in experiment.own_keys:
            continue
        if {each.request.overrides.get(key) for each in experiment.configs} - {None} != {text}:
            raise InputError(f"the paper decides {key} itself.\nLeave it out.")
        section, _, name = key.partition(".")
        is_idle = all(is_unused(key, each) for each in experiment.configs)
        if section == "select":
            is_idle = not experiment.searches
        elif section == "evaluation" and experiment.reads is not None and name not in experiment.reads:
            is_idle = bool(getattr(experiment.configs[0].evaluation, name))
        if is_idle:
            warn(f"Warning: {key} has no effect on this paper's experiments.")
    check_reports(typed, experiment.configs)


class Reproduce(Command):
    """Runs all of a paper's experiments as one run."""

    after_jobs = staticmethod(sync)

    def __init__(self, paper: str, request: Request) -> None:
        self.paper, self.request, self.name = paper, request, f"reproduce-{paper}"

    def __reduce__(self) -> tuple[type, tuple[str, Request]]:
        """Leave the experiment out of a pickle, which cannot hold its closure."""
        return Reproduce, (self.paper, self.request)

    @classmethod
    def of(cls, run: StoredRun) -> "Reproduce":
        """Return the command that started an unfinished run."""
        record = run.resume_record()
        config_dir = record["config_dir"] and Path(record["config_dir"])
        request = Request("select-architecture", record["overrides"], config_dir)
        return cls(run.record["command"].removeprefix("reproduce-"), request)

    def request_of(self, config: Config) -> Request:
        return replace(self.request, command=f"reproduce {self.paper}")

    def resume_record(self) -> dict[str, Any]:
        config_dir = self.request.config_dir
        return {"overrides": self.request.overrides, "config_dir": config_dir and str(config_dir.resolve())}

    @cached_property
    def experiment(self) -> Experiment:
        return PAPERS[self.paper](self.request)

    def shares(self, folder: Path) -> list[Share]:
        return shares_of(self.experiment.plan, folder) if self.experiment.plan else []

    def execute(self, run: StoredRun, config: Config) -> None:
        with working_on(run):
            run.update(**announce_device(config))
            with run.stage("prepare"):
                fingerprints = self.experiment.fingerprints()
            fingerprint = "".join(dict.fromkeys(fingerprints))
            if run.record["data_fingerprint"] not in (None, fingerprint):
                raise InputError("the data have changed since this run started.\nPut them back, or start a new run.")
            run.update(data_fingerprint=fingerprint)
            with run.stage("fit"):
                results = self.experiment.results(run)
            finish(run, self.experiment.title, results)


def _ciampi(request: Request) -> Experiment:
    cohorts = [request.overrides["data"]] if "data" in request.overrides else ["simulated", "whas500"]
    request = replace(request, overrides={"experiment": "ciampi"} | request.overrides)
    configs = {name: _config(request, {"data": name}) for name in cohorts}
    rivals = {
        (name, model): _config(request, {"data": name, "loss": loss, "select.bias": "false"}, without="loss.")
        for name in cohorts
        for model, loss in ciampi.OTHER_MODELS.items()
    }

    def results(run: StoredRun) -> Results:
        ours, others = {name: _inner(run, name, SelectArchitecture(), each) for name, each in configs.items()}, {}
        for (name, model), config in rivals.items():
            say(f"\n{name}: {model}")
            others[name, model] = config.select.run(_study(run, config))
        return ciampi.beside_the_paper(ours, others)

    return Experiment("Ciampi and Lechevallier's protocol", list(configs.values()), results, searches=True)


def _deepsurv(request: Request) -> Experiment:
    """Build the DeepSurv experiments. Keys of `model` and `select` go to DeepSurv; the others keep their defaults."""
    typed = {"loss": "cox"} | request.overrides
    names = typed.pop("data").split(",") if "data" in typed else list(deepsurv.PUBLISHED)
    if other := next((name for name in names if name not in deepsurv.PUBLISHED), None):
        raise InputError(f"data={other} is not one of the paper's.\n{suggestion(other, deepsurv.PUBLISHED)}")
    shared = {key: text for key, text in typed.items() if not key.startswith(("model.", "select"))}
    methods = {
        "Cox": shared | {"model": "linear"},
        "DeepSurv": {"select": "search"} | typed | {"model": "deepsurv"},
        "ensemble": shared | {"model": "ensemble"},
        "forest": shared | {"model": "forest"},
    }
    plan = _plan(request, {name: {"data": name} for name in names}, methods, deepsurv.details)
    configs = list(plan.replace(methods={"DeepSurv": methods["DeepSurv"]}).configs().values())
    if any(each.names["split"] != "published" or not isinstance(each.select, Search) for each in configs):
        raise InputError("the paper's figures are for its own splits and its search.\nLeave split and select out.")

    def results(run: StoredRun) -> Results:
        return deepsurv.beside_the_paper(_fitted(plan, run), cast(Search, configs[0].select))

    title, reads = "The DeepSurv experiments", [*OF_INTERVALS, "times"]
    return Experiment(title, configs, results, own_keys=["data"], reads=reads, searches=True, plan=plan)


def _wulczyn(request: Request) -> Experiment:
    """Build Wulczyn et al.'s analysis. The folder's files say whether it holds slides or embeddings."""
    folder = as_text(request.overrides.get("data.folder", "null"))
    is_embedded = folder and Finder(folder, SLIDE_SUFFIXES + EMBEDDING_SUFFIXES).files[0].suffix in EMBEDDING_SUFFIXES
    defaults = {"data": "embeddings" if is_embedded else "slides"}
    if request.overrides.get("data", "slides") in ("slides", "embeddings"):
        defaults |= wulczyn.LAYOUT
    request = replace(request, overrides=defaults | request.overrides)
    configs = {loss: _config(request, {"loss": loss}, without="loss.") for loss in wulczyn.LOSSES}

    def results(run: StoredRun) -> Results:
        return wulczyn.beside_the_paper({loss: _inner(run, loss, Train(), each) for loss, each in configs.items()})

    return Experiment("Wulczyn et al.'s analysis", list(configs.values()), results)


def _actpc(request: Request) -> Experiment:
    """Build AC-TPC's comparison. With `data.path`, keys of `data` and `split` go to that file, not the simulation."""
    has_file = "data.path" in request.overrides
    cohorts = {"sim_visits": ("data.", "split") if has_file else ()} | ({"visits": ()} if has_file else {})
    configs = [_config(request, {"data": data, "model": "actpc"}, without) for data, without in cohorts.items()]
    shared = configs[0].model.model_dump(include=set(PhenotypeEstimator.model_fields))
    defaults = replace(request, overrides={})
    baselines = [_config(defaults, {"data": "sim_visits", "model": name}).model for name in actpc.BASELINES]
    estimators = cast(list[PhenotypeEstimator], [configs[0].model, *(each.replace(**shared) for each in baselines)])

    def results(run: StoredRun) -> Results:
        tables = {}
        for config in configs:
            say(f"\n{config.data.label}")
            truth = config.data.phenotypes() if isinstance(config.data, SimulatedVisits) else None
            tables[config.data.label] = actpc.compare_methods(_study(run, config), estimators, truth)
        return actpc.summary(tables)

    return Experiment("AC-TPC and its baselines", configs, results, reads=OF_INTERVALS)


def _pnn(request: Request) -> Experiment:
    configs = {
        name: _config(request, {"data": name, "model": model, "split": "kfold"})
        for name, model in pnn.DATA_SETS.items()
    }

    def results(run: StoredRun) -> Results:
        return pnn.reproduce({name: _study(run, config) for name, config in configs.items()})

    return Experiment("Specht's kernel networks", list(configs.values()), results, reads=OF_INTERVALS)


def _mclernon(request: Request) -> Experiment:
    """Build McLernon et al.'s validation. `data.root` is the folder of both cohorts' files."""
    overrides = dict(request.overrides)
    folder = _data_folder(overrides, [mclernon.DEVELOPMENT, mclernon.VALIDATION], mclernon.WHERE_FROM)
    request = replace(request, command="train", overrides=overrides)
    fixed = mclernon.KEYS | {"data.path": str(folder / mclernon.DEVELOPMENT)}
    if clash := [key for key in overrides if key in fixed or key.startswith(("data.", "model.", "loss."))]:
        raise InputError(f"the paper's figures are for its own data, model and horizon.\nLeave out {clash[0]}.")
    config = _config(request, fixed | {"model.formula": mclernon.MODEL})
    others = {name: _config(request, fixed | {"model.formula": text}) for name, text in mclernon.FORMULAS.items()}

    def results(run: StoredRun) -> Results:
        developed, rotterdam = _inner(run, "rotterdam", Train(), config), _study(run, config).prepared.cohort
        model = cast(SurvivalModel, cast(Predictor, developed.predictor).model)
        inner = FinishedRun.open(run.folder / "rotterdam")
        validated = external_validation(inner, {}, folder / mclernon.VALIDATION, config.evaluation)
        fits = {
            name: cast(SurvivalModel, each.model.fit(rotterdam, None, each.recipe)) for name, each in others.items()
        }
        likelihoods = {name: mclernon.log_likelihood(fit, rotterdam) for name, fit in fits.items()}
        return mclernon.beside_the_paper(model, rotterdam, validated, likelihoods)

    return Experiment("McLernon et al.'s validation", [config], results, own_keys=["data.root"])


def _burk(request: Request) -> Experiment:
    """Build Burk et al.'s comparison. `data.root` is the folder of their cohorts, and `data` may name some of them."""
    overrides = dict(request.overrides)
    folder, names = _data_folder(overrides, [burk.PUBLISHED], burk.WHERE_FROM), overrides.pop("data", None)
    if clash := [key for key in overrides if key.startswith(("data.", "split", "select"))]:
        raise InputError(f"the paper's figures are for its own cohorts and folds.\nLeave out {clash[0]}.")
    published = burk.published_scores(folder, names.split(",") if names else None)
    cohorts = published["data"].unique().tolist()
    files = [existing_file(burk.cohort_file(folder, name)) for name in cohorts]
    folds = {"data": "burk", "split": "kfold", "split.column": "fold"}
    tables = {name: folds | {"data.path": str(file)} for name, file in zip(cohorts, files, strict=True)}
    plan = _plan(
        request, tables, {burk.OURS: overrides, burk.OUR_COX: {"model": "linear", "loss": "cox"}}, burk.details
    )
    configs = list(plan.replace(cohorts={cohorts[0]: tables[cohorts[0]]}).configs().values())

    def results(run: StoredRun) -> Results:
        return burk.beside_the_paper(pd.DataFrame(_fitted(plan, run)), published, configs[0].model.label)

    own_keys = ["data", "data.root", "model", "loss"]  # the Cox model beside ours has its own model and loss
    title, files = "Burk et al.'s comparison", [folder / burk.PUBLISHED, *files]
    return Experiment(title, configs, results, files, own_keys=own_keys, reads=[], plan=plan)


def _plan(request: Request, cohorts: dict[str, Keys], methods: dict[str, Keys], details: Callable) -> BenchmarkPlan:
    """Return the plan of a paper that has its own splits, and tunes only by a method's own `select`."""
    path, folder = f"{details.__module__}.{details.__name__}", request.config_dir
    return BenchmarkPlan(cohorts=cohorts, methods=methods, repeats=1, trials=0, config_dir_=folder, details_=path)


def _fitted(plan: BenchmarkPlan, paper: StoredRun) -> list[Row]:
    """Return the plan's rows. A paper's tables have no place for a fit that failed."""
    rows = fit_plan(plan, paper.folder)
    if failed := next((row for row in rows if "error" in row), None):
        forget_failures(paper.folder)
        raise FitError(f"{failed['method']} failed on {failed['cohort']}: {failed['message']}\nChange its keys.")
    return rows


def _data_folder(overrides: dict[str, str], files: list[str], where_from: str) -> Path:
    """Take `data.root` out of the `overrides`, and return that folder if it holds these files."""
    root = as_text(overrides.pop("data.root", "null"))
    folder = Path(root or ".").expanduser()
    if all((folder / name).is_file() for name in files):
        return folder
    raise InputError(
        f"{'this folder' if root is None else f'data.root={root}'} lacks {listing(files, conjunction='or')}.\n"
        f"Add data.root= with the folder that holds {where_from}."
    )


def _inner(paper: StoredRun, name: str, command: Train, config: Config) -> Results:
    """Return the results of a run of its own inside the paper's folder.

    Its checkpoints are kept with the paper's, so a finished run gives its results again without training.
    """
    folder, checkpoints = paper.folder / name, paper.checkpoints / name
    run = StoredRun.open(folder) if folder.exists() else StoredRun.claim(command.name, folder, config.values())
    if run.status is Status.FINISHED:
        return command.fit_and_evaluate(config, preparation.prepare(config), checkpoints)
    return command.execute(run, config, checkpoints, show=False)


def _study(paper: StoredRun, config: Config) -> Study:
    return study_of(config, preparation.prepare(config).prepared, paper.checkpoints)


def _config(request: Request, fixed: dict[str, str], without: str | tuple[str, ...] = ()) -> Config:
    typed = {key: value for key, value in request.overrides.items() if not key.startswith(without)}
    return load_config(replace(request, overrides=typed | fixed))


PAPERS = {
    "ciampi": _ciampi,
    "deepsurv": _deepsurv,
    "wulczyn": _wulczyn,
    "actpc": _actpc,
    "pnn": _pnn,
    "mclernon": _mclernon,
    "burk": _burk,
}
