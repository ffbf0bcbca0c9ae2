"""Tells whether files of embeddings come from one encoder, since different encoders share a width.

A file's `origin` is what it says of itself. Many files say nothing, so their values are compared too. An encoder gives
some features high values and others low ones, and another encoder's order is unrelated. So may be that of a very
different tissue, which makes this evidence and not proof.
"""

import re

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats

Origin = dict[str, str]  # any of the encoder's name, the digest of its weights, and a patch's side in microns
FACTS = ("encoder", "digest", "microns")
ANOTHER_ENCODER, ANOTHER_SCALE = "another encoder", "another scale"
CHANCE, CLEAR = 2, 3  # standard deviations of the correlation of unrelated profiles
FEWEST_SLIDES = 4
UNRELATED, RELATED = 1.5, 6  # mean squares of the likeness of two slides; between two encoders it is 1
MOST_COMPARED = 1000  # slides


def commonest(origins: list[Origin]) -> Origin:
    """Return the origin that most files state, or an empty one if none states any."""
    stated = [origin for origin in origins if "encoder" in origin] or [origin for origin in origins if origin]
    return dict(pd.Series([tuple(origin.items()) for origin in stated]).value_counts().index[0]) if stated else {}


def conflict(origin: Origin, expected: Origin, others: str) -> tuple[str, str] | None:
    """Return a status and its details if the two origins contradict each other. `others` names the expected files."""
    both = origin.keys() & expected.keys()
    if "digest" in both:  # It decides, since one encoder can go by several names.
        differs = origin["digest"] != expected["digest"]
    else:
        differs = "encoder" in both and _plain(origin["encoder"]) != _plain(expected["encoder"])
    if differs and origin.get("encoder") == expected.get("encoder"):
        return ANOTHER_ENCODER, f"its weights or its normalisation differ from those of {others}"
    if differs:
        return ANOTHER_ENCODER, f"it is from {origin.get('encoder')}, and {others} are from {expected.get('encoder')}"
    if "microns" in both and origin["microns"] != expected["microns"]:
        return (
            ANOTHER_SCALE,
            f"its patches span {origin['microns']} microns, and those of {others} {expected['microns']}",
        )
    return None


def profile_of(means: Floats) -> Floats:
    """Return the ranks of a slide's mean features, scaled so that a product of two is Spearman's correlation."""
    ranks = pd.Series(means).rank().to_numpy() - (len(means) + 1) / 2
    return (ranks / (np.linalg.norm(ranks) or 1)).astype(np.float32)


def are_unrelated(profiles: Floats, usual: Floats) -> Flags:
    """Flag the profiles [slides, width] that are no closer to the usual one than chance would make them."""
    return _likeness(profiles, usual) < CHANCE


def usual_profile(profiles: Floats) -> Floats | None:
    """Return the mean profile of the largest group of slides, or None if they have no clear one, as after centring."""
    to_typical = _likeness(profiles, profiles[np.argmax(profiles @ profiles.mean(0))])
    near = np.abs(to_typical) >= CLEAR
    if near.mean() >= 1 / 4 and np.quantile(to_typical[near], 0.05) > 2 * CLEAR:
        profiles = profiles[near]
    if len(profiles) < FEWEST_SLIDES or np.quantile(_likeness(profiles, profiles.sum(0) - profiles), 0.05) < CLEAR:
        return None
    return profiles.mean(0)


def outsiders(profiles: Floats) -> Flags:
    """Flag the slides that are unrelated to the others: a group that is alike within itself, or a few strays."""
    group = _unrelated_group(profiles)
    return group if group.any() else _strays(profiles)


def _unrelated_group(profiles: Floats) -> Flags:
    """Divide the slides in two by spectral clustering, and flag the smaller group if no likeness joins the two."""
    sample, nobody = profiles[:: -(-len(profiles) // MOST_COMPARED)].astype(float), np.zeros(len(profiles), bool)
    if len(sample) < 2 * FEWEST_SLIDES:
        return nobody
    squares = (sample @ sample.T) ** 2 * sample.shape[1]
    np.fill_diagonal(squares, 0)
    affinity = squares**2 + 1e-6
    root = np.sqrt(affinity.sum(1))
    smaller = _smaller_part(np.linalg.eigh(affinity / np.outer(root, root))[1][:, -2] / root)
    if smaller.sum() < FEWEST_SLIDES or squares[smaller][:, ~smaller].mean() > UNRELATED:
        return nobody
    if min(squares[group][:, group].sum(1).mean() / (group.sum() - 1) for group in (smaller, ~smaller)) < RELATED:
        return nobody
    to_sample = (profiles @ sample.T) ** 2
    return to_sample[:, smaller].mean(1) > to_sample[:, ~smaller].mean(1)


def _smaller_part(values: Floats) -> Flags:
    """Cut the values where the variance between the two parts is greatest, and flag the smaller part."""
    ordered, below = np.sort(values), np.arange(1, len(values))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    above = values > ordered[between.argmax()]
    return above if above.mean() <= 1 / 2 else ~above


def _strays(profiles: Floats) -> Flags:
    """Flag the slides that are unrelated to the usual profile, provided that a gap parts them from the others."""
    usual = usual_profile(profiles)
    if usual is None:
        return np.zeros(len(profiles), bool)
    odd = are_unrelated(profiles, usual)
    likeness = _likeness(profiles, usual)
    return odd & (likeness < likeness[~odd].min() - CHANCE)


def _likeness(profiles: Floats, other: Floats) -> Floats:
    """Return each profile's correlation with another, in standard deviations of that of unrelated profiles."""
    return (profiles * other).sum(-1) / np.linalg.norm(other, axis=-1).clip(1e-12) * np.sqrt(profiles.shape[-1])


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
