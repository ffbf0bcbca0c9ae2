"""The fits of a benchmark. Each is stored in fits/, under a digest of all that decides its result.

Any number of processes can work through the same plan, since each skips the fits that are stored or locked. That is
how a benchmark resumes, grows, uses the machine's cores and runs as an array.
"""

import hashlib
import json
import os
import pickle
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from survcli.cohort import Remarks
from survcli.commands.benchmark.code import code_of
from survcli.commands.benchmark.plan import BenchmarkPlan, naming
from survcli.commands.train import study_of
from survcli.config.load import Config
from survcli.console import progress, quiet, say
from survcli.data.prepared import Partition, Prepared
from survcli.errors import InputError, counted
from survcli.evaluation.metrics import METRICS
from survcli.findings import Severity
from survcli.models.scikit_survival import ScikitSurvival
from survcli.models.table import TableEstimator
from survcli.process import first_line, importing, set_up, start_module, usable_cores
from survcli.selection.space import as_keys
from survcli.selection.study import Study
from survcli.selection.trials import Tuned, scores_of
from survcli.settings import imported
from survcli.store.formats import read_json, write_json
from survcli.store.preparation import Preparation, prepare
from survcli.training import journal
from survcli.training.devices import threads_for
from survcli.validation.benchmark import FAILED, FINISHED

FITS = "fits"
FORMAT = 1  # of a stored fit. It is part of the digest, so a file of another format is never read.
DECIDING = ("seed", "data", "split", "model", "loss", "optimizer", "trainer", "select")
BYTES_PER_PROCESS = 2e9

Row = dict[str, Any]


@dataclass(frozen=True)
class Fit:
    """One method on one repeat of one cohort. Under cross-validation that is a row for each fold."""

    plan: BenchmarkPlan
    cohort: str
    method: str
    repeat: int  # from 0, and added to both seeds
    config: Config
    prepared: Prepared
    digest: str

    def file_in(self, folder: Path) -> Path:
        return folder / FITS / f"{self.digest}.json"

    def rows_in(self, folder: Path) -> list[Row]:
        """Return the stored rows under the plan's present names, which are no part of the digest."""
        names = {"cohort": self.cohort, "method": self.method, "repeat": self.repeat}
        return [names | row for row in read_json(self.file_in(folder))["rows"]]

    def rows(self, checkpoints: Path) -> list[Row]:
        """Fit and score each fold, or the one split. An error becomes a row too."""
        # Only a model of slides trains for long enough to need checkpoints.
        study = cache(partial(study_of, self.config, self.prepared, checkpoints if self.has_slides else None))
        rows = []
        for number in range(1, self.prepared.fold_count + 1) or [0]:
            row: Row = {"fold": self.prepared.fold_name(number) or None}
            try:
                row |= self._scored(study(), study().parts[number]) | {"status": FINISHED}
            except Exception as error:  # one method's fault must not cost the others their results
                row |= {"status": FAILED, "error": self._for_the_report(error), "message": first_line(error)}
            rows.append(row)
        return rows

    @property
    def has_slides(self) -> bool:
        return self.config.model.analysis == "slides"

    def _for_the_report(self, error: Exception) -> str:
        """Return what others may read of an error. Another's code may quote any cell, and ours may name slides."""
        if _is_our_own(error) and not self.has_slides:
            return self.prepared.schema.mask.text(first_line(error))
        return f"{type(error).__name__}, whose message is in {self.file_in(Path())}"

    def _scored(self, study: Study, part: Partition) -> Row:
        select, estimator, test, trials = self.config.select, study.estimator, part.test, None
        assert test is not None
        if "optimizer" not in estimator.ignores:
            with importing():  # before the clock starts
                import_module("survcli.training.engine")
        # These would learn from both sets anyway, and then spend more fits on scoring the validation patients.
        pools = isinstance(estimator, TableEstimator | ScikitSurvival) or estimator.is_regression
        final = Partition(part.learning_set, None, None) if pools else replace(part, test=None)
        clock = time.perf_counter if _uses_gpu(self.config) else time.process_time
        start = clock()
        if isinstance(select, Tuned) and not study.joint:
            trials = select.tried(part.train, part.val, estimator, study.recipe)
            model = trials.best_model(final.train, final.val, "", scores_val=False)
        else:
            model = select.fit_part(final, study)
        row: Row = {"seconds": clock() - start, "trials": 0, **scores_of(model, test)}
        row |= {"test_set": digest_of_ids(test.ids), "tested_per_trained": len(test) / len(part.learning_set)}
        if alerts := [each.text for each in model.remarks.findings if each.severity is Severity.ALERT]:
            row["alert"] = self.prepared.schema.mask.text(alerts[0])
        if isinstance(select, Tuned):
            row["trials"] = len(select.draws(estimator, study.recipe))
        if trials is not None:  # The choice is made, so the trials may now meet the test patients.
            tested = METRICS[self.plan.ranked_by].sign * trials.scores_on(test, self.plan.ranked_by)
            row["gain_from_test"] = pd.Series(tested).max() - tested[trials.best]
            row["failed_trials"] = np.isinf(trials.merits).sum()
            row["chosen"] = as_keys(model.metrics["selection"])
            row["tried"] = model.tables["trials"].to_dict("records")
        if self.plan.details_:
            row |= imported(self.plan.details_)(model, part, study, self.config.data)
        return row


