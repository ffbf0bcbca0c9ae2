"""A report claims a difference only if its interval excludes zero and it is large enough to matter."""

from enum import Enum, auto

from survcli.evaluation.metrics import METRICS
from survcli.evaluation.metrics.base import Better
from survcli.findings import Claim

SMALLEST_IN_RANKING = 0.005  # of a concordance, an AUC or an accuracy
SMALLEST_SHARE = 0.01  # of the other model's score, where that has no fixed scale: a Brier score, an error or a loss


class Standing(Enum):
    BETTER = auto()
    WORSE = auto()
    ALIKE = auto()  # the difference is real, and too small to matter
    UNCLEAR = auto()

    @classmethod
    def of(cls, gain: float, lower: float, upper: float, smallest: float = SMALLEST_IN_RANKING) -> "Standing":
        """Judge a gain by its 95% interval and by the `smallest` that matters. Higher must be better."""
        if not (lower > 0 or upper < 0):
            return cls.UNCLEAR
        if abs(gain) < smallest:
            return cls.ALIKE
        return cls.BETTER if lower > 0 else cls.WORSE

    @classmethod
    def of_difference(cls, metric: str, difference: float, lower: float, upper: float, other: float) -> "Standing":
        """Judge a model's score less the `other` model's, in the direction of the metric."""
        if METRICS[metric].better is Better.LOWER:
            return cls.of(-difference, -upper, -lower, SMALLEST_SHARE * abs(other))
        return cls.of(difference, lower, upper)

    def against_baseline(self, predicts: bool) -> tuple[str, Claim | None]:
        """Return the verb and the claim. Only a model that `predicts` beats anything, since noise is easily beaten."""
        if self is Standing.BETTER and not predicts:
            return "is no worse than", None
        return self.verb, self.claim

    @property
    def verb(self) -> str:
        """Return the words between two models' names."""
        return VERBS[self]

    @property
    def claim(self) -> Claim | None:
        """Return what it claims of a model that was compared with a baseline."""
        return {Standing.BETTER: Claim.BEATS_BASELINE, Standing.WORSE: Claim.WORSE_THAN_BASELINE}.get(self)


VERBS = {
    Standing.BETTER: "beats",
    Standing.WORSE: "is worse than",
    Standing.ALIKE: "differs too little to matter from",
    Standing.UNCLEAR: "does not clearly differ from",
}

VERDICTS = {
    Standing.BETTER: ("is better than chance", Claim.PREDICTS),
    Standing.ALIKE: ("differs from chance too little to matter", None),
    Standing.UNCLEAR: ("is not clearly better than chance", None),
    Standing.WORSE: ("is worse than chance", Claim.WORSE_THAN_CHANCE),
}


def against_a_half(found: Standing, lower: float) -> tuple[str, Claim | None]:
    """Return the words that follow a model's name, and their claim. `lower` is the bound that is shown beside them."""
    words, claim = VERDICTS[found]
    if found is Standing.UNCLEAR and lower > 0.5:
        words += ", given that the folds share their training patients"
    return words, claim
