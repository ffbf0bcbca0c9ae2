"""Did weighting by propensity make the arms of a treatment alike?"""

import numpy as np
import pandas as pd

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Tested
from survcli.cohort import Cohort
from survcli.errors import listing
from survcli.evaluation.adjustment import Adjustment, confounders
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.findings import Claim, caveat
from survcli.outcomes import Feature


def balance(predictions: SurvivalPredictions, patients: Cohort, treatment: str) -> Section:
    """Tabulate each covariate's worst imbalance, in its levels or in its value and its square."""
    found, (x, names) = Adjustment.read(predictions), confounders(patients, treatment)
    if not names:
        return Section()
    values = np.hstack([x, x**2])
    (before, _), (after, matters) = (found.imbalance(values, each) for each in (np.ones(len(x)), found.weights))
    terms = pd.DataFrame({"covariate": 2 * names, "before_weighting": before, "after_weighting": after})
    table = terms.dropna().groupby("covariate", sort=False, as_index=False).max()
    section = Section(tables={"balance": table} if len(table) else {})
    if not matters.any():
        return section
    unbalanced = terms[matters].sort_values("after_weighting", ascending=False)["covariate"].unique()
    text = f"After weighting, the arms still differ in {listing(unbalanced)}, so their comparison may be confounded."
    return section + Section([caveat(text, Claim.ARMS_UNBALANCED)])


ANALYSIS = Analysis(
    label="the balance between the arms",
    run=lambda given: balance(given.scored, given.patients, given.predictor.model.inputs.treatment),
    needs=Tested,
    supports=frozenset({Feature.WEIGHTS}),
    when=lambda given: given.scored.has_recommendations,
    tables={
        "balance": Exhibit(
            "Balance between the arms",
            "The largest standardised difference between two arms in each covariate's levels, or in its value or its "
            "square, before and after weighting by propensity. Chance alone gives more than 0.1 in a small cohort. "
            + SCORED,
            Heading.TREATMENT,
        ),
    },
)
