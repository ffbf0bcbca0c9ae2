"""Pretrained encoders, against their makers' own recipes on small replicas."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.layers import GluMlp, SwiGLUPacked
from timm.models import VisionTransformer
from timm.models._hub import save_for_hf
from torchvision.transforms import CenterCrop, Normalize, Resize

from survcli.errors import InputError
from survcli.models.images.presets import PRESETS, Blueprint
from survcli.models.images.pretrained import EncoderChoice, Pretrained, fetch

SMALL = {"depth": 1, "embed_dim": 48, "num_heads": 2}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
GIANT = {"mlp_ratio": 5.33334, "mlp_layer": partial(GluMlp, gate_last=False), "act_layer": torch.nn.SiLU}
IMAGENET = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
OPTIMUS = Normalize((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
OPTIMUS_LAYERS = {"patch_size": 14, "reg_tokens": 4, "no_embed_class": True} | GIANT
# Each has its layers, what becomes of a patch of 256 pixels, and the full model's features and millions of weights.
RECIPES = {
    "UNI": ({"patch_size": 16}, Resize(224), IMAGENET, 1024, 303),
    "hf-hub:MahmoodLab/UNI2-h": (
        {"patch_size": 14, "mlp_ratio": 2.66667 * 2, "reg_tokens": 8, "no_embed_class": True} | SWIGLU,
        *(Resize(224), IMAGENET, 1536, 681),
    ),
    "virchow2": (
        {"patch_size": 14, "mlp_ratio": 5.3375, "reg_tokens": 4, "global_pool": ""} | SWIGLU,
        *(CenterCrop(224), IMAGENET, 2560, 631),
    ),
    "H-optimus-0": (OPTIMUS_LAYERS, CenterCrop(224), OPTIMUS, 1536, 1135),
    "hoptimus1": (OPTIMUS_LAYERS, CenterCrop(224), OPTIMUS, 1536, 1135),
    "Prov-GigaPath": ({"patch_size": 16} | GIANT, CenterCrop(224), IMAGENET, 1536, 1135),
}


def patches(side):
    return torch.rand(2, 3, side, side, generator=torch.Generator().manual_seed(0))


def scrambled(network):
    """LayerScale starts near zero, which would hide every layer's mistakes."""
    torch.manual_seed(0)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    return network.eval()


def rebuilt(encoder):
    """The encoder as a run's folder brings it back."""
    again = Pretrained(Blueprint(**json.loads(encoder.blueprint.model_dump_json())))
    again.load_state_dict(encoder.state_dict())
    return again


