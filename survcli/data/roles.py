"""In each fit, a patient is trained on, chooses the model, tests it, or has no part."""

from survcli.arrays import Indices

ROLES = ("train", "val", "test")
UNUSED, TRAIN, VAL, TEST = range(-1, 3)
SPELLINGS = {
    **dict.fromkeys(("train", "training", "tr"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "vl"), VAL),
    **dict.fromkeys(("test", "testing", "ts"), TEST),
}

FoldRoles = dict[int | str, Indices]  # each row's role, by the name of the fold


def fold_label(name: int | str) -> str:
    """Return "fold 1" for 1, and a name such as "Fold1" as it is."""
    return str(name) if str(name).lower().startswith("fold") else f"fold {name}"
