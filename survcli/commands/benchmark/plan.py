"""A benchmark's plan names its cohorts and its methods, each by ordinary keys."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field

from survcli.config import overrides
from survcli.config.effects import is_unused
from survcli.config.load import Config, Request, build, check_keys, holding_fixed, keys_of, load_config
from survcli.console import warn
from survcli.data.table.read.files import existing_file
from survcli.errors import InputError, listing
from survcli.models.neural import Folds
from survcli.selection.space import check_space
from survcli.selection.study import AsConfigured
from survcli.selection.trials import USUAL_SCORES, Score, Scores, Tuned
from survcli.settings import Settings
from survcli.validation.benchmark import RESERVED

Keys = dict[str, str]

# The groups and keys that each place may hold, with all that lies under them.
PLACES = {
    "cohorts": ("data.", "split.", "trainer."),
    "methods": ("model.", "loss.", "optimizer.", "trainer.", "select.space.", "data.", "seed.", "experiment."),
    "the command line": ("launcher.", "tracking.", "report.", "evaluation.", "trainer.", "split.", "seed."),
}
QUOTING = 'Put quotes around an item with a comma or a bracket, as in "select.space.loss.alpha=interval(0,1)".'


class BenchmarkPlan(Settings):
    cohorts: dict[str, Keys]
    methods: dict[str, Keys]
    repeats: Annotated[int, Field(ge=1, le=1000)] = 5
    trials: Annotated[int, Field(ge=0, le=10_000)] = 20
    inner_folds: Folds | None = None
    tuned_by: Scores = USUAL_SCORES
    ranked_by: Score = "c_index"
    shared_: Keys = Field(default_factory=dict)  # what the command line gives to every fit
    config_dir_: Path | None = None
    # A paper's function, by its import path. Given a model, its patients and its config, it returns more to store.
    details_: str | None = None

    @classmethod
    def read(cls, source: Path | Mapping[str, Any] | None, typed: Keys, config_dir: Path | None = None) -> Self:
        """Check a user's plan. The built-in one has the cohorts or the methods that it lacks."""
        built_in = _read_file(overrides.packaged_folder() / "benchmark.yaml")
        values = built_in if source is None else _read_file(source) if isinstance(source, Path) else dict(source)
        check_keys(list(values), keys_of(cls), {})
        for place in ("cohorts", "methods"):
            values[place] = _named(place, values.get(place, built_in[place]))
        numbers = {key: text for key, text in typed.items() if key in keys_of(cls) and key not in PLACES}
        shared = {key: text for key, text in typed.items() if key not in numbers}
        _check_place("the command line", shared)
        if idle := [key for key in shared if key.startswith(("evaluation.", "report.")) and key != "report.word"]:
            warn(f"Warning: a benchmark draws no report for a fit, and so has no use for {listing(idle)}.")
        values["inner_folds"] = None if values.get("inner_folds") in ("null", "") else values.get("inner_folds")
        shared = {key: text for key, text in shared.items() if key not in idle}
        return build(cls, "", values, numbers).replace(shared_=shared, config_dir_=config_dir and config_dir.resolve())

    def only(self, cohort: str, method: str) -> Self:
        return self.replace(cohorts={cohort: self.cohorts[cohort]}, methods={method: self.methods[method]})

    def configs(self) -> dict[tuple[str, str], Config]:
        """Return the config of each cohort and method, for its first repeat."""
        configs = {}
        for cohort in self.cohorts:
            for method in self.methods:
                with naming(f"{method} on {cohort}"):
                    configs[cohort, method] = self._config(self.cohorts[cohort], self.methods[method])
        return configs

    def warn_of_idle_keys(self, configs: dict[tuple[str, str], Config]) -> None:
        for method, keys in self.methods.items():
            for key in keys:
                if all(is_unused(key, configs[cohort, method]) for cohort in self.cohorts):
                    warn(f"Warning: {key} has no effect on {method}.")

    def _config(self, cohort: Keys, method: Keys) -> Config:
        """Return a config whose `select` is how the method is fitted. Only a paper names a search of its own."""
        if clash := [key for key in cohort if method.get(key, cohort[key]) != cohort[key]]:
            raise InputError(f"the cohort and the method both set {clash[0]}.\nLeave it out of one of them.")
        typed = cohort | method | self.shared_
        config = load_config(Request("train", {"select": "tune"} | typed, self.config_dir_))
        if config.model.analysis not in ("survival", "slides"):
            raise InputError(
                f"{config.model.label} predicts no survival curve from a table or from slides.\n"
                "Compare such models with a sweep: survcli train -m."
            )
        select = holding_fixed(config.select, typed, config.model, config.recipe)
        if not isinstance(select, Tuned):
            return replace(config, select=select)
        check_space(select.space, config.model, config.recipe)
        asked = [key for key in typed if key.startswith("select.space")]
        if asked and not self.trials:
            raise InputError(f"{asked[0]} asks for a search, and the plan has no trials.\nLeave out one of the two.")
        if not self.trials or not (asked or select.varied):
            return replace(config, select=AsConfigured())
        return replace(
            config, select=select.replace(trials=self.trials, inner_folds=self.inner_folds, by=self.tuned_by)
        )


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Begin any refusal with the part of the plan that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"for {part}, {error}") from error


