"""Which keys a model and its analysis have a use for. No key that was typed is passed over in silence."""

from collections.abc import Collection, Sequence

from survcli.analyses.spline_cox import has_rival
from survcli.config.compose import compose_values
from survcli.config.load import Config
from survcli.errors import InputError
from survcli.models.base import Estimator
from survcli.models.kernels.base import KernelEstimator
from survcli.models.neural import NeuralEstimator

ALWAYS = {"resamples", "seed", "by"}
OF_CURVES = {"times", "risk_groups", "subgroups", "comparator", "site", "thresholds"}
OF_COVARIATES = {"importance", "effects", "anticipated_r2"}
# The keys of `evaluation` that each analysis reads.
READS = {
    "survival": ALWAYS | OF_CURVES | OF_COVARIATES | {"refits"},
    "slides": ALWAYS | OF_CURVES | {"heatmaps", "stage"},
    "joint": ALWAYS | OF_CURVES | OF_COVARIATES | {"heatmaps"},
    "landmarks": ALWAYS | {"times", "landmarks"},
    "phenotypes": ALWAYS,
    "classes": ALWAYS,
    "numbers": ALWAYS,
}
# Limits such as max_epochs are not among these, since a fit without epochs keeps within them.
OF_TRAINING = ("batch_size", "gradient_clip_val", "callbacks", "logger", "profiler")


def is_reported(name: str, estimator: Estimator, is_joint: bool = False) -> bool:
    """Return whether this model's report reads a key of `evaluation`."""
    if name == "regression_details":
        return estimator.is_regression
    if name == "spline_cox":
        return has_rival(estimator)
    return name in READS["joint" if is_joint else estimator.analysis]


def check_reports(keys: Collection[str], configs: Sequence[Config]) -> None:
    """Refuse a key of `evaluation` that asks for what none of the runs can report. A default asks for nothing."""
    for name in (key.removeprefix("evaluation.") for key in keys if key.startswith("evaluation.")):
        if any(is_reported(name, each.model, _is_joint(each)) for each in configs):
            continue
        default = compose_values("train", {}, None)["evaluation"][name]
        values = [getattr(each.evaluation, name) for each in configs]
        if any(value and value != default for value in values):
            raise InputError(
                f"the report of model={configs[0].names['model']} has no use for evaluation.{name}.\nLeave it out."
            )


def is_unused(key: str, config: Config) -> bool:
    """Return whether a key or a group sets a part of training that this model goes without."""
    model, (section, _, name) = config.model, key.partition(".")
    if section in model.ignores:
        return True
    if section == "trainer":
        name = name.partition(".")[0]
        unused = {
            "precision": model.analysis != "slides",
            "cuda_graph": model.needs != "survival" or "optimizer" in model.ignores or config.trainer.needs_each_step,
            "gradient_clip_algorithm": not config.trainer.gradient_clip_val or "optimizer" in model.ignores,
            "accelerator": not model.uses_gpu and config.trainer.accelerator in ("gpu", "cuda"),
        }
        return unused.get(name, name in OF_TRAINING and "optimizer" in model.ignores)
    if key == "model.restarts":
        return isinstance(model, NeuralEstimator) and model.folds is not None
    if key == "model.shrinkage":
        return isinstance(model, KernelEstimator) and not model.per_variable
    if key == "optimizer.batch_size":
        return config.trainer.batch_size is not None
    may_be_sgd = config.optimizer.rule == "sgd" or config.request.command != "train"
    return key == "optimizer.momentum" and not may_be_sgd


def _is_joint(config: Config) -> bool:
    layout = config.data.layout
    return config.model.analysis == "slides" and not config.model.fuses and bool(layout.features or layout.join)
