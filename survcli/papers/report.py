"""The captions and figures of the papers' experiments."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import Exhibit, Heading
from survcli.analyses.drawing import GREY, RED

PANELS = {"c_index": "Mean Harrell's C (higher is better)", "isbs": "Mean ISBS (lower is better)"}
FURTHEST = 8  # times the median's distance from the best, beyond which a score is written and not drawn


def draw_surfaces(points: pd.DataFrame, time_unit: str | None) -> Figure:
    sets, models = points["data"].unique(), points["model"].unique()
    figure = Figure((0.9 + 1.9 * len(models), 0.3 + 2.0 * len(sets)))
    grid = figure.subplots(len(sets), len(models), sharex=True, sharey=True, squeeze=False)
    for name, panels in zip(sets, grid, strict=True):
        rows = points[points["data"] == name]
        limit = rows.loc[rows["model"] == models[0], "risk"].abs().max()
        for model, panel in zip(models, panels, strict=True):
            own = rows[rows["model"] == model]
            cells = panel.hexbin(own["x0"], own["x1"], own["risk"], gridsize=18, cmap="RdBu_r", vmin=-limit, vmax=limit)
            panel.set(title=model, aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        panels[0].set_ylabel(f"{name}\nx1")
        figure.colorbar(cells, ax=panels, shrink=0.8)
    for panel in grid[-1]:
        panel.set_xlabel("x0")
    return figure


def draw_burk(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((7.2, 1.1 + 0.19 * len(points)))
    for axes, (metric, label) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        ranked = points.dropna(subset=metric).sort_values(metric, ascending=metric == "isbs", kind="stable")
        scores, rows = ranked[metric].to_numpy(), np.arange(len(ranked))
        distance = np.abs(scores - scores[0])
        is_near = distance <= FURTHEST * np.median(distance)
        colours = np.where(ranked["is_ours"], RED, GREY)
        axes.scatter(scores[is_near], rows[is_near], s=22, c=colours[is_near], zorder=2)
        edge, side, text = (0.99, "right", "{:.3f} →") if metric == "isbs" else (0.01, "left", "← {:.3f}")
        for row in rows[~is_near]:
            at_edge = axes.get_yaxis_transform()
            axes.text(edge, row, text.format(scores[row]), transform=at_edge, ha=side, va="center", color=colours[row])
        axes.set_yticks(rows, ranked["model"])
        axes.set(ylim=(len(points) - 0.4, -0.6), xlabel=label)
        axes.grid(axis="y", color="#EEEEEE")
        for tick, is_ours in zip(axes.get_yticklabels(), ranked["is_ours"], strict=True):
            tick.set_color(RED if is_ours else "black")
    return figure


TABLES = {
    "ciampi_selection": Exhibit(
        "Selection, beside the published table",
        "The published cohort of 1,550 cardiac patients is not public, so its costs cannot be matched, only "
        "their pattern. Blank published cells are missing from our copy of the paper.",
        Heading.PUBLISHED,
    ),
    "ciampi_bias": Exhibit(
        "Bias, beside the published table",
        "The definitions of the bias and its standard error are our reconstruction of the paper's.",
        Heading.PUBLISHED,
    ),
    "ciampi_comparison": Exhibit(
        "Comparison, beside the published table",
        "The paper's refits on Le, which are not the saved networks.",
        Heading.PUBLISHED,
    ),
    "ciampi_rivals": Exhibit(
        "The same protocol under other losses",
        "H* as trained on Tr and scored on Ts, with 95% intervals. Costs of different losses cannot be compared.",
        Heading.PUBLISHED,
    ),
    "wulczyn_losses": Exhibit(
        "The three losses",
        "Concordance within studies, with 95% intervals. The loss is chosen on Vl, not on Ts.",
        Heading.PUBLISHED,
    ),
    "wulczyn_concordance": Exhibit(
        "Concordance within studies, beside the published values",
        "The published values are from pixels, on another split, and second-hand: we have not read them in the paper.",
        Heading.PUBLISHED,
        leads=True,
    ),
    "actpc_methods": Exhibit(
        "AC-TPC and its baselines",
        "On the test patients, with 95% intervals. True ARI is against the simulation's phenotypes, at each patient's "
        "last visit. The paper's cohorts are not public, and we lack its tables.",
        Heading.PUBLISHED,
    ),
    "mclernon": Exhibit(
        "Beside R",
        "The coefficients and likelihoods are on the Rotterdam cohort, and the rest on GBSG's at five years. R's "
        "coefficients, observed / expected, slope and net benefit equal those published with the paper.",
        Heading.PUBLISHED,
        leads=True,
    ),
    "burk_means": Exhibit(
        "Among Burk et al.'s models",
        "Means over the cohorts, each the mean of three folds. The unseen cohorts played no part in shaping the "
        "ensemble. The published models were tuned, and have the paper's abbreviations: CPH is Cox's regression, and "
        "KM is Kaplan-Meier's curve. The best on each cohort is picked among them in hindsight.",
        Heading.PUBLISHED,
        leads=True,
    ),
    "burk_cohorts": Exhibit(
        "Each of Burk et al.'s cohorts",
        "Means of three folds. The best is that of the published models. Our Cox regression beside theirs checks the "
        "folds and the scoring.",
        Heading.PUBLISHED,
    ),
    "burk_folds": Exhibit("Each fold of Burk et al.'s cohorts", "The scores behind our means.", Heading.PUBLISHED),
    "pnn_table": Exhibit(
        "Kernel networks on scikit-learn's data sets",
        "Accuracy, and R² for diabetes. The first row is leave-one-out on all rows; the others are five-fold "
        "cross-validation, with every choice made inside the folds.",
        Heading.PUBLISHED,
    ),
    "deepsurv_concordance": Exhibit(
        "Test concordance, beside the published values",
        "With 95% intervals over patients. The published values are second-hand: we have not read them in the paper.",
        Heading.PUBLISHED,
    ),
    "deepsurv_recommender": Exhibit(
        "The recommender experiments",
        "Median survival of the test patients who did and did not get their recommended arm, with the paper's "
        "unadjusted log-rank test; and whether the recommendations beat every single arm in the next table.",
        Heading.PUBLISHED,
    ),
    "deepsurv_policy": Exhibit(
        "Recommendations beside treating everyone and no one",
        "Restricted mean survival (RMST), adjusted for the covariates, with 95% intervals. Arm 1 is the treatment.",
        Heading.PUBLISHED,
    ),
}
FIGURES = {
    "burk": Exhibit(
        "Among Burk et al.'s models",
        "Means over all the cohorts. A score far behind the rest is written at the edge. Four published models give no "
        "curves, and so have no Brier score.",
        Heading.PUBLISHED,
        draw=draw_burk,
    ),
    "surfaces": Exhibit(
        "True and learned risk surfaces",
        "Centred log hazards by the two covariates that matter; for sim_treatment, the treatment's log hazard ratio.",
        Heading.PUBLISHED,
        draw=draw_surfaces,
    ),
}
