"""`survcli benchmark` fits every method of a plan on every cohort, and compares them."""

import shutil
from functools import cached_property, partial
from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd

from survcli.commands.benchmark.fits import FITS, Fit, Row, fit_all, fit_plan, fits_of, forget_failures
from survcli.commands.benchmark.plan import BenchmarkPlan, as_line
from survcli.commands.finish import finish, working_on
from survcli.commands.sync import sync
from survcli.commands.train import announce_device
from survcli.config.launcher import Slurm
from survcli.config.load import Config, Request
from survcli.console import warn
from survcli.data.prepared import Prepared
from survcli.errors import FitError, InputError, counted, listing
from survcli.evaluation.section import Results, Section
from survcli.findings import Severity
from survcli.launch.base import Command, Plan, Share
from survcli.launch.choose import launcher_for
from survcli.launch.ranks import leave_to_one_task
from survcli.selection.space import about_space
from survcli.selection.trials import ENOUGH_EVENTS, FINAL_FOLDS, FOLDS, Tuned, about_scores
from survcli.store.folder import OUTPUTS, StoredRun
from survcli.store.listing import check_no_jobs
from survcli.validation.benchmark import FAILED, compare_methods

BY_WEIGHTS = "The integrated Brier score and Uno's C weight by the test patients' Kaplan-Meier curve of censoring."
OF_INTERVALS = (
    "Under interval censoring, the concordance counts the pairs whose order is known. The Brier score takes an unknown "
    "status by its probability, and ends at the 90th percentile of the times at which patients were last event-free."
)
SECONDS = "Seconds are processor time, or on a GPU the time on the clock."


class Benchmark(Command):
    name = "benchmark"
    after_jobs = staticmethod(sync)

    def __init__(self, plan: BenchmarkPlan, file: Path | None = None, processes: int | None = None) -> None:
        self.plan, self.file, self.processes = plan, file, processes

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Leave the cohorts out of a pickle. A job reads them, and the code, as they are when it runs."""
        return Benchmark, (self.plan, self.file, self.processes)

    @classmethod
    def of(cls, run: StoredRun) -> "Benchmark":
        """Return the command that started an unfinished run."""
        record = run.resume_record()
        return cls(BenchmarkPlan.model_validate(record["plan"]), record["file"] and Path(record["file"]))

    def resume_record(self) -> dict[str, Any]:
        return {"plan": self.plan.model_dump(mode="json"), "file": self.file and str(self.file)}

    def request_of(self, config: Config) -> Request:
        return Request(f"benchmark {self.file or ''}", self.plan.shared_, self.plan.config_dir_)

    def shares(self, folder: Path) -> list[Share]:
        return shares_of(self.plan, folder)

    @cached_property
    def configs(self) -> dict[tuple[str, str], Config]:
        return self.plan.configs()

    @cached_property
    def fits(self) -> list[Fit]:
        return fits_of(self.plan, self.configs)

    def start(self, out: Path | None, dry_run: bool = False) -> Path:
        """Check the whole plan, and hand it to the launcher. A folder that holds a benchmark keeps its fits."""
        out = out or OUTPUTS / (f"benchmark-{self.file.stem}" if self.file else "benchmark")
        configs = list(self.configs.values())
        self.plan.warn_of_idle_keys(self.configs)
        leave_to_one_task(configs)
        launcher, plan = launcher_for(configs, dry_run), Plan(self, configs[:1], out)
        if isinstance(configs[0].launcher, Slurm) and any(each.data.files_to_make() for each in configs):
            raise InputError("some slides are not cut yet.\nRun survcli prepare launcher=slurm with their keys first.")
        _ = self.fits  # which refuses bad data before there is a folder
        if not (out / "run.json").is_file() or (run := StoredRun.open(out)).record["command"] != self.name:
            launcher.start(plan)
            return out
        check_no_jobs([run])
        if run.is_locked():
            raise InputError(f"the benchmark in {out} is still running.\nWait for it, or stop it first.")
        if not dry_run:
            forget_failures(out)
            run.renew(configs[0].values(), **self.resume_record())
        launcher.resume(plan, [run], out, {})
        return out

    def execute(self, run: StoredRun, config: Config) -> None:
        with working_on(run):
            on_gpu = next((each for each in self.configs.values() if each.model.uses_gpu), config)
            run.update(**announce_device(on_gpu))
            with run.stage("fit"):
                rows = pd.DataFrame(fit_all(self.fits, run.folder, self.processes))
            if (rows["status"] == FAILED).all():
                raise FitError(f"every fit failed, the first because {rows['message'][0]}\nCorrect the plan.")
            for fit in rows[rows["status"] == FAILED].drop_duplicates("method").itertuples():
                warn(f"Warning: {fit.method} failed on {fit.cohort}: {fit.message}")
            results = Results() + self._about_plan() + compare_methods(rows, self.plan.ranked_by)
            for earlier in ("tables", "figures"):
                shutil.rmtree(run.folder / earlier, ignore_errors=True)
            (run.folder / "tables.docx").unlink(missing_ok=True)
            run.update(plan=self.plan.model_dump(mode="json"), fits=[f"{FITS}/{fit.digest}.json" for fit in self.fits])
            size = f"{counted(len(self.plan.methods), 'method')} on {counted(len(self.plan.cohorts), 'cohort')}"
            are_exact = (fit.prepared.cohort.outcome.last_free is None for fit in self.fits)
            scoring = dict.fromkeys(BY_WEIGHTS if is_exact else OF_INTERVALS for is_exact in are_exact)
            finish(run, f"Benchmark of {size}", results + Section(scoring_methods=[*scoring, SECONDS]))

    def _about_plan(self) -> Section:
        """Describe the cohorts and the methods, with whatever the checks of the data found."""
        cohorts, methods, findings = dict[str, Row](), dict[str, Row](), []
        notes: dict[tuple[str, str], None] = {}  # in order, and each once
        for fit in (fit for fit in self.fits if not fit.repeat):
            config, prepared = fit.config, fit.prepared
            if fit.cohort not in cohorts:
                about = {"time_unit": config.data.layout.time_unit, "split": config.names["split"]}
                cohorts[fit.cohort] = {"cohort": fit.cohort, **_sizes(prepared), **about}
            searched = about_space(config.select.space) if isinstance(config.select, Tuned) else "nothing"
            keys = as_line(self.plan.methods[fit.method]) or "the defaults"
            methods.setdefault(fit.method, {"method": fit.method, "keys": keys, "searched": searched})
            for name, why in prepared.remarks.left_out.items():
                notes[fit.cohort, prepared.schema.mask.text(f'Left out "{name}": it {why}.')] = None
            for each in prepared.remarks.findings:
                text = prepared.schema.mask.text(each.text)
                if each.severity is Severity.ALERT:
                    findings.append(each._replace(text=f"In {fit.cohort}: {text}"))
                else:
                    notes[fit.cohort, text] = None
        tables = {"benchmark_cohorts": cohorts.values(), "benchmark_methods": methods.values()}
        frames = {name: pd.DataFrame(rows).dropna(axis=1, how="all") for name, rows in tables.items()}
        if notes:
            frames["cohort_notes"] = pd.DataFrame(list(notes), columns=["cohort", "note"])
        return Section(findings, _methods(self.plan, self.configs), tables=frames)


def shares_of(plan: BenchmarkPlan, folder: Path) -> list[Share]:
    """Return a job's worth of work for each method on each cohort. One whose fits are stored ends at once."""
    pairs = [(cohort, method) for cohort in plan.cohorts for method in plan.methods]
    return [Share(partial(fit_plan, plan.only(*pair), folder), f"{pair[1]} on {pair[0]}") for pair in pairs]


