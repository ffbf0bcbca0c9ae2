"""The page, the terminal, the Word file and the LaTeX of a run."""

import html
import re
import shutil
import subprocess
import warnings
from contextlib import chdir
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from survcli import api
from survcli.data.table.labels import in_order
from survcli.errors import InputWarning
from survcli.evaluation.cohort_table import describe
from survcli.evaluation.groups import survival_by_group
from survcli.outcomes import Outcome
from survcli.report import fonts, latex
from survcli.report.figures import draw, save_figure
from survcli.report.settings import Report
from survcli.report.tables import Display, displays
from survcli.report.wording import Wording
from tests.support import COX, QUICK, clean, invoked, prepared, read_json, refused, saved, survcli, table, trained

LEAK = '"cause" is filled only for patients who had the event'
LABELS = 'report.labels=[age=Age,marker="<b>Marker, serum"]', "report.units=[age=years]"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A regression with test patients and a leak that was forced in. Its output is in output.txt."""
    with chdir(folder := tmp_path_factory.mktemp("report")):
        source = saved(clean().assign(cause=np.where(clean()["event"], "cancer", "")))
        settings = "model=linear", "model.penalty=1", "data.features=[age,marker,cause]", "data.time_unit=days"
        result = invoked(
            "train", *source, *settings, *QUICK, *LABELS, "report.word=true", "--out", "run", verbose=False
        )
        assert result.exit_code == 0, result.output
        Path("run/output.txt").write_text(result.output)
    return folder / "run"


def page_tables(page):
    """The cells of each table, by its number or the id of its heading."""
    found = {}
    for name, body in re.findall(r'id="(table-\d+|checklist)".*?<table(.*?)</table>', page, re.DOTALL):
        rows = [re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row) for row in re.findall("<tr>(.*?)</tr>", body)]
        found[name] = [[html.unescape(re.sub("</?(span|a)\\b.*?>", "", cell)) for cell in row] for row in rows]
    return found


def test_the_terminal_ends_in_one_screen(run):
    output = (run / "output.txt").read_text()
    ending = output[output.index("\nOn ") :]
    assert ending.index(LEAK) < ending.index("Harrell's C") < ending.index("AUC") < ending.index("run/report.html")
    assert sum(1 + len(line) // 100 for line in ending.splitlines()) <= 36
    assert "0 is censored" in output
    assert not re.search(r"median \(IQR\)|\bcost\b|EMS", output)


def test_a_serious_finding_opens_the_page_and_reaches_the_methods_and_predict(run):
    page = html.unescape((run / "report.html").read_text()).partition("<body>")[2]
    assert page.index("test patients") < page.index(LEAK) < page.index("<img") < page.index("Contents")
    assert LEAK in page.partition('id="methods"')[2]
    assert LEAK in survcli("predict", run, run.parent / "cohort.csv", "--out", "risks.csv")
    with pytest.warns(InputWarning) as caught:
        api.load(run).predict(run.parent / "cohort.csv")
    assert LEAK in str(caught[0].message)


def test_the_page_is_in_the_users_words(run):
    page = re.sub('src="data:.*?"', "", (run / "report.html").read_text())
    assert set(re.findall('href="#(.*?)"', page)) <= set(re.findall('id="(.*?)"', page))
    assert not re.search(r"\b(Tr|Vl|Ts|Le)\b|if the split|\{(scored|time unit)|<b>", page)
    assert f"These are the {api.load(run).metrics['test']['n']} test patients." in page
    cohort = page_tables(page)["table-1"]
    assert cohort[0] == ["characteristic", "all", "training", "validation", "test"]
    assert {"Age (years), median (IQR)", "<b>Marker, serum, median (IQR)"} <= {row[0] for row in cohort}
    assert "age, median (IQR)" in (run / "tables/cohort.csv").read_text()
    assert "Did you mean age?" in refused("evaluate", run, "report.labels=[agee=Age]")


def test_the_word_file_has_the_pages_tables(run):
    tables = docx.Document(run / "tables.docx").tables
    cells = [[[cell.text for cell in row.cells] for row in each.rows] for each in tables]
    assert cells == list(page_tables((run / "report.html").read_text()).values())


def test_the_checklist_points_only_at_what_the_run_has(run):
    page = (run / "report.html").read_text()
    items = {row[0]: row[2:] for row in page_tables(page)["checklist"][1:]}
    assert {int(re.match(r"\d+", item)[0]) for item in items} == set(range(1, 28))
    titles = dict(re.findall(r'<h3><span class="label">(.*?)\.</span> (.*?)</h3>', page))
    assert {"Performance", "Calibration"} <= {titles[place] for place in items["23a"][0].split(", ")}
    places = {place for where, _ in items.values() for place in where.split(", ") if place}
    links = {
        text: anchor for anchor, text in re.findall(r'<a href="#(.*?)">(.*?)</a>', page.partition('id="checklist"')[2])
    }
    assert places == links.keys()
    assert all(f'id="{anchor}"' in page for anchor in links.values())
    assert all((run / file).exists() for file in re.findall("<code>(.*?)</code>", page))
    assert items["17"] == ["", "All of it."]
    assert items["23b"][0] == ""


def test_metrics_are_a_grid_by_horizon():
    metrics = ["cost", "C", "AUC at 90", "AUC at 1095", "Brier at 1095"]
    scores = pd.DataFrame({"metric": metrics, "train": 9.0, "test": [50, 0.7, 0.8, 0.6, 0.2]})
    scores = scores.assign(test_lower=scores["test"] - 0.1, test_upper=scores["test"] + 0.1)
    overall, grid = displays("performance", scores, Wording(time_unit="days"))
    assert [row[0] for row in overall.rows] == ["C"]
    assert overall.headings == ["metric", "test", "training"]
    assert grid.headings == ["metric", "90 days", "3 years"]
    assert grid.rows == [
        ["AUC", "0.800 (0.700 to 0.900)", "0.600 (0.500 to 0.700)"],
        ["Brier", "", "0.200 (0.100 to 0.300)"],
    ]
    assert displays("performance", scores, Wording(leads_with_cost=True))[0].rows[0][0] == "cost"
    many = pd.DataFrame({"metric": [f"AUC at {time}" for time in range(1, 12)], "test": np.arange(11) / 20})
    assert displays("performance", many)[1].rows[9] == ["time 10", "0.450"]


def test_the_page_leads_with_short_findings_and_shows_no_cost(run):
    page = re.sub('src="data:.*?"', "", (run / "report.html").read_text())
    findings = re.findall("<p>(.*?)</p>", page.partition('id="findings"')[2].partition("</section>")[0])
    assert len(findings) >= 3
    assert all(each.count("<strong>") == each.count("95% CI") == 1 for each in findings)
    assert "<h1>Regression for cohort.csv: event by 3 covariates (run run)</h1>" in page
    assert not re.search(r"\b(cost|EMS)\b", str(page_tables(page)) + (run / "tables/performance.tex").read_text())
    assert "\ncost," in (run / "tables/performance.csv").read_text()


def test_times_in_tables_are_spelled_once_and_a_long_follow_up_is_in_years():
    def shown(name, **columns):
        display = Display.of(name, pd.DataFrame(columns), wording=Wording({"size": "size"}, "days", longest_time=4000))
        return [display.headings, *display.rows]

    assert shown("means_by", by_time=["1826"], rmst=1461.0, rmst_lower=1095.75, rmst_upper=1826.25) == [
        ["by time", "RMST (years)"],
        ["5 years", "4.00 (3.00 to 5.00)"],
    ]
    assert shown("net_benefit", time=[365, 366, 730])[1:] == [["365 days"], ["366 days"], ["2 years"]]
    assert shown("medians_by", median=["3652 (1826 to not reached)"])[1] == ["10.00 (5.00 to not reached)"]
    assert shown("optimism_corrected", metric=["AUC at 1826"], apparent=0.7)[1] == ["AUC at 5 years", "0.700"]
    assert shown("equation", quantity=["S0(1826) if site is 90"])[1] == ["S0(5 years) if site is 90"]
    cohort = shown("cohort", characteristic=["median survival", "size = >50"], all=["1,826", "1,826 (60%)"])
    assert cohort[1:] == [["median survival (years)", "5.00"], ["size >50", "1,826 (60%)"]]
    assert shown("a_plug_ins_own", time=[1826])[1] == ["1826"]


@given(st.lists(st.floats(1e-3, 50), min_size=2, max_size=6), st.sampled_from(["metric", "term", "group"]))
def test_a_column_has_one_number_of_decimals_and_its_bounds_differ(values, first):
    score = np.array(values)
    scores = pd.DataFrame({first: "a", "score": score, "score_lower": 0.9 * score, "score_upper": 1.1 * score})
    numbers = [re.findall(r"[\d.]+", cell) for _, cell in Display.of("scores", scores).rows]
    assert len({len(each.partition(".")[2]) for row in numbers for each in row}) == 1
    assert all(lower != upper for _, lower, upper in numbers)


def test_levels_are_in_order_with_one_reference_and_a_year_has_no_comma():
    ranges = "<=20|20-50|>50", "(-Inf,20]|(20,1e+03]|(1e+03,Inf]", "age under 50|age 50-70|age over 70|unknown"
    others = "-1|0.25|0.5", "<500|500-999|1,000+", "Low|Medium|High", "control|dose 2|dose 10", "T2|T10|TX"
    for levels in (*ranges, *others):
        assert in_order(sorted(levels.split("|"), reverse=True)) == levels.split("|")
    frame = clean()
    frame["size"] = np.resize(["20-50", ">50", "20-50", "<=20"], len(frame))
    frame["year"], frame["treated"] = np.resize(np.arange(1980, 1997), len(frame)), np.resize([1, 1, 0], len(frame))
    source = (*saved(frame), *COX, "data.features=[size,year,treated]")
    tables = trained(*source, "evaluation.effects=true", "evaluation.regression_details=true").tables
    ratios = tables["hazard_ratios"].set_index("covariate")
    assert list(ratios["level"]["size"]) == ["<=20", "20-50", ">50"]
    references = ratios.query("note == 'reference'")["level"].to_dict()
    assert references == {"size": "<=20", "treated": "0"}
    assert references.items() <= tables["effects"].set_index("covariate")["reference_value"].to_dict().items()
    cohort = describe(prepared(*source).cohort, {"all": np.arange(len(frame))}).set_index("characteristic")
    assert cohort["all"]["year, median (IQR)"] == "1988 (1984 to 1992)"


def test_a_curve_ends_where_few_are_left():
    time = np.concatenate([np.arange(1.0, 201), np.arange(1.0, 21)])
    points = survival_by_group(Outcome(time, time > 0), pd.Categorical(["large"] * 200 + ["small"] * 20))[1]
    last = points.dropna(subset="survival").groupby("group")["at_risk"].min()
    assert last.to_dict() == {"large": 10, "small": 5}


def test_a_label_replaces_a_column_and_no_other_word():
    declared = {name: name for name in ("age", "age (2)", "stage", "median", "a", "b")}
    labels = Report(labels=["age=Age", "median=M", "a=Same", "b=Same"]).column_labels(declared)
    cells = ["age'", "age (2)", "stage = age", "stage=I:age", "median survival", "a", "b"]
    expected = ["Age'", "age (2)", "stage = age", "stage=I:Age", "median survival", "Same [a]", "Same [b]"]
    assert list(map(Wording(labels).label, cells)) == expected
    assert "Did you mean age?" in refused("train", *saved(clean()), *COX, *QUICK, "report.labels=[agee=Age]")
    assert "not COLUMN=TEXT" in refused("train", "report.labels=[age=Age, years]")


def test_a_files_own_labels_are_read():
    pyreadstat.write_sav(clean(), "cohort.sav", column_labels={"age": "Age at diagnosis"})
    columns = prepared(*table("cohort.sav")).schema.columns
    assert (columns["age"].label, columns["marker"].label) == ("Age at diagnosis", None)


def test_a_long_follow_up_in_days_is_drawn_in_years():
    time = np.linspace(100, 2400, 24).clip(max=1825)
    points = survival_by_group(Outcome(time, np.arange(24) % 2 == 0), pd.Categorical(["a"] * 24))[1]
    axes, counts = draw("risk_groups", points, "days").axes
    assert (axes.get_xlabel(), list(axes.get_xticks())) == ("Time (years)", [0, 1, 2, 3, 4, 5])
    at_risk = [str((time >= 365.25 * year).sum()) for year in range(5)]
    assert [text.get_text() for text in counts.texts] == [*at_risk, "6"]
    assert draw("risk_groups", points, None).axes[0].get_xticks()[-1] == 1500


def test_a_clipped_interval_ends_in_an_arrow():
    points = pd.DataFrame({"subgroup": ["a", "b"], "hr": 2.0, "hr_lower": [1, 0.001], "hr_upper": [99, 3]})
    lines = draw("subgroups", points, None).axes[0].lines
    arrows = {line.get_marker(): line.get_xydata().tolist() for line in lines if line.get_marker() in "<>"}
    assert arrows == {"<": [[1 / 16, 1]], ">": [[16, 0]]}


def test_a_script_without_a_font_is_reported_once_and_not_by_warnings(monkeypatch):
    monkeypatch.setattr(fonts, "_installed", list)
    points = pd.DataFrame({"covariate": ["Возраст", "ηλικία", "عمر", "年齢"], "importance": 0.1, "sd": 0.01})
    style, undrawable = fonts.style_for(points)
    assert undrawable == {"年", "齢"}
    with warnings.catch_warnings(action="error"):
        save_figure("importance", points, None, Path(), style)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_fits_the_page(run):
    characters = sorted({*latex.LATIN, *latex.ESCAPES, *"Возраст年齢عمر😀"})
    awkward = Display.of("a_b", pd.DataFrame({"[x]": characters, "*": "\\end{table} %", "y": 1.5}))
    tables = [latex.latex(awkward), *(file.read_text() for file in run.glob("tables/*.tex"))]
    body = "\\clearpage\n".join(tables)
    Path("all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], capture_output=True, check=False)
    assert not re.findall(rb"(?m)^! .*|Overfull.*|Float too large.*", done.stdout)
    assert done.returncode == 0


@pytest.mark.draws
@pytest.mark.parametrize("model", ["model=linear", "model=mlp"])
def test_evaluating_a_full_report_again_keeps_its_tables_figures_and_caveats(model):
    """Early deaths are the men's and late ones the women's, so the hazards are not proportional."""
    frame = clean()
    frame["time"] = frame["time"].where(frame["sex"] == "M", frame["time"].median() + frame["time"] / 20)
    keys = "tracking.enabled=false", "evaluation.resamples=20", "trainer.max_epochs=30"
    survcli("train", *saved(frame), model, *keys, "--out", "first")
    survcli("evaluate", "first", "--out", "again")
    for part in ("tables", "figures"):
        first, again = ({file.name for file in Path(run, part).iterdir()} for run in ("first", "again"))
        assert first == again
    assert "not proportional" in read_json("first/run.json")["conclusion"]
    assert "not proportional" in read_json("again/run.json")["conclusion"]