@pytest.mark.parametrize("name", RECIPES)
def test_a_preset_gives_what_its_makers_recipe_gives(name, monkeypatch):
    layers, sized, normalised, *_ = RECIPES[name]
    for key, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, key, replace(preset, arguments=preset.arguments | SMALL))
    original = scrambled(VisionTransformer(init_values=1e-5, num_classes=0, **layers, **SMALL))
    Path("download").mkdir()
    torch.save(original.state_dict(), "download/pytorch_model.bin")
    encoder = fetch(name, "download", 0)
    for side in (224, 256):
        expected = original(normalised(sized(patches(side))))
        if name == "virchow2":
            expected = torch.cat([expected[:, 0], expected[:, 5:].mean(1)], 1)
        assert torch.allclose(rebuilt(encoder)(patches(side)), expected, atol=1e-4)
    save_file({"cls_token": original.cls_token.data}, "other.safetensors")
    with pytest.raises(InputError, match="Missing key"):
        fetch(name, "other.safetensors", 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_a_whole_preset_has_the_published_size(name):
    with torch.device("meta"):
        encoder = fetch(name, "random", 0)
        width = encoder(torch.zeros(1, 3, 256, 256)).shape[1]
    assert (width, round(sum(each.numel() for each in encoder.parameters()) / 1e6)) == RECIPES[name][3:]


def test_a_preset_is_known_at_a_revision_and_in_the_hubs_cache():
    cached = Path("models--bioptimus--H-optimus-1/snapshots/0a1b2c")
    cached.mkdir(parents=True)
    (cached / "config.json").write_text("{}")
    for name in ("bioptimus/H-optimus-1@0a1b2c", str(cached)):
        choice = EncoderChoice(encoder=name, weights="pretrained")
        assert (choice.encoder_name, choice.preset) == ("hoptimus1", PRESETS["hoptimus1"])


def test_an_architecture_with_a_file_takes_its_size_from_the_weights_and_needs_their_colours():
    original = scrambled(timm.create_model("test_vit", img_size=64))
    save_file(original.state_dict(), "own.safetensors")
    for name in ("test_vit", "torchvision/squeezenet1_1"):
        with pytest.raises(InputError, match=r"only an architecture(.|\n)*model\.mean=0\.485"):
            fetch(name, "own.safetensors", 0)
    choice = EncoderChoice(encoder="test_vit", weights="own.safetensors", mean=OPTIMUS.mean, std=OPTIMUS.std)
    expected = original.forward_head(original.forward_features(OPTIMUS(Resize(64)(patches(96)))), pre_logits=True)
    assert torch.allclose(rebuilt(choice.fetch(0))(patches(96)), expected, atol=1e-4)
    with pytest.raises(InputError, match="Missing key"):
        choice.replace(encoder="test_resnet").fetch(0)


def test_a_file_of_weights_replaces_those_of_a_folder():
    save_for_hf(timm.create_model("test_resnet"), "encoder", safe_serialization=True)
    other = timm.create_model("test_resnet")
    save_file(other.state_dict(), "other.safetensors")
    assert torch.equal(fetch("encoder", "other.safetensors", 0).network.conv1[0].weight, other.conv1[0].weight)


def replica(kind):
    """Save a small transformers model, and return it with its processor."""
    transformers = pytest.importorskip("transformers")
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    colours = {"image_mean": OPTIMUS.mean, "image_std": OPTIMUS.std}
    if kind == "vit":
        model = transformers.ViTModel(transformers.ViTConfig(**small), add_pooling_layer=False)
        processor = transformers.ViTImageProcessor(**colours)
    elif kind == "clip":
        model = transformers.CLIPModel(transformers.CLIPConfig(text_config=small, vision_config=small))
        processor = transformers.CLIPImageProcessor()
    else:
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        model, processor = transformers.ResNetModel(config), transformers.ConvNextImageProcessor(size=224)
    scrambled(model).save_pretrained("replica")
    processor.save_pretrained("replica")
    return model, processor


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name", "weights", "side"),
    [
        ("vit", "phikon", "replica", 224),
        ("vit", "replica", "replica/model.safetensors", 224),
        ("clip", "replica", "pretrained", 224),
        ("resnet", "replica", "pretrained", 256),
    ],
)
def test_a_transformers_model_gives_what_its_own_processor_leads_to(kind, name, weights, side):
    model, processor = replica(kind)
    images = (patches(side) * 255).to(torch.uint8)
    found = (model.get_image_features if kind == "clip" else model)(**processor(images, return_tensors="pt"))
    expected = found.last_hidden_state[:, 0] if kind == "vit" else found.pooler_output.flatten(1)
    assert torch.allclose(rebuilt(fetch(name, weights, 0))(images / 255), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [({"auto_map": {"AutoModel": "own.Model"}}, "never runs"), ({"num_hidden_layers": 2}, "lack")],
)
def test_a_transformers_model_with_its_own_code_or_too_few_weights_is_refused(change, message):
    replica("vit")
    config = Path("replica/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    Path("replica/own.py").write_text("open('was_run', 'w')")
    with pytest.raises(InputError, match=message):
        fetch("replica", "pretrained", 0)
    assert not Path("was_run").exists()
