"""The work of `survcli reproduce`: a paper's configs, and its analysis beside the published tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from survcli.commands.finish import finish, working_on
from survcli.commands.fitting import Fitting, study_of
from survcli.config.load import Config, Request, load_config
from survcli.config.overrides import as_text
from survcli.console import say
from survcli.data.published import Published
from survcli.data.slides.finder import EMBEDDING_SUFFIXES, SLIDE_SUFFIXES, Finder
from survcli.data.visits.simulated import SimulatedVisits
from survcli.errors import InputError, suggestion
from survcli.evaluation.results import Results
from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.papers import actpc, ciampi, deepsurv, pnn, wulczyn
from survcli.selection.random_search import Search
from survcli.selection.study import Study
from survcli.store import preparation
from survcli.store.folder import Run


@dataclass(frozen=True)
class Experiment:
    title: str
    configs: list[Config]  # the first is recorded as the run's
    results: Callable[[Run], Results]


def experiment(paper: str, request: Request) -> Experiment:
    """With every config checked, and no work done."""
    if paper not in PAPERS:
        raise InputError(f'there is no paper "{paper}".\n{suggestion(paper, PAPERS)}')
    return PAPERS[paper](request)


def complete(run: Run) -> None:
    with working_on(run):
        asked = run.to_resume()
        request = Request("select-architecture", asked["overrides"], asked["config_dir"] and Path(asked["config_dir"]))
        found = experiment(run.record["command"].removeprefix("reproduce-"), request)
        found.configs[0].trainer.require_devices()
        with run.stage("prepare"):
            fingerprint = "".join(
                dict.fromkeys(preparation.prepare(config).fingerprint[:16] for config in found.configs)
            )
        if run.record["data_fingerprint"] not in (None, fingerprint):
            raise InputError("the data have changed since this run started.\nPut them back, or start a new run.")
        run.update(data_fingerprint=fingerprint)
        with run.stage("fit"):
            results = found.results(run)
        finish(run, found.title, results)


def _ciampi(request: Request) -> Experiment:
    cohorts = [request.overrides["data"]] if "data" in request.overrides else ["simulated", "whas500"]
    request = replace(request, overrides={"experiment": "ciampi"} | request.overrides)
    configs = {name: _config(request, {"data": name}) for name in cohorts}
    rivals = {
        (name, model): _config(request, {"data": name, "loss": loss, "select.bias": "false"}, without="loss.")
        for name in cohorts
        for model, loss in ciampi.OTHER_MODELS.items()
    }

    def results(run: Run) -> Results:
        ours, others = {name: _inner(run, name, "select-architecture", each) for name, each in configs.items()}, {}
        for (name, model), config in rivals.items():
            say(f"\n{name}: {model}")
            others[name, model] = config.select.run(_study(run, config))
        return ciampi.beside_the_paper(ours, others)

    return Experiment("Ciampi and Lechevallier's protocol", list(configs.values()), results)


def _deepsurv(request: Request) -> Experiment:
    """Keys of `model` and `select` go to DeepSurv; the ensemble keeps its defaults."""
    names = request.overrides["data"].split(",") if "data" in request.overrides else list(deepsurv.PUBLISHED)
    request = replace(request, overrides={"loss": "cox"} | request.overrides)
    if other := next((name for name in names if name not in deepsurv.PUBLISHED), None):
        raise InputError(f"data={other} is not one of the paper's.\n{suggestion(other, deepsurv.PUBLISHED)}")
    configs = {name: _config(request, {"data": name, "model": "deepsurv"}) for name in names}
    if any(each.names["split"] != "published" or not isinstance(each.select, Search) for each in configs.values()):
        raise InputError("the paper's figures are for its own splits and its search.\nLeave split and select out.")

    def results(run: Run) -> Results:
        experiments = {}
        for name, config in configs.items():
            ensemble = _config(request, {"data": name, "model": "ensemble"}, without=("model.", "select"))
            source, search = cast(Published, config.data), cast(Search, config.select)
            experiments[name] = deepsurv.Experiment(source, _study(run, ensemble), _study(run, config), search)
        return deepsurv.reproduce(experiments)

    return Experiment("The DeepSurv experiments", list(configs.values()), results)


def _wulczyn(request: Request) -> Experiment:
    """The folder's files say whether it holds slides or embeddings."""
    folder = as_text(request.overrides.get("data.folder", "null"))
    is_embedded = folder and Finder(folder, SLIDE_SUFFIXES + EMBEDDING_SUFFIXES).files[0].suffix in EMBEDDING_SUFFIXES
    defaults = {"data": "embeddings" if is_embedded else "slides"}
    if request.overrides.get("data", "slides") in ("slides", "embeddings"):
        defaults |= wulczyn.LAYOUT
    request = replace(request, overrides=defaults | request.overrides)
    configs = {loss: _config(request, {"loss": loss}, without="loss.") for loss in wulczyn.LOSSES}

    def results(run: Run) -> Results:
        return wulczyn.beside_the_paper({loss: _inner(run, loss, "train", each) for loss, each in configs.items()})

    return Experiment("Wulczyn et al.'s analysis", list(configs.values()), results)


