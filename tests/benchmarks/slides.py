"""Cutting slides, feeding patches, and what the image models learn."""

import io
import shutil
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
import tifffile
import torch
from PIL import Image
from scipy.stats import spearmanr

from survcli.data.slides import patch_file
from survcli.data.slides.cutting import Cut
from survcli.data.slides.demo import texture, write_slide
from survcli.losses.cox import Cox
from survcli.models.images.head import BagNetwork
from survcli.models.images.patch_cnn import Separable
from survcli.models.images.pretrained import fetch
from survcli.papers.wulczyn import LAYOUT
from survcli.training.devices import autocast, deterministic
from survcli.training.loaders import PixelLoader
from survcli.training.network import Member
from tests.benchmarks.measure import report, report_command, seconds, shared_file
from tests.support import configured, read_json

PATCHES = 4096
GPU_NETWORKS = [  # each with whether it learns, and how many chunks of 128 patches to time
    ("patch_cnn", True, 192),
    ("resnet18", True, 48),
    ("resnet18", False, 128),
    ("vit_small_patch16_224", False, 64),
]


def cut_slide():
    """A real one if it is at hand."""
    source = shared_file("slides/cmu-1-small-region.svs")
    if source is None:
        write_slide(source := Path("drawn.svs"), texture(np.random.default_rng(0), crowded=True), 0.5)
    Cut(source, 0.5, Path("patches.h5"), 0.5, 256, 0.5, None).run()
    return source, pd.Series([("patches.h5",)] * (PATCHES // 16)).to_numpy()


class FromTheSlide(torch.utils.data.Dataset):
    def __init__(self, source):
        from torchvision import transforms

        self.source, self.slide, self.coords = source, None, patch_file.geometry_of("patches.h5").coords
        self.transform = transforms.Compose([transforms.ColorJitter(0.1, 0.2, 0.25, 0.04), transforms.ToTensor()])

    def __len__(self):
        return PATCHES

    def __getitem__(self, number):
        if self.slide is None:
            self.slide = openslide.OpenSlide(self.source)
            self.slide.set_cache(openslide.OpenSlideCache(0))  # this slide would fit in it, and a cohort does not
        corner = self.coords[number % len(self.coords)].tolist()
        return self.transform(self.slide.read_region(corner, 0, (256, 256)).convert("RGB"))


def feeding():
    """4,096 augmented patches of 256 pixels, on all cores."""
    source, slides = cut_slide()
    loader = torch.utils.data.DataLoader(FromTheSlide(source), 16, num_workers=torch.get_num_threads())
    peer = seconds(lambda: sum(map(len, loader)), repeats=3)
    report("read_region and ColorJitter in a DataLoader", peer, f"{PATCHES / peer:.0f} a second")
    loader = PixelLoader(slides, configured("data=demo_slides").model)
    chunks = loader.chunks(loader.random(np.arange(len(slides)), 16, np.random.default_rng(0)))
    ours = seconds(lambda: sum(map(len, loader.stream(chunks, torch.device("cpu")))), repeats=3)
    report("survcli", ours, f"{PATCHES / ours:.0f} a second", f"{peer / ours:.1f} times as fast")


def gpu_feeding():
    """Patches of 256 pixels through a network on a GPU: fed from files, against fed from the GPU's own memory."""
    if not torch.cuda.is_available():
        print("  skipped: there is no GPU")
        return
    _, slides = cut_slide()
    for name, learns, chunks in GPU_NETWORKS:
        for precision in ("32", "bf16"):
            alone, fed = _patches_a_second(name, learns, chunks, precision, slides)
            label = f"{name}, {'training' if learns else 'frozen'}, {precision}"
            print(f"  {label:<44}{fed:8,.0f} a second, {fed / alone:.0%} of the network's {alone:,.0f}", flush=True)


def _patches_a_second(name, learns, count, precision, slides):
    """Without the loss and the optimiser, whose time would hide some of the feeding's."""
    config = configured("data=demo_slides")
    device, loader = config.trainer.device, PixelLoader(slides, config.model if learns else None, config.trainer)
    encoder = (Separable(config.model, 0) if name == "patch_cnn" else fetch(name, "random", 0)).to(device)
    cases = np.arange(count * loader.chunk // 16) % len(slides)
    chunks = loader.chunks(loader.random(cases, 16, np.random.default_rng(0)))
    held = [next(loader.stream(chunks, device))] * count
    members = [Member(config.model, config.optimizer, (0,))]
    width = encoder(held[0][:1]).shape[1]
    network = BagNetwork(config.model.head, members, width, Cox(ties="efron"), encoder).to(device)

    def run(stream):
        for patches in stream:
            with autocast(precision, device), torch.set_grad_enabled(learns):
                cost = network.encoded(patches).sum()
            if learns:
                torch.autograd.grad(cost, [p for p in network.parameters() if p.requires_grad], allow_unused=True)
        cost.item()

    with deterministic(config.trainer):
        run(held[:2])
        # In turn, because a small network's speed is the host's, which drifts.
        times = [(seconds(lambda: run(held)), seconds(lambda: run(loader.stream(chunks, device)))) for _ in range(3)]
    return count * loader.chunk / np.median(times, 0)


def large_slide():
    """prepare on a slide of 50,000 x 50,000 pixels that has no smaller level, and is half tissue."""
    tiles = []
    for image in (Image.new("RGB", (256, 256), (240, 240, 240)), texture(np.random.default_rng(0), True, 256)):
        image.save(contents := io.BytesIO(), "JPEG")
        tiles.append(contents.getvalue())
    Path("slides").mkdir()
    inside = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 196)] * 2)).ravel() < 0.8
    description = "Aperio Image Library v12.0.0\n50000x50000|MPP = 0.5"
    layout = {"shape": (50_000, 50_000, 3), "dtype": np.uint8, "tile": (256, 256), "compression": "jpeg"}
    tifffile.imwrite(
        "slides/large.svs", (tiles[int(each)] for each in inside), description=description, metadata=None, **layout
    )
    write_slide(Path("slides/small.svs"), texture(np.random.default_rng(0), True, 512), 0.5)
    Path("cases.csv").write_text("slide,time,event\nlarge,1,1\nsmall,2,1\n")
    keys = "path=cases.csv folder=slides slide=slide time=time event=event"
    report_command(
        "prepare, the largest of its processes",
        "prepare",
        "data=slides",
        "split=none",
        *(f"data.{key}" for key in keys.split()),
    )
    print(f"  {pd.read_csv(next(Path('data/slides').glob('*/*-slides.csv')))['patches'][0]:,} patches")


