"""The analysis of a model that predicts a class or a number."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.data.roles import ROLES
from survcli.data.table.labels import as_known, as_labels
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import InputError, listing
from survcli.evaluation.baselines import baseline_table
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import targets as narrative
from survcli.evaluation.narrative.common import about_intervals, against_baselines
from survcli.evaluation.narrative.folds import widened
from survcli.evaluation.narrative.targets import Bounded
from survcli.evaluation.predictor import ComparisonMetrics, Predictor
from survcli.evaluation.scoring import estimates, fold_codes, performance_table, with_intervals
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.findings import Finding, headline, note
from survcli.models.targets import ClassModel, TargetModel, numbers_of
from survcli.stats.bootstrap import Z_95, Estimate, Statistics
from survcli.stats.classes import Discrimination
from survcli.stats.sums import ratio

M = TypeVar("M", bound=TargetModel)
ROWS_PER_GROUP = 25  # in a figure, which shows no single patient
CLASSES_DRAWN = 10


@dataclass(frozen=True)
class TargetPredictor(Predictor[M]):
    names: ClassVar[dict[str, str]]  # of its metrics; runs are compared by the first
    skill: ClassVar[str]  # the metric that says whether the model predicts at all,
    chance: ClassVar[float]  # and its value if it does not

    @abstractmethod
    def columns(self, estimates: Floats) -> pd.DataFrame:
        """Return the column `predicted`, and any others that the estimates give, such as probabilities."""

    @abstractmethod
    def truth(self, cohort: Cohort) -> np.ndarray: ...

    @abstractmethod
    def statistics(self, rows: pd.DataFrame) -> Statistics: ...

    @abstractmethod
    def verdict(self, rows: pd.DataFrame, skill: Bounded, standing: Standing) -> Finding:
        """Say whether the model predicts these test rows at all."""

    @abstractmethod
    def details(self, rows: pd.DataFrame) -> Section:
        """Return the calibration figure, and any table that is particular to this kind of target."""

    def decisions(self, rows: pd.DataFrame, predicts: bool | None, settings: Evaluation) -> Section:
        """Judge what is decided from the estimates. Whether the model `predicts` is None without test patients."""
        return Section()

    def compared_by(self, rows: pd.DataFrame) -> str:
        """Return the metric by which the model is compared with its baselines."""
        return next(iter(self.names))

    def against_chance(self, rows: pd.DataFrame, skill: Bounded) -> Standing:
        """Judge the model's `skill` on these rows, by an interval that cross-validation widens."""
        fixed = {self.skill: Estimate(*map(np.asarray, skill))}
        found = cross_validated(fixed, self.statistics(rows), rows.get("fold"))[self.skill]
        return Standing.of(*(each - self.chance for each in _bounded(found)))

    def predict(self, patients: Cohort) -> pd.DataFrame:
        return pd.DataFrame({"id": patients.ids}).join(self.columns(self.model.estimates(self.model.encode(patients))))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        left_out = self.model.out_of_fold if role == "val" else None
        return self._rows(
            cohort, role, self.model.estimates(self.model.encode(cohort)) if left_out is None else left_out
        )

    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Section:
        metrics: dict[str, dict[str, Any]] = {}
        for role, rows in by_split.items():
            metrics[role] = {"n": len(rows)} | with_intervals(estimates(self.statistics(rows), rows["id"], settings))
        skill, predicts = (metrics[role][self.skill], *metrics[role][f"{self.skill}_ci"]), None
        if role == "test":
            standing = self.against_chance(rows, skill)
            verdict, predicts = self.verdict(rows, skill, standing), standing is Standing.BETTER
        else:
            verdict = narrative.untested(self.model.estimator.label, role, rows, self.names[self.skill], skill)
        scores = Section(
            findings=[verdict],
            scoring_methods=[about_intervals(len(rows), settings)],
            metrics=dict.fromkeys(ROLES) | metrics,
            tables={"target_performance": performance_table(metrics, list(by_split), self.names)},
        )
        return scores + self.decisions(rows, predicts, settings) + self.details(rows)

    def comparison_metrics(self) -> ComparisonMetrics:
        shared = {name: label for name, label in self.names.items() if name != "decision_loss"}
        return ComparisonMetrics(shared, ["target"], self.statistics)

    @classmethod
    def analyse(cls, tested: list[tuple[Self, Cohort]], is_test: bool, settings: Evaluation) -> Section:
        """Compare the model with the baselines that were fitted beside it."""
        first = tested[0][0]
        if not first.model.rivals or not is_test:
            return Section()
        predicted = {}
        for name in [None, *first.model.rivals]:
            folds = []
            for fold, (each, cohort) in enumerate(tested):
                estimate = each.model.rivals[name] if name else each.model.estimates
                folds.append(each._rows(cohort, "test", estimate(each.model.encode(cohort))).assign(fold=fold))
            predicted[name or first.model.estimator.label] = pd.concat(folds)
        rows = predicted[first.model.estimator.label]
        statistics, compared = {name: first.statistics(own) for name, own in predicted.items()}, first.compared_by(rows)
        table = baseline_table(statistics, compared, rows["id"], rows["fold"], settings)
        skill = tuple(table.loc[0, [cls.skill, f"{cls.skill}_lower", f"{cls.skill}_upper"]])
        predicts = first.against_chance(rows, skill) is Standing.BETTER
        label, loss = ("mean loss", compared) if compared == "decision_loss" else (cls.names[compared], None)
        return Section(
            findings=against_baselines(table, label, predicts, loss),
            scoring_methods=[widened(rows)],
            metrics={"rivals": table[1:].set_index("model").filter(cls.names).to_dict("index")},
            tables={"rivals": table},
        )

    def _rows(self, cohort: Cohort, role: str, estimates: Floats) -> pd.DataFrame:
        return pd.DataFrame({"id": cohort.ids, "split": role, "target": self.truth(cohort)}).join(
            self.columns(estimates)
        )


