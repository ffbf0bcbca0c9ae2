"""A run is in one of five states, which run.json holds as its `status`."""

from enum import StrEnum, auto


class Status(StrEnum):
    QUEUED = auto()  # It has a folder, and waits for its process or its job.
    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()  # An error ended it.
    KILLED = auto()  # A signal ended it, or its process has gone.

    @property
    def has_ended(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)

    def may_become(self, later: "Status") -> bool:
        return later in TRANSITIONS[self]


# Any unfinished run can be submitted or resumed, and any of its jobs can fail. Only work finishes it, and for good.
UNFINISHED = {Status.QUEUED, Status.RUNNING, Status.FAILED, Status.KILLED}
TRANSITIONS: dict[Status, set[Status]] = {
    Status.QUEUED: UNFINISHED,
    Status.RUNNING: {*UNFINISHED, Status.FINISHED},
    Status.FAILED: UNFINISHED,
    Status.KILLED: UNFINISHED,
    Status.FINISHED: set(),
}
