"""From the command line to settings."""

import runpy
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from survcli.config import overrides
from survcli.config.compose import compose_values
from survcli.config.grammar import as_structure, sweep
from survcli.config.load import Request, load_config
from survcli.config.overrides import GROUPS, options
from tests.support import ROOT, configured, refused, survcli, table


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
        ("tracking.experiment=choice(a,b)", "Add -m"),
        ("seed=range(3)", "Add -m"),
        ("model=choice(mlp,linear)", "Add -m"),
        ("-m optimizer.lr=interval(0,1)", "select=optuna"),
        ("-m seed=range(a)", "cannot be read"),
        ("-m seed=range(100000)", "over 10,000"),
        ("-m seed=glob(*)", "not a group"),
        ("tracking.experiment=${sead}", "'sead' not found"),
        ("tracking.experiment=${seed", "cannot be resolved"),
        ("seed=${split.seed} split.seed=${seed}", "cannot be resolved"),
        ("~trainer.max_epochs", "needs a value"),
        ("~trainer.max_epoch", "Did you mean trainer.max_epochs?"),
        ("~model", "every run has a model"),
        ("~seed=0", "Write ~seed."),
        ("select=search ~select.space.model.dept", "no model.dept"),
        ("select=search select.space={a:", "cannot be read"),
        ("seed.x=1", "no key seed.x"),
        ("hydra.run.dir=x", "--out"),
        ("--cfg hydra", "Use --cfg job"),
        ("-m loss=cox,weibul", "Did you mean weibull?"),
    ],
)
def test_a_mistake_is_refused_before_any_work(arguments, hint, working_folder):
    assert hint in refused("train", *arguments.split())
    assert not list(working_folder.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        "âge (ans) [v2]",
        "a=b; #1 ~x",
        "${oc.env:HOME}",
        "1e3",
        "007",
        "it's",
        "a, b",
        "no",
        "${seed}",
        "range(3)",
        "a\\${b",
    ],
)
def test_names_and_paths_arrive_as_typed(name):
    Path(f"my {name}.csv").touch()
    data = configured(*table(f"my {name}.csv", time=name), f'data.drop=[x,"{name}"]', "split.seed=${seed}").data
    assert (data.path, data.time, data.drop) == (f"my {name}.csv", name, ("x", name))
    Path("shown.yaml").write_text(survcli("train", *table(data.path, name), f'data.drop=[x,"{name}"]', "--cfg", "job"))
    assert load_config(Request("train", config_file=Path("shown.yaml"))).data == data


def test_interpolations_see_the_command_line_and_the_environment(monkeypatch):
    monkeypatch.setenv("COHORTS", "/données (1)")
    config = configured(
        *table("${oc.env:COHORTS}/a.csv"),
        "data.treatment=arm (ITT)",
        "data.join=[${oc.env:COHORTS}/b.csv,c.csv]",
        "evaluation.by=${data.treatment}",
        "split.seed=${seed}",
        "seed=${oc.env:NO_SUCH_VARIABLE,7}",
        "model=mlp",
        r"tracking.experiment=${model}-${model.hidden}-\${x}",
        "select.hidden=[1,${model.hidden}]",
        "launcher=slurm",
        "launcher.setup=[source ${HOME}/env]",
    )
    assert config.launcher.setup == ("source ${HOME}/env",)
    assert (config.data.path, config.data.join) == ("/données (1)/a.csv", ("/données (1)/b.csv", "c.csv"))
    assert (config.evaluation.by, config.split.seed, config.select.hidden) == ("arm (ITT)", 7, (1, 8))
    assert config.tracking.experiment == "mlp-8-${x}"


