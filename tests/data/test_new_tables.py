"""`predict` and `evaluate --data` on tables unlike the training table, and on run folders that are cut short."""

import io
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import survcli as api
from tests import planted
from tests.support import COX, QUICK, ROOT, clean, invoked, read_json, refused, saved, survcli

POPULATION = planted.honest(3, 6000).table
TRAINING, NEW = POPULATION[:600], POPULATION[600:].reset_index(drop=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("work"))
        source = *saved(TRAINING.assign(id=range(1, 601))), "data.time=t", "data.event=e"
        survcli("train", *source, "model=linear", *QUICK, "--out", "run")
        return Path("run").absolute()


def predicted(run, table, *keys):
    Path("new.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
    result = invoked("predict", run, "new.csv", *keys)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout), dtype={"id": str})


def refusal(run, table):
    table.to_csv("new.csv", index=False)
    return refused("predict", run, "new.csv")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from([1, 2, 5, 20, 100, 2000]), st.integers(0, 1000))
def test_a_sample_of_the_training_population_raises_no_alarm(run, size, seed):
    assert api.load(run).predict(NEW.sample(size, random_state=seed))["risk"].count() == size


@pytest.mark.parametrize("rows", [1, 200])
def test_another_unit_is_refused_and_can_be_converted(run, rows):
    converted = NEW[:rows].assign(creatinine=NEW["creatinine"][:rows] / 88.4)
    assert 'column "creatinine" runs from' in refusal(run, converted)
    expected = predicted(run, NEW[:rows])["risk"].tolist()
    assert predicted(run, converted, "data.scale=[creatinine=88.4]")["risk"].tolist() == approx(expected)
    assert predicted(run, converted, "data.trust=[creatinine]")["risk"].tolist() != approx(expected)


@pytest.mark.parametrize(
    "change",
    [
        {"sex": NEW["sex"].map({"F": "Female", "M": "Male"})},
        {"metastasis": NEW["metastasis"] + 1},
        {"ecog": NEW["ecog"] + 1},
        {"stage": NEW["stage"].replace("III", "IIIB"), "prior_relapse": NEW["prior_relapse"] + 1},
    ],
    ids="-".join,
)
def test_another_coding_is_refused_with_the_line_that_recodes_it(run, change):
    table = NEW.assign(**change)[:500]
    keys = shlex.split(refusal(run, table).partition("If that is right, add: ")[2].splitlines()[0])
    assert predicted(run, table, *keys)["risk"].tolist() == approx(predicted(run, NEW[:500])["risk"].tolist())


