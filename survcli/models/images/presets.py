"""How a pretrained encoder is described, and the foundation encoders for pathology as their makers publish them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from survcli.settings import Settings

TokenPooling = Literal["own", "class and mean"]  # the second joins the class token to the mean of the patch tokens
TORCHVISION, TRANSFORMERS = "torchvision/", "transformers"

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and the standard deviation of each colour
BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
SIDE = 224  # of every preset's input
SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}


class Blueprint(Settings):
    """A blueprint is enough to build an encoder again without a download."""

    name: str  # an architecture from timm or torchvision, or else TRANSFORMERS
    arguments: dict[str, Any]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    side: int | None  # of its input, if it takes no other
    uncropped: int | None = None  # a patch of another size is resized to this, and its middle is then the input
    pooling: TokenPooling = "own"


@dataclass(frozen=True)
class Preset:
    """A preset without an `architecture` from timm is a transformers model, whose own files describe it."""

    hub: str
    architecture: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    colours: tuple[tuple[float, ...], tuple[float, ...]] = IMAGENET
    patch_size: int = SIDE  # at 0.5 microns a pixel
    crops: bool = True  # whether it takes the middle of a patch of 256 pixels, rather than all of it made smaller
    pooling: TokenPooling = "own"


# The names are those that TRIDENT writes in its files.
PRESETS = {
    "uni_v1": Preset("MahmoodLab/UNI", "vit_large_patch16_224", patch_size=256, crops=False),
    "uni_v2": Preset(
        "MahmoodLab/UNI2-h",
        "vit_giant_patch14_224",
        {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 5.33334, "reg_tokens": 8, "no_embed_class": True}
        | SWIGLU,
        patch_size=256,
        crops=False,
    ),
    "virchow2": Preset(
        "paige-ai/Virchow2",
        "vit_huge_patch14_224",
        {"mlp_ratio": 5.3375, "reg_tokens": 4, "global_pool": ""} | SWIGLU,
        pooling="class and mean",
    ),
    "hoptimus0": Preset("bioptimus/H-optimus-0", "vit_giant_patch14_reg4_dinov2", colours=BIOPTIMUS),
    "hoptimus1": Preset("bioptimus/H-optimus-1", "vit_giant_patch14_reg4_dinov2", colours=BIOPTIMUS),
    "gigapath": Preset("prov-gigapath/prov-gigapath", "vit_giant_patch14_dinov2", {"patch_size": 16}, patch_size=256),
    "phikon": Preset("owkin/phikon"),
    "phikon_v2": Preset("owkin/phikon-v2"),
}


def without_prefix(name: str) -> str:
    return name.removeprefix("hf-hub:").removeprefix("hf_hub:")


def preset_named(name: str) -> str | None:
    """Return the preset that a name stands for. It may be the makers' name, such as MahmoodLab/UNI2-h@main."""
    plain = without_prefix(name).partition("@")[0].lower()
    for key, preset in PRESETS.items():
        if plain in (key, preset.hub.lower(), preset.hub.lower().partition("/")[2]):
            return key
    return None