def as_line(keys: Keys) -> str:
    return " ".join(f"~{key}" if text == overrides.REMOVED else f"{key}={text}" for key, text in keys.items())


def _read_file(path: Path) -> dict[str, Any]:
    """Read every value as text, so that a cohort called 01 or no keeps its name."""
    content = existing_file(path).read_bytes()
    try:
        values, root = yaml.load(content, yaml.BaseLoader), yaml.compose(content)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {' '.join(str(error).split())}\n{QUOTING}") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} is not a plan.\nGive it cohorts and methods, as docs/benchmark.md shows.")
    for node in [root, *(part for _, part in root.value if isinstance(part, yaml.MappingNode))]:
        if repeated := [name for name, count in Counter(key.value for key, _ in node.value).items() if count > 1]:
            raise InputError(f'{path} has "{repeated[0]}" twice.\nRename or remove one of them.')
    return values


def _named(place: str, entries: Any) -> dict[str, Keys]:
    """Return the keys of each cohort or method. They may be a list, one KEY=VALUE or a mapping."""
    if not isinstance(entries, Mapping) or not entries:
        example = "whas: [data=whas500]" if place == "cohorts" else "Cox: [model=linear]"
        raise InputError(f"the plan's {place} need names and keys.\nWrite each on a line such as {example}")
    named = {}
    for name, items in entries.items():
        name = str(name)
        if not name.strip() or (place == "methods" and name in RESERVED):
            raise InputError(f'"{name}" cannot name one of the {place}.\nGive it another name.')
        with naming(name):
            if isinstance(items, list | tuple) and not all("=" in str(each) or "~" in str(each) for each in items):
                raise InputError(f"an item is not KEY=VALUE.\n{QUOTING}")
            named[name] = overrides.from_python(items or [])
            _check_place(place, named[name])
            if place == "cohorts" and "data" not in named[name]:
                raise InputError("there is no data=.\nAdd data=table to read your own file.")
    return named


def _check_place(place: str, keys: Keys) -> None:
    for key in keys:
        if f"{key}.".startswith(PLACES[place]) and (place, key) != ("methods", "data"):
            continue
        if key.partition(".")[0] == "select" and not key.startswith("select.space"):
            raise InputError(f"every method gets the same search, so {key} cannot be set.\nSet the plan's trials.")
        homes = [name for name, starts in PLACES.items() if name != place and f"{key}.".startswith(starts)]
        if not homes:
            check_keys([key], keys_of(BenchmarkPlan)[2:], {})
        home = homes[0] if homes else "the top of the plan"
        raise InputError(f"{key} does not belong in {place}.\nMove it to {home}.")
