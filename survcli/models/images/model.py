"""A fitted image model, which scores cases and patches."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, SlideCohort
from survcli.console import progress
from survcli.data.slides import embedding_file, patch_file
from survcli.errors import counted
from survcli.losses.plug_in import curve_trials
from survcli.models.base import Arrays, Estimator, LossModel, weights_of
from survcli.models.images.fusion import Fusion, require_slides
from survcli.models.images.head import BagNetwork
from survcli.plug_ins import Trials
from survcli.training.devices import true_float32, upload
from survcli.training.loaders import Files, PatchLoader

Patches = Annotated[int, Field(ge=1, le=100_000)]
PATCHES_AT_ONCE = 1024  # that a heatmap scores, each as a bag of its own


class PatchReading(Estimator):
    """The part of an image estimator that a fitted model still needs: how to read a case's patches."""

    evaluation_patches: Patches | None

    @property
    def files(self) -> ModuleType:
        """What reads the cohort's files: each has `read`, `geometry_of` and `slide_of`."""
        return patch_file if self.needs == "patches" else embedding_file

    @abstractmethod
    def loader(self, slides: Files, width: int) -> PatchLoader:
        """Of patches to score, for a network that takes features of this `width`."""


@dataclass
class ImageModel(LossModel):
    """The average of its network's members. A case is encoded as its outputs, which are computed once."""

    estimator: PatchReading
    network: BagNetwork
    known: dict[tuple, Floats] = field(default_factory=dict, kw_only=True)
    # After a fit with folds: the outputs of each case, by id, from the networks that left it out. They were
    # stopped without looking at the validation cases. `loss.risk` turns them into risks.
    held_out_outputs: pd.DataFrame | None = field(default=None, kw_only=True)

    @property
    def fusion(self) -> Fusion | None:
        return self.network.fusion

    @property
    def term_count(self) -> int:
        """No rule for the sample size covers an image, with or without columns beside it."""
        return 0

    def loader(self, slides: Files) -> PatchLoader:
        return self.estimator.loader(slides, len(self.network.center))

    def strata(self, cases: Cohort) -> Indices:
        known = self.inputs.strata_of(cases.covariates)
        return np.full(len(cases), -1) if known is None else known.codes.astype(np.intp)

    def keys(self, cases: Cohort) -> list[tuple]:
        """Return all that each case's outputs depend on: its slides, its stratum, and a digest of any columns."""
        parts = [cases.of_kind(SlideCohort).slides, self.strata(cases).tolist()]
        if self.fusion:
            require_slides(cases)
            parts.append([hashlib.sha256(row.tobytes()).hexdigest() for row in self.fusion(cases)])
        return list(zip(*parts, strict=True))

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        """Leave any assays out of the usual notes, since among thousands of columns some are always far out."""
        inputs = self.inputs.replace(encoder=self.fusion.clinical) if self.fusion else self.inputs
        inputs.note_unseen(covariates, remarks)

    def each(self, cases: Cohort, loader: PatchLoader | None = None) -> Floats:
        """Return each member's outputs, [members, cases, outputs]. A `loader` that is given holds these cases."""
        return self.network.outputs(self._blocks(cases, loader), self.strata(cases)).cpu().double().numpy()

    def case_embeddings(self, cohort: Cohort) -> Floats:
        """Return what the last layer sees of each case, [cases, features]: the members' vectors, side by side."""
        return np.concatenate([each.transpose(0, 1).flatten(1).cpu().numpy() for _, each in self._blocks(cohort)])

    def _blocks(self, cases: Cohort, loader: PatchLoader | None = None) -> Iterator[tuple[Indices, Tensor]]:
        loader = loader or self.loader(cases.of_kind(SlideCohort).slides)
        loader.columns = self.fusion(cases) if self.fusion else None
        with progress(f"Scoring {counted(len(cases), 'case')}", len(cases)) as advance:
            for block in self.network.blocks(loader, np.arange(len(cases)), self.estimator.evaluation_patches):
                yield block
                advance(len(block[0]))

    def encode(self, cohort: Cohort) -> Floats:
        keys = self.keys(cohort)
        if len(new := np.flatnonzero([key not in self.known for key in keys])):
            self.known.update(zip([keys[row] for row in new], self.each(cohort[new]).mean(0), strict=True))
        return np.array([self.known[key] for key in keys])

    def identify(self, cohort: Cohort) -> Iterable[bytes]:
        """The first patch of the case's first slide."""
        return (
            bytes(self.estimator.files.read(files[0], np.arange(1))[0]) for files in cohort.of_kind(SlideCohort).slides
        )

    def outputs(self, x: Floats) -> Floats:
        return x

    @torch.no_grad()
    @true_float32()
    def patch_scores(self, file: str, stratum: int, columns: np.ndarray | None = None) -> tuple[Floats, Floats | None]:
        """Return the risk that a case would have if each patch were all of it, and each patch's attention.

        Attention is a multiple of the slide's mean, and None if the aggregator returns none. A fused network needs the
        case's `columns`, [terms].
        """
        loader, network = self.loader(pd.Series([(file,)]).to_numpy()), self.network.eval()
        (batch,) = network.batches(loader, [loader.fixed(np.arange(1), None)])
        x, coords, _ = batch.padded(np.arange(1), network.uses_coords)
        pool = partial(network.aggregator.of_cases, len(network.bias), network.aggregator.state(), mask=None)
        x, outputs = network.standardised(x), []
        own = None if columns is None else upload(columns[None], x.device)
        for patches in x.transpose(0, 1).split(PATCHES_AT_ONCE):
            places = None if coords is None else patches.new_zeros(len(patches), 1, 2)
            repeated = None if own is None else own.expand(len(patches), -1)
            vectors = network.after_pooling(pool(patches, places, columns=repeated)[0]["vector"], repeated)
            outputs.append(network.last_layer(vectors, torch.full((len(patches),), stratum, device=x.device)).mean(0))
        risk = self.loss.risk(torch.cat(outputs).cpu().double().numpy())
        if (attention := pool(x, coords, columns=own)[0].get("attention")) is None:
            return risk, None
        return risk, len(risk) * network.aggregator.shares(attention).mean(0)[0].cpu().double().numpy()

    def trials(self) -> Trials:
        return self.network.trials({}) | curve_trials(self.loss, self.inputs.known_strata)

    def arrays(self) -> Arrays:
        return weights_of(self.network)

    def state(self) -> dict[str, Any]:
        state = super().state() | {"uses_coords": self.network.uses_coords, "patch_side": self.network.patch_side}
        return state | {"fused": self.fusion.modalities} if self.fusion else state
