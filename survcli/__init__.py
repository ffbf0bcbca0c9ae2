"""survcli is a command-line experiment runner for neural survival analysis."""

import importlib
from typing import TYPE_CHECKING, Any

from survcli.process import exclusively
from survcli.version import __version__ as __version__

if TYPE_CHECKING:
    from survcli.api import Run, benchmark, embed, evaluate, load, select_architecture, train
    from survcli.errors import InputError, InputWarning

__all__ = [
    "InputError",
    "InputWarning",
    "Run",
    "benchmark",
    "embed",
    "evaluate",
    "load",
    "select_architecture",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import each public name when it is first used, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'survcli' has no attribute {name!r}")
    module = "survcli.errors" if name in ("InputError", "InputWarning") else "survcli.api"
    with exclusively():
        return getattr(importlib.import_module(module), name)
