"""The analysis of a model that predicts a class or a number."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from survcli.cohort import Cohort, Floats, Remarks
from survcli.data.splits import ROLES
from survcli.data.table.labels import as_known, as_labels
from survcli.errors import InputError, listing
from survcli.evaluation.predictor import Measure, Predictor
from survcli.evaluation.results import Results, interval
from survcli.evaluation.scoring import (
    against_rivals,
    estimates,
    fold_codes,
    performance_table,
    rivals_table,
    with_intervals,
)
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.wording import OPTIMISTIC, about_intervals, scored_patients
from survcli.models.targets import ClassModel, TargetModel, numbers_of
from survcli.stats.bootstrap import Statistics
from survcli.stats.classes import Discrimination
from survcli.stats.sums import ratio

M = TypeVar("M", bound=TargetModel)
ROWS_PER_GROUP = 25  # in a figure, which shows no single patient
CLASSES_DRAWN = 10


@dataclass(frozen=True)
class TargetPredictor(Predictor[M]):
    names: ClassVar[dict[str, str]]  # of its metrics; the first is the headline

    @abstractmethod
    def columns(self, estimates: Floats) -> pd.DataFrame:
        """`predicted`, and whatever else the estimates say."""

    @abstractmethod
    def truth(self, cohort: Cohort) -> np.ndarray: ...

    @abstractmethod
    def statistics(self, rows: pd.DataFrame) -> Statistics: ...

    @abstractmethod
    def add_details(self, results: Results, rows: pd.DataFrame) -> None: ...

    def predict(self, patients: Cohort, remarks: Remarks) -> pd.DataFrame:
        return pd.DataFrame({"id": patients.ids}).join(self.columns(self.model.estimates(self.model.encode(patients))))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        left_out = self.model.out_of_fold if role == "val" else None
        return self._rows(
            cohort, role, self.model.estimates(self.model.encode(cohort)) if left_out is None else left_out
        )

    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Results:
        results = Results(metrics=dict.fromkeys(ROLES))
        for role, rows in by_split.items():
            results.metrics[role] = {"n": len(rows)} | with_intervals(
                estimates(self.statistics(rows), rows["id"], settings)
            )
        results.tables["target_performance"] = performance_table(results.metrics, list(by_split), self.names)
        self.add_details(results, rows)
        (headline, name), metrics = next(iter(self.names.items())), results.metrics[role]
        results.finding = (
            f"On {scored_patients(role, rows)}, {self.model.estimator.label} has an {name} of "
            f"{interval(metrics[headline], *metrics[f'{headline}_ci'])}{'.' if role == 'test' else OPTIMISTIC}"
        )
        results.scoring_methods.append(about_intervals(len(rows), settings))
        return results

    def measure(self) -> Measure:
        shared = {name: label for name, label in self.names.items() if name != "decision_loss"}
        return Measure(shared, ["target"], self.statistics)

    @classmethod
    def explain(cls, results: Results, tested: list[tuple[Self, Cohort]], settings: Evaluation) -> None:
        first = tested[0][0]
        if not first.model.rivals or results.predictions is None or results.metrics["test"] is None:
            return
        contenders = {}
        for name in [None, *first.model.rivals]:
            rows = pd.concat(
                each._rows(
                    cohort,
                    "test",
                    (each.model.rivals[name] if name else each.model.estimates)(each.model.encode(cohort)),
                ).assign(fold=fold)
                for fold, (each, cohort) in enumerate(tested)
            )
            contenders[name or first.model.estimator.label] = first.statistics(rows)
        headline, label = next(iter(cls.names.items()))
        results.tables["rivals"] = table = rivals_table(contenders, headline, rows["id"], settings)
        results.metrics["rivals"] = table[1:].set_index("model").filter(cls.names).to_dict("index")
        results.caveats += against_rivals(table, label)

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

    def columns(self, estimates: Floats) -> pd.DataFrame:
        table = pd.DataFrame(estimates, columns=self.model.classes).add_prefix("p_")
        table.insert(0, "predicted", np.array(self.model.classes)[self.model.decide(estimates)])
        return table

    def truth(self, cohort: Cohort) -> np.ndarray:
        assert cohort.targets is not None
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
        losses = self.model.losses
        if len(losses) == len(classes) and not np.array_equal(losses, 1 - np.eye(len(classes))):
            means["decision_loss"] = losses[own.argmax(1), classes.get_indexer(rows["predicted"].astype(str))]
        discrimination = Discrimination(probabilities, own, [len(classes)], fold_codes(rows))
        return lambda weights: (
            {name: each @ weights / weights.sum(0) for name, each in means.items()}
            | {"auroc": discrimination(weights)["auroc"]}
        )

    def add_details(self, results: Results, rows: pd.DataFrame) -> None:
        classes, probabilities, own = self._matrices(rows)
        decided = np.eye(len(classes))[classes.get_indexer(rows["predicted"].astype(str))]
        counts = pd.DataFrame((own.T @ decided).astype(int), classes, "decided " + classes)
        results.tables["confusion"] = counts.reset_index(names="true class")
        if unseen := own[:, len(self.model.classes) :].sum():
            results.remarks.note(f"{unseen:.0f} of the scored rows have a class that the training rows lack.")
        panels = []
        for column in np.argsort(-own.sum(0), kind="stable")[:CLASSES_DRAWN] if len(classes) > 2 else [1]:
            groups = _in_groups(probabilities[:, column], own[:, column])
            hits, misses = groups["n"] * groups["observed"], groups["n"] * (1 - groups["observed"])
            lower, upper = betaincinv(hits, misses + 1, 0.025).fillna(0), betaincinv(hits + 1, misses, 0.975).fillna(1)
            panels.append(groups.assign(panel=classes[column], observed_lower=lower, observed_upper=upper))
        results.figures["class_calibration"] = pd.concat(panels)

    def _matrices(self, rows: pd.DataFrame) -> tuple[pd.Index, Floats, Floats]:
        """The model's classes, then any others; each row's probabilities of them; and its own, as indicators."""
        truth = rows["target"].astype(str).to_numpy()
        classes = pd.Index([*self.model.classes, *truth, *rows["predicted"].astype(str)], dtype=str).unique()
        probabilities = rows.reindex(columns="p_" + classes).fillna(0).to_numpy(float)
        return classes, probabilities, np.eye(len(classes))[classes.get_indexer(truth)]


class NumberPredictor(TargetPredictor[TargetModel]):
    names: ClassVar = {"r2": "R²", "rmse": "RMSE", "mae": "mean absolute error"}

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

    def add_details(self, results: Results, rows: pd.DataFrame) -> None:
        groups = _in_groups(rows["predicted"].to_numpy(float), rows["target"].to_numpy(float))
        margin = 2 * groups["sd"] / np.sqrt(groups["n"])
        bounds = {"observed_lower": groups["observed"] - margin, "observed_upper": groups["observed"] + margin}
        results.figures["number_calibration"] = groups.assign(panel="", **bounds)


def _in_groups(predicted: Floats, observed: Floats) -> pd.DataFrame:
    """The means in groups of the predicted value."""
    count = int(np.clip(len(predicted) // ROWS_PER_GROUP, 1, 10))
    groups = pd.DataFrame({"predicted": predicted, "observed": observed}).groupby(
        predicted.argsort().argsort() * count // len(predicted)
    )
    return groups.mean().assign(n=groups.size(), sd=groups["observed"].std())
