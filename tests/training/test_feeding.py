"""How patches and visits reach a device. The GPU is a real one if there is one, and otherwise a pretend one."""

import os
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx

from survcli.doctor.cases import all_cases
from survcli.doctor.cohorts import simulated
from survcli.errors import InputError
from survcli.models.base import Estimator
from survcli.models.images import patch_cnn
from survcli.models.images.embedder import Embedder
from survcli.models.images.head import Encoder
from survcli.models.images.pretrained import fetch
from survcli.training import decoding, loaders
from survcli.training.augment import Jitter
from survcli.training.fit import Fit
from survcli.training.loaders import EmbeddingLoader, PixelLoader
from survcli.training.sequence_fit import SequenceFit
from tests.decoding import sign_or_fail
from tests.pretend_gpu import CPU, GPU, Devices, pretend_gpu
from tests.support import configured

IS_REAL = torch.cuda.is_available()
some_gpu = nullcontext if IS_REAL else pretend_gpu
CASES = {case.name: case for case in all_cases()}
QUICK_STEPS = ["model=bag, complex outcome", "model=recurrent, complex outcome"]
SLOW_STEPS = [
    "model=bag, max",
    "model=bag, transformer",
    "model=bag, random patches",
    "model=patch_cnn",
    "model=actpc",
    "model=actpc, sampled",
    "model=som_vae",
    "model=dcn_e2p",
    "model=backbone, fine-tuned ViT",
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return simulated("patches", (), False, tmp_path_factory.mktemp("patches"))[np.arange(24)]


@pytest.fixture
def slides(cases, tmp_path):
    """Three slides in a folder of their own."""
    for (file,) in cases.slides[:3]:
        (tmp_path / Path(file).name).write_bytes(Path(file).read_bytes())
    found = cases.slides[:3].copy()
    found[:] = [(str(tmp_path / Path(file).name),) for (file,) in found]
    return found


@contextmanager
def waits_into(found):
    if not IS_REAL:
        Devices.waits.clear()
        yield
        found += Devices.waits
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        yield
        torch.cuda.set_sync_debug_mode("default")
    found += [f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)]


@pytest.mark.parametrize("name", [*QUICK_STEPS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_STEPS)])
def test_no_step_makes_the_host_wait(name, monkeypatch, tmp_path):
    """The first step of a fit may copy its data. Loading and the validation that ends each epoch are counted too."""
    waits, steps, counting = [], [], ExitStack()

    def count_from_here(fit, *_):
        steps.append(fit)
        counting.close()
        counting.enter_context(waits_into(waits))

    def count_until_here(fit, end_epoch=Fit.end_epoch):
        counting.close()  # asking whether to stop may wait, and so may the reading of the losses
        end_epoch(fit)

    monkeypatch.setattr(Fit, "on_train_batch_end", count_from_here)
    monkeypatch.setattr(Fit, "on_train_batch_start", lambda fit, *_: fit.epochs and count_from_here(fit))
    monkeypatch.setattr(Fit, "end_epoch", count_until_here)
    case = CASES[name]
    estimator = Estimator.restore(case.values()["model"])
    cohort = simulated(estimator.needs, estimator.supports & set(case.features), case.has_strata, tmp_path)
    keys = "trainer.max_epochs=2", "trainer.batch_size=12", f"optimizer.clip={1 if IS_REAL else 'null'}"
    with some_gpu():
        estimator.fit(cohort[cohort.patient_codes < 24], cohort[cohort.patient_codes > 50], configured(*keys).recipe)
    assert len(steps) >= 4
    assert waits == []


@pytest.mark.parametrize("jitter", [None, Jitter(brightness=0.1, contrast=0.2, saturation=0.2, hue=0.1)])
def test_a_gpu_gets_the_patches_that_a_cpu_gets_even_after_an_unfinished_stream(cases, jitter, monkeypatch):
    monkeypatch.setattr(loaders, "usable_cores", lambda: 3)
    for module in (loaders, decoding):
        monkeypatch.setattr(module, "PIECE", 2)
    loader = PixelLoader(cases.slides, jitter)
    loader.chunk = 5
    chunks = loader.chunks(loader.random(np.arange(len(cases)), 3, np.random.default_rng(0)))
    expected = torch.cat(list(loader.stream(chunks, CPU)))
    with some_gpu():
        next(loader.stream(chunks[::-1], GPU))
        found = torch.cat(list(loader.stream(chunks, GPU))).cpu()
    assert torch.allclose(found, expected, atol=1e-5)


def test_decoders_outlive_a_signal_report_errors_and_end_with_their_owner():
    with some_gpu():
        decoders = decoding.Decoders(sign_or_fail, (5, 8), 2, GPU)
        children = [each.cpu().numpy().view(np.int64).item() for each in decoders.stream(["a", "b"])]
        decoders = decoding.Decoders(sign_or_fail, (5, 8), 2, GPU)  # in place of the first
        with pytest.raises(OSError, match="unreadable"):
            list(decoders.stream(["a", "error", "b"]))
        with pytest.raises(InputError, match="was killed"):
            list(decoders.stream(["die"]))
    assert len(set(children) - {os.getpid()}) == 2
    for child in children:
        with pytest.raises(ProcessLookupError):
            os.kill(child, 0)


