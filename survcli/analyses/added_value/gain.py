"""The gain is the concordance of a Cox regression on the clinical columns and a score, less that without the score."""

from functools import partial

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.evaluation.compare import compare, harrell_of
from survcli.evaluation.settings import Evaluation
from survcli.losses.cox import Cox
from survcli.outcomes import Outcome
from survcli.solvers.solver import Solver
from survcli.stats.bootstrap import Z_95
from survcli.stats.concordance import Concordance
from survcli.stats.pairs import MAX_PAIRS, PairConcordance, pair_count

MODELS = ("clinical", "image", "both")


class Regressions:
    """These are the two regressions on the test patients, each also fitted without every patient in turn.

    A bootstrap holds them fixed. Where the score's coefficient comes out near zero, the two then rank the patients
    alike in every resample, and the interval is far too short to reach the gain of the true coefficient. So the upper
    limit is also found with that coefficient at each end of its own interval, and the highest is taken.
    """

    def __init__(self, outcome: Outcome, clinical: Floats, score: Floats, error: float) -> None:
        """`error` is the standard error of the score's coefficient."""
        x = clinical - pd.DataFrame(clinical).groupby(outcome.stratum_codes).transform("mean").to_numpy()
        self.outcome, self.score = outcome, score
        self.terms = {"clinical": x, "both": np.column_stack([x, score])}
        solver = Solver(Cox(ties="efron"))
        self.fits = {name: solver.left_out_coefficients(Sample(each, outcome)) for name, each in self.terms.items()}
        self.without, both = (self.terms[name] @ self.fits[name][0] for name in ("clinical", "both"))
        # As the score's coefficient moves, the clinical ones make up for the part of it that they predict.
        shift = Z_95 * np.nan_to_num(error) * (score - x @ np.linalg.lstsq(x, score)[0])
        self.at_limits = both - shift, both + shift

    def concordances(
        self, rows: Flags, units: Indices, folds: pd.Series, least: float, settings: Evaluation
    ) -> pd.DataFrame:
        """Tabulate the models on these rows. In the gain, a concordance counts as no less than `least`."""
        outcome = self.outcome[rows]
        risks = {name: (self.terms[name] * left_out).sum(1) for name, (_, left_out) in self.fits.items()}
        singly = {name: Concordance(outcome, risks.get(name, self.score)[rows]) for name in MODELS}
        paired = {
            name: PairConcordance(outcome, self.terms[name][rows], whole, left_out[rows])
            for name, (whole, left_out) in self.fits.items()
            if pair_count(outcome) <= MAX_PAIRS  # with more patients the two agree
        }

        def scores(name: str, weights: Floats) -> dict[str, Floats]:
            one = singly[name].harrell(weights)
            two = paired[name].harrell(weights) if name in paired else one
            return {"c_index": one, "c_index_pairs": two, "counted": np.maximum(two, least)}

        found = compare([partial(scores, name) for name in MODELS], units, folds, settings)
        fixed = [harrell_of(outcome, risk[rows]) for risk in (self.without, *self.at_limits)]
        at_limits = compare(fixed, units, folds, settings).differences["c_index"].upper[1:]
        gain, lower, upper = found.differences["counted"][-1].numbers()
        columns = found.scores["c_index"].columns("c_index") | found.scores["c_index_pairs"].columns("c_index_pairs")
        last = {"gain": gain, "gain_lower": lower, "gain_upper": np.max([upper, *at_limits])}
        return pd.DataFrame(
            {"model": MODELS, **columns, **{name: [np.nan, np.nan, each] for name, each in last.items()}}
        )
