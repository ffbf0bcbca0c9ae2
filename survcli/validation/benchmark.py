"""The tables, figures and conclusion of a benchmark, from its row for each fit.

A method that failed on any split of a cohort has no mean there, ranks last there, and loses every split of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from survcli.analyses.base import Exhibit, Heading
from survcli.analyses.drawing import BLUE, COLOURS, GREY, LABEL_LENGTH, WIDTH, shortened
from survcli.errors import counted, listing
from survcli.evaluation.metrics import METRICS
from survcli.evaluation.section import Section
from survcli.evaluation.standing import SMALLEST_IN_RANKING, SMALLEST_SHARE
from survcli.findings import Finding, caveat, headline, note
from survcli.stats.ranks import LEVEL, RankTest, clearly_worse, rank_test, win_rates

FINISHED, FAILED = "finished", "failed"
SCORES = ["c_index", "uno_c", "c_td", "ibs"]
# The columns of a fit's row. `test_set` is a digest of its test patients, by which the methods' fits are paired.
NAMES = ["cohort", "method", "repeat", "fold", "status"]
NUMBERS = [*SCORES, "d_calibration", "seconds", "trials", "gain_from_test"]
DETAILS = ["test_set", "tested_per_trained", "scored_until", "chosen", "failed_trials", "alert", "error"]
RESERVED = ("cohort", "method", "up to")  # the headings that stand beside the methods' names
BEST, ALIKE = " *", " †"
MARKERS = "osD^vP"

WITHIN = (
    "Within a cohort, a method was called clearly worse than the best by a one-sided corrected resampled t-test "
    "(Nadeau and Bengio 2003) at 5%, with Bonferroni's correction for the other methods, if it also trailed by "
    f"{SMALLEST_IN_RANKING} in a concordance or by {SMALLEST_SHARE:.0%} in the Brier score."
)
OVER = (
    "Over the cohorts, which are taken as independent, the ranks of the mean {} were compared by Friedman's test, with "
    "a p-value by permutation, and by Nemenyi's critical difference (Demšar 2006). A method that failed on any split "
    "of a cohort was ranked last there."
)


@dataclass(frozen=True)
class CohortScores:
    """One score of every method on one cohort. A method that failed, or lacks the score, has a column of NaN."""

    by_split: pd.DataFrame  # [fits, methods], indexed by the test set
    sign: int  # after which higher is better
    tested_per_trained: float

    @classmethod
    def of(cls, fits: pd.DataFrame, name: str, methods: list[str]) -> "CohortScores":
        """Splits on which no method has the score, as when no pair is comparable, are left out."""
        finished = fits[fits["status"] == FINISHED].astype({"fold": object}).fillna({"fold": ""})
        table = finished.pivot(index=["repeat", "fold", "test_set"], columns="method", values=name).dropna(how="all")
        table = table.reindex(columns=methods).droplevel(["repeat", "fold"])
        table.loc[:, table.isna().any() | table.columns.isin(fits["method"][fits["status"] != FINISHED])] = np.nan
        return cls(table, METRICS[name].sign, finished["tested_per_trained"].mean())

    @property
    def means(self) -> pd.Series:
        return self.by_split.mean()

    @property
    def standing(self) -> pd.DataFrame:
        """Return the scores with the higher one better, and a missing one worst. Rounding error is no lead."""
        return (self.sign * self.by_split).round(10).fillna(-np.inf)

    @property
    def has_test(self) -> bool:
        """Return whether the methods' differences can be tested, which takes several methods and test sets."""
        return len(self.means) > 1 and self.by_split.index.nunique() > 1

    @cached_property
    def marks(self) -> pd.Series:
        """Return each method's mark. Fits that share their test patients count as one split."""
        scores = self.standing.loc[:, self.means.notna()].groupby(level=0).mean()
        worse = clearly_worse(scores.to_numpy(), self.tested_per_trained)
        means = self.standing[scores.columns].mean()
        smallest = SMALLEST_IN_RANKING if self.sign > 0 else SMALLEST_SHARE * abs(means.max())
        worse &= (means.max() - means >= smallest).to_numpy()
        return pd.Series(np.select([means == means.max(), ~worse], [BEST, ALIKE], ""), scores.columns)

    def cell(self, method: str) -> str:
        if method not in self.marks:
            return ""
        spread = f" ± {self.by_split[method].std():.3f}" if len(self.by_split) > 1 else ""
        return f"{self.means[method]:.3f}{spread}{self.marks[method] if self.has_test else ''}"