def _actpc(request: Request) -> Experiment:
    """With `data.path`, the keys of `data` and `split` go to that file, and the simulation keeps its defaults."""
    has_file = "data.path" in request.overrides
    cohorts = {"sim_visits": ("data.", "split") if has_file else ()} | ({"visits": ()} if has_file else {})
    configs = [_config(request, {"data": data, "model": "actpc"}, without) for data, without in cohorts.items()]
    shared, defaults = (
        configs[0].model.model_dump(include=set(PhenotypeEstimator.model_fields)),
        replace(request, overrides={}),
    )
    baselines = [_config(defaults, {"data": "sim_visits", "model": name}).model for name in actpc.BASELINES]
    estimators = cast(list[PhenotypeEstimator], [configs[0].model, *(each.replace(**shared) for each in baselines)])

    def results(run: Run) -> Results:
        tables = {}
        for config in configs:
            say(f"\n{config.data.label}")
            truth = config.data.phenotypes() if isinstance(config.data, SimulatedVisits) else None
            tables[config.data.label] = actpc.compare_methods(_study(run, config), estimators, truth)
        return actpc.summary(tables)

    return Experiment("AC-TPC and its baselines", configs, results)


def _pnn(request: Request) -> Experiment:
    configs = {
        name: _config(request, {"data": name, "model": model, "split": "kfold"})
        for name, model in pnn.DATA_SETS.items()
    }

    def results(run: Run) -> Results:
        return pnn.reproduce({name: _study(run, config) for name, config in configs.items()})

    return Experiment("Specht's kernel networks", list(configs.values()), results)


def _inner(paper: Run, name: str, command: str, config: Config) -> Results:
    """A run of its own inside the paper's folder. Its checkpoints are the paper's, so that after an interruption
    a finished one's results are found again without training."""
    folder, fitting = paper.folder / name, Fitting(command, config, paper.checkpoints / name)
    run = Run.open(folder) if folder.exists() else Run.claim(command, folder, config.values())
    return fitting.results() if run.status == "finished" else fitting.complete(run, show=False)


def _study(paper: Run, config: Config) -> Study:
    return study_of(config, preparation.prepare(config).prepared, paper.checkpoints)


def _config(request: Request, fixed: dict[str, str], without: str | tuple[str, ...] = ()) -> Config:
    typed = {key: value for key, value in request.overrides.items() if not key.startswith(without)}
    return load_config(replace(request, overrides=typed | fixed))


PAPERS = {"ciampi": _ciampi, "deepsurv": _deepsurv, "wulczyn": _wulczyn, "actpc": _actpc, "pnn": _pnn}