def _is_our_own(error: BaseException) -> bool:
    """Return whether survcli refused something in its own words, without quoting another's error."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    is_ours = isinstance(error, InputError) and frame.f_globals.get("__name__", "").startswith("survcli.")
    return is_ours and (error.__cause__ is None or _is_our_own(error.__cause__))


def fits_of(plan: BenchmarkPlan, configs: dict[tuple[str, str], Config]) -> list[Fit]:
    """Read and split the cohorts, and return every fit. Refuse methods that would not share their test patients."""
    fits, read, tested = [], dict[str, tuple[str, list[Prepared]]](), dict[str, pd.DataFrame]()
    for (cohort, method), config in configs.items():
        values = {section: own for section, own in config.values().items() if section in DECIDING}
        source = json.dumps([values["data"], values["split"]], sort_keys=True)
        if source not in read:
            with naming(cohort):
                first = prepare(config)
                read[source] = first.fingerprint, [_split(config, first, repeat) for repeat in range(plan.repeats)]
        fingerprint, splits = read[source]
        if not tested.setdefault(cohort, _who_is_tested(splits[0])).equals(_who_is_tested(splits[0])):
            raise InputError(
                f"{method} would have other patients, outcomes or strata in {cohort} than the methods before it.\n"
                "Move the keys that decide those to the cohort."
            )
        if plan.details_:  # which may score with the keys of `evaluation`
            values["evaluation"] = config.evaluation.dump()
        ranked_by = plan.ranked_by if isinstance(config.select, Tuned) else None  # for the gain from the test set
        deciding = [FORMAT, values, fingerprint, code_of(values), ranked_by, plan.details_, _uses_gpu(config)]
        for repeat, prepared in enumerate(splits):
            digest = hashlib.sha256(json.dumps([*deciding, repeat], sort_keys=True).encode()).hexdigest()[:32]
            fits.append(Fit(plan, cohort, method, repeat, _reseeded(config, repeat), prepared, digest))
    return fits


def digest_of_ids(ids: pd.Index | pd.Series) -> str:
    return hashlib.sha256("\0".join(np.sort(ids.to_numpy(str))).encode()).hexdigest()[:16]


def _who_is_tested(prepared: Prepared) -> pd.DataFrame:
    """Return all that must agree for two methods' scores to measure the same thing."""
    outcome, part = prepared.cohort.outcome, prepared.folds if prepared.fold_count else prepared.roles
    return outcome.to_frame().assign(id=prepared.cohort.ids, part=part, stratum=outcome.stratum_codes)


def _reseeded(config: Config, repeat: int) -> Config:
    return replace(config, seed=config.seed + repeat, split=config.split.replace(seed=config.split.seed + repeat))


