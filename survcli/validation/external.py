"""The validation of a saved model on another cohort, which is described beside the patients that developed it.

The model's training patients are recognised in that cohort by fingerprints, without their covariates being kept.
"""

import hashlib
import re

import numpy as np
import pandas as pd
from scipy.special import bdtrc, pdtrc

from survcli.analyses import analyse
from survcli.analyses.base import Tested
from survcli.arrays import LARGE_COHORT
from survcli.cohort import Cohort
from survcli.console import progress
from survcli.errors import InputError, counted, listing
from survcli.evaluation.adjustment import adjust
from survcli.evaluation.cohort_table import describe
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.base import Predictor, far_rows, missing_values, unseen_values
from survcli.evaluation.section import EXTERNAL, Results, Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import caveat, note
from survcli.models.base import Model

APPLIED_UNCHANGED = "The saved model, with its preprocessing and risk groups, was applied unchanged."
LINE = "characteristic"
ABOUT_A_COVARIATE = re.compile(
    r"(?!competing events)(.+?)(?: = .*|, (?:weighted )?median \(IQR\)|, weighted mean \(SD\)|, missing|, levels)"
)
DEVELOPMENT, RECALIBRATION = "development", "recalibration"

SMALL_INTEGER = r"0|[1-9]\d{0,4}"
UNLIKELY = 1e-4


def validate(predictor: Predictor, training: pd.DataFrame, cohort: Cohort, settings: Evaluation) -> Results:
    """Validate a model externally: the whole cohort is `test`, and nothing is fitted to it."""
    predictions, overlap = predict_external(predictor, training, cohort)
    model = predictor.model
    predictions = predictor.typed(predictions.rows.join(adjust(predictions, cohort, model.inputs.treatment)))
    given = Tested(
        kind=model.estimator.analysis,
        label=model.estimator.label,
        predictions=predictions,
        splits={"test": predictions.with_weights()},
        settings=settings,
        predictor=predictor,
        cohort=cohort,
        patients=cohort,
        fits=[(predictor, cohort)],
        times=predictions.times if isinstance(predictions, SurvivalPredictions) else np.empty(0),
    )
    results = Results(predictions=predictions.rows, methods=[APPLIED_UNCHANGED]).made_by(EXTERNAL)
    return results.followed_by(
        analyse(given),
        Section(methods=[missing_values(cohort, model, is_new=True)]),
        Section(tables={"cohort": describe(cohort, {"test": np.arange(len(cohort))})}),
        unseen_values(model, cohort),
        Section([note(far_rows(predictions.rows)), caveat(overlap)]),
    )


def predict_external(predictor: Predictor, training: pd.DataFrame, cohort: Cohort) -> tuple[Predictions, str]:
    """Return the cohort's predictions, and a warning, which is empty unless the model may have seen the patients."""
    predictor.check_external(cohort)
    with progress("Predicting", 2, len(cohort) >= LARGE_COHORT) as advance:
        overlap = check_overlap(training, fingerprints(predictor.model, cohort), cohort.id_column is not None)
        advance(1)
        return predictor.typed(predictor.stored_rows(cohort, "test")), overlap or ""


def fingerprints(model: Model, cohort: Cohort) -> pd.DataFrame:
    digests = [hashlib.blake2b(row, digest_size=8).hexdigest() for row in model.identify(cohort)]
    return pd.DataFrame({"id": cohort.ids, "covariates": pd.array(digests, "str")})


def check_overlap(training: pd.DataFrame, new: pd.DataFrame, have_ids: bool) -> str | None:
    """Refuse patients whose id and covariates both match, and describe the lesser matches.

    Only what chance cannot explain counts. Two cohorts may both number their patients from 1, and with a few
    categories as covariates, many patients are alike.
    """
    training, rows = training.drop_duplicates(), new
    new = rows.drop_duplicates()  # a patient's start/stop rows are not so many coincidences
    others_alike = training["covariates"].value_counts() - 1
    chance_of_alike = new["covariates"].map(others_alike).fillna(0) / len(training)
    share_alike = training["covariates"].duplicated(keep=False).mean()
    alike, matches = new["covariates"].isin(training["covariates"]).sum(), {}
    if alike and bdtrc(alike - 1, len(new), min(1, share_alike + 3 * (share_alike / len(training)) ** 0.5)) < UNLIKELY:
        matches["covariates"] = rows["covariates"].isin(training["covariates"]).sum()
    if have_ids:
        same_id = new["id"].isin(training["id"])
        are_counters = new["id"][same_id].str.fullmatch(SMALL_INTEGER).all()
        both = new.merge(training)["id"].unique()
        if len(both) and (not are_counters or pdtrc(len(both) - 1, chance_of_alike[same_id].sum()) < UNLIKELY):
            raise InputError(
                f"the model was trained on {counted(len(both), 'patient')} of this table, with the same id and "
                f"covariates: {listing(both)}.\nRemove them; a validation cohort must be new to the model."
            )
        if not are_counters:
            matches["id"] = rows["id"].isin(training["id"]).sum()
    if not matches:
        return None
    found = [f"{count:,} had the {what}" for what, count in matches.items()]
    return (
        f"Of these {len(rows):,} rows, {listing(found)} of a training patient; "
        "if they are the same people, the scores are too good."
    )


def beside_development(stored: pd.DataFrame | None, cohort: Cohort, heading: str) -> pd.DataFrame:
    """Describe a new cohort beside a run's own. Each number is summarised as it was there, whatever values it has."""
    flagged: dict[str, float | None] = {}
    numbers = set(cohort.covariates.select_dtypes("number"))
    for line in [] if stored is None else stored[LINE]:
        name = _covariate(line)
        if name is not None and name.removesuffix(" at entry") in numbers and not line.endswith(", missing"):
            flagged[name] = float(line.rpartition(" = ")[2]) if line.startswith(f"{name} = ") else None
    return side_by_side(stored, describe(cohort, {heading: np.arange(len(cohort))}, flagged=flagged))


def side_by_side(stored: pd.DataFrame | None, new: pd.DataFrame) -> pd.DataFrame:
    """Join a run's table of its cohort to the new one's. A line that one of them lacks is blank there.

    The development cohort is all of the run's patients, whatever their split. Covariates that the model does not use
    are not read from the new cohort, and are left out.
    """
    if stored is None:
        return new
    earlier = stored.set_index(LINE)
    if DEVELOPMENT not in earlier:  # otherwise the run is a recalibration, and has both of its cohorts
        earlier = earlier.iloc[:, :1].set_axis([DEVELOPMENT], axis=1)
    later = new.set_index(LINE)
    earlier = earlier.rename(columns={name: f"earlier {name}" for name in later if name in earlier})
    earlier = earlier.loc[:, ~earlier.columns.duplicated(keep="last")]
    described = {None, *map(_covariate, later.index)}
    lines = _interleaved([line for line in earlier.index if _covariate(line) in described], list(later.index))
    return pd.concat([earlier.reindex(lines), later.reindex(lines)], axis=1).fillna("").reset_index(names=LINE)


def _covariate(line: str) -> str | None:
    """Return the covariate that a line describes, if it describes one."""
    found = ABOUT_A_COVARIATE.fullmatch(line)
    return found[1] if found else None


def _interleaved(first: list[str], second: list[str]) -> list[str]:
    """Return the `first` lines in order, with each line that only the `second` has after its predecessor there."""
    following: dict[str | None, list[str]] = {line: [] for line in (None, *first)}
    last = None
    for line in second:
        if line in following:
            last = line
        else:
            following[last].append(line)
    return [each for line, added in following.items() for each in (line, *added) if each is not None]
