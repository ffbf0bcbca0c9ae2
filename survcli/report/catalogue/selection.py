"""These are the entries for the choice of a model."""

from survcli.report.catalogue.entry import Entry, Heading

TABLES = {
    "ensemble": Entry(
        "Ensemble", "Each kind's iterations, cross-validated cost, and share of the average.", Heading.MODEL
    ),
    "candidates": Entry(
        "Candidates",
        "Each setting's cost on the held-out patients that it was stopped on.",
        Heading.SELECTION,
        leads=True,
    ),
    "search": Entry(
        "Search",
        "The trials, ranked by their cross-validated cost in the training and validation sets.",
        Heading.SELECTION,
        leads=True,
    ),
    "selection": Entry(
        "Selection",
        "For each H, the network trained on Tr at the iteration and restart with the lowest cost on Vl. "
        "Ts plays no part in the choice.",
        Heading.SELECTION,
        leads=True,
    ),
    "bias": Entry(
        "Bias of choosing on Ts, for each H",
        "Bias: how much lower the Ts cost is when the iteration and restart are chosen on Ts rather than Vl. "
        "Optimism: how much worse that choice will do on new patients than it looks. Both are of the paper's refits.",
        Heading.SELECTION,
        leads=True,
    ),
    "bias_overall": Entry(
        "Overall bias of choosing on Ts",
        "The same two figures when H is chosen on Ts too, against H*. These are the ones in the conclusion.",
        Heading.SELECTION,
        leads=True,
    ),
    "comparison": Entry(
        "Networks against the regression",
        "The conclusion judges the first network, which is the saved model (under cross-validation, its counterpart in "
        "each fold). The regression is fitted on Le, with a cross-validated ridge penalty. The difference is the Ts "
        "cost less the regression's, paired by patient, with its 95% interval; below zero favours the network.",
        Heading.COMPARISON,
        leads=True,
    ),
    "refit": Entry(
        "The paper's refits, which are not saved",
        "As in Ciampi and Lechevallier's protocol, each network is trained again on Le from the same start, and set "
        "against the regression of model=linear. Nothing stops a refit from overfitting, nor that regression, so the "
        "conclusion does not rest on this table.",
        Heading.COMPARISON,
    ),
}

FIGURES = {
    "curves": Entry(
        "Validation curves",
        "The cost on Vl for each H and up to ten restarts; the dot marks the chosen iteration.",
        Heading.SELECTION,
    ),
    "bias": Entry(
        "Bias of choosing on Ts", "Bias with one standard error, and optimism, for each H.", Heading.SELECTION
    ),
}