def compare_methods(fits: pd.DataFrame, metric: str) -> Section:
    """Compare the methods of these rows, which have the `NAMES`, `NUMBERS` and `DETAILS`. The `metric` ranks them."""
    fits = fits.reindex(columns=[*NAMES, *NUMBERS, *DETAILS]).astype(dict.fromkeys([*NUMBERS, "scored_until"], float))
    methods, cohorts = fits["method"].unique().tolist(), dict(list(fits.groupby("cohort", sort=False)))
    scores = {name: {c: CohortScores.of(own, name, methods) for c, own in cohorts.items()} for name in SCORES}
    ranked = {cohort: own for cohort, own in scores[metric].items() if own.means.notna().any()}
    within = [WITHIN] if any(own.has_test for own in ranked.values()) else []
    over = [OVER.format(METRICS[metric].label)] if len(ranked) > 1 and len(methods) > 1 else []
    section = Section(
        [*_troubles(fits), *_gaps(fits, metric, scores[metric])],
        scoring_methods=within + over,
        tables=_by_cohort(fits, scores) | _listings(fits),
    )
    if not ranked:
        return section.preceded_by(Section([headline(f"No method has a {METRICS[metric].label} on any cohort.")]))

    ranks = pd.DataFrame([own.standing.mean() for own in ranked.values()]).rank(axis=1, ascending=False)
    summary = _summary(fits, scores, ranks.mean())
    metrics = {"metric": metric, "cohorts": len(ranked), "fits": len(fits), "failed": (fits["status"] == FAILED).sum()}
    section += Section(tables={"ranks": summary} | _gains(fits), figures=_against_time(summary, metric))
    test = rank_test(ranks.to_numpy()) if len(methods) > 1 else None
    if test:
        metrics |= test._asdict()
        points = summary[["method", "mean_rank"]].assign(critical_difference=test.critical_difference, p=test.p)
        section += Section(tables={"win_rates": _win_rates(ranked, methods)}, figures={"critical_difference": points})
    findings = [headline(_result(summary, ranked, metric, test)), headline(_about_gains(section, metric))]
    return section.preceded_by(Section(findings, metrics={"benchmark": metrics}))


def _by_cohort(fits: pd.DataFrame, scores: dict[str, dict[str, CohortScores]]) -> dict[str, pd.DataFrame]:
    """Return a table of text for each score, with a row for each cohort and a column for each method."""
    cells: dict[str, dict[str, dict[str, str]]] = {name: {} for name in [*SCORES, "d_calibration"]}
    for (cohort, method), own in fits.groupby(["cohort", "method"], sort=False):
        texts = {name: scores[name][cohort].cell(method) for name in SCORES}
        tested = own["d_calibration"].dropna()
        texts["d_calibration"] = f"{(tested > LEVEL).sum()} of {len(tested)}" if len(tested) else ""
        failed = (own["status"] != FINISHED).sum()
        for name, text in texts.items():
            cells[name].setdefault(cohort, {})[method] = f"failed {failed} of {len(own)}" if failed else text
    tables = {name: pd.DataFrame.from_dict(own, "index") for name, own in cells.items() if fits[name].notna().any()}
    if fits["scored_until"].notna().any():
        until = fits.groupby("cohort")["scored_until"].median().map("{:.4g}".format, na_action="ignore")
        tables |= {name: tables[name].assign(**{"up to": until}) for name in ("uno_c", "ibs") if name in tables}
    return {f"benchmark_{name}": table.rename_axis("cohort").reset_index() for name, table in tables.items()}


