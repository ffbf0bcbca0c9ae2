"""What each modality adds is the joint model's concordance, less that of the same model fitted without it.

All the models were fitted to the training patients, and are compared on the same resamples of the test patients who
have every modality. The model without one would otherwise be scored on cases that have nothing else.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survcli.analyses.added_value import ADDS, often_blank
from survcli.analyses.base import Analysis, Exhibit, Heading, Tested
from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.data.slides.modalities import CLINICAL, IMAGE, NAMES
from survcli.errors import counted
from survcli.evaluation.compare import about_widening, compare, harrell_of
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim, Finding, caveat, note
from survcli.outcomes import RIGHT_CENSORED

if TYPE_CHECKING:  # importing it loads the image models
    from survcli.models.joint import JointModel

FEWEST_EVENTS = 5  # among the test patients who have every modality
Combination = tuple[str, ...]
NEEDS_TEST_PATIENTS = "What each modality adds is measured only on test patients."
NOT_COMPARED = "The modalities are not compared, since some could not be learned from in every fit."
TOO_FEW = "What each modality adds cannot be judged, because too few test patients with an event have them all."
METHODS = (
    "To measure what a modality adds, the joint model was fitted again without it, on the same training patients. The "
    "two concordances were compared on the same resamples of the test patients who have every modality. The intervals "
    "were not adjusted for their number."
)


@dataclass(frozen=True)
class Combined:
    """The test cases, with the risks that each combination of modalities gives them.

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

    def compared(self, models: list[Combination], settings: Evaluation, rows: Flags | None = None) -> pd.DataFrame:
        """Tabulate each model's concordance, and its paired gain over the first's. `rows` may narrow the cases."""
        outcome, rows = self.cases.outcome, self.rows if rows is None else rows
        within = pd.Categorical(outcome.stratum_codes * (self.folds.max() + 1) + self.folds)
        scores = [harrell_of(replace(outcome, strata=within)[rows], self.risks[each][rows]) for each in models]
        found = compare(scores, self.cases.units[rows], self.folds[rows], settings)
        return pd.DataFrame(found.scores["c_index"].columns("c_index") | found.differences["c_index"].columns("gain"))


def by_modality(fits: list[tuple["JointModel", Cohort]], settings: Evaluation, folds: Sequence[Any] = ()) -> Section:
    """Compare the combinations of modalities on one cohort, or on each of the named `folds` with its own model."""
    risks = [_risks(model, cases) for model, cases in fits]
    if len(fits[0][0].stacks[0].modalities) < 2 or any(own.keys() != risks[0].keys() for own in risks):
        return Section([note(NOT_COMPARED)])
    tables = [model.scored(cases) for model, cases in fits]
    tested = Combined(
        reduce(Cohort.joined, tables),
        pd.Series(np.repeat(np.arange(len(fits)), list(map(len, tables)))),
        {names: np.concatenate([own[names] for own in risks]) for names in risks[0]},
        pd.concat([model.presence(cases) for model, cases in fits], ignore_index=True),
    )
    if CLINICAL in tested.has:  # A case without a stage has not all that the others are said to add to.
        clinical = tested.cases.covariates.filter(items=fits[0][0].modalities[CLINICAL])
        tested.has[CLINICAL] &= ~often_blank(clinical)
    return what_each_adds(tested, settings) + _by_fold(tested, folds, settings)


def _by_fold(tested: Combined, folds: Sequence[Any], settings: Evaluation) -> Section:
    """Score each modality alone, and all of them together, in each fold that has enough events."""
    models, tables = [*((name,) for name in tested.present), max(tested.risks, key=len)], []
    for number, name in enumerate(folds):
        rows = tested.rows & (tested.folds == number).to_numpy()
        if (events := int(tested.cases.event[rows].sum())) >= FEWEST_EVENTS:
            labels = {"fold": name, "modalities": list(map(" + ".join, models)), "n": rows.sum(), "events": events}
            tables.append(pd.DataFrame(labels).join(tested.compared(models, settings, rows).filter(like="c_index")))
    return Section(tables={"modalities_by_fold": pd.concat(tables, ignore_index=True)} if tables else {})


