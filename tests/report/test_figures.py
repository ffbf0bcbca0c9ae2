"""What each figure plots: the drawn artists must hold the figure's points."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.evaluation.groups import survival_by_group
from survcli.outcomes import Outcome
from survcli.report.catalogue import catalogue
from survcli.report.figures import draw

AGREEMENT = {
    "predicted": [0.1, 0.4, 0.3],
    "observed": [0.2, 0.5, 0.35],
    "observed_lower": [0.15, 0.3, 0.25],
    "observed_upper": [0.25, 0.7, 0.45],
}


def panels(name, points):
    return [axes for axes in draw(name, pd.DataFrame(points), "days").axes if axes.get_visible()]


def xy(line):
    return line.get_xydata().tolist()


def markers(axes, marker="o"):
    (line,) = (line for line in axes.lines if line.get_marker() == marker)
    return xy(line)


def segments(axes):
    return [segment.tolist() for segment in axes.collections[0].get_segments()]


def texts(artists):
    return [artist.get_text() for artist in artists]


def kaplan_meier_curves():
    """Group a has events at 1, 2, 3 and 4. Group b has one at 2, and is otherwise censored at 6. Each row is five."""
    outcome = Outcome(np.array([1.0, 2, 3, 4, 2, 6, 6, 6]), np.arange(8) < 5)
    return survival_by_group(outcome[np.tile(np.arange(8), 5)], pd.Categorical(list("aaaabbbb" * 5)))[1]


def survival_at(line, time):
    assert line.get_drawstyle() == "steps-post"
    return line.get_ydata()[np.searchsorted(line.get_xdata(), time, side="right") - 1]


def test_every_figure_has_a_caption_and_a_drawing():
    assert all(exhibit.draw for exhibit in catalogue()[1].values())


@pytest.mark.parametrize("name", ["risk_groups", "recommendation", "phenotypes"])
def test_survival_curves_with_their_bands_and_numbers_at_risk(name):
    points = kaplan_meier_curves().assign(censored=False)
    points["at_risk"] = points["at_risk"].replace(10, 4)
    axes, counts = panels(name, points)
    assert {line.get_label(): survival_at(line, 3.5) for line in axes.lines} == approx({"a": 0.25, "b": 0.75})
    for band, (_, curve) in zip(axes.collections, points.groupby("group"), strict=True):
        heights = np.concatenate([path.vertices[:, 1] for path in band.get_paths()])
        assert set(heights) == set(curve[["lower", "upper"]].dropna().to_numpy().flat)
    assert texts(counts.get_yticklabels()) == ["a", "b"]
    at_risk = {text.get_position(): text.get_text() for text in counts.texts}
    assert [at_risk[time, row] for row in (0, 1) for time in (0, 3, 5)] == ["20", "<5", "0", "20", "15", "15"]
    assert axes.get_title(loc="right") == "Log-rank p < 0.001"
    assert axes.get_xlabel() == "Time (days)"
    assert panels(name, points.assign(log_rank_p=0.0123))[0].get_title(loc="right") == "Log-rank p = 0.012"


def test_each_stage_has_a_panel_in_which_a_risk_group_keeps_its_colour():
    curves = kaplan_meier_curves()
    curves["place"] = 1 * (curves["group"] == "b")
    points = pd.concat([curves.assign(panel="I"), curves[curves["group"] == "b"].assign(panel="II")])
    first, second = panels("stage_groups", points)
    assert [axes.get_title().split("\n")[0] for axes in (first, second)] == ["I", "II"]
    assert [survival_at(line, 3.5) for line in (*first.lines, *second.lines)] == approx([0.25, 0.75, 0.75])
    assert first.lines[0].get_color() != first.lines[1].get_color() == second.lines[0].get_color()


@pytest.mark.parametrize(
    ("name", "column", "titles"),
    [
        ("calibration", "time", ["By 90 days", "By 1 year"]),
        ("class_calibration", "panel", ["90", "365"]),
        ("number_calibration", "panel", ["90", "365"]),
    ],
)
def test_calibration_plots_observed_against_predicted(name, column, titles):
    first, second = panels(name, AGREEMENT | {column: ["90", "90", "365"]})
    assert [first.get_title(), second.get_title()] == titles
    assert (markers(first), markers(second)) == ([[0.1, 0.2], [0.4, 0.5]], [[0.3, 0.35]])
    assert segments(first) == [[[0.1, 0.15], [0.1, 0.25]], [[0.4, 0.3], [0.4, 0.7]]]


def test_each_width_has_its_restarts_and_a_mark_at_the_lowest_cost():
    points = {
        "hidden": [2, 2, 2, 2, 5, 5],
        "restart": [1, 1, 2, 2, 1, 1],
        "iteration": [1, 2] * 3,
        "cost_val": [9, 8, 9, 7, 6, 6.5],
        "chosen": [False, False, True, True, True, True],
    }
    narrow, wide = panels("curves", points)
    assert (narrow.get_title(), wide.get_title()) == ("H = 2", "H* = 5")
    assert [xy(line) for line in narrow.lines[:2]] == [[[1, 9], [2, 8]], [[1, 9], [2, 7]]]
    assert (markers(narrow), markers(wide)) == ([[2, 7]], [[1, 6]])


def test_bias_has_its_standard_error_and_the_optimism_beside_it():
    (axes,) = panels("bias", {"hidden": [2, 8], "bias": [3, 5], "bias_se": [1, 2], "optimism": [4, 7]})
    assert texts(axes.get_xticklabels()) == ["2", "8"]
    assert (markers(axes), markers(axes, "D")) == ([[-0.1, 3], [0.9, 5]], [[0.1, 4], [1.1, 7]])
    assert segments(axes) == [[[-0.1, 2], [-0.1, 4]], [[0.9, 3], [0.9, 7]]]


def test_importance_has_a_bar_for_each_covariate():
    (axes,) = panels("importance", {"covariate": ["age", "sex"], "importance": [0.5, -0.25], "sd": [0.25, 0.125]})
    assert texts(axes.get_yticklabels()) == ["age", "sex"]
    assert [bar.get_width() for bar in axes.patches] == [0.5, -0.25]
    assert segments(axes) == [[[0.25, 0], [0.75, 0]], [[-0.375, 1], [-0.125, 1]]]


@pytest.mark.parametrize(("name", "label", "value"), [("runs", "run", "score"), ("subgroups", "subgroup", "hr")])
def test_a_forest_plot_has_a_row_for_each_estimate(name, label, value):
    estimates = {value: [0.7, 0.6], f"{value}_lower": [0.65, 0.5], f"{value}_upper": [0.8, 0.75]}
    (axes,) = panels(name, {label: ["a", "b"], "metric": "C", **estimates})
    assert texts(axes.get_yticklabels()) == ["a", "b"]
    assert markers(axes) == [[0.7, 0], [0.6, 1]]
    assert segments(axes) == [[[0.65, 0], [0.8, 0]], [[0.5, 1], [0.75, 1]]]


def test_risk_surfaces_share_the_true_risks_scale():
    points = {"data": "sim", "model": ["true", "true", "Cox", "Cox"], "x0": [-1, 1] * 2, "x1": [-1, 1] * 2}
    true, fitted, _ = panels("surfaces", points | {"risk": [-2.0, 1.0, 0.5, 3.0]})
    for axes, title, risks in ((true, "true", [-2, 1]), (fitted, "Cox", [0.5, 3])):
        (cells,) = axes.collections
        assert (axes.get_title(), cells.get_array().tolist(), cells.get_clim()) == (title, risks, (-2, 2))


def test_smoothing_marks_the_chosen_sigma_on_the_curve_of_errors():
    (axes,) = panels("smoothing", {"sigma": [0.5, 1, 2], "brier": [0.3, 0.1, 0.2], "selected": [False, True, False]})
    assert markers(axes, ".") == [[0.5, 0.3], [1, 0.1], [2, 0.2]]
    assert (markers(axes), axes.get_title()) == ([[1, 0.1]], "σ = 1")


def test_training_has_a_curve_for_each_network_and_marks_where_it_stopped():
    points = {"network": [1, 1, 2, 2], "epoch": [1, 2] * 2, "cost": [9, 7, 6, 8], "chosen": [False, True, True, False]}
    (axes,) = panels("training", points)
    assert [xy(line) for line in axes.lines[:2]] == [[[1, 9], [2, 7]], [[1, 6], [2, 8]]]
    assert markers(axes) == [[2, 7], [1, 6]]


def test_transitions_go_from_a_row_to_a_column():
    (axes,) = panels("transitions", {"from": [1, 1, 2, 2], "to": [1, 2, 1, 2], "share": [0.75, 0.25, 0, 1]})
    assert axes.images[0].get_array().tolist() == [[0.75, 0.25], [0, 1]]
    shown = {text.get_position(): text.get_text() for text in axes.texts}
    assert shown == {(0, 0): "75%", (1, 0): "25%", (0, 1): "", (1, 1): "100%"}


def test_each_number_of_clusters_has_its_cost_and_its_metrics():
    names = ["auroc", "auprc", "purity", "nmi", "ari", "silhouette"]
    metrics = {name: [place / 8, place / 16] for place, name in enumerate(names, 1)}
    points = {"clusters": [2, 3], "cost_val": [9, 7], "se": [1, 0], "selected": [False, True], **metrics}
    cost, *others = panels("clusters", points)
    assert markers(cost) == [[2, 9], [3, 7]]
    assert segments(cost) == [[[2, 8], [2, 10]], [[3, 7], [3, 7]]]
    drawn = {line.get_label().lower(): list(line.get_ydata()) for axes in others for line in axes.lines[:-1]}
    assert drawn == metrics
    assert all(list(axes.lines[-1].get_xdata()) == [3, 3] for axes in (cost, *others))
