"""What each modality adds is the joint model's concordance, less that of the same model fitted without it.

All the models were fitted to the training patients, and are compared on the same resamples of the test patients.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.data.slides.modalities import CLINICAL, IMAGE
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import modalities as narrative
from survcli.evaluation.narrative.folds import WIDENED
from survcli.evaluation.scoring import estimates
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import caveat, note
from survcli.models.joint.model import JointModel
from survcli.stats.concordance import Concordance

FEWEST_EVENTS = 5  # among the test patients who have a modality

Combination = tuple[str, ...]


@dataclass(frozen=True)
class Tested:
    """These are the test cases, with the risks that each combination of modalities gives them."""

    cases: Cohort
    folds: pd.Series
    risks: dict[Combination, Floats]

    def compared(self, models: list[Combination], rows: Flags, settings: Evaluation) -> pd.DataFrame:
        """Tabulate each model's concordance on these rows, and its paired gain over the first's."""
        outcome, folds = self.cases.outcome, self.folds[rows]
        within = pd.Categorical(outcome.stratum_codes * (self.folds.max() + 1) + self.folds)
        scores = [Concordance(replace(outcome, strata=within)[rows], self.risks[each][rows]) for each in models]

        def compute(weights: Floats) -> dict[str, Floats]:
            c_index = np.array([each.harrell(weights) for each in scores])
            return {"c_index": c_index, "gain": c_index - c_index[0]}

        found = estimates(compute, self.cases.units[rows], settings)
        found |= cross_validated({"gain": found["gain"]}, compute, folds)
        return pd.DataFrame(found["c_index"].columns("c_index") | found["gain"].columns("gain"))


def by_modality(fits: list[tuple[JointModel, Cohort]], settings: Evaluation) -> Section:
    """Compare the combinations of modalities on one cohort, or on each fold with its own model."""
    risks = [_risks(model, cases) for model, cases in fits]
    everything = fits[0][0].stacks[0].modalities
    if len(everything) < 2 or any(own.keys() != risks[0].keys() for own in risks):
        return Section([note(narrative.NOT_COMPARED)])
    tables = [model.scored(cases) for model, cases in fits]
    tested = Tested(
        reduce(Cohort.joined, tables),
        pd.Series(np.repeat(np.arange(len(fits)), list(map(len, tables)))),
        {names: np.concatenate([own[names] for own in risks]) for names in risks[0]},
    )
    has = pd.concat([model.presence(cases) for model, cases in fits], ignore_index=True)
    each = pd.DataFrame([_line(tested, name, everything, has[name].to_numpy(), settings) for name in everything])

    base = (CLINICAL if CLINICAL in everything else IMAGE,)
    models = sorted(tested.risks, key=lambda names: (names != base, len(names)))
    together = tested.compared(models, np.ones(len(has), bool), settings)
    together.insert(0, "modalities", [" + ".join(names) for names in models])
    together.loc[0, ["gain", "gain_lower", "gain_upper"]] = np.nan
    return Section(
        [caveat(narrative.together(base[0], together)), caveat(narrative.each_modality(each, len(has)))],
        scoring_methods=[narrative.METHODS, WIDENED if len(fits) > 1 else ""],
        metrics={
            "modalities": each.set_index("modality").to_dict("index"),
            "combinations": together.set_index("modalities").to_dict("index"),
        },
        tables={"modalities": each, "combinations": together},
    )


def _risks(model: JointModel, cases: Cohort) -> dict[Combination, Floats]:
    scored = model.scored(cases)
    return {stack.modalities: stack.model.predict(stack.filled(scored)).risk for stack in model.stacks}


def _line(tested: Tested, name: str, everything: Combination, rows: Flags, settings: Evaluation) -> dict[str, Any]:
    """Return what a modality adds to the others, among the patients who have it."""
    line = {"modality": name, "n": int(rows.sum()), "events": int(tested.cases.event[rows].sum())}
    if tested.cases.event[rows].sum() < FEWEST_EVENTS:
        return line | dict.fromkeys(["c_alone", "c_without", "c_with", "gain", "gain_lower", "gain_upper"], np.nan)
    others = tuple(each for each in everything if each != name)
    table = tested.compared([others, (name,), everything], rows, settings)
    without, alone, whole = table["c_index"]
    return (
        line | {"c_alone": alone, "c_without": without, "c_with": whole} | table.iloc[-1].filter(like="gain").to_dict()
    )
