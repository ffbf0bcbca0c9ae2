import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.stats import norm

from survcli.commands.train import study_of
from survcli.console import quiet
from survcli.data.slides import embedding_file
from survcli.evaluation.compare import compare, harrell_of
from survcli.selection.study import AsConfigured
from tests.benchmarks.measure import report_command, shared_file
from tests.support import configured, prepared

COLUMNS = {"id": "case_id", "slide": "slide_id", "time": "time_months", "event": "event", "strata": "study"}
SPLITS = {
    "given": ("split=column", "split.column=split"),
    "sites": ("split=group", "split.column=barcode", "split.train=2", "split.val=1", "split.test=1"),
}
# Of the weights that the cancers share, and of each cancer's departure from them.
PENALTIES = {"clinical": [(1, 30)], "image": [(300, 1000), (1500, 3000)], "rna": [(3000, 3000), (10000, 5000)]}


def fusion():
    """The joint model on the 3,460 cases of TCGA that have RNA: on their own test set, and with sites held out."""
    if (keys := tcga(["train", "val", "test"])) is None:
        return
    for name, split in SPLITS.items():
        report_command(" ".join(split[:2]), "train", *keys, *split, "--out", name)
        for table in ("combinations", "modalities"):
            print(pd.read_csv(f"{name}/tables/{table}.csv").round(3).to_string(index=False))
    report_command("concat", "train", *keys, *SPLITS["given"], "model.fusion=concat", "--out", "concat")
    cases = prepared(*keys, *SPLITS["given"]).cohort
    stack, concat = (
        pd.read_csv(f"{run}/predictions.csv", index_col="id").loc[cases.ids] for run in ("given", "concat")
    )
    test = (stack["split"] == "test").to_numpy()
    risks = {"stack": stack["risk"].to_numpy(), "concat": concat["risk"].to_numpy()}
    risks["ridge stack"] = ridge_stack(ridge_blocks(cases), cases.outcome, ~test)
    print_compared({name: risk[test] for name, risk in risks.items()}, cases[test], np.zeros(test.sum(), int))


def fusion_folds():
    """Stacking, concatenation and a stack of ridge regressions, cross-validated without TCGA's test cases."""
    if (keys := tcga(["train", "val"])) is None:
        return
    keys += ["split=kfold", "split.folds=5"]
    data = prepared(*keys)
    cases, folds, risks = data.cohort, data.folds, {}
    for name in ("stack", "concat"):
        risks[name] = cross_validated(study_of(configured(*keys, f"model.fusion={name}"), data))
    risks["ridge stack"], blocks = np.zeros(len(cases)), ridge_blocks(cases)
    for fold in np.unique(folds):
        risks["ridge stack"][folds == fold] = ridge_stack(blocks, cases.outcome, folds != fold)[folds == fold]
    print_compared(risks, cases, folds)


def print_compared(risks, cases, folds):
    within = replace(cases.outcome, strata=pd.Categorical(cases.outcome.stratum_codes * 10 + folds))
    models = [harrell_of(within, risk) for risk in risks.values()]
    found = compare(models, cases.units, pd.Series(folds), configured("evaluation.resamples=1000").evaluation)
    columns = found.scores["c_index"].columns("c_index") | found.differences["c_index"].columns("less_stack")
    print(pd.DataFrame(columns, list(risks)).round(3).to_string())


def tcga(splits):
    """Write the table of the cases that have RNA and are in these splits, and return the keys that read it."""
    if (archive := shared_file("tcga/cohort.tar.gz")) is None:
        print("  skipped: it needs ../shared/data/tcga")
        return None
    shutil.unpack_archive(archive)
    rna, slides = shared_file("tcga/rna.csv.gz"), pd.read_csv("cohort/cohort.csv", dtype=str)
    has_rna = slides["case_id"].isin(pd.read_csv(rna, usecols=[0]).iloc[:, 0])
    slides[has_rna & slides["split"].isin(splits)].to_csv("cases.csv", index=False)
    keys = ["data=embeddings", "data.path=cases.csv", "data.folder=cohort/features"]
    keys += [f"data.{key}={column}" for key, column in COLUMNS.items()]
    return [*keys, "data.features=[age,sex,stage]", f"data.join=[{rna}]"]


