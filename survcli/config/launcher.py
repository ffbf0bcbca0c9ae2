"""The settings of the `launcher` group. The package `launch` acts on them."""

import re
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from survcli.settings import Settings

Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]  # It has no line breaks, since it goes into the script.
Option = Annotated[str, Field(pattern=r"^[a-z][a-z-]*(=[^\x00-\x1f]+)?$")]
FEWEST_MEGABYTES = 1000  # A bare number below this was surely meant as gigabytes.
SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


class LauncherSettings(Settings):
    """`launcher=local` does the work in the current process, and has no settings."""


class Slurm(LauncherSettings):
    """`launcher=slurm` submits jobs with these resources, which conf/launcher/slurm.yaml explains."""

    partition: Word | None
    cpu_partition: Word | None
    account: Word | None
    gpus: NonNegativeInt
    gpu_type: Word | None
    cpus: PositiveInt
    memory: Annotated[str, Field(pattern=r"^(\d+[KMGT]|0)$")] | None
    time: PositiveInt  # minutes
    parallel: PositiveInt
    shards: Annotated[int, Field(ge=1, le=1000)]
    requeues: NonNegativeInt
    options: tuple[Option, ...]
    cpu_options: tuple[Option, ...] = ()
    setup: tuple[str, ...]

    @field_validator("memory", mode="before")
    @classmethod
    def _as_slurm_reads_it(cls, memory: Any) -> str | None:
        """Read a bare number as megabytes, and 0 as all of a node's memory."""
        if memory is None:
            return None
        text = re.sub(r"(?<=[KMGT])B$", "", str(memory).upper())
        if not text.isdecimal() or text == "0":
            return text
        if int(text) < FEWEST_MEGABYTES:
            raise ValueError(f"SLURM reads a bare number as megabytes, so write {text}G or {text}M")
        return f"{text}M"

    @field_validator("time", mode="before")
    @classmethod
    def _in_minutes(cls, time: Any) -> Any:
        if match := SLURM_TIME.fullmatch(str(time)):
            days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
            return (days * 24 + hours) * 60 + minutes + (seconds > 0)
        if not str(time).isdigit():
            raise ValueError("it should be minutes, HH:MM:SS or D-HH:MM:SS")
        return time
