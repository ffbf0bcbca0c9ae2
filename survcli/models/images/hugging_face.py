"""Encoders from the transformers library. Only its own code is run, and never any that comes with a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from survcli.errors import InputError, require_extra
from survcli.models.images.presets import TRANSFORMERS, Blueprint

# These keys of a config can have code fetched, or would tie it to one machine.
UNWANTED = ("attn_implementation", "experts_implementation", "quantization_config", "dtype", "torch_dtype")
UNUSED_WEIGHTS = ("mask_token", "num_batches_tracked")


class Pooled(nn.Module):
    """Gives one vector for each image: its class token, or else the model's own pooled output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.has_text = model, hasattr(model, "get_image_features")
        self.has_class_token = not self.has_text and any("cls_token" in name for name, _ in model.named_parameters())
        if self.has_class_token and getattr(model, "pooler", None) is not None:
            model.pooler = None  # Most such checkpoints lack its weights.

    def forward(self, x: Tensor) -> Tensor:
        found = (self.model.get_image_features if self.has_text else self.model)(pixel_values=x)
        return found.last_hidden_state[:, 0] if self.has_class_token else found.pooler_output.flatten(1)


def blank(config: dict[str, Any]) -> Pooled:
    with _library() as transformers:
        return Pooled(transformers.AutoModel.from_config(_checked(config), trust_remote_code=False))


def load(source: str, revision: str | None, config: dict[str, Any], weights: str) -> tuple[Blueprint, Pooled]:
    """Load the model of a folder or of the hub, whose config.json is `config`."""
    with _library() as transformers:
        checked, where = _checked(config), {"revision": revision, "trust_remote_code": False}
        processor = transformers.AutoImageProcessor.from_pretrained(source, **where)
        if weights == "random":
            return _blueprint(config, processor), blank(config)
        stored = None
        if Path(weights).is_file():
            from timm.models import load_state_dict

            stored = load_state_dict(weights)
        model, report = transformers.MODEL_MAPPING[type(checked)].from_pretrained(
            None if stored else source,
            config=checked,
            state_dict=stored,
            dtype=torch.float32,
            weights_only=True,
            output_loading_info=True,
            **where,
        )
    network = Pooled(model)
    missing = sorted(
        key for key in report["missing_keys"] & model.state_dict().keys() if not key.endswith(UNUSED_WEIGHTS)
    )
    if missing:
        raise ValueError(f"the weights lack {missing[0]}")
    return _blueprint(config, processor), network


def _blueprint(config: dict[str, Any], processor: Any) -> Blueprint:
    side = resized = _side(processor.size)
    if getattr(processor, "do_center_crop", False):
        side = _side(processor.crop_size)
    elif (share := getattr(processor, "crop_pct", None)) and side < 384:  # the rule of ResNets and ConvNeXts
        resized = int(side / share)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ((0, 0, 0), (1, 1, 1))
    if not processor.do_rescale or abs(processor.rescale_factor * 255 - 1) > 1e-6:
        raise ValueError("it does not take colours from 0 to 1")
    uncropped = resized if resized > side else None
    return Blueprint(name=TRANSFORMERS, arguments=config, mean=mean, std=std, side=side, uncropped=uncropped)


def _side(size: Any) -> int:
    return size.get("shortest_edge") or size["height"]


def _checked(config: dict[str, Any]) -> Any:
    """Return the library's config, which hides no part of an image as a masked autoencoder's would."""
    import transformers

    if "auto_map" in config:
        raise InputError(
            "this encoder needs code of its own, which survcli never runs.\n"
            "Embed the slides with its makers' tools, and train on the files with data=embeddings."
        )
    plain = _plain(config)
    if "mask_ratio" in plain:
        plain["mask_ratio"] = 0.0
    return transformers.AutoConfig.for_model(**plain)


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if not key.startswith("_") and key not in UNWANTED}
    return {key: _plain(value) if isinstance(value, dict) else value for key, value in kept.items()}


@contextmanager
def _library() -> Iterator[Any]:
    """Import transformers, and keep its reports and progress bars off the screen for a while."""
    require_extra("transformers", "this encoder")
    import transformers

    log = transformers.logging
    level, has_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(level)
        if has_bars:
            log.enable_progress_bar()
