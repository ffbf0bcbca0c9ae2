"""These are the settings of the `launcher` group. The package `launch` acts on them."""

import re
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from survcli.settings import Settings

Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]  # It has no line breaks, since it goes into the script.
SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


class Launcher(Settings):
    """`launcher=local` does the work in the current process, and has no settings."""


class Slurm(Launcher):
    """`launcher=slurm` submits jobs with these resources, which conf/launcher/slurm.yaml explains."""

    partition: Word | None
    cpu_partition: Word | None
    account: Word | None
    gpus: NonNegativeInt
    gpu_type: Word | None
    cpus: PositiveInt
    memory: Annotated[str, Field(pattern=r"^\d+[MGT]$")]
    time: PositiveInt  # minutes
    parallel: PositiveInt
    shards: Annotated[int, Field(ge=1, le=1000)]
    requeues: NonNegativeInt
    options: tuple[Annotated[str, Field(pattern=r"^[a-z][a-z-]*(=[^\x00-\x1f]+)?$")], ...]
    setup: tuple[str, ...]

    @field_validator("memory", mode="before")
    @classmethod
    def _in_gigabytes_by_default(cls, memory: Any) -> str:
        text = str(memory).upper().removesuffix("B")
        return f"{text}G" if text.isdigit() else text

    @field_validator("time", mode="before")
    @classmethod
    def _in_minutes(cls, time: Any) -> Any:
        if match := SLURM_TIME.fullmatch(str(time)):
            days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
            return (days * 24 + hours) * 60 + minutes + (seconds > 0)
        if not str(time).isdigit():
            raise ValueError("it should be minutes, HH:MM:SS or D-HH:MM:SS")
        return time