def what_each_adds(tested: Combined, settings: Evaluation) -> Section:
    present, patients, events = tested.present, int(tested.rows.sum()), int(tested.cases.event[tested.rows].sum())
    if len(present) < 2 or events < FEWEST_EVENTS:
        return Section([caveat(TOO_FEW)])
    sizes = {"n": patients, "events": events}
    each = pd.DataFrame([{"modality": name, **sizes, **_line(tested, name, settings)} for name in present])

    base = next(name for name in (CLINICAL, IMAGE, *present) if name in present)
    models = [names for names in tested.risks if set(names) & set(present)]
    models.sort(key=lambda names: (names != (base,), len(names)))
    together = tested.compared(models, settings)
    together.insert(0, "modalities", [" + ".join(names) for names in models])
    predicts = together["c_index_lower"].iloc[-1] > 0.5
    return Section(
        [each_modality(each, len(tested.cases), predicts), caveat(_together(base, together))],
        scoring_methods=[METHODS, about_widening(tested.folds)],
        metrics={
            "modalities": each.set_index("modality").to_dict("index"),
            "combinations": together.set_index("modalities").to_dict("index"),
        },
        tables={"modalities": each, "combinations": together},
    )


def _risks(model: "JointModel", cases: Cohort) -> dict[Combination, Floats]:
    scored = model.scored(cases)
    return {stack.modalities: stack.model.predict(stack.filled(scored)).risk for stack in model.stacks}


def _line(tested: Combined, name: str, settings: Evaluation) -> dict[str, Any]:
    """Return what a modality adds to the others."""
    everything = max(tested.risks, key=len)
    others = tuple(each for each in everything if each != name)
    table = tested.compared([others, (name,), everything], settings)
    without, alone, whole = table["c_index"]
    return {"c_alone": alone, "c_without": without, "c_with": whole} | table.iloc[-1].filter(like="gain").to_dict()


def _together(base: str, table: pd.DataFrame) -> str:
    """Compare the last row, which has every modality, with the first, which has only the `base`."""
    first, last = table.iloc[0], table.iloc[-1]
    if len(table) == 3 or pd.isna(last["gain"]):  # With two modalities, the sentence on each says this.
        return ""
    return (
        f"In the same patients, C goes from {first['c_index']:.3f} with {NAMES.get(base, base)} alone to "
        f"{last['c_index']:.3f} with every modality, a gain of {_gain(last)}."
    )


def each_modality(table: pd.DataFrame, patients: int, predicts: bool = True) -> Finding:
    """Say whether each modality adds to the others. None does unless the joint model `predicts`."""
    clauses, claim = [], None
    for _, row in table.iterrows():
        standing = Standing.of(row["gain"], row["gain_lower"], row["gain_upper"])
        if standing is Standing.BETTER and not predicts:
            standing = Standing.UNCLEAR
        if standing is Standing.BETTER:
            claim = Claim.MODALITY_ADDS
        name = NAMES.get(row["modality"], row["modality"])
        clauses.append(f"{name} {ADDS[standing]}, with a gain in C of {_gain(row)}")
    compared = table["n"].iloc[0]
    among = f" in the {compared:,} of {counted(patients, 'patient')} who have them all" if compared < patients else ""
    return caveat(f"Beside the other modalities{among}, {'; '.join(clauses)}.", claim)


def _gain(row: pd.Series) -> str:
    return interval(row["gain"], row["gain_lower"], row["gain_upper"], against=0)


def _run(given: Tested) -> Section:
    if not given.is_test:
        return Section([note(NEEDS_TEST_PATIENTS)])
    fits, folds = [(each.model, cohort) for each, cohort in given.fits], []
    if len(fits) > 1:  # Each case is analysed in one fold.
        fold_of = dict(zip(given.scored.ids, given.scored.folds, strict=True))
        folds = [fold_of[cohort.ids[0]] for _, cohort in fits]
    return by_modality(fits, given.settings, folds)


ANALYSIS = Analysis(
    label="what each modality adds",
    run=_run,
    needs=Tested,
    supports=RIGHT_CENSORED,
    kinds=("joint",),
    tables={
        "modalities": Exhibit(
            "What each modality adds",
            "Concordance within strata, on the test patients who have every modality. Without one, the joint model was "
            "fitted again to the others. The gain has a paired 95% interval.",
            Heading.COMPARISON,
            leads=True,
        ),
        "modalities_by_fold": Exhibit(
            "Each modality in each fold",
            "Concordance within strata of each modality alone and of all together, on the fold's test patients who "
            "have every modality, with 95% intervals. A fold with fewer than five events among them is left out.",
            Heading.COMPARISON,
        ),
        "combinations": Exhibit(
            "Combinations of modalities",
            "Concordance within strata on the test patients who have every modality. Each row is a model of its own. "
            "The gain is over the first row, with a paired 95% interval.",
            Heading.COMPARISON,
        ),
    },
)
