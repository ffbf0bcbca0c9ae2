"""Every metric, by its name. To add one, list it in the `METRICS` of any module of this package."""

import pkgutil
from importlib import import_module

from survcli.evaluation.metrics.base import Metric, SurvivalMetric


def _declared() -> list[Metric]:
    """Return the metrics in the order of the tables, where each comes after any that it `follows`."""
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    found: list[Metric] = [metric for module in modules for metric in getattr(module, "METRICS", ())]
    ordered = [metric for metric in found if metric.follows is None]
    for metric in found:
        if metric.follows is not None:
            ordered.insert([each.name for each in ordered].index(metric.follows) + 1, metric)
    return ordered


METRICS = {metric.name: metric for metric in _declared()}
SURVIVAL_METRICS = {name: metric for name, metric in METRICS.items() if isinstance(metric, SurvivalMetric)}
COLUMN_HEADINGS = {name: metric.heading or metric.label for name, metric in METRICS.items()}
