"""Checks of whether this machine can train, read slides, submit jobs and track runs. They change nothing."""

import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

from survcli.doctor.checks import Diagnosis
from survcli.errors import counted, listing
from survcli.process import first_line
from survcli.slurm import ANSWER_SECONDS

PINK = (225, 150, 190)
JPEG_ERROR = 8  # of 255
REINSTALL = "Run pip install --force-reinstall openslide-bin openslide-python imagecodecs."


def device() -> Diagnosis:
    """Check that the GPU computes, if there is one. A machine without one is sound, unless it should have one."""
    import torch

    from survcli.doctor.cases import packaged_values
    from survcli.training.devices import describe_device, gpu_is_expected, why_no_gpu
    from survcli.training.settings import Trainer

    if reason := why_no_gpu():
        if gpu_is_expected():
            return Diagnosis("failed", f"{reason} Until that is mended, use trainer.accelerator=cpu.")
        return Diagnosis("ok", f"cpu, with {counted(torch.get_num_threads(), 'thread')}. {reason}")
    try:
        ones = torch.ones(8, 8, device="cuda")
        (ones @ ones).sum().item()
        free, total = torch.cuda.mem_get_info()
    except RuntimeError as error:
        cure = "See with nvidia-smi whether another job holds it, or use trainer.accelerator=cpu."
        return Diagnosis("failed", f"the GPU does not compute: {first_line(error)}. {cure}")
    trainer = Trainer(**packaged_values({})["trainer"]).replace(devices=torch.cuda.device_count())
    memory = f"{free / 1e9:.0f} of {total / 1e9:.0f} GB free"
    return Diagnosis("ok", f"{describe_device(trainer)}, with {memory}.", {"gpu": describe_device(trainer)})


def openslide() -> Diagnosis:
    """Write a small slide, read it back through OpenSlide, and decode a patch of it as training does."""
    try:
        from openslide import __library_version__
    except ModuleNotFoundError as error:
        if error.name == "openslide":
            return Diagnosis(
                "skipped", "it is not installed. For slides, run pip install openslide-python openslide-bin."
            )
        return Diagnosis("failed", f"its C library is missing. {REINSTALL}")
    except (ImportError, OSError) as error:
        return Diagnosis("failed", f"it does not load: {first_line(error)}. {REINSTALL}")
    from imagecodecs import jpeg8_decode
    from PIL import Image

    from survcli.data.slides.demo import write_slide
    from survcli.data.slides.patch_file import as_jpeg
    from survcli.data.slides.slide import Slide

    with tempfile.TemporaryDirectory() as folder:
        try:
            write_slide(Path(folder, "pink.svs"), Image.new("RGB", (512, 512), PINK), 0.5)
            patch = jpeg8_decode(as_jpeg(Slide(Path(folder, "pink.svs"), None).read(0, 0, 1, (64, 64))))
        except Exception as error:  # each of the libraries has errors of its own
            return Diagnosis("failed", f"a small slide cannot be read: {first_line(error)}. {REINSTALL}")
    if abs(patch.astype(int) - PINK).max() > JPEG_ERROR:
        return Diagnosis("failed", f"a small slide comes back in the wrong colours. {REINSTALL}")
    return Diagnosis("ok", f"version {__library_version__} reads a slide.")


def slurm() -> Diagnosis:
    """Ask SLURM for its partitions. No job is submitted."""
    if shutil.which("sbatch") is None:
        return Diagnosis("skipped", "there is no sbatch here. Only launcher=slurm needs it; try module load slurm.")
    if importlib.util.find_spec("submitit") is None:
        return Diagnosis("skipped", "submitit is not installed. For launcher=slurm, run pip install submitit.")
    cure = "Run sinfo to see why, on a login node. launcher=local works meanwhile."
    try:
        done = subprocess.run(
            ["sinfo", "--noheader", "--format=%P|%a|%G"], capture_output=True, text=True, timeout=ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Diagnosis("failed", f"sinfo gave no answer: {first_line(error)}. {cure}")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        return Diagnosis("failed", f"sinfo failed: {cause}. {cure}")
    rows = [line.split("|") for line in done.stdout.splitlines() if line.count("|") == 2]
    resources: dict[str, str] = {}
    for name, state, offered in rows:
        if state == "up":
            resources[name] = resources.get(name, "") + offered
    if not resources:
        return Diagnosis("failed", "no partition is up. Ask the cluster's administrators, or use launcher=local.")
    text = f"jobs can go to {listing(name.removesuffix('*') for name in resources)}."
    if not any(name.endswith("*") for name in resources):
        text += " None of them is the default, so give launcher.partition."
    if with_gpus := [name.removesuffix("*") for name, offered in resources.items() if "gpu" in offered]:
        text += f" For a GPU, add launcher.partition={with_gpus[0]} launcher.gpus=1."
    return Diagnosis("ok", text)


def mlflow() -> Diagnosis:
    """Read from the store to which runs would go."""
    if importlib.util.find_spec("mlflow") is None:
        return Diagnosis("skipped", "it is not installed. Run pip install mlflow, or use tracking.enabled=false.")
    from survcli.tracking.destination import StoreError, describe_store

    try:
        description = describe_store()
    except StoreError as error:
        return Diagnosis("failed", str(error))
    if description is None:
        return Diagnosis("skipped", "opening a database server could change it. survcli sync shows whether it works.")
    return Diagnosis("ok", description)