@pytest.mark.parametrize(
    ("change", "mentions"),
    [
        ({"age": NEW["age"].mask(NEW.index == 7, 999)}, "age=999"),
        ({"psa": NEW["psa"] * 100}, '"psa" runs from'),
        ({"creatinine": NEW["creatinine"].mask(NEW.index % 4 == 0, 1.1)}, '"creatinine" runs from'),
        ({"metastasis": NEW["metastasis"].map({0: "no", 1: "yes"})}, "metastasis:no=0"),
        ({"nodes": np.nan}, "blank in every row"),
        ({"id": NEW.index.where(NEW.index != 2).astype("Int64")}, "blank in data row 3"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_the_model_cannot_have_seen_is_refused(run, change, mentions):
    assert mentions in refusal(run, NEW.assign(**change)[:100])


def test_rows_keep_their_own_ids_or_their_places(run):
    assert predicted(run, NEW[:3].assign(MRN=["007", "003", "007"]))["id"].tolist() == ["007", "003", "007"]
    lines = NEW[:3].to_csv(index=False).splitlines()
    assert predicted(run, "\n".join([*lines[:2], ",,,", *lines[2:]]))["id"].tolist() == ["1", "3", "4"]


def decorated(table):
    lines, numbers = table.to_csv(index=False).splitlines(), table.select_dtypes("number")
    markdown = [f"| {line.replace(',', ' | ')} |" for line in lines]

    def below(row):
        return pd.concat([table, row.to_frame().T]).to_csv(index=False)

    def under_header(cell):
        return "\n".join([lines[0], ",".join(cell if name in numbers else "" for name in table), *lines[1:]])

    return {
        "fence": "\n".join(["```csv", *lines, "```"]),
        "markdown": "\n".join([markdown[0], "|---" * table.shape[1] + "|", *markdown[1:]]),
        "total": below(numbers.sum()),
        "labelled total": below(pd.Series({table.columns[0]: "Gesamt", "nodes": 12})),
        "means": below(numbers.mean().round(3)),
        "units": under_header("mg/L"),
        "no units": under_header("-"),
        "remark": "\n".join([*lines, "Exported 2020"]),
    }


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("name", decorated(NEW[:2]))
def test_a_row_that_is_no_patient_gets_no_risk(run, name, with_ids):
    table = NEW[:12].drop(columns=["t", "e"])
    if with_ids:
        table.insert(0, "id", [f"N{row}" for row in range(12)])
    assert predicted(run, decorated(table)[name])["risk"].tolist() == approx(predicted(run, table)["risk"].tolist())


def test_a_file_that_stops_inside_a_row_is_refused(run):
    Path("new.csv").write_text(NEW[:20].to_csv(index=False)[:-20])
    assert "cut short" in refused("predict", run, "new.csv")


def test_rows_outside_the_training_population_are_neither_dropped_nor_scored_unasked():
    survcli("train", *saved(clean()), "data.where=[sex=F]", *COX, *QUICK, "--out", "run")
    assert "trained only on rows with sex=F" in refusal("run", clean())
    assert len(predicted("run", clean(), "data.where=[sex=F]")) == (clean()["sex"] == "F").sum()
    assert len(predicted("run", clean(), "data.trust=[sex]")) == 200


def test_a_level_called_total_is_a_patient():
    frame = clean().assign(surgery=np.resize(["Partial", "Total"], 200))
    survcli("train", *saved(frame), *COX, *QUICK, "--out", "run")
    assert len(predicted("run", frame[["surgery", "age", "sex", "stage", "marker"]][:2])) == 2


@pytest.mark.parametrize("factor", [24, 7, 1 / 12, 1 / 365])
def test_another_unit_of_time_is_refused_and_can_be_converted(run, factor):
    NEW[:300].assign(t=NEW["t"][:300] * factor).to_csv("new.csv", index=False)
    assert "another unit of time" in refused("evaluate", run, "--data", "new.csv")
    survcli("evaluate", run, "--data", "new.csv", f"data.scale=[t={1 / factor:.9f}]", "--out", "external")
    assert pd.read_csv("external/predictions.csv")["time"].tolist() == approx(NEW["t"][:300].tolist())


def test_a_shorter_study_with_its_own_numbering_is_a_new_cohort(run):
    end = NEW["t"].max() / 10
    shorter = NEW.assign(t=NEW["t"].clip(upper=end), e=NEW["e"] * (NEW["t"] < end), id=NEW.index + 1)[:600]
    shorter.to_csv("new.csv", index=False)
    assert "training patient" not in survcli("evaluate", run, "--data", "new.csv")
    TRAINING.assign(id=range(1, 601)).to_csv("new.csv", index=False)
    assert "trained on" in refused("evaluate", run, "--data", "new.csv")


def test_patients_who_are_alike_by_chance_are_no_overlap():
    frame = clean()[["time", "event", "sex", "stage"]].assign(id=np.arange(200) % 100 + 1)
    survcli("train", *saved(frame[:100]), *COX, *QUICK, "--out", "run")
    frame[100:].to_csv("new.csv", index=False)
    assert "training patient" not in survcli("evaluate", "run", "--data", "new.csv")


def test_an_external_cohort_counts_each_death_once(run):
    table = NEW[:200].assign(patient=[f"E{row}" for row in range(200)])
    pd.concat([table, table[:50]]).to_csv("new.csv", index=False)
    survcli("evaluate", run, "--data", "new.csv", "--out", "external")
    assert read_json("external/metrics.json")["test"]["events"] == table["e"].sum()
    pd.concat([table.assign(PARAMCD="OS"), table.assign(PARAMCD="PFS", t=table["t"] / 2)]).to_csv(
        "new.csv", index=False
    )
    assert "PARAMCD=OS" in refused("evaluate", run, "--data", "new.csv")


def test_another_event_column_does_not_inherit_the_coding():
    frame = clean().assign(CNSR=1 - clean()["event"])
    survcli(
        "train",
        *saved(frame[:120].drop(columns="event")),
        "data.event=CNSR",
        "data.event_value=0",
        *COX,
        *QUICK,
        "--out",
        "run",
    )
    clean()[120:].to_csv("new.csv", index=False)
    survcli("evaluate", "run", "--data", "new.csv", "data.event=event", "--out", "external")
    assert read_json("external/metrics.json")["test"]["events"] == clean()["event"][120:].sum()


def test_a_model_of_format_2_checks_new_tables_too():
    run = ROOT / "tests/formats/2/stratified-bins"
    message = refusal(run, clean().assign(age=clean()["age"] * 365, sex="Male"))
    assert '"age" runs from' in message
    assert "sex:Male=M" in message


def test_predictions_that_the_user_has_added_to_are_not_replaced(run):
    NEW[:5].to_csv("new.csv", index=False)
    survcli("predict", run, "new.csv", "--out", "risks.csv")
    survcli("predict", run, "new.csv", "--times", "1", "--out", "risks.csv")
    own = pd.read_csv("risks.csv")
    for place in (3, own.shape[1]):
        annotated = own.copy()
        annotated.insert(place, "risk_discussed", "yes")
        annotated.to_csv("risks.csv", index=False)
        assert "risks.csv" in refused("predict", run, "new.csv", "--out", "risks.csv")
        assert "risk_discussed" in pd.read_csv("risks.csv")


@pytest.mark.parametrize("at_line_end", [False, True])
@pytest.mark.parametrize("name", ["predictions.csv", "config.yaml"])
def test_a_truncated_file_is_named(run, name, at_line_end):
    file = Path(shutil.copytree(run, "copy"), name)
    kept = file.read_text()[: file.stat().st_size // 2]
    file.write_text(kept[: kept.rindex("\n") + 1] if at_line_end else kept + "1")
    again = ["evaluate", file] if name == "predictions.csv" else ["train", "--config", file]
    for command in (["evaluate", "copy"], again):
        assert f"{name} is damaged" in refused(*command)
