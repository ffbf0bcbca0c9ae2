"""Pretrained encoders: the presets, and any from timm, torchvision or transformers."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Self, cast

import numpy as np
import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from survcli.errors import InputError, listing
from survcli.models.images import hugging_face
from survcli.models.images.head import Encoder
from survcli.models.images.presets import (
    IMAGENET,
    PRESETS,
    SIDE,
    TORCHVISION,
    TRANSFORMERS,
    Blueprint,
    Preset,
    preset_named,
    without_prefix,
)
from survcli.settings import Settings

Built = tuple[Blueprint, nn.Module]
USUAL_PATCH = 256
# The file of weights in a folder is the first that matches one of these.
USUAL_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
WEIGHTS_FILES = (*USUAL_FILES, "*.safetensors", "*.pth", "*.pth.tar", "*.bin")


class Pretrained(Encoder):
    """It stays in evaluation mode: its normalisation statistics are kept, so no patch depends on its batch."""

    recomputes = True
    mean: Tensor
    std: Tensor

    def __init__(self, blueprint: Blueprint, network: nn.Module | None = None) -> None:
        super().__init__()
        self.blueprint, self.network = blueprint, (network or _blank(blueprint)).eval()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(blueprint, name))[:, None, None], persistent=False)

    def train(self, mode: bool = True) -> "Pretrained":
        return self

    def forward(self, x: Tensor) -> Tensor:
        x = (self._sized(x) - self.mean) / self.std
        if not torch.is_grad_enabled():
            return self._pooled(x)
        if x.is_cuda:
            x = x.contiguous(memory_format=torch.channels_last)  # a third faster in a ResNet
        if not torch.are_deterministic_algorithms_enabled():
            return self._pooled(x)
        with sdpa_kernel(SDPBackend.MATH):  # the gradients of CUDA's fused attention differ from run to run
            return self._pooled(x)

    def _sized(self, x: Tensor) -> Tensor:
        side = self.blueprint.side
        if not side or x.shape[-1] == side:
            return x
        whole = self.blueprint.uncropped or side
        if x.shape[-1] != whole:
            x = nn.functional.interpolate(x, whole, mode="bilinear", antialias=True)
        middle = slice((whole - side) // 2, (whole + side) // 2)
        return x[..., middle, middle]

    def _pooled(self, x: Tensor) -> Tensor:
        found = self.network(x)
        if self.blueprint.pooling == "own":
            return found
        return torch.cat([found[:, 0], found[:, self.network.num_prefix_tokens :].mean(1)], 1)  # without the registers


class EncoderChoice(Settings):
    """The keys of `model` that name an encoder and its weights, and any preprocessing that the name leaves open."""

    encoder: str
    weights: str  # "pretrained", "random", a file or a folder
    mean: tuple[float, ...] = ()
    std: tuple[PositiveFloat, ...] = ()
    side: Annotated[int, Field(ge=16, le=2048)] | None = None

    @model_validator(mode="after")
    def _has_three_colours(self) -> Self:
        if (len(self.mean), len(self.std)) not in ((0, 0), (3, 3)):
            raise InputError("model.mean and model.std go together.\nGive each three numbers: red, green and blue.")
        return self

    @property
    def folder(self) -> Path | None:
        """Return the encoder's folder, if that is what `encoder` names."""
        folder = Path(self.encoder).expanduser().absolute()
        return folder if (folder / "config.json").is_file() else None

    @property
    def encoder_name(self) -> str:
        """Return a short name, which is a preset's own for any way of writing it."""
        return preset_named(self._published_name) or Path(self._published_name).name

    @property
    def preset(self) -> Preset | None:
        return PRESETS.get(preset_named(self._published_name) or "")

    @property
    def _published_name(self) -> str:
        """Return the name that was typed. A folder goes by its own, or in Hugging Face's cache by its model's."""
        if not self.folder:
            return without_prefix(self.encoder)
        if self.folder.parent.name == "snapshots":
            return self.folder.parents[1].name.removeprefix("models--").replace("--", "/")
        return self.folder.name

    @property
    def _hub_name(self) -> str:
        """Return OWNER/NAME, followed by any @REVISION."""
        name, at, revision = without_prefix(self.encoder).partition("@")
        return (self.preset.hub if self.preset else name) + at + revision

    @property
    def stored(self) -> Path | None:
        """Return the user's own file or folder of weights."""
        if self.weights == "pretrained" and self.preset:
            return self.folder
        return None if self.weights in ("pretrained", "random") else Path(self.weights).expanduser()

    def fetch(self, seed: int) -> Pretrained:
        """Load the encoder, and try it on a patch. The seed matters only for random weights."""
        if self.stored and not self.stored.exists():
            raise InputError(f"there is no file {self.weights}.\nSet model.weights to pretrained, random or a file.")
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.manual_seed(seed)
                blueprint, network = self._built()
                if self.mean:
                    blueprint = blueprint.replace(mean=self.mean, std=self.std)
                if self.side and self.side != blueprint.side:
                    blueprint = blueprint.replace(side=self.side, uncropped=None)
                encoder = Pretrained(blueprint, network)
                if encoder(torch.zeros(1, 3, SIDE, SIDE)).ndim != 2:
                    raise ValueError("it does not give one vector for each patch")
                return encoder
        except InputError:
            raise
        except Exception as error:  # hubs, checkpoints and registries each fail in ways of their own
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"model.encoder={self.encoder} with model.weights={self.weights} cannot be loaded: {cause}\n"
                + self._cure()
            ) from error

    def _cure(self) -> str:
        if self.stored:
            return "Check that model.encoder names the network that these weights are for. They must fit every layer."
        if self.preset:
            return (
                f"Ask for access at huggingface.co/{self.preset.hub}, and run `hf auth login`. "
                "Or download its files, and give their folder in model.weights."
            )
        return (
            f"Give a preset ({listing(PRESETS, conjunction='or')}), a name from timm, OWNER/NAME from Hugging Face, "
            "torchvision/NAME, or a folder with config.json and the weights. A machine without the internet needs the "
            "folder, or a file in model.weights."
        )

    def _built(self) -> Built:
        preset = self.preset
        if preset and preset.architecture:
            return self._from_preset(preset, preset.architecture)
        if self.encoder.startswith(TORCHVISION):
            return self._from_torchvision()
        if not preset and not self.folder and "/" not in self.encoder:
            return self._from_timm_name()
        source, revision, config = self._config()
        if "architecture" in config:
            return self._from_timm_config(source, revision, config)
        blueprint, network = hugging_face.load(source, revision, config, str(self.stored or self.weights))
        return (blueprint.replace(uncropped=USUAL_PATCH) if preset else blueprint), network

    def _config(self) -> tuple[str, str | None, dict[str, Any]]:
        """Return the folder or the hub's name that describes the encoder, any revision, and its config.json."""
        from huggingface_hub import hf_hub_download

        if folder := self.stored if self.stored and self.stored.is_dir() else self.folder:
            return str(folder), None, json.loads((folder / "config.json").read_bytes())
        hub, _, revision = self._hub_name.partition("@")
        file = Path(hf_hub_download(hub, "config.json", revision=revision or None))
        return hub, revision or None, json.loads(file.read_bytes())

    def _from_preset(self, preset: Preset, architecture: str) -> Built:
        from timm.models import load_state_dict_from_hf

        blueprint = Blueprint(
            name=architecture,
            arguments={"img_size": SIDE, "init_values": 1e-5, "num_classes": 0} | preset.arguments,
            mean=preset.colours[0],
            std=preset.colours[1],
            side=SIDE,
            uncropped=USUAL_PATCH if preset.crops else None,
            pooling=preset.pooling,
        )
        if self.weights == "random":
            return blueprint, _blank(blueprint)
        stored = _read(self.stored) if self.stored else load_state_dict_from_hf(self._hub_name, weights_only=True)
        network = _blank(blueprint)
        network.load_state_dict(stored)
        return blueprint, network

    def _from_timm_name(self) -> Built:
        """Load an architecture. A tag after its name, as in resnet18.a1_in1k, says how its images were prepared."""
        import timm

        config = timm.get_pretrained_cfg(self.encoder)
        if self.stored and "." not in self.encoder:
            self._require_colours()
        return self._from_timm(self.encoder, self.encoder, {}, config.to_dict() if config else {})

    def _from_timm_config(self, source: str, revision: str | None, config: dict[str, Any]) -> Built:
        """Load what a config.json of timm describes. An early one has the preparation of images at its top level."""
        hub = f"{source}@{revision}" if revision else source
        name = f"local-dir:{source}" if Path(source).is_dir() else f"hf-hub:{hub}"
        arguments, images = config.get("model_args") or {}, dict(config.get("pretrained_cfg", config))
        # The network's arguments overrule the size that the file states, as they do in timm.
        if (
            arguments.get("dynamic_img_size")
            or arguments.get("use_naflex")
            or arguments.get("strict_img_size") is False
        ):
            images["fixed_input_size"] = False
        elif images.get("fixed_input_size") and arguments.get("img_size"):
            images["input_size"] = np.ravel(arguments["img_size"]).tolist()
        return self._from_timm(name, config["architecture"], arguments, images)

    def _from_timm(self, name: str, architecture: str, arguments: dict[str, Any], config: dict[str, Any]) -> Built:
        import timm

        arguments, stored = {**arguments, "num_classes": 0}, _read(self.stored) if self.stored else None
        has_one_size = config.get("fixed_input_size") or arguments.get("dynamic_img_size")
        side = None
        if has_one_size:
            side = self.side or (stored and name == self.encoder and _side_of(stored)) or config["input_size"][-1]
            arguments["img_size"] = side
        if stored:
            # timm checks the names of the weights only if it has no classifier to remove.
            heads = config.get("classifier") or ()
            heads = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
            stored = {key: value for key, value in stored.items() if not key.startswith(heads)}
            overlay = {"state_dict": stored, "num_classes": 0, "label_offset": 0}
            network = timm.create_model(architecture, True, pretrained_cfg_overlay=overlay, **arguments)
        else:
            network = timm.create_model(name, self.weights == "pretrained", **arguments)
        config = cast(dict[str, Any], network.pretrained_cfg) | config
        blueprint = Blueprint(name=architecture, arguments=arguments, mean=config["mean"], std=config["std"], side=side)
        return blueprint, network

    def _from_torchvision(self) -> Built:
        network = _torchvision(self.encoder, "DEFAULT" if self.weights == "pretrained" else None)
        if self.stored:
            self._require_colours()
            stored = _read(self.stored)
            network.load_state_dict({key: stored[key] for key in network.state_dict().keys() & stored.keys()})
        side = getattr(network, "image_size", None)
        return Blueprint(name=self.encoder, arguments={}, mean=IMAGENET[0], std=IMAGENET[1], side=side), network

    def _require_colours(self) -> None:
        if not self.mean:
            mean, std = (",".join(map(str, values)) for values in IMAGENET)
            raise InputError(
                f"{self.encoder} is only an architecture, so it does not say how {self.weights} expects its colours.\n"
                f"If the weights are those of {listing(PRESETS, conjunction='or')}, give that name in model.encoder. "
                f"Otherwise add the normalisation that their makers state; ImageNet's is model.mean={mean} "
                f"model.std={std}"
            )


