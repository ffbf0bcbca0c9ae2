"""A model of a class or a number, beside the simpler models that were fitted with it."""

import pandas as pd

from survcli.analyses.base import TARGETS, Analysis, Exhibit, Heading, Tested
from survcli.analyses.targets import skill_metric, whether_it_predicts
from survcli.evaluation.compare import about_widening, compare
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.targets import ClassPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Finding, caveat
from survcli.stats.bootstrap import Estimate, Statistics


def against_rivals(given: Tested) -> Section:
    predicted = {}
    for name in [None, *given.fits[0][0].model.rivals]:
        folds = []
        for fold, (each, cohort) in enumerate(given.fits):
            estimate = each.model.rivals[name] if name else each.model.estimates
            folds.append(each.rows_with(estimate(each.model.encode(cohort)), cohort, "test").assign(fold=fold))
        predicted[name or given.label] = given.fits[0][0].typed(pd.concat(folds))
    own = predicted[given.label]
    compared, label = own.shown[0], own.labels[own.shown[0]]
    if isinstance(own, ClassPredictions) and own.has_losses:
        compared, label = "decision_loss", "mean loss"
    models = {name: each.statistics() for name, each in predicted.items()}
    table, scores = baseline_table(models, compared, own, given.settings)
    predicts = whether_it_predicts(own, scores[skill_metric(own)]) is Standing.BETTER
    return Section(
        findings=against_baselines(table, compared, label, predicts),
        scoring_methods=[about_widening(own.folds)],
        metrics={"rivals": table[1:].set_index("model").filter(own.shown).to_dict("index")},
        tables={"rivals": table},
    )


def baseline_table(
    models: dict[str, Statistics], compared: str, patients: Predictions, settings: Evaluation
) -> tuple[pd.DataFrame, dict[str, Estimate]]:
    """Tabulate each model's metrics, and the first's lead over the others in one. Return the first's estimates too."""
    found = compare(list(models.values()), patients.units, patients.folds, settings)
    shown = found.scores | {"difference": -found.differences[compared]}
    columns = {key: values for name, estimate in shown.items() for key, values in estimate.columns(name).items()}
    return pd.DataFrame({"model": list(models), **columns}), {name: each[0] for name, each in found.scores.items()}


def against_baselines(table: pd.DataFrame, compared: str, label: str, predicts: bool) -> list[Finding]:
    """Return a sentence for each baseline in a `baseline_table`."""
    findings = []
    for _, row in table[1:].dropna(subset="difference_lower").iterrows():
        value, lower, upper = row[["difference", "difference_lower", "difference_upper"]]
        if value == lower == upper == 0:
            findings.append(caveat(f"It has the same {label} as the {row['model']}."))
            continue
        verb, claim = Standing.of_difference(compared, value, lower, upper, row[compared]).against_baseline(predicts)
        shown = interval(value, lower, upper, against=0, signed=True)
        findings.append(caveat(f"It {verb} the {row['model']}, with a difference in {label} of {shown}.", claim))
    return findings


ANALYSIS = Analysis(
    label="the comparison with the linear model",
    run=against_rivals,
    needs=Tested,
    supports=frozenset(),
    kinds=TARGETS,
    when=lambda given: given.is_test and given.fits[0][0].model.rivals,
    tables={
        "rivals": Exhibit(
            "Beside the linear model",
            "Both fitted to the training and validation sets, with 95% intervals. "
            "The difference is the first row less the other, in the loss of the decisions if there is one, or else in "
            "the first metric.",
            Heading.COMPARISON,
            leads=True,
        ),
    },
)
