"""`survcli reproduce`: a paper's analysis, beside its published tables."""

from dataclasses import replace
from pathlib import Path

from survcli.commands.finish import finish
from survcli.commands.fit import fit_one, study_of
from survcli.console import say
from survcli.data.published import Published
from survcli.errors import InputError, suggestion
from survcli.papers import ciampi, deepsurv
from survcli.protocol.search import Search
from survcli.runs import preparation
from survcli.runs.config import Config, Request, load_config
from survcli.runs.folder import start_run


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


def _config(request: Request, fixed: dict[str, str], without: str | tuple[str, ...] = ()) -> Config:
    typed = {key: value for key, value in request.overrides.items() if not key.startswith(without)}
    return load_config(replace(request, overrides=typed | fixed))


PAPERS = {"ciampi": _ciampi, "deepsurv": _deepsurv}
