"""These are the entries for what drives a model's predictions."""

from survcli.report.catalogue.entry import Entry, Heading

TABLES = {
    "importance": Entry(
        "Permutation importance", "The fall in C when a covariate is shuffled; sd over shuffles.", Heading.EXPLANATION
    ),
}

FIGURES = {
    "importance": Entry(
        "Permutation importance", "The fall in C when a covariate is shuffled, with one sd.", Heading.EXPLANATION
    ),
}