def _split(config: Config, first: Preparation, repeat: int) -> Prepared:
    """Return the cohort as a repeat splits it. It is read again only if the split needs one of its columns."""
    prepared, config = first.prepared, _reseeded(config, repeat)
    if not (prepared.fold_count or "test" in prepared.groups()):
        raise InputError("the split has no test patients.\nUse split=holdout or split=kfold.")
    if not repeat:
        return prepared
    if config.split.source_column:
        return prepare(config).prepared
    folds = config.split.fold_roles(prepared.cohort, Remarks())
    return replace(prepared, roles=config.split.roles(prepared.cohort), fold_roles=folds)


def _uses_gpu(config: Config) -> bool:
    return config.model.uses_gpu and config.trainer.on_gpu


def fit_all(fits: Sequence[Fit], folder: Path, processes: int | None = None) -> list[Row]:
    """Do whichever fits the folder lacks, in this process and in helpers, and return the rows of them all."""
    waiting = [fit for fit in _largest_first(fits) if not fit.file_in(folder).exists()]
    if len(waiting) < len(fits):
        say(f"Found {len(fits) - len(waiting):,} of the {counted(len(fits), 'fit')}, which are not repeated.")
    if processes is None:
        processes = 1 if any(_uses_gpu(fit.config) or fit.has_slides for fit in waiting) else most_processes()
    if waiting:
        helpers, title = min(processes, len(waiting)) - 1, f"Making {counted(len(waiting), 'fit')}"
        with _helped(fits[0].plan, folder, helpers), progress(title, len(waiting)) as advance:
            locked = []
            for fit in waiting:
                if not _store(fit, folder, waits=False):
                    locked.append(fit)
                advance(1)
            for fit in locked:  # If its helper has died, it is fitted here.
                _store(fit, folder, waits=True)
    return [row for fit in fits for row in fit.rows_in(folder)]


def _largest_first(fits: Sequence[Fit]) -> list[Fit]:
    """Order the fits so that no core is left alone with a long one at the end."""
    return sorted(fits, key=lambda fit: -len(fit.prepared.cohort))


def most_processes() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(usable_cores(), int(memory / BYTES_PER_PROCESS)))


def fit_plan(plan: BenchmarkPlan, folder: Path) -> list[Row]:
    return fit_all(fits_of(plan, plan.configs()), folder)


def forget_failures(folder: Path) -> None:
    """Delete the fits that failed, so that they are tried again."""
    for file in folder.glob(f"{FITS}/*.json"):
        if any(row["status"] == FAILED for row in read_json(file)["rows"]):
            file.unlink()


def _store(fit: Fit, folder: Path, waits: bool) -> bool:
    """See that the fit is stored. Return False if another process is at work on it, unless this one `waits`."""
    file, checkpoints = fit.file_in(folder), folder / "checkpoints" / fit.digest
    try:
        lock = FileLock(checkpoints.with_suffix(".lock")).acquire(blocking=waits)
    except Timeout:
        return False
    with lock, quiet(), journal.paused():
        if not file.exists():
            write_json(file, {"format_version": FORMAT, "rows": fit.rows(checkpoints)})
    return True


@contextmanager
def _helped(plan: BenchmarkPlan, folder: Path, helpers: int) -> Iterator[None]:
    """Let further processes work on the plan while the block lasts. Each, and this one, then computes on one thread."""
    with ExitStack() as stack:
        for _ in range(helpers):
            quietly = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
            process = stack.enter_context(start_module(__name__, stdin=subprocess.PIPE, **quietly))
            stack.callback(process.kill)
            assert process.stdin is not None
            with suppress(BrokenPipeError), process.stdin:
                pickle.dump((os.getpid(), sys.path, plan.model_dump(), folder), process.stdin)
        if helpers:
            stack.enter_context(threads_for(0))
            stack.enter_context(threadpool_limits(1))
        yield


def _help() -> None:
    """Work on the plan until it is done, or until the process that asked has gone."""
    set_up()
    parent, sys.path, values, folder = pickle.load(sys.stdin.buffer)
    plan = BenchmarkPlan.model_validate(values)
    for fit in _largest_first(fits_of(plan, plan.configs())):
        if os.getppid() != parent:
            break
        _store(fit, folder, waits=False)


if __name__ == "__main__":
    _help()
