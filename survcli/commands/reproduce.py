"""`survcli reproduce`: a paper's analysis, beside its published tables."""

from dataclasses import replace
from pathlib import Path

from survcli.commands.finish import finish
from survcli.commands.fit import fit_one
from survcli.console import say
from survcli.errors import InputError, suggestion
from survcli.protocol import ciampi
from survcli.runs.config import Request, load_config
from survcli.runs.folder import start_run


def reproduce(paper: str, request: Request, out: Path | None) -> None:
    if paper not in PAPERS:
        raise InputError(f'there is no paper "{paper}".\n{suggestion(paper, PAPERS)}')
    PAPERS[paper](request, out)


def _ciampi(request: Request, out: Path | None) -> None:
    cohorts = [request.overrides["data"]] if "data" in request.overrides else ["simulated", "whas500"]
    configs = {
        name: load_config(replace(request, overrides={"experiment": "ciampi", "data": name} | request.overrides))
        for name in cohorts
    }
    first = configs[cohorts[0]]
    with start_run("reproduce-ciampi", out, first.values()) as run:
        ours = {}
        with run.stage("fit"):
            for name, config in configs.items():
                ours[name] = fit_one("select-architecture", config, run.folder / name, show=False)
                say()
        finish(run, "Ciampi and Lechevallier's protocol", ciampi.beside_the_paper(ours), first.tracking)


PAPERS = {"ciampi": _ciampi}