def test_a_tilde_removes_a_key_that_can_be_left_out():
    Path("mine.yaml").write_text("trainer: {batch_size: 8, checkpoint_seconds: 1}\nevaluation: {times: [3]}")
    removed = "~trainer.batch_size", "~trainer.checkpoint_seconds", "~evaluation.times", "~experiment"
    shown = yaml.safe_load(survcli("train", "--config", "mine.yaml", *removed, "--cfg", "job", "--resolve"))
    assert shown == load_config(Request("train")).values()
    assert [path.name for path in Path().iterdir()] == ["mine.yaml"]


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("seed=range(3)", ["0", "1", "2"]),
        ("optimizer.lr=range(0.1,0.4,0.1)", ["0.1", "0.2", "0.3"]),
        ("seed=sort(choice(3,1,2))", ["1", "2", "3"]),
        ("data.time=choice(007, âge (ans),'a,b')", ["007", "âge (ans)", "'a,b'"]),
        ("data.time=range(km)", ["range(km)"]),
        ("model=glob(km_*)", ["km_e2p_y", "km_e2p_z"]),
        ("trainer.logger={a:1,b:'},'},null", ["{a:1,b:'},'}", "null"]),
        ("seed=${oc.env:A,1},2", ["${oc.env:A,1}", "2"]),
        ("select.space.model.hidden=range(3)", ["range(3)"]),
    ],
)
def test_hydras_functions_make_sweeps(argument, values):
    assert [value for run in sweep(overrides.parse([argument])) for value in run.values()] == values


WORDS = st.text("aé1 ,:{[(", max_size=5)
KEYS = st.sampled_from(["_target_", "model.hidden", "a"])


@given(
    st.lists(
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
            lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
            max_leaves=4,
        ),
        max_size=2,
    )
)
def test_nested_values_from_python_survive_hydras_parser_and_a_sweep(value):
    (run,) = sweep({"key": overrides.as_typed(value)})
    assert as_structure("key", run["key"]) == value


def test_a_key_reaches_inside_a_nested_value():
    space = configured(
        "select=search",
        "select.space={model.depth:[1,2],model.dropout:{low:0,high:0.5},model.hidden:[3]}",
        "select.space.model.depth.1=4",
        "select.space.model.dropout.high=0.25",
        "~select.space.model.hidden",
        "select.space.optimizer.lr=tag(log,interval(0.01,0.1))",
        "select.space.optimizer.rule=choice(adam,'sgd')",
    ).values()["select"]["space"]
    assert space == {
        "model.depth": [1, 4],
        "model.dropout": {"low": 0, "high": 0.25, "log": False},
        "optimizer.lr": {"low": 0.01, "high": 0.1, "log": True},
        "optimizer.rule": ["adam", "sgd"],
    }


@pytest.mark.parametrize("choice", ["data=demo_slides", "data=sim_visits", "experiment=ciampi"])
def test_the_config_is_what_hydra_composes_even_inside_a_hydra_program(choice):
    with hydra.initialize_config_module("survcli.conf.command", job_name="mine", version_base="1.2"):
        found = compose_values("train", overrides.parse([choice]), Path())
        composed = hydra.compose("train", ["hydra.searchpath=[pkg://survcli.conf]", choice], return_hydra_config=True)
    expected = OmegaConf.to_container(composed)
    own = expected.pop("hydra")
    assert (own["job"]["name"], str(own["runtime"]["version_base"])) == ("mine", "1.2")
    for group in set(GROUPS) & set(found):
        expected[group] = {"name": found[group]["name"], **expected[group]}
    assert found == expected


def test_the_reference_of_keys_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/keys.py"))
    assert script["GROUPS"] == GROUPS
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python docs/keys.py"


def test_a_folder_and_an_option_may_have_any_name():
    folder = Path("Zoë's conf, [v2] ${x}")
    (folder / "model").mkdir(parents=True)
    (folder / "model/réseau 2.yaml").write_text("defaults: [mlp]\nhidden: 3\n")
    model = load_config(Request("train", {"model": "réseau 2"}, folder)).values()["model"]
    assert (model["name"], model["hidden"]) == ("réseau 2", 3)


@given(st.lists(st.from_regex(r"[a-zé][\w %']{0,8}\w( \(a, b\)|\[1\])?", fullmatch=True), max_size=4))
def test_lists_split_only_between_items(items):
    assert overrides.as_list(f"[{', '.join(items)}]") == [None if item == "null" else item for item in items]


def test_a_sweep_is_every_combination_and_leaves_lists_and_files_whole():
    Path("my file, v2.csv").touch()
    runs = sweep({"seed": "range(1,3)", "select.hidden": "[1,2],[3]", "data.path": "my file, v2.csv"})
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
    config = load_config(Request("train", {"experiment": "long", "seed": "7", "loss": "cox"}, folder))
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
