"""The commands and the code in the README and the docs, run on small files with the names that they use."""

import re
import shlex
import shutil
from collections import defaultdict
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from survcli.models.images.pretrained import EncoderChoice
from tests import follow_up, images
from tests.support import QUICK, ROOT, clean, survcli
from tests.truth.cohorts import COVARIATES, Design, Trait
from tests.visits import registry

BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
PAGES = {page.stem: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
EXAMPLE = re.compile(r"<!-- example: (\w+) -->")  # names the files of the commands that follow it
UNRUN = ("papers",)  # its commands need downloads
FITS = ("train", "select-architecture", "prepare", "benchmark")
TINY_ENCODER = {"encoder": "test_resnet", "weights": "random"}
# What a line gets, to keep it short, if it holds the key.
SMALLER = {
    "": (*QUICK, "trainer.max_epochs=2"),
    "data=demo_slides": ("data.cases=20", *images.TINY_CNN),
    "data=colon": images.TINY_CNN,
    "data=embeddings": ("model.folds=2", "model.restarts=1", "evaluation.heatmaps=0"),
    "data=sim_visits": ("data.patients=60", "model.restarts=1"),
    "data.horizon=": ("model.restarts=1",),
    "select-architecture model=deepsurv": ("select.trials=2",),
    "benchmark plan": ("repeats=1", "trials=2", "inner_folds=2"),
    "launcher=slurm": ("--dry-run",),
}


def tables():
    frame = clean().rename(columns={"time": "days", "event": "died"})
    frame["days"] *= 2000 / frame["days"].max()
    frame[:140].to_csv("cohort.csv", index=False)
    frame[140:].to_csv("external.csv", index=False)
    frame[140:].to_csv("new.csv", index=False)
    frame.assign(arm=np.resize(["drug", "placebo"], len(frame))).to_csv("trial.csv", index=False)
    frame.drop(columns=["days", "died"]).rename(columns={"stage": "grade"}).to_csv("tumours.csv", index=False)
    frame.rename(columns={"days": "time", "died": "event", "marker": "risk"}).dropna().to_csv(
        "predictions.csv", index=False
    )


def omics():
    frame = clean().rename(columns={"time": "days", "event": "died"}).rename("patient{}".format).rename_axis("id")
    genes = pd.DataFrame(np.random.default_rng(0).standard_normal((len(frame), 60)), frame.index).add_prefix("gene")
    for name, part in {"cohort": frame[:140], "rna": genes[:140], "new": frame[140:], "new_rna": genes[140:]}.items():
        part.to_csv(f"{name}.csv")


def breast_cancer():
    for seed, name in enumerate(["rotterdam_5y.csv", "gbsg_5y.csv"]):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"age": rng.integers(30, 80, 200), "nodes": rng.poisson(3, 200)})
        frame = frame.assign(size=rng.choice(["<=20", "20-50", ">50"], 200), grade=rng.integers(2, 4, 200))
        time = rng.exponential(12 * np.exp(-0.25 * frame["nodes"]))
        frame.assign(time=time.clip(max=5), event=1 * (time < 5)).to_csv(name, index=False)


def slides():
    images.slide_cohort(24)
    frame = pd.read_csv("cases.csv").rename(columns={"time": "months", "event": "died"})
    frame.assign(case=frame["slide"], study="colon", age=50 + frame.index, stage=1 + frame.index % 2).to_csv(
        "cases.csv"
    )
    shutil.copytree("slides", "new_slides", ignore=shutil.ignore_patterns("s1*", "s2*"))
    for number, name in enumerate(frame["slide"]):
        images.embedding(name, np.random.default_rng(number).standard_normal((3, 4)))
    shutil.move("embeddings", "features")


def fusion():
    rng = np.random.default_rng(0)
    frame = images.embedding_cohort(80).rename(columns={"time": "months", "event": "died"})
    frame = frame.assign(case=frame["slide"], age=rng.integers(40, 80, 80))
    genes = pd.DataFrame(rng.standard_normal((80, 60)), frame["case"]).add_prefix("gene")
    for name, part in {"cases": frame[:74], "rna": genes[:74], "new": frame[74:], "new_rna": genes[74:]}.items():
        part.to_csv(f"{name}.csv", index=name.endswith("rna"))
    shutil.move("embeddings", "features")


def visits():
    for name, seed in (("visits.csv", 0), ("new_visits.csv", 1)):
        frame = registry(50, seed).rename(columns={"time": "days", "event": "died"})
        frame.assign(id=frame["id"] + f"-{seed}").to_csv(name, index=False)


def outcomes():
    follow_up.two_causes(150, 0).rename(columns={"time": "years", "event": "status"}).to_csv("causes.csv", index=False)
    names = {"entry": "age_in", "time": "age_out", "event": "died"}
    follow_up.left_truncated(150, 0).rename(columns=names).to_csv("ages.csv", index=False)
    names = {"entry": "start", "time": "stop", "event": "died"}
    follow_up.start_stop(800, 0).rename(columns=names).to_csv("intervals.csv", index=False)
    scans = Design("visits", frozenset({Trait.INTERVALS})).cohort(200, 0)
    bounds = {"left": scans["last_free"], "right": scans["time"].where(scans["event"] == 1)}
    scans[COVARIATES].assign(**bounds).to_csv("scans.csv", index=False)


FILES = {each.__name__: each for each in (tables, omics, breast_cancer, slides, fusion, visits, outcomes)}
FILES["embeddings"] = slides


def examples():
    """Yield the name of its files and the text, for each page. A page's parts with the same files are one example."""
    for name, page in PAGES.items():
        parts, texts = ["tables", *EXAMPLE.split(page.read_text())], defaultdict(str)
        for files, text in zip(parts[::2], parts[1::2], strict=True):
            texts[files] += text
        for files, text in texts.items():
            if name not in UNRUN and re.search("```(sh|python)", text):
                yield pytest.param(files, text, id=f"{name}-{files}")


@pytest.mark.parametrize(("files", "text"), list(examples()))
def test_a_pages_commands_run(files, text, monkeypatch):
    FILES[files]()
    if files == "embeddings":  # so that nothing is downloaded
        built = EncoderChoice._built
        monkeypatch.setattr(EncoderChoice, "_built", lambda choice: built(choice.replace(**TINY_ENCODER)))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # so that what a page sets is undone
    names, ran = {}, 0
    for seed, run in enumerate(sorted(set(re.findall(r"outputs/RUN\d?", text)))):
        given = "data=table", "data.path=cohort.csv", "data.time=days", "data.event=died"
        survcli("train", *given, "model=linear", f"model.penalty={seed + 1}", *QUICK, "--out", run)
    for file, language, code in BLOCK.findall(text):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(code)
        elif language == "python":
            exec(code, names)
            mlflow.set_tracking_uri(None)
            ran += 1
        elif language == "sh":
            for line in re.findall(r"^survcli (.*)", code.replace("\\\n", " "), re.MULTILINE):
                words = shlex.split(line, comments=True)
                smaller = [key for held, keys in SMALLER.items() if held in line for key in keys]
                survcli(*words, *smaller * (words[0] in FITS))
                ran += 1
    assert ran


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (*PAGES.values(), ROOT / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_every_page_that_the_source_names_exists():
    texts = [path.read_text(encoding="utf-8") for path in (*ROOT.glob("survcli/**/*.py"), *ROOT.glob("conf/**/*.yaml"))]
    assert set(re.findall(r"docs/(\w+)\.md", " ".join(texts))) <= set(PAGES)