class ClassPredictor(TargetPredictor[ClassModel]):
    names: ClassVar = {
        "accuracy": "accuracy",
        "log_loss": "log-loss",
        "auroc": "AUC",
        "brier": "Brier",
        "decision_loss": "loss of the decisions",
    }
    skill = "auroc"
    chance = 0.5

    def columns(self, estimates: Floats) -> pd.DataFrame:
        table = pd.DataFrame(estimates, columns=self.model.classes).add_prefix("p_")
        table.insert(0, "predicted", np.array(self.model.classes)[self.model.decide(estimates)])
        return table

    def truth(self, cohort: Cohort) -> np.ndarray:
        given = cohort.targets.iloc[:, 0]
        known = as_known(given, self.model.classes)
        if known.isna().all() and given.nunique() > 1:
            raise InputError(
                f'column "{given.name}" holds {listing(as_labels(given).categories)}, but the model knows only '
                f"{listing(self.model.classes)}.\nCode it as the training table does."
            )
        return np.where(known.isna(), np.asarray(as_labels(given)), np.asarray(known))

    def statistics(self, rows: pd.DataFrame) -> Statistics:
        classes, probabilities, own = self._matrices(rows)
        right = (rows["target"].astype(str) == rows["predicted"].astype(str)).to_numpy()
        means = {
            "accuracy": 1.0 * right,
            "log_loss": -np.log((probabilities * own).sum(1).clip(1e-15)),
            "brier": np.square(probabilities - own).sum(1),
        }
        if self._has_losses(classes):
            means["decision_loss"] = self.model.losses[
                own.argmax(1), classes.get_indexer(rows["predicted"].astype(str))
            ]
        discrimination = Discrimination(probabilities, own, [len(classes)], fold_codes(rows))
        return lambda weights: (
            {name: each @ weights / weights.sum(0) for name, each in means.items()}
            | {"auroc": discrimination(weights)["auroc"]}
        )

    def compared_by(self, rows: pd.DataFrame) -> str:
        return "decision_loss" if self._has_losses(self._matrices(rows)[0]) else "accuracy"

    def against_chance(self, rows: pd.DataFrame, skill: Bounded) -> Standing:
        """The AUC must also pass Mann and Whitney's test, since the few rows of a rare class resample poorly."""
        sizes = self._matrices(rows)[2].sum(0)
        sizes = sizes[(sizes > 0) & (sizes < len(rows))]
        variance = ((len(rows) + 1) / (12 * sizes * (len(rows) - sizes))).sum() / max(1, len(sizes) * (len(sizes) - 1))
        is_within_chance = abs(skill[0] - self.chance) < Z_95 * np.sqrt(variance)
        return Standing.UNCLEAR if is_within_chance else super().against_chance(rows, skill)

    def verdict(self, rows: pd.DataFrame, skill: Bounded, standing: Standing) -> Finding:
        return narrative.tells_classes_apart(self.model.estimator.label, rows, skill, standing)

    def decisions(self, rows: pd.DataFrame, predicts: bool | None, settings: Evaluation) -> Section:
        """Compare the decisions with the best that ignores the covariates, which by default is the commonest class."""
        classes, _, own = self._matrices(rows)
        has_losses, decided = self._has_losses(classes), classes.get_indexer(rows["predicted"].astype(str))
        scores = self.model.losses[own.argmax(1)] if has_losses else own  # of each decision, [rows, classes]
        metric, sign = ("mean loss", -1) if has_losses else ("accuracy", 1)
        best = int((sign * scores.mean(0)).argmax())
        of_model, of_best = scores[np.arange(len(rows)), decided], scores[:, best]

        def compute(weights: Floats) -> dict[str, Floats]:
            return {"difference": (of_model - of_best) @ weights / weights.sum(0)}

        found = cross_validated(estimates(compute, rows["id"], settings), compute, rows.get("fold"))
        difference, means = _bounded(found["difference"]), (of_model.mean(), of_best.mean())
        standing = Standing.of_loss(*difference, means[1]) if has_losses else Standing.of(*difference)
        if (decided == best).all():
            verdict = narrative.one_decision(classes[best], metric, means[0])
        elif predicts is None or (standing is Standing.BETTER and not predicts):
            verdict = narrative.always_deciding(classes[best], metric, means)
        else:
            verdict = narrative.decisions(classes[best], metric, means, difference, standing)
        summary = {"decision": classes[best], self.compared_by(rows): means[1]} | with_intervals(found)
        return Section(
            findings=[verdict, headline(_least_found(classes, own.argmax(1), decided))],
            scoring_methods=[narrative.DECISION_METHODS, widened(rows)],
            metrics={"single_decision": summary},
        )

    def details(self, rows: pd.DataFrame) -> Section:
        classes, probabilities, own = self._matrices(rows)
        decided = np.eye(len(classes))[classes.get_indexer(rows["predicted"].astype(str))]
        counts = pd.DataFrame((own.T @ decided).astype(int), classes, "decided " + classes)
        panels = []
        for column in np.argsort(-own.sum(0), kind="stable")[:CLASSES_DRAWN] if len(classes) > 2 else [1]:
            groups = _in_groups(probabilities[:, column], own[:, column])
            hits, misses = groups["n"] * groups["observed"], groups["n"] * (1 - groups["observed"])
            lower, upper = betaincinv(hits, misses + 1, 0.025).fillna(0), betaincinv(hits + 1, misses, 0.975).fillna(1)
            panels.append(groups.assign(panel=classes[column], observed_lower=lower, observed_upper=upper))
        return Section(
            findings=[note(narrative.unseen_classes(own[:, len(self.model.classes) :].sum()))],
            tables={"confusion": counts.reset_index(names="true class")},
            figures={"class_calibration": pd.concat(panels)},
        )

    def _has_losses(self, classes: pd.Index) -> bool:
        """Return whether the user gave a loss for every decision among these classes."""
        losses = self.model.losses
        return len(losses) == len(classes) and not np.array_equal(losses, 1 - np.eye(len(classes)))

    def _matrices(self, rows: pd.DataFrame) -> tuple[pd.Index, Floats, Floats]:
        """Return the classes (the model's first), each row's probabilities, and its true class as indicators."""
        truth = rows["target"].astype(str).to_numpy()
        classes = pd.Index([*self.model.classes, *truth, *rows["predicted"].astype(str)], dtype=str).unique()
        probabilities = rows.reindex(columns="p_" + classes).fillna(0).to_numpy(float)
        return classes, probabilities, np.eye(len(classes))[classes.get_indexer(truth)]