def _listings(fits: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the table of all fits, and those of the failures and of the chosen settings if there are any."""
    names = [name for name in NAMES if name != "fold" or fits["fold"].notna().any()]
    tables = {
        "benchmark": fits[[*names, *NUMBERS]].astype({"trials": "Int64"}),
        "failures": fits.loc[fits["status"] != FINISHED, [*names[:-1], "error"]],
        "chosen_settings": fits.loc[fits["chosen"].notna(), [*names[:-1], "chosen"]],
    }
    return {name: table for name, table in tables.items() if len(table)}


def _summary(fits: pd.DataFrame, scores: dict[str, dict[str, CohortScores]], ranks: pd.Series) -> pd.DataFrame:
    """Return each method's mean rank and means. A mean is blank unless it is over the same cohorts as the others'."""
    table = pd.DataFrame({"mean_rank": ranks})
    for name in SCORES:
        table[name] = pd.DataFrame([own.means for own in scores[name].values()]).dropna(how="all").mean(skipna=False)
    failed = (fits["status"] != FINISHED).groupby(fits["method"]).sum()
    passes = (fits["d_calibration"] > LEVEL).astype(float).where(fits["d_calibration"].notna())
    table["d_calibrated"] = passes.groupby(fits["method"]).mean().where(failed == 0)
    seconds = fits.groupby(["method", "cohort"])["seconds"].median()  # A process's first fit also loads libraries.
    table["seconds"] = seconds.groupby("method").mean().where(failed == 0)
    if failed.any():
        table["failed_fits"] = failed
    lacking = [name for name in SCORES if fits[name].isna().all()] + ["d_calibrated"] * int(passes.isna().all())
    table = table.drop(columns=lacking)
    return table.sort_values("mean_rank", kind="stable").rename_axis("method").reset_index()


def _win_rates(ranked: dict[str, CohortScores], methods: list[str]) -> pd.DataFrame:
    rates = np.mean([win_rates(own.standing.to_numpy()) for own in ranked.values()], axis=0)
    np.fill_diagonal(rates, np.nan)
    table = pd.DataFrame(rates, pd.Index(methods, name="method"), methods)
    return table.map("{:.2f}".format, na_action="ignore").reset_index()


def _gains(fits: pd.DataFrame) -> dict[str, pd.DataFrame]:
    tuned = fits.dropna(subset="gain_from_test")
    by_cohort = tuned.groupby(["method", "cohort"], sort=False)["gain_from_test"].mean().groupby("method", sort=False)
    table = by_cohort.agg(cohorts="size", mean_gain="mean", smallest="min", largest="max")
    table.insert(0, "trials", tuned.groupby("method")["trials"].max().astype(int))
    return {"gain_from_test": table.reset_index()} if len(table) else {}


def _against_time(summary: pd.DataFrame, metric: str) -> dict[str, pd.DataFrame]:
    points = summary[["method", "seconds", metric]].dropna()
    return {"accuracy_against_time": points} if len(points) else {}


def _result(summary: pd.DataFrame, ranked: dict[str, CohortScores], metric: str, test: RankTest | None) -> str:
    label, first, cohorts = METRICS[metric].label, summary.iloc[0], counted(len(ranked), "cohort")
    if test is None:
        return f"Over {cohorts}, {first['method']} has a mean {label} of {first[metric]:.3f}."
    leaders = summary["method"][summary["mean_rank"] == first["mean_rank"]]
    lead = f"{listing(leaders)} {'has' if len(leaders) == 1 else 'share'} the best"
    if len(ranked) == 1:
        ((cohort, own),) = ranked.items()
        worse = own.marks.index[own.marks == ""]
        rest = (
            f"Clearly worse: {listing(worse, 20)}." if len(worse) else "No other method with a mean is clearly worse."
        )
        if not own.has_test:
            rest = "With one test set, the differences were not tested."
        return f"On {cohort}, {lead} mean {label}, {first[metric]:.3f}. {rest}"
    start = f"Over {cohorts}, {lead} mean rank by {label}, {first['mean_rank']:.2f} among {len(summary)} methods."
    p = "Friedman's p " + ("< 0.001" if test.p < 0.001 else f"= {test.p:.3f}")
    p += ", with failures ranked last" * ("failed_fits" in summary)
    if test.p > LEVEL:
        return f"{start} These cohorts do not show that the methods differ ({p})."
    behind = summary["method"][summary["mean_rank"] - first["mean_rank"] > test.critical_difference]
    verb = "are" if len(behind) > 1 else "is"
    return (
        f"{start} The methods differ ({p}), and {listing(behind, 20) or 'none'} {verb} behind the best by more than "
        f"the critical difference of {test.critical_difference:.2f}."
    )


def _about_gains(section: Section, metric: str) -> str:
    if "gain_from_test" not in section.tables:
        return ""
    gains = section.tables["gain_from_test"].set_index("method")["mean_gain"]
    return (
        f"Tuning on the test patients would have flattered a tuned method's {METRICS[metric].label} by "
        f"{gains.mean():.3f} on average"
        + (f", and {gains.idxmax()}'s by {gains.max():.3f}." if gains.max() > gains.mean() + 0.001 else ".")
    )


def _troubles(fits: pd.DataFrame) -> Iterator[Finding]:
    """Report the fits that failed, those that doubt their own results, and the trials that could not be fitted."""

    def where(rows: pd.DataFrame) -> str:
        by_method = rows.groupby("method", sort=False)["cohort"]
        return "; ".join(f"{method} on {listing(own.unique())}" for method, own in by_method)

    if len(failed := fits[fits["status"] != FINISHED]):
        yield caveat(
            f"{len(failed):,} of {counted(len(fits), 'fit')} failed: {where(failed)}. A method has no mean where it "
            "failed, and ranks last there."
        )
    for _, own in fits.dropna(subset="alert").groupby("method", sort=False):
        yield caveat(f"{counted(len(own), 'fit')} of {where(own)} had a warning, such as: {own['alert'].iloc[0]}")
    if len(short := fits[fits["failed_trials"] > 0]):
        yield note(f"{counted(int(short['failed_trials'].sum()), 'trial')} could not be fitted: {where(short)}.")


def _gaps(fits: pd.DataFrame, metric: str, scores: dict[str, CohortScores]) -> list[Finding]:
    """Report where the score that ranks the methods is missing, or rests on one test set."""
    label, finished, findings = METRICS[metric].label, fits[fits["status"] == FINISHED], []
    if unranked := [cohort for cohort, own in scores.items() if own.means.isna().all()]:
        findings.append(caveat(f"No method has a {label} on {listing(unranked)}, which the ranks leave out."))
    has_score = finished[metric].notna()
    is_scorable = has_score.groupby([finished["cohort"], finished["test_set"]]).transform("any")
    if len(lacking := finished["method"][is_scorable & ~has_score].unique()):
        findings.append(caveat(f"Some fits of {listing(lacking)} have no {label}, which counts as a failure."))
    if len(partial := finished["cohort"][~is_scorable & ~finished["cohort"].isin(unranked)].unique()):
        findings.append(caveat(f"Some test sets of {listing(partial)} give no {label}, and the means leave them out."))
    has_any = finished.groupby("cohort", sort=False)[SCORES].count().gt(0)
    if len(fewer := has_any.index[has_any["c_index"] & (has_any.any() & ~has_any).any(axis=1)]):
        findings.append(note(f"Some scores do not exist on {listing(fewer, 20)}, which their means leave out."))
    if single := [cohort for cohort, own in scores.items() if own.by_split.index.nunique() == 1]:
        findings.append(
            note(
                f"The fits on {listing(single)} share one test set in each cohort. So any sd shows only the effect of "
                "the seed, and no method is marked. Repeats of split=holdout draw new test patients."
            )
        )
    return findings


def draw_critical_difference(points: pd.DataFrame, time_unit: str | None) -> Figure:
    """Draw Demšar's diagram: the better half of the methods on the left, and a bar through each group that is alike."""
    ranks, count = points["mean_rank"].to_numpy(), len(points)
    critical, p = points.iloc[0][["critical_difference", "p"]]
    ends = np.searchsorted(ranks, ranks + (critical if p <= LEVEL else np.inf), "right") - 1
    groups = [(start, end) for start, end in enumerate(ends) if end > start and (not start or end > ends[start - 1])]
    half, top = (count + 1) // 2, 0.8 + 0.45 * len(groups)
    names = _names(points)
    figure = Figure((max(WIDTH, 2.6 + 0.13 * max(map(len, names))), 1.0 + 0.24 * (top + half)))
    axes, margin = figure.subplots(), 0.04 * (count - 1)
    for row, (start, end) in enumerate(groups):
        axes.plot(ranks[[start, end]] + [-margin / 3, margin / 3], [0.6 + 0.45 * row] * 2, color=BLUE, linewidth=3.5)
    for place, (name, rank) in enumerate(zip(names, ranks, strict=True)):
        row, edge, side = (place, 1 - margin, "right") if place < half else (count - 1 - place, count + margin, "left")
        axes.plot([rank, rank, edge], [0, top + row, top + row], color="black", linewidth=0.7, zorder=1)
        axes.text(edge, top + row, f" {name} ({rank:.2f}) ", ha=side, va="center")
    axes.set(xlim=(1 - margin, count + margin), ylim=(top + half - 0.5, 0), xticks=range(1, count + 1), yticks=[])
    axes.xaxis.set(ticks_position="top", label_position="top")
    axes.set_xlabel(f"Mean rank (critical difference {critical:.2f})")
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set(visible=True, bounds=(1, count))
    return figure


def draw_against_time(points: pd.DataFrame, time_unit: str | None) -> Figure:
    names, metric = _names(points), points.columns[-1]
    columns = 60 // (max(map(len, names)) + 6)  # of the legend, as many as fit
    figure = Figure((WIDTH, 3.0 + 0.2 * np.ceil(len(names) / columns)))
    axes, lines = figure.subplots(), []
    for place, (_, seconds, score) in enumerate(points.itertuples(index=False)):
        lines += axes.plot(seconds, score, MARKERS[place % len(MARKERS)], color=COLOURS[place % len(COLOURS)])
    axes.set(xscale="log", xlabel="Seconds for one split, with tuning", ylabel=f"Mean {METRICS[metric].label}")
    low, high = 10 ** np.floor(np.log10(points["seconds"].min() + 1e-6)), 1.5 * points["seconds"].max() + 1e-5
    axes.set_xlim(low / 1.2, max(high, 10 * low))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axes.grid(color=GREY, alpha=0.2)
    figure.legend(lines, names, loc="outside upper center", ncols=columns)
    return figure


def _names(points: pd.DataFrame) -> list[str]:
    return [shortened(str(name), LABEL_LENGTH) for name in points["method"]]


def _of_score(title: str, about: str, range_of_time: str = "") -> Exhibit:
    caption = (
        "Mean ± sd over the splits, on their test patients. * is the best, and † is not clearly worse. The test pairs "
        f"the splits, so a small but steady gap can be clear. A row without marks allows no test. {about}"
    )
    return Exhibit(title, caption, Heading.PERFORMANCE, additions={"up to": range_of_time}, has_users_headings=True)


UP_TO = (
    "to the 90th percentile of the test times. The last column has its median over the splits, in the cohort's unit."
)
TABLES = {
    "ranks": Exhibit(
        "The methods over all cohorts",
        "Rank 1 is the best. Each score is the mean of the cohorts' means, and is blank for a method that lacks any of "
        "those. D-calibrated is the share of the fits that pass that test. Seconds are for one split, with its tuning.",
        Heading.PERFORMANCE,
        leads=True,
    ),
    "benchmark_c_index": _of_score("Harrell's C", "Higher is better."),
    "benchmark_uno_c": _of_score("Uno's C", "Higher is better.", f"It counts the events up {UP_TO}"),
    "benchmark_c_td": _of_score("Antolini's C", "Higher is better."),
    "benchmark_ibs": _of_score("Integrated Brier score", "Lower is better.", f"It runs over 100 times from 0 {UP_TO}"),
    "benchmark_d_calibration": Exhibit(
        "D-calibration",
        "The splits in which Haider et al.'s test finds no fault with the curves, at 5%.",
        Heading.CALIBRATION,
        has_users_headings=True,
    ),
    "win_rates": Exhibit(
        "Pairwise win rates",
        "The share of the splits in which the row's method beats the column's, by the score that ranks them. Every "
        "cohort has the same weight, and a tie is half a win.",
        Heading.COMPARISON,
        has_users_headings=True,
    ),
    "gain_from_test": Exhibit(
        "What tuning on the test set would have added",
        "How much better the best trial on the test patients scores there than the trial that was chosen without them, "
        "by the score that ranks the methods. The smallest and largest are among the cohorts' means. No other table "
        "includes this gain.",
        Heading.COMPARISON,
    ),
    "failures": Exhibit(
        "Fits that failed", "Each with its error, unless that might quote a patient.", Heading.PERFORMANCE, leads=True
    ),
    "benchmark_cohorts": Exhibit("Cohorts", "After the checks of the data.", Heading.PATIENTS),
    "benchmark_methods": Exhibit("Methods", "Their keys, and the values that their trials took.", Heading.SELECTION),
    "cohort_notes": Exhibit("Notes on the cohorts", "From reading each cohort, and from its first split."),
    "chosen_settings": Exhibit("Chosen settings", "For each fit of a tuned method.", rows_shown=10),
    "benchmark": Exhibit("Each fit", "On its test patients.", rows_shown=10),
}
FIGURES = {
    "critical_difference": Exhibit(
        "Mean ranks",
        "Rank 1 is the best. A bar joins methods that are not clearly different: all of them unless Friedman's test "
        "finds a difference, and then those within Nemenyi's critical difference, both at 5%.",
        Heading.COMPARISON,
        draw=draw_critical_difference,
    ),
    "accuracy_against_time": Exhibit(
        "Accuracy against time",
        "Means over the cohorts. A method with a failed fit has none.",
        Heading.COMPARISON,
        draw=draw_against_time,
    ),
}