def demo():
    """A bare `train data=demo_slides`, from nothing: 150 cases."""
    for name, keys in (("planted", ()), ("shuffled", ("data.shuffled=true",))):
        report_command(f"{name} outcomes", "train", "data=demo_slides", *keys, "--out", name)
        test = pd.read_csv(f"{name}/predictions.csv").query("split == 'test'")
        planted = pd.read_csv("data/demo_slides/150-0/cases.csv").groupby("case")["planted_share"].first()[test["id"]]
        scores = read_json(f"{name}/metrics.json")["test"]
        print(
            f"  C {scores['c_index']:.3f} {np.round(scores['c_index_ci'], 3)}, "
            f"rank correlation with the truth {spearmanr(test['risk'], planted).statistic:.2f}"
        )


def tcga():
    """model=bag loss=censored_ce on 4,035 cases of TCGA, over three seeds."""
    if (archive := shared_file("tcga/cohort.tar.gz")) is None:
        print("  skipped: it needs ../shared/data/tcga")
        return
    shutil.unpack_archive(archive)
    keys = (
        "data=embeddings",
        "data.path=cohort/cohort.csv",
        "data.folder=cohort/features",
        *map("=".join, LAYOUT.items()),
    )
    for seed in range(3):
        report_command(f"seed {seed}", "train", *keys, "loss=censored_ce", f"seed={seed}", "--out", f"run{seed}")
        print(f"  {pd.json_normalize(read_json(f'run{seed}/metrics.json')['added_value']).round(3).iloc[0].to_dict()}")