class NumberPredictor(TargetPredictor[TargetModel]):
    names: ClassVar = {"r2": "R²", "rmse": "RMSE", "mae": "mean absolute error"}
    skill = "r2"
    chance = 0.0

    def columns(self, estimates: Floats) -> pd.DataFrame:
        return pd.DataFrame({"predicted": estimates[:, 0]})

    def truth(self, cohort: Cohort) -> np.ndarray:
        return numbers_of(cohort)

    def statistics(self, rows: pd.DataFrame) -> Statistics:
        y = rows["target"].to_numpy(float)
        errors, centred = rows["predicted"].to_numpy(float) - y, y - y.mean()

        def compute(weights: Floats) -> dict[str, Floats]:
            shares = weights / weights.sum(0)
            squared, variance = errors**2 @ shares, centred**2 @ shares - (centred @ shares) ** 2
            return {"r2": 1 - ratio(squared, variance), "rmse": np.sqrt(squared), "mae": np.abs(errors) @ shares}

        return compute

    def verdict(self, rows: pd.DataFrame, skill: Bounded, standing: Standing) -> Finding:
        return narrative.beats_the_mean(self.model.estimator.label, rows, skill, standing)

    def details(self, rows: pd.DataFrame) -> Section:
        groups = _in_groups(rows["predicted"].to_numpy(float), rows["target"].to_numpy(float))
        margin = 2 * groups["sd"] / np.sqrt(groups["n"])
        bounds = {"observed_lower": groups["observed"] - margin, "observed_upper": groups["observed"] + margin}
        return Section(figures={"number_calibration": groups.assign(panel="", **bounds)})


def _bounded(estimate: Estimate) -> Bounded:
    return float(estimate.value), float(estimate.lower), float(estimate.upper)


def _least_found(classes: pd.Index, truth: Indices, decided: Indices) -> str:
    """Name the class of which the least share is found, if that is less than half, which an accuracy can hide."""
    sizes, found = (np.bincount(truth, weights, len(classes)) for weights in (None, truth == decided))
    shares = np.where(sizes >= FEWEST_SHOWN, found / sizes.clip(1), 1)
    worst = int(shares.argmin())
    return narrative.least_found(classes[worst], int(found[worst]), int(sizes[worst])) if shares[worst] < 0.5 else ""


def _in_groups(predicted: Floats, observed: Floats) -> pd.DataFrame:
    """Return the mean predicted and observed values, in groups of the predicted value."""
    count = int(np.clip(len(predicted) // ROWS_PER_GROUP, 1, 10))
    groups = pd.DataFrame({"predicted": predicted, "observed": observed}).groupby(
        predicted.argsort().argsort() * count // len(predicted)
    )
    return groups.mean().assign(n=groups.size(), sd=groups["observed"].std())
