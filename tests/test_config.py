"""From the command line to settings."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from survcli.config import overrides
from survcli.config.load import Request, load_config
from survcli.config.options import GROUPS, options
from tests.support import configured, refused, survcli, table


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("model=mlpp", "Did you mean mlp?"),
        ("modle=mlp", "Did you mean model?"),
        ("model=mlp model.hiden=3", "Did you mean model.hidden?"),
        ("model=mlp +model.hiden=3", "Did you mean model.hidden?"),
        ("max_epochs=3", "Did you mean trainer.max_epochs?"),
        ("trainer=3", "Did you mean trainer."),
        ("model=mlp model.hidden=abc", "model.hidden=abc is not valid"),
        ("model=mlp model.hidden=0", "greater than or equal to 1"),
        ("select.hidden=[1,x]", "select.hidden=[1,x] is not valid"),
        ("select.hidden=[]", "at least 1"),
        ("optimizer.lr=nan", "finite"),
        ("loss.ties=efrom", "Did you mean efron?"),
        ("loss.pooled_=1", "no key loss.pooled_"),
        ("seed=1,2", "Add -m"),
        ("data.path=a.csv", "Add data=table"),
        ("data=table", "data.path=..., data.time=... and data.event=..."),
        ("cohort.csv", "KEY=VALUE"),
        ("--config-dir nowhere", "not a folder"),
        ("-m loss=cox,weibul", "Did you mean weibull?"),
    ],
)
def test_a_mistake_is_refused_before_any_work(arguments, hint, working_folder):
    assert hint in refused("train", *arguments.split())
    assert not list(working_folder.iterdir())


@pytest.mark.parametrize("name", ["âge (ans) [v2]", "a=b; #1 ~x", "${oc.env:HOME}", "1e3", "007", "it's", "a, b", "no"])
def test_names_and_paths_arrive_as_typed(name):
    data = configured(*table(f"my {name}.csv", time=name), f'data.drop=[x,"{name}"]').data
    assert (data.path, data.time, data.drop) == (f"my {name}.csv", name, ("x", name))


@given(st.lists(st.from_regex(r"[a-zé][\w %']{0,8}\w( \(a, b\)|\[1\])?", fullmatch=True), max_size=4))
def test_lists_split_only_between_items(items):
    assert overrides.as_list(f"[{', '.join(items)}]") == [None if item == "null" else item for item in items]


def test_a_sweep_is_every_combination_and_leaves_lists_and_files_whole():
    Path("my file, v2.csv").touch()
    runs = overrides.sweep({"seed": "range(1,3)", "select.hidden": "[1,2],[3]", "data.path": "my file, v2.csv"})
    assert [tuple(run.values()) for run in runs] == [
        (seed, hidden, "my file, v2.csv") for seed in "12" for hidden in ("[1,2]", "[3]")
    ]


def test_the_users_folder_adds_and_replaces_options():
    folder = Path("my conf (1)")
    files = {
        "data/trial.yaml": "defaults: [table]\npath: trial.csv\ntime: days\nevent: status\nevent_value: 2",
        "loss/cox.yaml": "_target_: survcli.losses.cox.Cox\nties: breslow",
        "experiment/long.yaml": "# @package _global_\ndefaults:\n- override /data: trial\nsplit:\n  seed: ${seed}",
        "model/typo.yaml": "defaults: [mlp]\nhiden: 3",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    config = load_config(Request("train", {"experiment": "long", "seed": "7"}, folder))
    assert (config.data.time, config.data.event_value) == ("days", ("2",))
    assert (config.loss.ties, config.split.seed) == ("breslow", 7)
    assert "Did you mean model.hidden?" in refused("train", "model=typo", "--config-dir", folder)


def test_help_shows_examples_and_every_option():
    output = survcli("train", "--help")
    assert "survcli train model=linear" in output
    assert all(option in output for group in GROUPS for option in options(group))


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("cli", "numpy"),
        ("launch.jobs", "torch"),
        ("commands.runs", "torch"),
        ("commands.predict", "pytorch_lightning"),
        ("commands.evaluate", "pytorch_lightning"),
    ],
)
def test_heavy_imports_wait_until_they_are_needed(module, heavy):
    code = f"import sys, survcli.{module}; print({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"
