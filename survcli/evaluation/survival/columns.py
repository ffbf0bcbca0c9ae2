"""A prediction's curves become columns of predictions.csv."""

from survcli.arrays import Floats
from survcli.data.table.predictions import incidence_columns, survival_columns
from survcli.losses.prediction import Prediction


def curve_columns(prediction: Prediction, times: Floats) -> dict[str, Floats]:
    """Return the columns S_<time>, and under competing risks F_<time> and F_<time>_<cause> before them."""
    if not prediction.causes:
        return dict(zip(survival_columns(times), prediction.survival(times).T, strict=True))
    incidence, columns = prediction.incidence(times), dict[str, Floats]()
    for suffix, own in zip(["", *(f"_{cause}" for cause in prediction.causes)], incidence, strict=True):
        columns |= {name + suffix: column for name, column in zip(incidence_columns(times), own.T, strict=True)}
    return columns | dict(zip(survival_columns(times), (1 - incidence.sum(0)).clip(0).T, strict=True))
