"""Parses the `//@` directives at the top of a case. README.md describes the language."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

GROUPS = ("core", "exact", "survive", "crash")
COMPILED = ("gcc-pg", "gcc-finstrument", "clang-finstrument", "clang-xray")
PATCHED = ("gcc-patch", "clang-patch")
CONFIGS = COMPILED + PATCHED
PART_KINDS = ("traced", "untraced", "library", "plugin")
SUPERVISED_TRACE = "last.raw"
# Expectation keyword -> (fewest, most) arguments.
CHECKS = {
    "thread": (1, 2),
    "threads": (1, 1),
    "count": (2, 2),
    "time": (2, 2),
    "order": (2, 2),
    "note": (2, math.inf),
    "only": (1, math.inf),
    "event": (1, math.inf),
}


@dataclass(frozen=True)
class Range:
    """An inclusive range, written `N`, `LOW..HIGH` or `LOW..`."""

    low: int
    high: float

    @staticmethod
    def parse(text: str) -> Range:
        low, dots, high = text.partition("..")
        if not dots:
            return Range(int(low), int(low))
        return Range(int(low), int(high) if high else math.inf)

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        if self.low == self.high:
            return str(self.low)
        return f"{self.low}..{'' if self.high == math.inf else self.high}"


ONCE = Range(1, 1)


@dataclass
class Pattern:
    """One line of an expected tree, with the lines indented under it."""

    name: str
    repeat: Range
    children: list[Pattern] = field(default_factory=list)


@dataclass
class Check:
    keyword: str
    args: list[str]
    tree: list[Pattern] = field(default_factory=list)


@dataclass
class Section:
    """The checks that apply to every trace file matching `files`."""

    files: str
    sample: int | None = None
    checks: list[Check] = field(default_factory=list)


@dataclass
class Case:
    source: Path
    group: str = ""
    configs: list[str] = field(default_factory=lambda: list(CONFIGS))
    flags: list[str] = field(default_factory=list)
    link: str | None = None
    parts: list[tuple[str, Path]] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    supervised: bool = False
    exit_code: int = 0
    stderr: list[str] | None = None
    hide: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.source.stem


def repeat_of(words: list[str]) -> Range:
    """Reads the optional `xRANGE` that follows a name."""
    if len(words) == 1:
        return ONCE
    if len(words) != 2 or not words[1].startswith("x"):
        raise ValueError("expected NAME or NAME xRANGE")
    return Range.parse(words[1][1:])


def add_tree_line(case: Case, text: str) -> None:
    check = case.sections[-1].checks[-1]
    indent = len(text) - len(text.lstrip())
    if check.keyword != "thread" or indent % 2:
        raise ValueError("tree lines follow `thread` and are indented in steps of two")
    siblings = check.tree
    for _ in range(indent // 2 - 1):
        siblings = siblings[-1].children
    words = text.split()
    siblings.append(Pattern(words[0], repeat_of(words)))


def add_directive(case: Case, keyword: str, args: list[str]) -> None:
    if keyword == "group" and args[0] in GROUPS:
        case.group = args[0]
    elif keyword == "configs" and args and set(args) <= set(CONFIGS):
        case.configs = args
    elif keyword == "compiled":
        case.configs = [config for config in case.configs if config in COMPILED]
    elif keyword == "except" and args and args[0] in CONFIGS:
        case.configs = [config for config in case.configs if config != args[0]]
    elif keyword == "flags":
        case.flags += args
    elif keyword == "link":
        case.link = args[0]
    elif keyword in PART_KINDS:
        case.parts += [(keyword, case.source.parent / arg) for arg in args]
    elif keyword == "env":
        for name, value in (arg.split("=", 1) for arg in args):
            case.env[name] = value
    elif keyword == "supervised":
        case.supervised = True
    elif keyword == "exit":
        case.exit_code = int(args[0])
    elif keyword == "stderr":
        case.stderr = (case.stderr or []) + ([" ".join(args)] if args else [])
    elif keyword == "hide":
        case.hide += args
    elif keyword == "trace":
        case.sections.append(Section(args[0], int(args[1]) if args[1:] else None))
    elif keyword in CHECKS and CHECKS[keyword][0] <= len(args) <= CHECKS[keyword][1]:
        if keyword == "thread":  # report a bad number now, with its line
            repeat_of(args)
        elif keyword in ("threads", "count", "time"):
            Range.parse(args[-1])
        if not case.sections:
            case.sections.append(Section(SUPERVISED_TRACE if case.supervised else "funtrace.raw"))
        case.sections[-1].checks.append(Check(keyword, args))
    else:
        raise ValueError("unknown directive or wrong arguments")


def load(source: Path) -> Case:
    case = Case(source)
    for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
        if not line.startswith("//@ "):
            continue
        text = line[4:]
        try:
            if text.startswith(" "):
                add_tree_line(case, text)
            else:
                keyword, *args = text.split()
                add_directive(case, keyword, args)
        except (ValueError, IndexError) as error:
            raise ValueError(f"{source}:{number}: {error}") from None
    if not case.group:
        raise ValueError(f"{source}: no `group` directive")
    return case