def cross_validated(study):
    risk = np.zeros(len(study.prepared.cohort))
    for fold, part in enumerate(study.parts[1:], 1):
        with quiet():  # Without a validation set the model is the same, and is not fitted twice.
            model = AsConfigured().fit_part(replace(part, train=part.learning_set, val=None), study)
            risk[study.prepared.folds == fold] = model.predict(part.test).risk
    return risk


def ridge_blocks(cases):
    """Return the clinical columns and the mean embedding, standardised, and the genes' normal scores by cancer."""
    table, studies = cases.covariates, cases.outcome.stratum_codes
    clinical = np.column_stack([table["age"], table["sex"] == "male", table["stage"]]).astype(float)
    bags = (np.concatenate([embedding_file.read(file, slice(None)) for file in files]) for files in cases.slides)
    image = np.array([bag.mean(0, dtype=float) for bag in bags])
    (genes,) = cases.blocks.values()
    rna = norm.ppf(table[genes].groupby(studies).rank().to_numpy() / (np.bincount(studies)[studies, None] + 1))
    return {name: (x - x.mean(0)) / x.std(0) for name, x in {"clinical": clinical, "image": image}.items()} | {
        "rna": rna
    }


def ridge_stack(blocks, outcome, learns):
    """Return everyone's risk from a Cox regression on each block's score, which is held out for those it `learns`."""
    fold, strata, scores = np.full(len(outcome), -1), latest_first(outcome, learns), []
    fold[learns] = np.random.default_rng(0).permutation(learns.sum()) % 5
    for name, x in blocks.items():
        tried = []
        for penalties in PENALTIES[name]:
            each = np.array([ridge(x, outcome, learns & (fold != number), *penalties) for number in range(5)])
            tried.append(np.where(learns, each[fold, np.arange(len(x))], each.mean(0)))
        scores.append(min(tried, key=lambda score: cox([score[rows] for rows in strata], outcome, strata)[0]))
    return ridge(np.column_stack(scores), outcome, learns, 0.1, 1000)


def latest_first(outcome, rows):
    """Return the numbers of each stratum's rows."""
    order, strata = np.argsort(-outcome.time), outcome.stratum_codes
    return [order[(rows & (strata == stratum))[order]] for stratum in np.unique(strata)]


def cox(risks, outcome, strata):
    """Return the negative log partial likelihood of each stratum's risks, summed, and its gradients."""
    total, gradients = 0, []
    for risk, rows in zip(risks, strata, strict=True):
        at_risk, event = np.exp(risk).cumsum(), outcome.event[rows]
        total += (np.log(at_risk) - risk)[event].sum()
        gradients.append(np.exp(risk) * (event / at_risk)[::-1].cumsum()[::-1] - event)
    return total, gradients


def ridge(x, outcome, learns, shared, own):
    strata = latest_first(outcome, learns)
    designs, penalties = [x[rows] for rows in strata], np.array([shared, *[own] * len(strata)])[:, None]
    unit = (penalties + 50.0) ** -0.5

    def cost(flat):
        weights = flat.reshape(len(unit), -1) * unit
        risks = [design @ (weights[0] + each) for design, each in zip(designs, weights[1:], strict=True)]
        total, gradients = cox(risks, outcome, strata)
        by_stratum = np.array([each @ design for each, design in zip(gradients, designs, strict=True)])
        gradient = np.vstack([by_stratum.sum(0), by_stratum]) + penalties * weights
        return total + (penalties * weights**2).sum() / 2, (gradient * unit).ravel()

    found = minimize(cost, np.zeros(len(unit) * x.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 60})
    weights = found.x.reshape(len(unit), -1) * unit
    return (x * (weights[0] + weights[1:][outcome.stratum_codes])).sum(1)
