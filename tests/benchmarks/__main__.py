import os
import platform
import sys
import tempfile

from tests.benchmarks import (
    accuracy,
    audit,
    bags,
    comparison,
    development,
    engine,
    fusion,
    kernels,
    large,
    omics,
    outcomes,
    scoring,
    slides,
    small,
    tables,
    trees,
    visits,
)

ENGINE = engine.grid, engine.commands, comparison.tuning, engine.gpu
SMALL = small.fit, small.whole, small.refits, small.omics
TABLES = tables.metrics, tables.long_table, tables.wide_table, audit.audit_errors, audit.audit_designs, audit.audit_time
ACCURACY = (
    accuracy.default_train,
    accuracy.concordance,
    development.development,
    development.curves,
    development.interactions,
    omics.omics_accuracy,
    comparison.all_methods,
    trees.trees,
)
SLIDES = (
    slides.feeding,
    slides.gpu_feeding,
    slides.large_slide,
    slides.demo,
    slides.tcga,
    bags.five_folds,
    bags.lesion,
    bags.large_bags,
    fusion.fusion,
    fusion.fusion_folds,
)
LARGE = large.large, large.large_kinds, large.biobank, large.gpu_large
LARGE += scoring.many_patients, scoring.large_regression
OUTCOMES = outcomes.fine_gray, outcomes.start_stop, outcomes.intervals, outcomes.interval_regression
OTHERS = visits.phenotypes, visits.pbcseq, visits.growth, kernels.sigma, kernels.many_units
BENCHMARKS = {run.__name__: run for run in (*SMALL, *ENGINE, *TABLES, *LARGE, *ACCURACY, *OUTCOMES, *SLIDES, *OTHERS)}

print(f"{platform.platform()}, {os.cpu_count()} cores")
for argument in sys.argv[1:] or BENCHMARKS:
    name, _, numbers = argument.partition("=")
    if name not in BENCHMARKS:
        sys.exit(f"The benchmarks are {', '.join(BENCHMARKS)}.")
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        BENCHMARKS[name](*(int(number) for number in numbers.split(",") if number))
        os.chdir(os.path.pardir)
