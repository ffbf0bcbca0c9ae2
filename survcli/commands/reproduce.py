"""`survcli reproduce`: a paper's analysis, beside its published tables."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from survcli.commands.finish import finish
from survcli.commands.fit import fit_one, study_of
from survcli.console import say
from survcli.data.published import Published
from survcli.data.slides.finder import EMBEDDING_SUFFIXES, SLIDE_SUFFIXES, Finder
from survcli.data.visits.simulated import SimulatedVisits
from survcli.errors import InputError, suggestion
from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.papers import actpc, ciampi, deepsurv, pnn, wulczyn
from survcli.protocol.search import Search
from survcli.runs import preparation
from survcli.runs.config import Config, Request, load_config
from survcli.runs.folder import start_run
from survcli.runs.overrides import as_text


def reproduce(paper: str, request: Request, out: Path | None) -> None:
    if paper not in PAPERS:
        raise InputError(f'there is no paper "{paper}".\n{suggestion(paper, PAPERS)}')
    PAPERS[paper](request, out)


def _ciampi(request: Request, out: Path | None) -> None:
    """Each cohort gets a run folder of its own inside the paper's."""
    cohorts = [request.overrides["data"]] if "data" in request.overrides else ["simulated", "whas500"]
    request = replace(request, overrides={"experiment": "ciampi"} | request.overrides)
    configs = {name: _config(request, {"data": name}) for name in cohorts}
    rivals = {
        (name, model): _config(request, {"data": name, "loss": loss, "select.bias": "false"}, without="loss.")
        for name in cohorts
        for model, loss in ciampi.RIVALS.items()
    }
    first = configs[cohorts[0]]
    with start_run("reproduce-ciampi", out, first.values()) as run:
        with run.stage("fit"):
            ours = {n: fit_one("select-architecture", c, run.folder / n, show=False) for n, c in configs.items()}
            others = {}
            for (name, model), config in rivals.items():
                say(f"\n{name}: {model}")
                others[name, model] = config.select.run(study_of(config, preparation.prepare(config).prepared))
        finish(run, "Ciampi and Lechevallier's protocol", ciampi.beside_the_paper(ours, others), first.tracking)


def _deepsurv(request: Request, out: Path | None) -> None:
    """Keys of `model` and `select` go to DeepSurv; the ensemble keeps its defaults."""
    names = request.overrides["data"].split(",") if "data" in request.overrides else list(deepsurv.PUBLISHED)
    request = replace(request, overrides={"loss": "cox"} | request.overrides)
    configs = {name: _config(request, {"data": name, "model": "deepsurv"}) for name in names}
    first = configs[names[0]]
    with start_run("reproduce-deepsurv", out, first.values()) as run:
        experiments = {}
        for name, config in configs.items():
            if not (isinstance(config.data, Published) and isinstance(config.select, Search)):
                raise InputError(f"data={name} is not one of the paper's.\n{suggestion(name, deepsurv.PUBLISHED)}")
            if config.names["split"] != "published":
                raise InputError("the paper's figures are for its own splits.\nLeave split out.")
            ensemble = _config(request, {"data": name, "model": "ensemble"}, without=("model.", "select"))
            prepared = preparation.prepare(config).prepared
            studies = study_of(ensemble, prepared), study_of(config, prepared)
            experiments[name] = deepsurv.Experiment(config.data, *studies, config.select)
        with run.stage("fit"):
            results = deepsurv.reproduce(experiments)
        finish(run, "The DeepSurv experiments", results, first.tracking)


def _wulczyn(request: Request, out: Path | None) -> None:
    """The folder's files say whether it holds slides or embeddings."""
    folder = as_text(request.overrides.get("data.folder", "null"))
    is_embedded = folder and Finder(folder, SLIDE_SUFFIXES + EMBEDDING_SUFFIXES).files[0].suffix in EMBEDDING_SUFFIXES
    defaults = {"data": "embeddings" if is_embedded else "slides"}
    if request.overrides.get("data", "slides") in ("slides", "embeddings"):
        defaults |= wulczyn.LAYOUT
    request = replace(request, overrides=defaults | request.overrides)
    configs = {loss: _config(request, {"loss": loss}, without="loss.") for loss in wulczyn.LOSSES}
    first = configs[wulczyn.LOSSES[0]]
    with start_run("reproduce-wulczyn", out, first.values()) as run:
        with run.stage("fit"):
            ours = {loss: fit_one("train", config, run.folder / loss, show=False) for loss, config in configs.items()}
        finish(run, "Wulczyn et al.'s analysis", wulczyn.beside_the_paper(ours), first.tracking)


def _actpc(request: Request, out: Path | None) -> None:
    """With `data.path`, the keys of `data` and `split` go to that file, and the simulation keeps its defaults."""
    has_file = "data.path" in request.overrides
    cohorts = {"sim_visits": ("data.", "split") if has_file else ()} | ({"visits": ()} if has_file else {})
    configs = {data: _config(request, {"data": data, "model": "actpc"}, without) for data, without in cohorts.items()}
    first = configs["sim_visits"]
    shared = first.model.model_dump(include=set(PhenotypeEstimator.model_fields))
    baselines = [
        _config(replace(request, overrides={}), {"data": "sim_visits", "model": name}).model
        for name in actpc.METHODS[1:]
    ]
    estimators = cast(list[PhenotypeEstimator], [first.model, *(each.replace(**shared) for each in baselines)])
    with start_run("reproduce-actpc", out, first.values()) as run:
        studies, tables = [study_of(config, preparation.prepare(config).prepared) for config in configs.values()], {}
        with run.stage("fit"):
            for config, study in zip(configs.values(), studies, strict=True):
                say(f"\n{config.data.label}")
                truth = config.data.phenotypes() if isinstance(config.data, SimulatedVisits) else None
                tables[config.data.label] = actpc.compare_methods(study, estimators, truth)
        finish(run, "AC-TPC and its baselines", actpc.summary(tables), first.tracking)


def _pnn(request: Request, out: Path | None) -> None:
    configs = {
        name: _config(request, {"data": name, "model": model, "split": "kfold"})
        for name, model in pnn.DATA_SETS.items()
    }
    first = next(iter(configs.values()))
    with start_run("reproduce-pnn", out, first.values()) as run:
        with run.stage("fit"):
            results = pnn.reproduce({name: study_of(c, preparation.prepare(c).prepared) for name, c in configs.items()})
        finish(run, "Specht's kernel networks", results, first.tracking)


def _config(request: Request, fixed: dict[str, str], without: str | tuple[str, ...] = ()) -> Config:
    typed = {key: value for key, value in request.overrides.items() if not key.startswith(without)}
    return load_config(replace(request, overrides=typed | fixed))


PAPERS = {"ciampi": _ciampi, "deepsurv": _deepsurv, "wulczyn": _wulczyn, "actpc": _actpc, "pnn": _pnn}
