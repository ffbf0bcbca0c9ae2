"""Parses a model formula, such as `rcs(age, 4) + size * log(nodes + 1)`. Nothing in it is run as code."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from survcli.data.transformations import Step
from survcli.errors import InputError

DEFAULT_KNOTS = 5
FEWEST_KNOTS, MOST_KNOTS = 3, 7
MAX_TERMS = 5000
EXAMPLE = 'model.formula="rcs(age, 4) + size * log(nodes + 1)"'

TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))|(?P<name>[\w.]+)"
    r"""|(?P<quoted>`[^`]+`|"[^"]+"|'[^']+')|(?P<symbol>\*\*|\S))"""
)
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, ":": 3, "^": 5}  # as in R
PRECEDENCE_OF_SIGN = 4
LOG = Step(operation="log")
FUNCTIONS = {
    "I": (),
    "log": (LOG,),
    "log2": (LOG, Step(operation="multiply", operand=1 / math.log(2))),
    "log10": (LOG, Step(operation="multiply", operand=1 / math.log(10))),
    "log1p": (Step(operation="add", operand=1), LOG),
    "sqrt": (Step(operation="power", operand=0.5),),
    "exp": (Step(operation="exp"),),
}
FACTORS = ("factor", "as.factor", "as_factor", "C", "catg")
INSTEAD = {
    **dict.fromkeys(("strata", "strat"), "Name the column of strata with data.strata."),
    **dict.fromkeys(FACTORS, "Write factor(stage) as a term of its own, and choose its reference with data.reference."),
    "relevel": "Write factor(stage), and choose its reference with data.reference.",
    **dict.fromkeys(("ns", "bs", "pspline"), "Write a natural spline as rcs(x, 4), or as rcs(x, knots=[0, 1, 9])."),
    **dict.fromkeys(("poly", "pol"), "Write a polynomial as x + x^2."),
    "cluster": "Name the column that groups the rows with data.id.",
    "Surv": "Write only what follows the ~, and name the outcome with data.time and data.event.",
}


@dataclass(frozen=True)
class Effect:
    """An effect is one covariate as a formula names it: as it is, transformed by `steps`, or as a spline of that."""

    column: str
    label: str
    steps: tuple[Step, ...] = ()
    knots: int | tuple[float, ...] | None = None  # how many, or where


Product = tuple[Effect, ...]  # one term of a formula: a main effect, or an interaction of several


class _Node(NamedTuple):
    kind: str  # number, name, dot, call, list, group, or an operator
    text: str
    parts: tuple["_Node", ...] = ()


def parse_formula(text: str, columns: Sequence[str] = ()) -> list[Product]:
    """Return the formula's terms, with the main effects first. A dot stands for the `columns` that have none yet."""
    tree = _Parser(text.strip().removeprefix("~")).whole()
    named = {term[0].column for term in _terms(tree, []) if len(term) == 1 and not _is_higher_power(term[0])}
    others: list[Product] = [(Effect(name, name),) for name in columns if name not in named]
    return sorted(_terms(tree, others), key=len)


def categories(text: str) -> list[str]:
    """Return the columns that the formula writes as categories, as in `factor(stage)`."""

    def within(node: _Node) -> Iterator[str]:
        if _is_factor(node):
            yield node.parts[1].text
        for part in node.parts:
            yield from within(part)

    return list(dict.fromkeys(within(_Parser(text.strip().removeprefix("~")).whole())))


def quoted(name: str) -> str | None:
    """Return a column's name as a formula must write it, or None if it holds every kind of quote."""
    if name.isidentifier():
        return name
    return next((f"{quote}{name}{quote}" for quote in "`\"'" if name and quote not in name), None)


def _refusal(cause: str, cure: str = f"An example is {EXAMPLE}.") -> InputError:
    return InputError(f"model.formula {cause}.\n{cure}")