def fetch(name: str, weights: str, seed: int) -> Pretrained:
    return EncoderChoice(encoder=name, weights=weights).fetch(seed)


def _read(path: Path) -> dict[str, Tensor]:
    """Read the tensors of a file of weights, or of the usual file in a folder."""
    from timm.models import load_state_dict

    if path.is_dir():
        files = [file for pattern in WEIGHTS_FILES for file in sorted(path.glob(pattern))]
        if not files:
            raise FileNotFoundError(f"{path} holds no file of weights")
        path = files[0]
    return load_state_dict(str(path), weights_only=True)


def _side_of(stored: dict[str, Tensor]) -> int | None:
    """Return the size of the images that a vision transformer has positions for."""
    positions, stem = stored.get("pos_embed"), stored.get("patch_embed.proj.weight")
    if positions is None or stem is None or positions.ndim != 3 or stem.shape[1] != 3:
        return None
    return math.isqrt(positions.shape[1]) * stem.shape[-1]


def _torchvision(name: str, weights: str | None) -> nn.Module:
    import torchvision

    return _headless(torchvision.models.get_model(name.removeprefix(TORCHVISION), weights=weights))


def _headless(network: nn.Module) -> nn.Module:
    """Without its last linear layer, which is the classifier."""
    for name in ("fc", "heads", "head", "classifier"):
        if isinstance(layers := getattr(network, name, None), nn.Module):
            if isinstance(layers, nn.Sequential) and isinstance(layers[-1], nn.Linear):
                layers[-1] = nn.Identity()
            elif isinstance(layers, nn.Linear):
                setattr(network, name, nn.Identity())
    return network


def _blank(blueprint: Blueprint) -> nn.Module:
    if blueprint.name.startswith(TORCHVISION):
        return _torchvision(blueprint.name, None)
    if blueprint.name == TRANSFORMERS:
        return hugging_face.blank(blueprint.arguments)
    import timm

    arguments = dict(blueprint.arguments)
    if arguments.get("mlp_layer") == "SwiGLUPacked":
        arguments["mlp_layer"] = timm.layers.SwiGLUPacked
    return timm.create_model(blueprint.name, **arguments)
