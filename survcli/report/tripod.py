"""Where a report answers each item of TRIPOD+AI (Collins et al. 2024), and what its author must add."""

from collections.abc import Collection
from typing import NamedTuple

from survcli.analyses.base import Heading
from survcli.evaluation.section import Results
from survcli.report.outline import Outline
from survcli.report.tables import Display

TITLE = "TRIPOD+AI checklist"
CAPTION = (
    "The items are numbered as in Collins et al. (2024), and their topics are abridged. This shows where report.html "
    "has material for each. It does not certify a paper: fill in the official checklist from your manuscript."
)
ALL = "All of it."
METHODS, NOTES, FINDINGS = "Methods", "Notes", "Findings"
FILES = {  # those that the checklist names, and that the page lists if the run has them
    "calculator.html": "applies the model to one patient",
    "tables.docx": "every table, for Word",
    "predictions.csv": "each patient's predictions",
    "model/model.json": "the saved model, with its weights beside it",
    "config.yaml": "every setting",
    "run.json": "the command, and the versions of the software",
}
IN_DEVELOPMENT = "The report of the run that developed the model"


class Topic(NamedTuple):
    item: str
    topic: str
    sources: tuple[str | Heading, ...] = ()  # tables and figures by name or by heading, parts of the page, and files
    to_add: str = "Nothing."  # if the report has one of the sources
    otherwise: str = ALL
    of_development: bool = False


NO_SUBGROUPS = "All of it; evaluation.subgroups gives the performance in each."
IF_EVALUATED = "All of it, if the model is evaluated on other patients."
NO_UPDATING = "Nothing, unless you update the model."
TOPICS = (
    Topic("1", "Title"),
    Topic("2", "Abstract", (FINDINGS,), "The rest of the abstract."),
    Topic("3a–c", "Clinical context, intended use and users, and known inequalities"),
    Topic("4", "Aims"),
    Topic("5a–b", "Where the data came from, and their dates"),
    Topic("6a–b", "Setting, and who was eligible"),
    Topic("6c", "Treatments given", (Heading.TREATMENT,), "What the treatments were."),
    Topic("7", "Cleaning and checking of the data", (METHODS, NOTES, "left_out"), "What was done before survcli."),
    Topic("8a", "The outcome and its horizon", (METHODS, NOTES), "Its clinical definition, and why it was chosen."),
    Topic("8b–c", "Who assessed the outcome, and whether blind"),
    Topic("9a", "Choice of candidate predictors", ("cohort", "left_out"), "Why these.", of_development=True),
    Topic("9b–c", "How, when and by whom the predictors were measured"),
    Topic("10", "Why the sample is large enough", ("sample_size",), "How its size came about."),
    Topic("11", "Missing values", (METHODS, "cohort"), "Why values are missing."),
    Topic("12a", "Division of the patients", (METHODS, "cohort"), of_development=True),
    Topic("12b", "Coding and scaling of the predictors", (METHODS,), of_development=True),
    Topic(
        "12c",
        "Kind of model, its tuning and internal validation",
        (METHODS, Heading.SELECTION, "ensemble", "optimism_corrected", "config.yaml"),
        "Why this model.",
        of_development=True,
    ),
    Topic("12d", "Handling of centres or other clusters", otherwise="All of it, if there are clusters."),
    Topic("12e", "Measures of performance", (METHODS,), "Why these."),
    Topic("12f", "Method of updating the model", ("recalibration",), "Why it was updated.", NO_UPDATING),
    Topic("12g", "How the predictions were computed", (METHODS, "model/model.json")),
    Topic("13", "Class imbalance", otherwise="Any resampling of the outcome before survcli read the data."),
    Topic("14", "Fairness", ("performance_by_subgroup",), "Why these groups.", NO_SUBGROUPS),
    Topic(
        "15",
        "What the model gives, and any thresholds",
        ("risk_groups", "net_benefit", "confusion", "predictions.csv"),
        "Why these thresholds.",
        of_development=True,
    ),
    Topic("16", "How the evaluation data differ in setting, eligibility and definitions", otherwise=IF_EVALUATED),
    Topic("17", "Ethics and consent"),
    Topic("18a–e", "Funding, interests, protocol, registration and access to the data"),
    Topic("18f", "Access to the code", ("config.yaml", "run.json"), "Where you share them."),
    Topic("19", "Involvement of patients and the public"),
    Topic("20a", "Flow of patients, events and follow-up", ("cohort", NOTES), "Exclusions before survcli."),
    Topic("20b", "Characteristics of the patients", ("cohort", "cohort_by"), "Dates, and any other demographics."),
    Topic("20c", "Evaluation patients beside the development patients", ("cohort",), otherwise=IF_EVALUATED),
    Topic("21", "Patients and events in each analysis", ("cohort", "folds")),
    Topic(
        "22",
        "The full model",
        ("equation", "hazard_ratios", "coefficients", "model/model.json", "calculator.html"),
        "Where you share it, and on what terms.",
        of_development=True,
    ),
    Topic(
        "23a",
        "Performance, with intervals and in subgroups",
        (Heading.PERFORMANCE, Heading.CALIBRATION, Heading.USEFULNESS, "optimism_corrected", Heading.SUBGROUPS),
    ),
    Topic(
        "23b",
        "Performance across clusters",
        ("performance_by_subgroup", "added_value_by_stratum"),
        "Whether these groups are your centres.",
        NO_SUBGROUPS,
    ),
    Topic("24", "The updated model and its performance", ("recalibration",), otherwise=NO_UPDATING),
    Topic("25", "Interpretation", (FINDINGS, Heading.COMPARISON), "Its meaning beside other studies."),
    Topic("26", "Limitations", (FINDINGS, NOTES, Heading.ASSUMPTIONS, "instability"), "Those of the design."),
    Topic("27a–c", "Poor inputs in practice, the skill that users need, and next steps"),
)


def checklist(results: Results, outline: Outline, files: Collection[str]) -> Display | None:
    """Return the checklist, given which of the `FILES` the run has. Only the report of one model has one."""
    if results.predictions is None:
        return None
    others = {*files, FINDINGS, METHODS, *([NOTES] if results.notes else [])}
    items = [*filter(None, [outline.key_figure]), *outline.items]
    rows = []
    for topic in TOPICS:
        places = []
        for source in topic.sources:
            places += [item.label for item in items if source in (item.name, item.heading)]
            if isinstance(source, str) and source in others:
                places.append(source)
        if topic.item == "20c" and not _compares_cohorts(outline):
            places = []
        to_add = topic.to_add
        if topic.item == "23a" and "performance_by_subgroup" not in results.tables:
            to_add = "Key subgroups; evaluation.subgroups gives the performance in each."
        if results.is_external and topic.of_development:
            places = [IN_DEVELOPMENT]
        where = ", ".join(dict.fromkeys(places))
        rows.append([topic.item, topic.topic, where, to_add if where else topic.otherwise])
    return Display(TITLE, CAPTION, ["item", "topic", "where", "what you must add"], rows, [False] * 4)


def _compares_cohorts(outline: Outline) -> bool:
    """Return whether the cohort's table has a column for more than one set of patients."""
    return any(item.name == "cohort" and item.table and len(item.table.headings) > 2 for item in outline.items)
