"""Small simulated cohorts for each kind of model, which need neither a download nor OpenSlide."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, SlideCohort, VisitCohort
from survcli.outcomes import Feature, Outcome, Targets

PATIENTS = {"patches": 64, "embeddings": 160, "visits": 160, "followed visits": 160}
TABLE_PATIENTS = 600
COVARIATES = 6
PATCH_SIDE = 64


def simulated(needs: str, features: Collection[Feature], has_strata: bool, folder: Path) -> Cohort:
    """Return a cohort for a model that `needs` this kind of data. Any files of patches are written in the folder."""
    rng, count = np.random.default_rng(0), PATIENTS.get(needs, TABLE_PATIENTS)
    x = rng.standard_normal((count, COVARIATES))
    risk = x[:, 0] + 0.5 * x[:, 1] * x[:, 2]
    ids, outcome = pd.RangeIndex(count).astype(str), _outcome(risk, features, rng)
    covariates = pd.DataFrame(x).add_prefix("x")
    strata = "site" if has_strata else None
    if strata:
        covariates[strata] = pd.Categorical(rng.choice(["a", "b", "c"], count))
    if needs == "target":
        target = pd.DataFrame({"high": 1.0 * (risk + rng.standard_normal(count) > 0)})
        return Cohort(ids, covariates, Targets(target))
    if needs in ("patches", "embeddings"):
        write = _write_patches if needs == "patches" else _write_embeddings
        files = [folder / f"{name}.h5" for name in ids]
        for file, own in zip(files, risk, strict=True):
            write(file, own, rng)
        slides = pd.Series([(str(file),) for file in files]).to_numpy()
        return SlideCohort(ids, covariates, outcome, strata, slides=slides)
    if needs in ("visits", "followed visits"):
        patient, visit = np.nonzero(np.arange(6) < outcome.time[:, None])  # one a year
        measured = pd.DataFrame(x[patient] + rng.normal(0, 0.3, x[patient].shape)).add_prefix("x")
        return VisitCohort(ids[patient], measured, outcome[patient], visit=visit.astype(float), horizon=2.0)
    return Cohort(ids, covariates, outcome, strata)


def _outcome(risk: Floats, features: Collection[Feature], rng: np.random.Generator) -> Outcome:
    """Draw times in years, rounded so that many are tied."""
    failure, censoring = rng.exponential(5 * np.exp(-risk)), rng.uniform(2, 12, len(risk))
    outcome = Outcome(np.ceil(10 * np.minimum(failure, censoring)) / 10, failure <= censoring)
    if Feature.COMPETING in features:
        competed = outcome.event & (rng.random(len(risk)) < 0.3)
        causes = pd.Categorical.from_codes(competed.astype(int) - 1, pd.Index(["other"]))
        outcome = replace(outcome, event=outcome.event & ~competed, competing=causes)
    if Feature.ENTRY in features:
        outcome = replace(outcome, entry=outcome.time * rng.uniform(-0.5, 0.5, len(risk)).clip(0))
    if Feature.INTERVAL in features:
        outcome = replace(outcome, last_free=np.where(outcome.event, np.ceil(outcome.time) - 1, outcome.time))
    if Feature.WEIGHTS in features:
        outcome = replace(outcome, weight=rng.uniform(0.5, 2, len(risk)))
    return outcome


def _write_embeddings(file: Path, risk: float, rng: np.random.Generator) -> None:
    from survcli.data.slides import embedding_file, patch_file

    features = rng.standard_normal((rng.integers(5, 20), 16), np.float32)
    features[:, :4] += risk
    embedding_file.write(
        file, [features], patch_file.Geometry(np.column_stack(np.divmod(np.arange(len(features)), 4)), 1)
    )


def _write_patches(file: Path, risk: float, rng: np.random.Generator) -> None:
    """Write patches of purple spots on pink, with more spots for a higher risk."""
    from PIL import Image

    from survcli.data.slides import patch_file

    spots = rng.standard_normal((rng.integers(4, 9), 16, 16, 1)) < risk / 2 - 0.5
    images = np.where(spots, (100, 60, 145), (235, 170, 200)).astype(np.uint8)
    jpegs = [patch_file.as_jpeg(Image.fromarray(each).resize((PATCH_SIDE, PATCH_SIDE))) for each in images]
    patch_file.write(file, {}, patch_file.Geometry(np.zeros((len(jpegs), 2)), PATCH_SIDE), jpegs)
