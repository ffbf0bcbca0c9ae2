"""Tables and figures of a plug-in, which the report's catalogue does not list."""

from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from survcli.api import SavedModel, load
from survcli.models.linear import Linear
from survcli.report.figures import against_first_column
from survcli.store.saved_model import load_model
from tests.support import QUICK, clean, saved, survcli

PATH = pd.DataFrame({"penalty": [1.0, 2.0], "loss": [0.5, 0.25], "limit_upper": [7, 8], "kind": ["a", "b"]})


class WithPath(Linear):
    """Like the models of version 0.1.0, which plug-ins copied, it adds to a model that is already built."""

    def fit(self, train, val, recipe):
        model = super().fit(train, val, recipe)
        model.tables["ridge_path.v2"] = model.figures["ridge_plot"] = PATH
        model.tables["a/b"] = model.figures["a/b"] = model.figures["calibration"] = model.figures["bias"] = PATH
        return model


def train():
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mine.yaml").write_text(f"_target_: {__name__}.WithPath\n")
    return survcli("train", *saved(clean()), "--config-dir", "conf", "model=mine", *QUICK, "--out", "run")


def test_they_are_shown_under_their_own_names():
    assert "ridge_path.v2" in train()
    assert load("run").tables["ridge_path.v2"].to_numpy().tolist() == PATH.to_numpy().tolist()
    assert "| penalty | loss | limit upper | kind |" in Path("run/tables/ridge_path.v2.md").read_text()
    survcli("evaluate", "run", "--out", "again")
    for folder in ("run", "again"):
        page = Path(folder, "report.html").read_text()
        assert "</span> ridge_path.v2</h3>" in page
        assert '<img alt="ridge_plot"' in page
        assert all(f'<img alt="{name}"' in page for name in ("a_b", "model_calibration", "model_bias", "Calibration"))


@pytest.mark.parametrize("x", [[1.0, 2.0], ["low", "high"]])
def test_a_figure_plots_each_column_of_numbers_against_the_first(x):
    lines = against_first_column(PATH.assign(penalty=x), None).axes[0].lines
    assert {line.get_label(): list(line.get_ydata()) for line in lines} == {"loss": [0.5, 0.25], "limit_upper": [7, 8]}
    assert list(lines[0].get_xdata()) == x


def test_the_model_is_saved_before_anything_is_shown(monkeypatch):
    monkeypatch.setattr("survcli.store.contents.write_tables", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train()
    risk = SavedModel(*load_model(Path("run/model"))).predict(clean())["risk"]
    stored = pd.read_csv("run/predictions.csv").query("split != 'val'")
    assert risk[stored.index].tolist() == approx(stored["risk"].tolist())