def _sizes(prepared: Prepared) -> Row:
    cohort, tests = prepared.cohort, [prepared.fold(number + 1).test for number in range(prepared.fold_count)]
    tested = [len(set(each.people)) for each in tests or [prepared.partition().test] if each is not None]
    return {
        "patients": len(set(cohort.people)),
        "with_event": int(cohort.event.sum()),
        "in_a_test_set": round(mean(tested)),
        "columns": cohort.covariates.shape[1],
    }


def _methods(plan: BenchmarkPlan, configs: dict[tuple[str, str], Config]) -> list[str]:
    sentences = [f"Every method was fitted and tested on the same {counted(plan.repeats, 'split')} of each cohort."]
    sentences += [each.split.description.partition(";")[0].removesuffix(".") + "." for each in configs.values()]
    untuned = dict.fromkeys(method for (_, method), each in configs.items() if not isinstance(each.select, Tuned))
    if len(untuned) == len(plan.methods):
        return [*sentences, "No method was tuned."]
    where = f"in {plan.inner_folds or FOLDS}-fold cross-validation of the training and validation patients"
    if not plan.inner_folds:
        where = f"on the validation patients, or where those had fewer than {ENOUGH_EVENTS} events, {where}"
    tuning = (
        f"In each split, every method with something to tune got {counted(plan.trials, 'trial')} from a Latin "
        "hypercube, or all of its combinations if they were fewer. Trials were compared by "
        f"{about_scores(plan.tuned_by)} {where}, leaving out a score that the outcome or the method lacks. The best "
        f"was fitted again to both sets; a network, unless its keys said otherwise, as the average of {FINAL_FOLDS} "
        "that were each stopped on one fold."
    )
    return [*sentences, tuning, f"Nothing was searched for {listing(untuned, 20)}." if untuned else ""]
