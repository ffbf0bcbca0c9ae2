"""Running a training loop from wherever its checkpoint had got to."""

from collections.abc import Callable

import torch

from survcli.errors import InputError
from survcli.training.checkpoints import Checkpoint
from survcli.training.devices import deterministic
from survcli.training.lean_import import preload_lightning
from survcli.training.loop import State, TrainingLoop


class OutOfGpuMemoryError(InputError):
    """A fit did not fit in the GPU's memory."""


def train_or_resume(loop: TrainingLoop, advance: Callable[[int], None]) -> State:
    """Train, or resume from this fit's checkpoint, and return the final `checkpoint_state`.

    `advance` is called with the number of epochs just done. A finished checkpoint is returned without training, so
    callers must take the weights from the result, and not from the network.
    """
    checkpoint = Checkpoint.of(loop.inputs(), loop.trainer.checkpoint_folder_)
    saved = checkpoint.read() if checkpoint else None
    if saved:
        saved["loop"] = loop.checked(saved["loop"])
    if saved and saved["finished"]:
        advance(loop.max_epochs)
        return saved["loop"]
    preload_lightning()
    from survcli.training.engine import fit  # only a fit imports Lightning

    try:
        with deterministic(loop.trainer):
            return fit(loop, checkpoint, saved, advance)["loop"]
    except torch.OutOfMemoryError:
        pass  # The error's traceback holds the fit's tensors, so the next one is raised outside this block.
    raise OutOfGpuMemoryError(
        "the GPU ran out of memory.\nLower trainer.batch_size or the size of the network (for slides, model.patches), "
        "or use trainer.accelerator=cpu."
    )