def test_a_users_encoder_learns_in_training_mode_and_scores_in_evaluation_mode(cases, monkeypatch):
    modes = set()

    class Mine(Encoder):
        def __init__(self, *_):
            super().__init__()
            nn = torch.nn
            self.layers = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.5))

        def initialise(self, x):
            pass

        def forward(self, x):
            modes.add((torch.is_grad_enabled(), self.training))
            return self.layers(x).mean((2, 3))

    monkeypatch.setattr(patch_cnn, "Separable", Mine)
    config = configured("data=demo_slides", "trainer.max_epochs=2", "model.patches=2")
    model = config.model.fit(cases[np.arange(16)], cases[np.arange(16, 24)], config.recipe)
    loaded = config.model.load(model.inputs, model.arrays(), model.state())
    together = loaded.each(cases)
    assert np.array_equal(loaded.each(cases), together)
    assert loaded.each(cases[np.arange(1)]) == approx(together[:, :1], abs=1e-3)
    assert model.encode(cases) == approx(together[0], abs=1e-5)
    assert loaded.patch_scores(cases.slides[0][0], -1)[0].mean() == approx(together[0, 0, 0], abs=1e-3)
    assert modes == {(True, True), (False, False)}
    assert loaded.network.encoder.layers[1].running_mean.all()


def embeddings(embedder, slides):
    loader = EmbeddingLoader(embedder.embedded(slides))
    return loader.rows(loader.fixed(np.arange(len(slides)), None))


def test_a_frozen_encoder_honours_the_precision_and_keeps_each_ones_embeddings_apart(slides):
    encoder = fetch("test_vit", "random", 0)
    full, half, again = (embeddings(Embedder(encoder, each), slides) for each in ("32", "bf16", "32"))
    assert 1e-4 < np.linalg.norm(half - full) / np.linalg.norm(full) < 0.05
    assert np.array_equal(again, full)


def test_under_srun_a_rank_starts_with_its_own_slides_and_repeats_no_one_elses(slides, monkeypatch):
    from survcli.data.slides import embedding_file

    written, write = [], embedding_file.write

    def beside_rank_0(file, *contents):
        written.append(file.stem)
        write(file, *contents)
        write(file.with_stem("0"), *contents)

    monkeypatch.setattr(embedding_file, "write", beside_rank_0)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setenv("SLURM_PROCID", "1")
    trainer = configured("data=demo_slides", "trainer.devices=2").trainer
    Embedder(fetch("test_resnet", "random", 0), "32", trainer).embedded(slides)
    assert written == ["1", "2"]


@pytest.mark.slow
def test_two_devices_share_the_slides_and_give_the_embeddings_of_one(slides, monkeypatch):
    trainer = configured("data=demo_slides", "trainer.devices=2", "trainer.accelerator=cpu").trainer
    encoder, here = fetch("test_resnet", "random", 0), []
    monkeypatch.setattr("survcli.data.slides.patch_file.geometry_of", _recording(here))
    shared = embeddings(Embedder(encoder, "32", trainer), slides)
    assert here == ["0", "2"]
    for file in Path().glob("embeddings-*/*"):
        file.unlink()
    assert shared == approx(embeddings(Embedder(encoder, "32", trainer.replace(devices=1)), slides), abs=1e-5)


def _recording(slides):
    from survcli.data.slides.patch_file import geometry_of

    return lambda file: slides.append(Path(file).stem) or geometry_of(file)


def test_a_sequence_loop_reports_its_losses_and_follows_the_schedule_and_the_decay(monkeypatch, tmp_path):
    seen, should_stop = [], SequenceFit.should_stop

    def recorded(loop):
        losses = {name: float(value) for name, value in loop.losses().items()}
        by_hand = float(loop.network.validation_cost(loop.data.validation_batch()[0])) / len(loop.data.validation.x)
        assert losses["val_loss"] == approx(by_hand, rel=1e-5)
        assert 0.3 < losses["train_loss"] / losses["val_loss"] < 3
        seen.append(losses["lr"])
        return should_stop(loop)

    monkeypatch.setattr(SequenceFit, "should_stop", recorded)
    cohort, sizes = simulated("followed visits", (), False, tmp_path), []
    for decay in (0, 50):
        keys = (
            "model.folds=null",
            "trainer.max_epochs=3",
            "optimizer.schedule=cosine",
            f"optimizer.weight_decay={decay}",
        )
        config = configured("data=sim_visits", "model=recurrent", "loss=exponential", "optimizer.lr=0.01", *keys)
        sizes.append(np.linalg.norm(config.model.fit(cohort, None, config.recipe).arrays()["0.encoder.weight_hh"]))
    assert seen[:3] == approx([0.01, 0.0075, 0.0025])
    assert sizes[1] < 0.6 * sizes[0]
