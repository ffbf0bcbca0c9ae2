"""Run the studies in full, or those that are named. Print what each finds, and then the manual's table."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections import defaultdict

import numpy as np

from survcli.console import quiet
from tests.truth.suite import Rate, studies

HEADINGS = "Study", "Designs", "Cohorts of each", "False claims, %", "Found, %", "Coverage, %", "Largest bias"


def run(study, designs, cohorts):
    """Print each design's results as they come, and return them all."""
    found = []
    for design in designs:
        start = time.process_time()
        results = study.run(design, cohorts)
        print(f"{study.name}, {design.name} ({time.process_time() - start:.0f} s)")
        for result in results:
            print(f"  {result}{'' if result.holds else '  FAILS'}", flush=True)
        found += results
    return found


def rates(results, rate):
    """Return the range of one kind of rate over the study's claims or intervals, each pooled over the designs."""
    pooled = defaultdict(list)
    for result in results:
        if result.rate is rate:
            pooled[result.name].extend(result.values)
    shares = sorted(round(100 * np.mean(values)) for values in pooled.values())
    return " to ".join(map(str, dict.fromkeys(shares[:1] + shares[-1:])))


def largest_bias(results):
    """Return the mean error that is nearest to its tolerance in any design."""
    errors = [result for result in results if result.rate is None and result.tolerance]
    if not errors:
        return ""
    worst = max(errors, key=lambda result: abs(result.values.mean()) / result.tolerance)
    return f"{worst.values.mean():+.3f}, {worst.name}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("studies", nargs="*", help="names of studies or of their modules")
parser.add_argument("--design", help="only this design")
parser.add_argument("--cohorts", type=int, help="in place of each study's own number")
asked = parser.parse_args()

lines, failed = [HEADINGS, ["---"] * len(HEADINGS)], False
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet():
    for study in studies():
        if asked.studies and {study.name, study.observe.__module__.rpartition(".")[2]}.isdisjoint(asked.studies):
            continue
        designs = [design for design in study.designs if asked.design in (None, design.name)]
        cohorts = asked.cohorts or study.cohorts
        results = run(study, designs, cohorts)
        failed |= not all(result.holds for result in results)
        shown = (rates(results, rate) for rate in (Rate.FALSE_CLAIM, Rate.POWER, Rate.COVERAGE))
        lines.append([study.name.replace("_", " "), len(designs), cohorts, *shown, largest_bias(results)])
for line in lines:
    print("|", " | ".join(map(str, line)), "|")
sys.exit(failed)
