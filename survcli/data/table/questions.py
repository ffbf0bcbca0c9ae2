"""A refusal comes with the settings that would resolve it, and all of a file's problems come in one message."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from survcli.cohort import Remarks
from survcli.errors import InputError
from survcli.settings import Settings

T = TypeVar("T")
S = TypeVar("S", bound=Settings)

MAX_ATTEMPTS = 5
PROBLEMS_SHOWN = 20


class Question(InputError):  # noqa: N818
    """This is a refusal that proposes a reading, which only the user can confirm.

    `keys` are the settings of `data` that give the likeliest reading; a list adds to what the key already holds.
    `trust` names the columns that could instead be taken as they are.
    """

    def __init__(self, text: str, trust: Sequence[str] = (), **keys: Any) -> None:
        self.text, self.trust, self.keys = text, list(trust), keys
        super().__init__("\n".join([text, *_lines_to_paste([self], {})]))


class Problems(list[InputError]):
    """These are the refusals that one reading of a file has met so far."""

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep a refusal for later, and go on after the block."""
        try:
            yield
        except Refusal as several:
            self.extend(several.problems)
        except InputError as error:
            self.append(error)

    def stop(self) -> None:
        """Raise the problems, if there are any."""
        if self:
            raise Refusal(self)


class Refusal(InputError):  # noqa: N818
    """This reports several problems. `given` holds the current values of the keys, which a pasted line must keep."""

    def __init__(self, problems: Sequence[InputError], given: Mapping[str, Any] | None = None) -> None:
        self.problems = list({str(problem): problem for problem in problems}.values())
        texts = [problem.text if isinstance(problem, Question) else str(problem) for problem in self.problems]
        if len(texts) > 1:
            shown = (f"{number}. " + text.replace("\n", "\n   ") for number, text in enumerate(texts, 1))
            texts = [f"the table has {len(texts):,} problems.", *list(shown)[:PROBLEMS_SHOWN]]
        super().__init__("\n".join([*texts, *_lines_to_paste(self.problems, given or {})]).strip())


def with_all_problems(read: Callable[[S, Remarks], T], settings: S, remarks: Remarks) -> T:
    """Return what `read` makes of a file, or refuse it once for all its problems.

    One problem can hide another: nothing can be compared with an event whose coding is unclear. So after a question
    the file is read again with the likeliest answer, only to find what else there is to ask.
    """
    answered: list[InputError] = []
    for _ in range(MAX_ATTEMPTS):
        problems, own = Problems(), Remarks()
        with problems.collecting():
            result = read(settings.replace(**_answers(answered, vars(settings))), own)
        if not problems and not answered:
            remarks.include([own])
            return result
        before = _answers(answered, vars(settings))
        answered += [problem for problem in problems if isinstance(problem, Question) and problem.keys]
        if _answers(answered, vars(settings)) == before:
            break
    raise Refusal([*answered, *problems], vars(settings))


def typed_key(key: str, value: Any) -> str:
    """Write a setting of `data` so that it can be pasted into a shell."""
    if isinstance(value, list | tuple):
        items = [_quoted(item) if re.search(r"[,\[\]()]|^['\"]|^null$", item) else item for item in value]
        value = items[0] if key == "event_value" and len(items) == 1 else f"[{','.join(items)}]"
    return shlex.quote(f"data.{key}={str(value).lower() if isinstance(value, bool) else value}")


def _quoted(item: str) -> str:
    return f"'{item}'" if '"' in item else f'"{item}"'


def _answers(problems: Sequence[InputError], given: Mapping[str, Any]) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for question in problems:
        for key, value in question.keys.items() if isinstance(question, Question) else ():
            if isinstance(value, list):
                value = tuple(dict.fromkeys([*answers.get(key, given.get(key) or ()), *value]))
            answers[key] = value
    return answers


def _lines_to_paste(problems: Sequence[InputError], given: Mapping[str, Any]) -> list[str]:
    lines = []
    if answers := _answers(problems, given):
        lines.append("If that is right, add: " + " ".join(typed_key(key, value) for key, value in answers.items()))
    if trusted := [name for each in problems if isinstance(each, Question) for name in each.trust]:
        names = list(dict.fromkeys([*given.get("trust", ()), *trusted]))
        lines.append(f"To take the values as they are, add: {typed_key('trust', names)}")
    return lines