class _Parser:
    """Reads a formula into a tree, by the precedence of its operators."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.position = text, list(TOKEN.finditer(text)), 0

    def whole(self) -> _Node:
        if "~" in (token["symbol"] for token in self.tokens):
            raise _refusal("has an outcome", INSTEAD["Surv"])
        tree = self._expression()
        if self.position < len(self.tokens):
            raise self._unexpected()
        return tree

    def _expression(self, weakest: int = 1) -> _Node:
        first = self.position
        left = self._node("sign", first, self._expression(PRECEDENCE_OF_SIGN)) if self._takes("-") else self._atom()
        while PRECEDENCE.get(operator := self._symbol(), 0) >= weakest:
            self.position += 1
            right = self._expression(PRECEDENCE[operator] + (operator != "^"))
            # A long sum is one node, so that the tree stays shallow.
            parts = left.parts if left.kind == operator == "+" else (left,)
            left = self._node(operator, first, *parts, right)
        return left

    def _atom(self) -> _Node:
        first = self.position
        if self._takes("("):
            inner = self._expression()
            self._expect(")")
            return self._node("group", first, inner)
        if self._takes("["):
            return self._node("list", first, *self._arguments("]"))
        if first == len(self.tokens) or self._symbol():
            raise self._unexpected()
        token = self.tokens[first]
        self.position += 1
        if token["number"]:
            return _Node("number", token["number"])
        if token["quoted"]:
            return _Node("name", token["quoted"][1:-1])
        name = _Node("dot" if token["name"] == "." else "name", token["name"])
        if not self._takes("("):
            return name
        arguments = self._arguments(")")
        return (
            self._node("list", first, *arguments) if name.text == "c" else self._node("call", first, name, *arguments)
        )

    def _arguments(self, closing: str) -> list[_Node]:
        arguments = []
        while True:
            first, argument = self.position, self._expression()
            if argument.text in ("knots", "parms") and self._takes("="):
                argument = self._node("knots", first, self._expression())
            arguments.append(argument)
            if not self._takes(","):
                self._expect(closing)
                return arguments

    def _symbol(self) -> str:
        symbol = self.tokens[self.position]["symbol"] if self.position < len(self.tokens) else None
        return "^" if symbol == "**" else symbol or ""

    def _takes(self, symbol: str) -> bool:
        is_next = self._symbol() == symbol
        self.position += is_next
        return is_next

    def _expect(self, symbol: str) -> None:
        if not self._takes(symbol):
            raise self._unexpected()

    def _node(self, kind: str, first: int, *parts: _Node) -> _Node:
        return _Node(kind, self.text[self.tokens[first].start() : self.tokens[self.position - 1].end()].strip(), parts)

    def _unexpected(self) -> InputError:
        if self.position == len(self.tokens):
            return _refusal(f'"{self.text}" ends too soon')
        rest = self.text[self.tokens[self.position].start() :].strip()
        cure = f"An example is {EXAMPLE}. Put a name that has spaces or symbols in quotes or backticks."
        if rest.startswith("=") and self.tokens[self.position - 1]["name"] in ("levels", "labels", "ref", "reference"):
            cure = INSTEAD["relevel"]
        return _refusal(f'cannot be read from "{rest}"', cure)


def _terms(node: _Node, others: list[Product]) -> list[Product]:
    """Expand the operators as R does. `others` are the terms that a dot stands for."""
    if node.kind == "dot":
        return others
    if node.kind == "group":
        return _terms(node.parts[0], others)
    if node.kind == "+":
        return _distinct(term for part in node.parts for term in _terms(part, others))
    if node.kind in ("-", "*", ":"):
        left, right = (_terms(part, others) for part in node.parts)
        if node.kind == "-":
            return [term for term in left if set(term) not in map(set, right)]
        return _crossed(left, right) if node.kind == ":" else _distinct([*left, *right, *_crossed(left, right)])
    if node.kind == "^" and node.parts[0].kind in ("group", "dot"):
        terms = crossed = _terms(node.parts[0], others)
        for _ in range(min(int(_number(node.parts[1])), len(terms)) - 1):
            crossed = _distinct([*crossed, *_crossed(crossed, terms)])
        return crossed
    if node.kind in ("name", "call", "^"):
        return [(_effect(node),)]
    raise _refusal(f'has "{node.text}" as a term', "Put arithmetic inside I(), as in I(age / 10) or I((age - 50)^2).")


def _crossed(left: list[Product], right: list[Product]) -> list[Product]:
    if len(left) * len(right) > MAX_TERMS:
        raise _refusal(f"has more than {MAX_TERMS:,} interactions", "Name the ones that you need.")
    return _distinct(tuple(dict.fromkeys(first + second)) for first, second in product(left, right))


def _distinct(terms: Iterable[Product]) -> list[Product]:
    found: dict[frozenset[Effect], Product] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return list(found.values())


def _is_factor(node: _Node) -> bool:
    return node.kind == "call" and node.parts[0].text in FACTORS and [each.kind for each in node.parts[1:]] == ["name"]


def _effect(node: _Node) -> Effect:
    if _is_factor(node):
        return _transformed(node.parts[1])
    if node.kind != "call" or node.parts[0].text != "rcs":
        return _transformed(node)
    _, inner, *settings = node.parts
    if len(settings) > 1:
        raise _refusal(f"has too many arguments in {node.text}", INSTEAD["ns"])
    return replace(_transformed(inner), knots=_knots(settings[0], node.text) if settings else DEFAULT_KNOTS)


def _knots(node: _Node, spline: str) -> int | tuple[float, ...]:
    if node.kind == "knots":
        node = node.parts[0]
    if node.kind == "list":
        knots = sorted(map(_number, node.parts))
        if len(set(knots)) == len(knots) >= FEWEST_KNOTS:
            return tuple(knots)
        raise _refusal(f"needs at least {FEWEST_KNOTS} knots in {spline}, all different", "List the outer knots too.")
    if _number(node) not in range(FEWEST_KNOTS, MOST_KNOTS + 1):
        raise _refusal(f"needs from {FEWEST_KNOTS} to {MOST_KNOTS} knots in {spline}", INSTEAD["ns"])
    return int(_number(node))


def _transformed(node: _Node) -> Effect:
    """Return an arithmetic expression in one covariate as a chain of steps."""
    if node.kind == "name":
        return Effect(node.text, node.text)
    inner, steps = _outermost_steps(node)
    effect = _transformed(inner)
    return Effect(effect.column, node.text, (*effect.steps, *steps))


def _outermost_steps(node: _Node) -> tuple[_Node, Sequence[Step]]:
    """Return the part of an expression that holds the covariate, and what is done to that part."""
    negate = Step(operation="multiply", operand=-1)
    if node.kind in ("group", "sign"):
        return node.parts[0], [negate] if node.kind == "sign" else []
    operator, parts = (node.parts[0].text, node.parts[1:]) if node.kind == "call" else (node.kind, node.parts)
    if node.kind == "call" and operator not in (*FUNCTIONS, "pmin", "pmax"):
        cure = f"The functions are {', '.join(FUNCTIONS)}, pmin and pmax, and rcs around any of them."
        raise _refusal(f"cannot use {operator}() there", INSTEAD.get(operator, cure))
    if operator in FUNCTIONS and len(parts) == 1:
        return parts[0], FUNCTIONS[operator]
    variable = [part for part in parts if _has_name(part)]
    if len(variable) == 1 and len(parts) == 2:
        is_first = variable[0] is parts[0]
        number = _number(parts[is_first])
        add, multiply = Step(operation="add", operand=number), Step(operation="multiply", operand=number)
        steps = {
            "+": [add],
            "*": [multiply],
            "pmin": [Step(operation="min", operand=number)],
            "pmax": [Step(operation="max", operand=number)],
        }
        if not is_first:
            steps |= {"-": [negate, add], "/": [Step(operation="power", operand=-1), multiply]}
        elif number:
            steps |= {
                "-": [Step(operation="add", operand=-number)],
                "/": [Step(operation="multiply", operand=1 / number)],
                "^": [Step(operation="power", operand=number)],
            }
        if operator in steps:
            return variable[0], steps[operator]
    cure = "A transformation takes one covariate, as in log(pgr + 1). Compute anything else as a column of the table."
    raise _refusal(f'cannot compute "{node.text}"', cure)


def _has_name(node: _Node) -> bool:
    return node.kind == "name" or any(map(_has_name, node.parts))


def _number(node: _Node) -> float:
    if node.kind in ("group", "sign"):
        return _number(node.parts[0]) * (-1 if node.kind == "sign" else 1)
    if node.kind == "/" and _number(node.parts[1]):
        return _number(node.parts[0]) / _number(node.parts[1])
    if node.kind != "number" or math.isinf(float(node.text)):
        raise _refusal(f'has "{node.text}" where a number belongs')
    return float(node.text)


def _is_higher_power(effect: Effect) -> bool:
    """Return whether the effect is a square or the like, which is added to the covariate and does not replace it."""
    return any(step.operation == "power" and step.operand >= 2 for step in effect.steps)
