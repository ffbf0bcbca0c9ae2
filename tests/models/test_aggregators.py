"""Aggregators on whole bags: the built-in ones, a user's own, and the memory that they need."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx

from survcli.doctor.cohorts import simulated
from survcli.errors import InputError
from survcli.models.images import head, patch_cnn
from survcli.models.images.aggregators import BUILT_IN, HIDDEN_LAYER_FOLLOWS, GatedAttention, Transformer
from survcli.models.images.head import MADE_UP_BAGS, BagNetwork, Encoder
from survcli.models.images.pooling import Pooling
from survcli.models.module_stack import TRIAL_PATIENTS, build_module, of_member
from survcli.training import bags, loaders
from survcli.training.devices import autocast
from survcli.training.loaders import EmbeddingLoader
from survcli.training.network import Member
from tests import aggregators, images
from tests.support import QUICK, configured, refused, survcli, trained

KEYS = "data=embeddings", "data.path=a", "data.folder=b", "data.slide=c", "data.time=d", "data.event=e"
BRIEF = "trainer.max_epochs=2", "trainer.accelerator=cpu", "model.folds=2", "model.restarts=1", "model.hidden=4"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return simulated("embeddings", (), False, tmp_path_factory.mktemp("bags"))[np.arange(36)]


def fitted(cases, *keys):
    config = configured(*KEYS, *BRIEF, *keys)
    return config.model.fit(cases[np.arange(24)], cases[np.arange(24, len(cases))], config.recipe)


def own(name):
    return f"model.aggregator._target_=tests.aggregators.{name}"


@pytest.mark.parametrize(("pooling", "is_large"), [*((name, False) for name in BUILT_IN), ("gated", True)])
def test_a_population_has_the_vectors_and_gradients_of_a_plain_module(pooling, is_large, cases, monkeypatch):
    config, loader = configured(*KEYS, *BRIEF, f"model.pooling={pooling}"), EmbeddingLoader(cases.slides)
    if is_large:  # so that each bag is run alone, and read in several chunks
        monkeypatch.setattr(bags, "LARGE_BAG", 1)
        monkeypatch.setattr(head, "LARGE_BAG", 1)
        monkeypatch.setattr(bags, "CHUNK_FLOATS", 16)
    network = BagNetwork(config.model, [Member(None, None, (n,)) for n in range(3)], 16, config.loss, None)
    network.standardise(3 + 2 * loader.bag(0, None, torch.device("cpu")).float())
    (batch,) = network.batches(loader, [loader.fixed(np.arange(6), None)])
    found = network.vectors(batch)[1]
    found.square().sum().backward()
    assert network.aggregator.can_vmap
    assert bool(loader.squares) == is_large

    plain, expected = BUILT_IN[pooling](16) if pooling in HIDDEN_LAYER_FOLLOWS else BUILT_IN[pooling](16, 4), []
    plain.load_state_dict(of_member(network.aggregator.state()[0], 1))
    for case in range(6):
        coords = [torch.from_numpy(loader.coordinates(case))] * (pooling == "transformer")
        result = plain((loader.bag(case, None, torch.device("cpu")) - network.center) / network.scale, *coords)
        expected.append(result[0] if isinstance(result, tuple) else result)
    expected = network.after_pooling(torch.stack(expected).expand(3, -1, -1))[1]
    expected.square().sum().backward()
    assert torch.allclose(found, expected, atol=1e-5)
    for stacked, single in zip(network.aggregator.values(), plain.parameters(), strict=True):
        assert torch.allclose(stacked.grad[1], single.grad, rtol=1e-4, atol=1e-3)
        assert not stacked.grad[0].any()


@torch.no_grad()
def test_gated_attention_is_ilses_on_a_large_bag_and_the_transformer_uses_only_distances():
    torch.manual_seed(0)
    x, coords, gated = torch.randn(600, 5), 30 * torch.rand(600, 2), GatedAttention(5)
    gated.head_start.weight.zero_()
    content, gate = torch.nn.functional.linear(x, gated.gates.weight, gated.gates.bias).chunk(2, 1)
    attention = (content.tanh() * (2 * gate).sigmoid() @ (2 * gated.score.weight[0])).softmax(0)
    assert torch.allclose(gated(x)[0], attention @ x, atol=1e-6)
    transformer, order = Transformer(5), torch.randperm(600)
    vector = transformer(x, coords)[0]
    assert torch.allclose(transformer(x[order], 50 - coords[order].flip(1))[0], vector, atol=1e-5)
    assert not torch.allclose(transformer(x, coords[order])[0], vector, atol=1e-5)


@pytest.mark.parametrize("keys", [(), ("model.patches=3",), (own("Normalised"),), (own("Tally"),)])
def test_bags_that_do_not_fit_in_memory_give_the_same_model(keys, cases, monkeypatch):
    monkeypatch.setattr(bags, "GROUP_FLOATS", 30_000)
    held = fitted(cases, *keys).arrays()
    monkeypatch.setattr(loaders, "HELD_BYTES", 5000)
    streamed = fitted(cases, *keys).arrays()
    assert all(streamed[name] == approx(array, abs=1e-6) for name, array in held.items())
    assert all(array.all() for name, array in held.items() if name.endswith("running_mean"))


@pytest.mark.parametrize(("precision", "tolerance"), [("32", 1e-4), ("bf16", 0.02)])
def test_large_bags_that_are_read_again_for_the_gradient_give_the_same_model(precision, tolerance, cases, monkeypatch):
    padded = fitted(cases).encode(cases)
    monkeypatch.setattr(bags, "LARGE_BAG", 1)
    monkeypatch.setattr(head, "LARGE_BAG", 1)
    monkeypatch.setattr(loaders, "HELD_BYTES", 5000)
    stored = fitted(cases, f"trainer.precision={precision}").encode(cases)
    assert stored == approx(padded, abs=tolerance * np.ptp(padded))


def test_a_users_self_attention_sees_one_whole_case_with_its_coordinates_and_is_saved():
    frame = images.embedding_cohort(30).assign(case=lambda frame: frame.index.where(frame.index > 1, 0))
    frame.loc[1, ["time", "event"]] = frame.loc[0, ["time", "event"]]
    given = *images.arguments(frame, "embeddings"), "data.id=case", *BRIEF, own("SelfAttention"), *QUICK
    aggregators.SelfAttention.seen.clear()
    survcli("train", *given, "model.aggregator.width=4", "evaluation.heatmaps=0", "--out", "run")
    sizes = EmbeddingLoader(pd.Series([(f"embeddings/{name}.h5",) for name in frame["slide"]]).to_numpy()).sizes
    bags = {((size, 6), (size, 2)) for size in (sizes[0] + sizes[1], *sizes[2:])}
    assert bags <= set(aggregators.SelfAttention.seen)
    made_up = {1, TRIAL_PATIENTS, *MADE_UP_BAGS}
    assert all(size in made_up or size <= max(bags)[0][0] for (size, _), _ in aggregators.SelfAttention.seen)

    survcli("predict", "run", "cases.csv", "--out", "risks.csv")
    stored, found = pd.read_csv("run/predictions.csv"), pd.read_csv("risks.csv")
    assert found["risk"][stored["split"] != "val"].to_numpy() == approx(
        stored.query("split != 'val'")["risk"], abs=1e-5
    )
    images.embedding("s5", np.ones((4, 6)), coords=False)
    assert "where its patches lie" in refused("predict", "run", "cases.csv", "--out", "risks.csv")
    assert "takes `coords`" in refused("train", *given)
    assert "no argument `depth`" in refused("train", *given, "model.aggregator.depth=2")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("Random", "differently each time"),
        ("LateFault", "differently each time"),
        ("IgnoresMask", "alone and in a batch"),
        ("Unpooled", "one vector for the case"),
        ("NeedsEight", "a bag of one patch"),
    ],
)
def test_a_faulty_aggregator_is_refused(name, complaint, cases):
    with pytest.raises(InputError, match=complaint):
        fitted(cases, own(name), "optimizer.lr=0.1")


def test_an_encoder_that_mixes_patches_is_refused(monkeypatch, tmp_path):
    class Mixes(Encoder):
        def __init__(self, *_):
            super().__init__()
            self.initialise = lambda x: None

        def forward(self, x):
            return x.mean((2, 3)) - x.mean()

    monkeypatch.setattr(patch_cnn, "Separable", Mixes)
    config = configured("data=demo_slides", "trainer.max_epochs=1", "model.patches=1")
    slides = simulated("patches", (), False, tmp_path)
    with pytest.raises(InputError, match="alone and in a batch"):
        config.model.fit(slides[np.arange(12)], slides[np.arange(12, 20)], config.recipe)


@pytest.mark.parametrize("form", ["logits", "positive logits", "small logits", "weights", "scaled weights", "gates"])
def test_a_heatmap_shows_the_weights_that_were_used_in_whatever_form_they_are_returned(form):
    build = partial(build_module, "tests.aggregators.Returns", {"form": form}, 4, 1)
    pooling = Pooling("Returns", build, [Member(None, None, (0,))], 4, False).eval()
    x = torch.randn(1, 30, 4, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        pooled = pooling.of_cases(1, pooling.state(), x, None, None)[0]
    torch.testing.assert_close(pooling.shares(pooled["attention"])[0] @ x[0], pooled["vector"][0])


def test_vl_is_scored_out_of_fold_with_a_baseline_from_tr_alone(cases):
    model = fitted(cases)
    outputs = model.held_out_outputs
    assert outputs.index.tolist() == cases.ids.tolist()
    assert model.out_of_fold.risk == approx(outputs[0][24:])
    baseline = model.loss.calibrate(outputs.to_numpy()[:24], cases.outcome[np.arange(24)])
    assert model.out_of_fold.loss.dump() == baseline.dump() != model.loss.dump()


def test_case_embeddings_are_what_the_last_layer_sees(cases):
    model = fitted(cases)
    vectors = torch.from_numpy(model.case_embeddings(cases)).unflatten(1, (2, 4)).transpose(0, 1)
    outputs = model.network.last_layer(vectors, torch.full((len(cases),), -1)).mean(0)
    assert outputs.detach().numpy() == approx(model.encode(cases), abs=1e-6)


@pytest.mark.parametrize("pooling", ["gated", "transformer"])
def test_one_vector_for_each_slide_is_learned_from(pooling):
    frame = images.embedding_cohort(120)
    for name, signal in zip(frame["slide"], frame["signal"], strict=True):
        images.embedding(name, signal * np.array([1.0, -1, 2]), coords=False)
    given = *images.arguments(frame, "embeddings"), "data.strata=study", *BRIEF[1:-1], f"model.pooling={pooling}"
    assert trained(*given, "trainer.max_epochs=5").metrics["test"]["c_index"] > 0.7


@pytest.mark.slow
def test_with_defaults_a_lesion_in_12_of_4000_patches_is_found():
    frame = images.lesion_cohort(300, seed=1)
    shorter = "model.restarts=1", "trainer.max_epochs=10", "evaluation.heatmaps=2"
    results = trained(*images.arguments(frame, "embeddings"), *shorter)
    truth = images.concordance_of_the_lesion(frame, results.predictions)
    assert results.metrics["test"]["c_index"] > truth - 0.03
    assert results.heatmaps.maps[0].attention[:12].mean() > 50


@pytest.mark.parametrize("recurrent", ["tf32", "ieee"])  # a caller may have set them apart
def test_scoring_never_uses_tf32(recurrent, monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", recurrent)
    with autocast("32", torch.device("cpu")):
        assert cudnn.conv.fp32_precision == "tf32"
    with torch.no_grad(), autocast("32", torch.device("cpu")):
        assert cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "ieee"
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", recurrent)
