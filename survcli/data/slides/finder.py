"""Finds the file that a slide's id names. Ids are text, so a dot or a leading zero is part of one."""

import os
from collections import defaultdict
from pathlib import Path

from survcli.data.slides.slide import UnusableError
from survcli.data.table.names import fold
from survcli.errors import InputError, listing

SLIDE_SUFFIXES = (
    ".svs",
    ".tif",
    ".tiff",
    ".ndpi",
    ".mrxs",
    ".scn",
    ".bif",
    ".vms",
    ".vmu",
    ".czi",
    ".dcm",
    ".svslide",
    ".avs",
)
EMBEDDING_SUFFIXES = (".h5", ".hdf5", ".pt")


class Finder:
    """An id is a file's name or its path below the folder, with or without its suffix; or a DICOM folder's name."""

    def __init__(self, folder: str | Path, suffixes: tuple[str, ...]) -> None:
        self.folder = Path(folder).expanduser()
        if not self.folder.is_dir():
            raise InputError(f"There is no folder {folder} (data.folder).\nGive the folder with data.folder=")
        self.files = sorted(
            Path(parent, name)
            for parent, _, names in os.walk(self.folder, followlinks=True)
            for name in names
            if name.lower().endswith(suffixes) and not name.startswith(".")
        )
        if not self.files:
            raise InputError(
                f"{folder} holds no file that ends in {', '.join(suffixes)}.\nCheck data.folder, and data=."
            )
        self.by_name: dict[str, dict[Path, None]] = defaultdict(dict)
        series: dict[Path, Path] = {}
        for file in self.files:
            below = file.relative_to(self.folder)
            for name in (below.as_posix(), file.name):
                for key in (name, without_suffix(name)):
                    self.by_name[fold(key)][file] = None
            if file.suffix.lower() == ".dcm":  # any file of a series opens all of it
                first = series.setdefault(file.parent, file)
                for key in {below.parent.as_posix(), file.parent.name} - {"."}:
                    self.by_name[fold(key)][first] = None
        self.unpadded = {key.lstrip("0"): files for key, files in self.by_name.items()}

    def find(self, slide: str) -> Path:
        key = fold(slide).replace("\\", "/")
        files = list(self.by_name.get(key) or self.by_name.get(without_suffix(key), {}))
        files = list({file.parent if file.suffix.lower() == ".dcm" else file: file for file in files}.values())
        files = [file for file in files if slide in (file.name, without_suffix(file.name))] or files
        files = [file for file in files if not is_tensor(file)] or files  # CLAM writes both; HDF5 has coordinates
        if len(files) > 1:
            raise UnusableError("several files", listing(file.relative_to(self.folder) for file in files))
        if not files:
            near = [file.name for file in self.unpadded.get(key.lstrip("0"), ())]
            raise UnusableError("no file", f"{near[0]} differs in its leading zeros" if near else "")
        if not files[0].exists():
            raise UnusableError("no file", f"{files[0].name} is a broken link")
        return files[0]

    def every_slide(self) -> list[str]:
        """Return the id of every slide, for a folder that comes without a table.

        In TRIDENT's layout, the files of coordinates are no slides, and one encoder's folder is no part of an id.
        """
        stems = {file.stem for file in self.files if not is_tensor(file)}
        names = [file.relative_to(self.folder) for file in self.files if not (is_tensor(file) and file.stem in stems)]
        names = [name for name in names if not name.match("patches/*_patches.h5")] or names
        if len({name.parent for name in names}) == 1 and names[0].parent.name.startswith("features_"):
            names = [Path(name.name) for name in names]
        in_series = (name.suffix.lower() == ".dcm" and bool(name.parent.name) for name in names)
        ids = (
            name.parent.as_posix() if series else without_suffix(name.as_posix())
            for name, series in zip(names, in_series, strict=True)
        )
        return list(dict.fromkeys(ids))


def is_tensor(file: str | Path) -> bool:
    return str(file).lower().endswith(".pt")


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SLIDE_SUFFIXES + EMBEDDING_SUFFIXES) else name
