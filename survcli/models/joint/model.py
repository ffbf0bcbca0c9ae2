"""A fitted joint model reduces the slides and each wide assay to a score, and stacks them with the other columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.encoder import Encoder, Variable
from survcli.data.slides.modalities import Modalities, has_slide, presence
from survcli.errors import counted
from survcli.losses.prediction import LossPrediction
from survcli.models.base import Arrays, LossModel, SurvivalModel
from survcli.models.block_scores import BlockScores
from survcli.models.joint.image_score import SCORE, ImageScore
from survcli.models.joint.stack import Stack
from survcli.plug_ins import Trials


@dataclass
class JointModel(LossModel):
    """Its `inputs` are the user's columns, starting with each block's in turn. Its encoded rows are its first stack's.

    That stack has every modality, and makes all the predictions. The others have fewer, and show what each adds.
    """

    modalities: Modalities
    image: ImageScore
    blocks: list[BlockScores]
    stacks: list[Stack]
    held_out: pd.DataFrame | None = field(default=None, kw_only=True)  # Le's scores by id, which are not saved

    def presence(self, cases: Cohort) -> pd.DataFrame:
        """Flag the cases that have each modality."""
        return presence(cases, self.modalities)

    def scored(self, cases: Cohort, learned: bool = False) -> Cohort:
        """Return the cases with scores for their slides and blocks, which are held out if it `learned` from them."""
        if learned and self.held_out is not None and cases.ids.isin(self.held_out.index).all():
            scores = [self.held_out.loc[cases.ids].set_axis(cases.covariates.index)]
        else:
            scores = [pd.DataFrame({SCORE: self.image(cases)}), *(block(cases.covariates) for block in self.blocks)]
        return with_scores(cases, [*(each.name for each in self._direct), self.inputs.strata], scores)

    def narrowed(self, cohort: Cohort, learned: bool = False) -> tuple[SurvivalModel, Cohort]:
        return self.stacks[0].model, self.stacks[0].filled(self.scored(cohort, learned))

    def encode(self, cohort: Cohort) -> Floats:
        return self.stacks[0].model.encode(self.narrowed(cohort)[1])

    def outputs(self, x: Floats) -> Floats:
        return self.stacks[0].model.outputs(x)

    def prediction(self, x: Floats, strata: pd.Categorical | None) -> LossPrediction:
        narrow = self.stacks[0].model
        return narrow.prediction(x, strata if narrow.inputs.strata else None)

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        """Leave the blocks' columns out of the usual notes, since among thousands some are always far out."""
        narrow, strata = self.stacks[0].model.inputs, self.inputs.strata_of(covariates)
        narrow.replace(encoder=Encoder(variables=self._direct)).note_unseen(covariates, remarks)
        if narrow.strata is None and strata is not None and self.inputs.known_strata and strata.isna().any():
            remarks.alert(
                f'Under this loss "{self.inputs.strata}" is a covariate, and it is blank or new for '
                f"{counted(strata.isna().sum(), 'case')}. They are treated as its commonest level."
            )

    def identify(self, cohort: Cohort) -> Iterable[bytes]:
        """Recognise a case by its slide, since it may come again without an assay, or else by its columns."""
        rows, found = has_slide(cohort), np.array(list(super().identify(cohort)), object)
        found[rows] = list(self.image.model.identify(cohort[rows]))
        return found

    def trials(self) -> Trials:
        return self.image.model.trials()  # which has the same loss, and the only network that can be a plug-in

    def arrays(self) -> Arrays:
        parts: dict[str, Any] = {"image": self.image.model}
        parts |= {f"block{number}": block for number, block in enumerate(self.blocks)}
        parts |= {f"stack{number}": stack for number, stack in enumerate(self.stacks)}
        return {f"{prefix}.{name}": array for prefix, part in parts.items() for name, array in part.arrays().items()}

    def state(self) -> dict[str, Any]:
        return {
            "modalities": self.modalities,
            "image": self.image.state(),
            "blocks": [block.state() for block in self.blocks],
            "stacks": [stack.state() for stack in self.stacks],
        }

    @property
    def _direct(self) -> list[Variable]:
        """Return the variables that are in no block."""
        return self.inputs.encoder.variables[sum(len(block.encoder.variables) for block in self.blocks) :]


def with_scores(cases: Cohort, columns: list[str | None], scores: list[pd.DataFrame]) -> Cohort:
    """Return a plain table of the cases, with those of the `columns` that they have, and then the scores."""
    covariates = pd.concat([cases.covariates.filter(items=[name for name in columns if name]), *scores], axis=1)
    return Cohort(cases.ids, covariates, cases.observed, cases.strata, cases.id_column, reported=cases.reported)
