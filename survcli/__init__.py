"""A command-line experiment runner for neural survival analysis."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from survcli.api import Run, evaluate, load, select_architecture, train
    from survcli.errors import InputError

__version__ = "0.2.0"

__all__ = ["InputError", "Run", "evaluate", "load", "select_architecture", "train"]


def __getattr__(name: str) -> Any:
    """The functions are imported when first used, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'survcli' has no attribute {name!r}")
    return getattr(importlib.import_module("survcli.api"), name)
