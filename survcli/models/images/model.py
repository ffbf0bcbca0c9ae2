"""A fitted image model, which scores cases and patches."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from survcli.cohort import Cohort, Floats, Indices
from survcli.console import progress
from survcli.errors import counted
from survcli.models.base import Arrays, LossModel, weights_of
from survcli.models.images.head import BagNetwork
from survcli.training.bags import CASES_AT_ONCE
from survcli.training.loaders import Files, PatchLoader

if TYPE_CHECKING:
    from survcli.models.images.base import ImageEstimator


@dataclass
class ImageModel(LossModel):
    """The average of its network's members. A case is encoded as its outputs, which are computed once."""

    estimator: "ImageEstimator"
    network: BagNetwork
    known: dict[tuple, Floats] = field(default_factory=dict, kw_only=True)

    def loader(self, slides: Files) -> PatchLoader:
        return self.estimator.loader(slides, len(self.network.center))

    def strata(self, cases: Cohort) -> Indices:
        known = self.inputs.strata_of(cases.covariates)
        return np.full(len(cases), -1) if known is None else known.codes.astype(np.intp)

    def keys(self, cases: Cohort) -> list[tuple]:
        assert cases.slides is not None
        return list(zip(cases.slides, self.strata(cases).tolist(), strict=True))

    def each(self, cases: Cohort) -> Floats:
        """Each member's outputs, [members, cases, outputs]."""
        assert cases.slides is not None
        loader, strata, found = self.loader(cases.slides), self.strata(cases), []
        with progress(f"Scoring {counted(len(cases), 'case')}", len(cases)) as advance:
            for some in np.split(np.arange(len(cases)), range(CASES_AT_ONCE, len(cases), CASES_AT_ONCE)):
                found.append(self.network.outputs(loader, some, strata, self.estimator.evaluation_patches).cpu())
                advance(len(some))
        return torch.cat(found, 1).double().numpy()

    def encode(self, cohort: Cohort) -> Floats:
        keys = self.keys(cohort)
        if len(new := np.flatnonzero([key not in self.known for key in keys])):
            self.known.update(zip([keys[row] for row in new], self.each(cohort[new]).mean(0), strict=True))
        return np.array([self.known[key] for key in keys])

    def identify(self, cohort: Cohort) -> Iterable[bytes]:
        """The first patch of the case's first slide."""
        assert cohort.slides is not None
        return (bytes(self.estimator.files.read(files[0], np.arange(1))[0]) for files in cohort.slides)

    def outputs(self, x: Floats) -> Floats:
        return x

    @torch.no_grad()
    def patch_scores(self, file: str, stratum: int) -> tuple[Floats, Floats | None]:
        """The risk that a case would have if each patch were all of it; and under attention pooling, each patch's
        weight as a multiple of the slide's mean."""
        loader = self.loader(pd.Series([(file,)]).to_numpy())
        draw = loader.fixed(np.arange(1), None)
        scores = self.network.scores(
            loader.stream(loader.chunks(draw), self.network.bias.device), np.full(len(draw), stratum)
        )
        risk = self.loss.risk(self.network.with_bias(scores[..., :-1]).mean(0).cpu().double().numpy())
        if self.network.head.pooling == "mean":
            return risk, None
        return risk, len(draw) * scores[..., -1].softmax(1).mean(0).cpu().double().numpy()

    def arrays(self) -> Arrays:
        return weights_of(self.network)
