"""What each modality adds is the joint model's concordance, less that of the same model fitted without it.

All the models were fitted to the training patients, and are compared on the same resamples of the test patients who
have every modality. The model without one would otherwise be scored on cases that have nothing else.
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
from survcli.evaluation.slides.added_value import often_blank
from survcli.findings import caveat, note
from survcli.models.joint import JointModel
from survcli.stats.concordance import Concordance

FEWEST_EVENTS = 5  # among the test patients who have every modality

Combination = tuple[str, ...]


@dataclass(frozen=True)
class Tested:
    """These are the test cases, with the risks that each combination of modalities gives them.

    `has` flags the cases that have each modality.
    """

    cases: Cohort
    folds: pd.Series
    risks: dict[Combination, Floats]
    has: pd.DataFrame

    @property
    def present(self) -> list[str]:
        """Return the modalities that any case has. Another cohort may lack one altogether."""
        return list(self.has.columns[self.has.any()])

    @property
    def rows(self) -> Flags:
        """Flag the cases that are compared."""
        return self.has[self.present].all(axis=1).to_numpy()

    def compared(self, models: list[Combination], settings: Evaluation) -> pd.DataFrame:
        """Tabulate each model's concordance, and its paired gain over the first's."""
        outcome, rows = self.cases.outcome, self.rows
        within = pd.Categorical(outcome.stratum_codes * (self.folds.max() + 1) + self.folds)
        scores = [Concordance(replace(outcome, strata=within)[rows], self.risks[each][rows]) for each in models]

        def compute(weights: Floats) -> dict[str, Floats]:
            c_index = np.array([each.harrell(weights) for each in scores])
            return {"c_index": c_index, "gain": c_index - c_index[0]}

        found = estimates(compute, self.cases.units[rows], settings)
        found |= cross_validated({"gain": found["gain"]}, compute, self.folds[rows])
        return pd.DataFrame(found["c_index"].columns("c_index") | found["gain"].columns("gain"))


def by_modality(fits: list[tuple[JointModel, Cohort]], settings: Evaluation) -> Section:
    """Compare the combinations of modalities on one cohort, or on each fold with its own model."""
    risks = [_risks(model, cases) for model, cases in fits]
    if len(fits[0][0].stacks[0].modalities) < 2 or any(own.keys() != risks[0].keys() for own in risks):
        return Section([note(narrative.NOT_COMPARED)])
    tables = [model.scored(cases) for model, cases in fits]
    tested = Tested(
        reduce(Cohort.joined, tables),
        pd.Series(np.repeat(np.arange(len(fits)), list(map(len, tables)))),
        {names: np.concatenate([own[names] for own in risks]) for names in risks[0]},
        pd.concat([model.presence(cases) for model, cases in fits], ignore_index=True),
    )
    if CLINICAL in tested.has:  # A case without a stage has not all that the others are said to add to.
        clinical = tested.cases.covariates.filter(items=fits[0][0].modalities[CLINICAL])
        tested.has[CLINICAL] &= ~often_blank(clinical)
    return what_each_adds(tested, settings)


def what_each_adds(tested: Tested, settings: Evaluation) -> Section:
    present, patients, events = tested.present, int(tested.rows.sum()), int(tested.cases.event[tested.rows].sum())
    if len(present) < 2 or events < FEWEST_EVENTS:
        return Section([caveat(narrative.TOO_FEW)])
    sizes = {"n": patients, "events": events}
    each = pd.DataFrame([{"modality": name, **sizes, **_line(tested, name, settings)} for name in present])

    base = next(name for name in (CLINICAL, IMAGE, *present) if name in present)
    models = [names for names in tested.risks if set(names) & set(present)]
    models.sort(key=lambda names: (names != (base,), len(names)))
    together = tested.compared(models, settings)
    together.insert(0, "modalities", [" + ".join(names) for names in models])
    together.loc[0, ["gain", "gain_lower", "gain_upper"]] = np.nan
    predicts = together["c_index_lower"].iloc[-1] > 0.5
    return Section(
        [narrative.each_modality(each, len(tested.cases), predicts), caveat(narrative.together(base, together))],
        scoring_methods=[narrative.METHODS, WIDENED if tested.folds.nunique() > 1 else ""],
        metrics={
            "modalities": each.set_index("modality").to_dict("index"),
            "combinations": together.set_index("modalities").to_dict("index"),
        },
        tables={"modalities": each, "combinations": together},
    )


def _risks(model: JointModel, cases: Cohort) -> dict[Combination, Floats]:
    scored = model.scored(cases)
    return {stack.modalities: stack.model.predict(stack.filled(scored)).risk for stack in model.stacks}


def _line(tested: Tested, name: str, settings: Evaluation) -> dict[str, Any]:
    """Return what a modality adds to the others."""
    everything = max(tested.risks, key=len)
    others = tuple(each for each in everything if each != name)
    table = tested.compared([others, (name,), everything], settings)
    without, alone, whole = table["c_index"]
    return {"c_alone": alone, "c_without": without, "c_with": whole} | table.iloc[-1].filter(like="gain").to_dict()
