"""What the audit of a table misses, what it flags in error, and what it costs."""

import time
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from unittest.mock import patch

import numpy as np
import pandas as pd

from survcli.data.table import identifiers, outcomes, source
from survcli.data.table.schema import Schema
from survcli.data.table.values import Values
from tests import designed, planted
from tests.benchmarks.measure import command, report
from tests.support import saved, survcli

HONEST_COHORTS = 1000
COHORTS_PER_FAULT = 100
FIRST_SEED = 20_000  # the thresholds were set on lower ones
CHECKS = [
    (source, "_audited"),
    (outcomes, "checked_time"),
    (outcomes, "refuse_coded_times"),
    (identifiers, "_found_by_agreement"),
    (Schema, "describing"),
]


def audit_errors():
    """Simulated cohorts, honest and with one planted fault each."""
    seeds = range(FIRST_SEED, FIRST_SEED + HONEST_COHORTS)
    alarms = [seed for seed in seeds if planted.verdict(planted.honest(seed)) != "right"]
    print(f"  false alarms: {len(alarms)} of {HONEST_COHORTS:,} honest cohorts {alarms}")
    for fault in planted.FAULTS:
        counts, missed_at = Counter(), Counter()
        for seed in seeds[:COHORTS_PER_FAULT]:
            simulation = planted.honest(seed)
            verdict = planted.verdict(simulation, fault)
            counts[verdict] += 1
            missed_at[len(simulation.table)] += verdict == "wrong"
        print(
            f"  {fault.__name__:<24} corrected {counts['right']:3}, asked {counts['asked']:3},",
            f"missed {counts['wrong']:3}",
            f"(by patients: {dict(+missed_at)})",
            flush=True,
        )


def audit_designs():
    """Simulated studies that are not plain cohorts, whose columns have names that say nothing."""
    for study in designed.STUDIES:
        counts = Counter(designed.verdict(study, FIRST_SEED + seed) for seed in range(COHORTS_PER_FAULT))
        print(f"  {study.__name__:<24} {dict(counts)}", flush=True)


def audit_time():
    """The seconds that `prepare` spends in the audit, against the rest of the whole command."""
    genes = pd.DataFrame(np.random.default_rng(0).gamma(2, 2, (300, 20_000 - 13)).round(3)).add_prefix("gene")
    tables = {
        "1,000,000 x 13": planted.honest(1, 1_000_000).table,
        "300 x 20,000": pd.concat([planted.honest(2, 300).table, genes], axis=1),
    }
    for label, table in tables.items():
        given = *saved(table), "data.time=t", "data.event=e"
        whole, memory = command("prepare", *given)
        spent, active = [], []
        with ExitStack() as stack, redirect_stdout(StringIO()):
            for owner, name in CHECKS:
                stack.enter_context(patch.object(owner, name, _timed(getattr(owner, name), spent, active)))
            stack.enter_context(patch.object(Values, "_parsed", _not_counted(Values._parsed, spent, active)))
            survcli("prepare", *given, "split.seed=1")
        report(f"prepare, {label}", whole, f"{memory:.2f} GB")
        report("the audit", sum(spent), f"adds {sum(spent) / (whole - sum(spent)):.1%}")


def _timed(function, spent, active):
    def timed(*arguments):
        active.append(time.perf_counter())
        result = function(*arguments)
        spent.append(time.perf_counter() - active.pop())
        return result

    return timed


def _not_counted(parse, spent, active):
    """A column is parsed once, whichever step first asks for it, and would be parsed without the audit too."""

    def timed(*arguments):
        start = time.perf_counter()
        result = parse(*arguments)
        spent.append((start - time.perf_counter()) * len(active))
        return result

    return timed
