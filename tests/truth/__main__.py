"""Run the studies in full, or those that are named, and print what each finds."""

import argparse
import contextlib
import sys
import tempfile
import time

from survcli.console import quiet
from tests.truth.suite import studies

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("studies", nargs="*", help="names of studies or of their modules")
parser.add_argument("--design", help="only this design")
parser.add_argument("--cohorts", type=int, help="in place of each study's own number")
asked = parser.parse_args()

failed = False
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet():
    for study in studies():
        if asked.studies and {study.name, study.observe.__module__.rpartition(".")[2]}.isdisjoint(asked.studies):
            continue
        for design in study.designs:
            if asked.design not in (None, design.name):
                continue
            start = time.process_time()
            results = study.run(design, asked.cohorts or study.cohorts)
            print(f"{study.name}, {design.name} ({time.process_time() - start:.0f} s)")
            for result in results:
                print(f"  {result}{'' if result.holds else '  FAILS'}", flush=True)
                failed |= not result.holds
sys.exit(failed)
