"""A stored fit is reused only while the code that made it is unchanged: survcli's, its libraries' and any plug-in's."""

import ast
import hashlib
import importlib.util
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from survcli.errors import InputError
from survcli.process import versions

IMPORT_PATH = re.compile(r"([A-Za-z_]\w*)[.:][\w.:]+")
INSTALLED = {"site-packages", "dist-packages"}
LIBRARIES = ("scikit-learn", "scikit-survival")  # beside those of run.json
THIS_PROCESS = uuid.uuid4().hex  # stands for code that has no file, such as a notebook's

_as_imported: dict[str, tuple[object, str]] = {}  # each plug-in's spec, which a reload replaces, and its digest then


def code_of(values: dict[str, Any]) -> dict[str, str]:
    """Return a digest or a version of each package that a config relies on, and a stamp of each file that it names."""
    found = dict(_of_survcli())
    names = {match[1] for text in _texts(values) if (match := IMPORT_PATH.fullmatch(text))}
    for name in sorted(names - {"survcli", "torch"}):
        _add_package(name, found, is_named=True)
    for text in _texts({section: own for section, own in values.items() if section not in ("data", "split")}):
        with suppress(OSError, ValueError):  # such as an encoder's weights; the data have a fingerprint of their own
            if Path(text).is_file():
                found[text] = f"{Path(text).stat().st_size} {Path(text).stat().st_mtime_ns}"
    return found


@cache
def _of_survcli() -> dict[str, str]:
    found = versions() | {"survcli": _digest(sorted(Path(__file__).parents[2].rglob("*.py")))}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


def _add_package(name: str, found: dict[str, str], is_named: bool = False) -> None:
    """Add a top-level package. If it is the user's own, add whatever it imports too, even inside a function."""
    if name in found or name in sys.stdlib_module_names:
        return
    files = _files_of(name)
    is_installed = bool(files and INSTALLED & set(files[0].parts))
    if is_installed and not is_named:
        found[name] = " ".join(map(metadata.version, _distributions().get(name, [])))
    elif files:
        found[name] = _digest(files)
        _check_loaded(name, found[name])
        for file in [] if is_installed else files:
            for imported in _imports(file):
                _add_package(imported, found)
    elif name == "__main__":
        found[name] = THIS_PROCESS + str([id(each) for each in vars(sys.modules[name]).values() if callable(each)])


def _files_of(name: str) -> list[Path]:
    if name == "__main__":
        file = getattr(sys.modules[name], "__file__", None)
        return [Path(file)] if file and Path(file).is_file() else []
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec and spec.submodule_search_locations:
        return sorted(file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


def _check_loaded(name: str, digest: str) -> None:
    """Refuse to store the results of code that is still loaded under the digest of its edited file."""
    if name not in sys.modules:
        return
    spec = sys.modules[name].__spec__
    if name not in _as_imported or _as_imported[name][0] is not spec:
        _as_imported[name] = spec, digest
    elif _as_imported[name][1] != digest:
        raise InputError(f"{name} has been edited since Python imported it.\nRestart Python, or reload that module.")


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _digest(files: list[Path]) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


_distributions = cache(metadata.packages_distributions)
