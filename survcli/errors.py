"""This module has the errors that users see, and the phrases that their messages share."""

import difflib
import importlib.util
from collections.abc import Iterable
from pathlib import Path


class InputError(Exception):
    """The user can fix this error. Its message names the cause and then the cure, and the command exits with 2."""


class FitError(InputError):
    """Training began and could not go on, so its run is kept."""


class InputWarning(UserWarning):
    """This warns a caller in Python about the input, for example that missing values were filled in."""


class Requeued(SystemExit):
    """The job ends because it has gone back into SLURM's queue."""


def require_extra(library: str, needed_by: str) -> None:
    """Refuse to go on without a library that only the extra of the same name installs."""
    if importlib.util.find_spec(library) is None:
        raise InputError(
            f"{needed_by} needs the {library} library.\n"
            f'Run pip install "/path/to/survcli[{library}]", with the path of the folder that you installed from.'
        )


def damaged(path: Path, cause: str) -> InputError:
    """Return the refusal of a file that survcli wrote, and cannot read back."""
    return InputError(f"{path} is damaged: {cause}.\nCopy or make it again.")


def listing(items: Iterable[object], limit: int = 8, conjunction: str = "and") -> str:
    """Return a phrase such as 'a, b and c', cut short after `limit` items."""
    words = [str(item) for item in items]
    if len(words) > limit:
        words = [*words[:limit], f"{len(words) - limit:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Return a phrase such as '1 row' or '1,200 rows'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggestion(typed: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid name nearest to the one typed, or all of them if none is near."""
    names = {name.casefold(): name for name in valid}
    nearest = difflib.get_close_matches(typed.casefold(), names, n=1)
    if nearest:
        return f"Did you mean {names[nearest[0]]}?"
    return f"The choices are {listing(names.values(), 30)}."
