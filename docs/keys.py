"""Write keys.md from the YAML files of conf/ and their comments. Run it with `python docs/keys.py`.

The comments that open a file describe it. A comment beside a key, or on the lines just above it, describes that key.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import yaml

PAGE = Path(__file__).resolve().with_suffix(".md")
CONF = PAGE.parents[1] / "conf"
GROUPS = ("data", "split", "model", "loss", "optimizer", "select", "launcher", "experiment")
GLOBAL = "# @package _global_"  # such a file names each key's section itself
UNLISTED = ("defaults", "_target_", "dataset", "url", "file", "sha256")  # they say only which option a file is
INTRODUCTION = """\
# Keys

<!-- Written by docs/keys.py from the files of conf/. Edit their comments, and run it again. -->

This page lists every option and key with its default. [Configuration](configuration.md) says how to type them, and
`--cfg job` prints those that a command would use. A default of `???` means that you must give the key.
"""


@dataclass(frozen=True)
class Key:
    name: str
    default: str
    meaning: str


class File:
    """One YAML file, whose keys belong to the section `group`."""

    def __init__(self, name: str, group: str | None) -> None:
        text = (CONF / f"{name}.yaml").read_text(encoding="utf-8")
        self.name, self.group = name, group
        self.lines = text.splitlines()
        opening = [line for line in takewhile(lambda line: line.startswith("#"), self.lines) if line != GLOBAL]
        self.description = " ".join(line.removeprefix("# ") for line in opening)
        self.defaults = yaml.safe_load(text).get("defaults", [])
        self.keys = list(self._keys(yaml.compose(text), "" if group is None or GLOBAL in text else f"{group}."))

    def _keys(self, mapping: yaml.MappingNode, prefix: str) -> Iterator[Key]:
        for key, value in mapping.value:
            if key.value in UNLISTED:
                continue
            if isinstance(value, yaml.MappingNode) and not value.flow_style:
                yield from self._keys(value, f"{prefix}{key.value}.")
                continue
            line = self.lines[key.start_mark.line]
            if value.end_mark.line == key.start_mark.line:
                default = line[value.start_mark.column : value.end_mark.column]
                yield Key(prefix + key.value, f"`{default}`", self._comment(key, line[value.end_mark.column :]))
            else:
                yield Key(prefix + key.value, f"see [the file](../conf/{self.name}.yaml)", self._comment(key, ""))

    def _comment(self, key: yaml.Node, rest_of_line: str) -> str:
        earlier = self.lines[: key.start_mark.line]
        above = list(takewhile(lambda line: line.lstrip().startswith("#"), reversed(earlier)))
        comments = [rest_of_line, *(reversed(above) if len(above) < len(earlier) else [])]
        return ". ".join(each.strip().removeprefix("# ") for each in comments if each.strip())

    def bases(self) -> list[str]:
        """Return the names of the files that this one starts from, as in `adam` or `/kernel_model@_here_`."""
        entries = [entry.partition("@")[0] for entry in self.defaults if isinstance(entry, str) and entry != "_self_"]
        return [entry[1:] if entry.startswith("/") else f"{self.group}/{entry}" for entry in entries]

    def choices(self) -> dict[str, str | None]:
        """Return the option that this file chooses for each other group."""
        entries = [pair for entry in self.defaults if isinstance(entry, dict) for pair in entry.items()]
        return {group.removeprefix("override /").partition("@")[0]: option for group, option in entries}

    def summary(self) -> str:
        """Return the description, the files whose keys it has, and what it sets without describing it."""
        sentences = [as_text(self.description)]
        sentences += [f"It has the keys of {link(base)}." for base in self.bases()]
        settings = [f"`{group}={option}`" for group, option in self.choices().items()]
        settings += [f"`{key.name}={key.default[1:]}" for key in self.keys if not key.meaning]
        if settings:
            sentences.append(f"It sets {', '.join(settings)}.")
        return " ".join(sentences)

    def described(self) -> list[Key]:
        return [key for key in self.keys if key.meaning]


def title(name: str) -> str:
    return f"`{name.replace('/', '=')}`" if "/" in name else f"`{name}.yaml`"


def link(name: str) -> str:
    return f"[{title(name)}](#{re.sub(r'[`=.]', '', title(name))})"


def as_text(comment: str) -> str:
    """Keep Markdown from reading a comment's punctuation as markup, outside its backticks."""
    parts = comment.split("`")
    parts[::2] = [re.sub(r"([*|<]|(?<!\w)_)", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def table(headings: str, rows: list[str]) -> str:
    rule = "|---" * (headings.count("|") + 1) + "|"
    return "\n".join([f"| {headings} |", rule, *(f"| {row} |" for row in rows)]) + "\n"


def table_of_keys(keys: list[Key]) -> str:
    return table("Key | Default | Meaning", [f"`{key.name}` | {key.default} | {as_text(key.meaning)}" for key in keys])


def group_section(group: str) -> Iterator[str]:
    """Yield a table of the group's options, and then one of the keys of each option that has any of its own."""
    options = [File(f"{group}/{file.stem}", group) for file in sorted((CONF / group).glob("*.yaml"))]
    shared = sorted({base for option in options for base in option.bases() if "/" not in base})
    train, select = (File(f"command/{name}", None).choices()[group] for name in ("train", "select-architecture"))
    yield f"## `{group}`\n"
    if train:
        other = f", and `{select}` for `select-architecture`" if select != train else ""
        yield f"The default is `{train}`{other}.\n"
    rows = [f"{link(each.name) if each.described() else title(each.name)} | {each.summary()}" for each in options]
    yield table("Option | What it is", rows)
    for file in [*options, *(File(name, group) for name in shared)]:
        if file.described():
            yield f"### {title(file.name)}\n"
            if file.name in shared:
                yield f"{file.summary()}\n"
            yield table_of_keys(file.described())


def page() -> str:
    parts = [INTRODUCTION, *(part for group in GROUPS for part in group_section(group))]
    parts += ["## Keys of no group\n", table_of_keys(File("settings", None).keys)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
