"""Stained tissue is told from glass and pen marks by its colour. Folds are found on the overview, and blur in a patch.

The thresholds are fixed. One fitted to each image, such as Otsu's, would split a slide that is all tissue or all glass.
They lean towards keeping tissue: a lymphoid aggregate is as dark as a fold, and smooth stroma as plain as blur.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from survcli.arrays import Flags

BLUR = 6.0  # microns; cells blend into the colour of their tissue
GAP = 24.0  # microns; smaller holes are tissue, smaller specks are not ink, and ink bleeds this far
STROKE = 400.0  # microns from certain ink, within which its fainter edges are looked for
GLASS_BRIGHTNESS = 200
STAINED = 0.035  # the least difference between the channels' optical densities

DARK = 1.1  # the least optical density of a fold, in green
SOLID = 0.35  # and of the tissue that it is compared with, since any band of stroma is denser than fat
DENSER = 1.35  # times the eosin of the tissue around it, and the haematoxylin that is usual on the slide
EOSIN_RICH = 0.75  # the quantile of the slide's eosin that a fold's is denser than too, unlike that of any collagen
SURROUNDINGS = 1000.0  # microns across
GREEN_PER_RED = 1.08  # what haematoxylin absorbs (Ruifrok and Johnston 2001); eosin absorbs little red
FOLD_WIDTH, FOLD_LENGTH = 20.0, 200.0  # microns, at least
ELONGATION = 2.5  # the least square of a fold's length over its area

FINEST = 0.5  # microns a pixel; in smaller pixels, a microscope's optics blur every patch
FINE, COARSE, COARSEST = 2, 8, 32  # the sides of the blocks, in such pixels, whose detail is measured
NOISE = 2.5  # the detail, in grey levels, that a sensor and JPEG give to a blank
PLAIN, FAINT = 12.0, 7.0  # coarse detail that is too little to judge by, and coarsest detail that is
SHARP = 0.2  # the least ratio of fine to coarse detail; a Gaussian blur of 1.5 microns gives less


def find_tissue(overview: Image.Image, mpp: float) -> tuple[Flags, Flags]:
    """Flag the pixels that are tissue, and those that are ink. `mpp` is the overview's resolution."""
    density = optical_density(overview, mpp)
    square = 2 * max(1, round(GAP / mpp / 2)) + 1
    certain, possible = _ink_colours(density)
    near = ndimage.maximum_filter(ndimage.minimum_filter(certain, square), 2 * round(STROKE / mpp) + 1)
    ink = ndimage.maximum_filter(ndimage.minimum_filter(near & (certain | possible), square), 2 * square + 1)
    stained = np.ptp(density, axis=-1) > STAINED
    return ndimage.grey_closing(stained, square) & ~ink, ink


def optical_density(overview: Image.Image, mpp: float) -> np.ndarray:
    """Return how much red, green and blue light each pixel absorbs beyond the glass, [rows, columns, 3]."""
    sigma = max(0.6, BLUR / mpp)
    colours = ndimage.gaussian_filter(np.asarray(overview), (sigma, sigma, 0), output=np.float32)
    return -np.log(np.clip(colours / _glass(colours), 0.02, 1))


def _glass(colours: np.ndarray) -> np.ndarray:
    """Return the colour of the bright, grey pixels, apart from the pure white that was not scanned."""
    sample = colours[::2, ::2].reshape(-1, 3)
    clear = sample[(sample.min(1) > GLASS_BRIGHTNESS) & (sample.min(1) < 254) & (np.ptp(sample, axis=1) < 16)]
    if len(clear) < len(sample) / 50:
        return np.full(3, 255, np.float32)
    return np.median(clear[clear.sum(1) >= np.quantile(clear.sum(1), 0.75)], axis=0)


def _ink_colours(density: np.ndarray) -> tuple[Flags, Flags]:
    """Flag what is certainly ink, and what may be ink over tissue.

    Haematoxylin and eosin absorb green most, and DAB absorbs blue most and red least. Inks do otherwise.
    """
    red, green, blue = np.moveaxis(density, -1, 0)
    green_or_blue = (red > 1.25 * green + 0.05) | ((red > green + 0.05) & (blue > 0.75 * green) & (red > 0.5))
    as_blue_as_green = blue > np.where(green > 1.8, 0.75, 0.88) * green  # blood lets more blue through
    vivid_red = (green > 0.5) & as_blue_as_green & (red < 0.3 * green) & (blue < 1.25 * green)
    black = (density.min(-1) > 1.0) & (density.min(-1) > 0.85 * density.max(-1))
    faint = (green > 0.2) & (blue < 1.25 * green) & ((red > 0.85 * green) | (blue > 0.8 * green))
    return green_or_blue | vivid_red | black, faint


def find_folds(overview: Image.Image, mpp: float, tissue: Flags) -> Flags:
    """Flag the long, dark bands in which the section lies on itself. `mpp` is the overview's resolution.

    Two layers have more of both stains. Epithelium and lymphocytes are dark with haematoxylin alone.
    """
    red, green, _ = np.moveaxis(optical_density(overview, mpp), -1, 0)
    dark = tissue & (green > DARK)
    if not dark.any():
        return dark
    size, eosin = round(SURROUNDINGS / mpp) + 1, green - GREEN_PER_RED * red
    solid = tissue & (green > SOLID)
    share = ndimage.uniform_filter(solid, size, np.float32).clip(1e-3)
    dense = dark & (eosin > DENSER * np.quantile(eosin[solid], EOSIN_RICH))
    dense &= (eosin * share > DENSER * ndimage.uniform_filter(eosin * solid, size)) & (
        red > DENSER * np.median(red[solid])
    )
    dense = ndimage.grey_opening(dense, max(1, round(FOLD_WIDTH / mpp)))
    bands, _ = ndimage.label(dense, np.ones((3, 3)))
    lengths = np.array([0, *(np.hypot(*bands[box].shape) for box in ndimage.find_objects(bands))])
    is_fold = (lengths * mpp >= FOLD_LENGTH) & (lengths**2 >= ELONGATION * np.bincount(bands.ravel()))
    return ndimage.maximum_filter(is_fold[bands], 2 * round(FOLD_WIDTH / mpp / 2) + 1) & tissue


def sharpness(patch: Image.Image, mpp: float, slide_mpp: float) -> float:
    """Return the ratio of a patch's fine detail to its coarse detail, which does not depend on the depth of its stain.

    It is infinite if the patch is too small or too plain to be judged.
    """
    side = round(patch.width * mpp / max(mpp, slide_mpp, FINEST))
    if side < 3 * COARSEST:
        return np.inf
    grey = patch.convert("L").resize((side, side), Image.Resampling.BOX).convert("F")
    fine, coarse = _detail(grey.reduce(FINE)), _detail(grey.reduce(COARSE))
    # Heavy blur takes the coarse detail too, but then leaves more at the coarsest scale.
    if coarse < PLAIN and _detail(grey.reduce(COARSEST)) < max(FAINT, coarse):
        return np.inf
    return np.sqrt(max(0, fine**2 - NOISE**2)) / max(coarse, NOISE)


def _detail(grey: Image.Image) -> float:
    """Return the root mean square of the second differences along rows and columns."""
    return float(np.sqrt(np.mean([np.square(np.diff(np.asarray(grey), 2, axis)).mean() for axis in (0, 1)])))
