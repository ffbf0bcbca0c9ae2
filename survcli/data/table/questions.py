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
    """A refusal that proposes a reading, which only the user can confirm.

    `keys` are the settings of `data` that give the likeliest reading; a list adds to what the key already holds.
    Without evidence for one reading they are left out, or None. `options` gives the keys, or the advice, for each
    reading that fits. `trust` names the columns that could instead be taken as they are.
    """

    def __init__(
        self, text: str, trust: Sequence[str] = (), options: Mapping[str, Any] | None = None, **keys: Any
    ) -> None:
        self.text, self.trust, self.options = text, list(trust), options or {}
        self.keys = {key: value for key, value in keys.items() if value is not None}
        super().__init__("\n".join([self.with_options({}), *_lines_to_paste([self], {})]))

    def with_options(self, given: Mapping[str, Any]) -> str:
        """Return the text with a line for each reading, which keeps what the `given` keys hold."""
        lines = [self.text]
        for meaning, cure in self.options.items():
            advice = f"{cure}." if isinstance(cure, str) else f"add {_typed([cure], given)}"
            lines.append(f"If {meaning}, {advice}")
        return "\n".join(lines)


class Problems(list[InputError]):
    """The refusals that one reading of a file has met so far."""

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
    """Reports several problems. `given` holds the current values of the keys, which a pasted line must keep."""

    def __init__(self, problems: Sequence[InputError], given: Mapping[str, Any] | None = None) -> None:
        self.problems, given = list({str(problem): problem for problem in problems}.values()), given or {}
        texts = [each.with_options(given) if isinstance(each, Question) else str(each) for each in self.problems]
        if len(texts) > 1:
            shown = (f"{number}. " + text.replace("\n", "\n   ") for number, text in enumerate(texts, 1))
            texts = [f"the table has {len(texts):,} problems.", *list(shown)[:PROBLEMS_SHOWN]]
        super().__init__("\n".join([*texts, *_lines_to_paste(self.problems, given)]).strip())


def with_all_problems(read: Callable[[S, Remarks], T], settings: S, remarks: Remarks) -> T:
    """Return what `read` makes of a file, or refuse it once for all its problems.

    One problem can hide another: nothing can be compared with an event whose coding is unclear. So after a question
    the file is read again with the likeliest answer, only to find what else there is to ask.
    """
    answered: list[Question] = []
    answers: dict[str, Any] = {}
    for _ in range(MAX_ATTEMPTS):
        problems, own = Problems(), Remarks()
        with problems.collecting():
            result = read(settings.replace(**answers), own)
        if not problems and not answered:
            remarks.include([own])
            return result
        answered += [problem for problem in problems if isinstance(problem, Question) and problem.keys]
        before, answers = answers, _merged([question.keys for question in answered], vars(settings))
        if answers == before:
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


def _merged(answers: Sequence[Mapping[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in (item for keys in answers for item in keys.items()):
        if isinstance(value, list):
            value = tuple(dict.fromkeys([*merged.get(key, given.get(key) or ()), *value]))
        merged[key] = value
    return merged


def _typed(answers: Sequence[Mapping[str, Any]], given: Mapping[str, Any]) -> str:
    return " ".join(typed_key(key, value) for key, value in _merged(answers, given).items())


def _lines_to_paste(problems: Sequence[InputError], given: Mapping[str, Any]) -> list[str]:
    questions = [each for each in problems if isinstance(each, Question)]
    lines = {
        "If that is right": _typed([each.keys for each in questions], given),
        "To take the values as they are": _typed([{"trust": each.trust} for each in questions if each.trust], given),
    }
    return [f"{condition}, add: {keys}" for condition, keys in lines.items() if keys]
