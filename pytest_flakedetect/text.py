"""Make users' text safe to print, and put numbers and lists into words."""

from __future__ import annotations

import re
from collections.abc import Sequence

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# What CI systems would obey in a log: GitHub's at the start of a line, Azure's anywhere.
_LOG_COMMANDS = re.compile(r"(?m)^(\s*):(?=:)|(#)(?=#(?:vso)?\[)")


def printable(text: str) -> str:
    """Text without control characters, except line breaks and tabs."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def inert(text: str) -> str:
    """Printable text that no CI system takes for a command."""
    return _LOG_COMMANDS.sub(lambda match: f"{match[0]} ", printable(text))


def one_line(text: str, limit: int = 300) -> str:
    line = printable(text).replace("\n", "\\n")
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def inert_line(text: str) -> str:
    """One whole line, on which neither a terminal nor a CI system acts."""
    return inert("".join(char if char.isprintable() else repr(char)[1:-1] for char in text))


def is_typeable(text: str) -> bool:
    """Whether it can stand in a printed command: short, and printed just as it is."""
    return len(text) < 1_000 and inert_line(text) == text


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 3) -> str:
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit} more" if len(names) > limit else shown


def listing(names: Sequence[str], limit: int = 10) -> str:
    """Indented lines, to follow a colon."""
    more = [f"and {len(names) - limit} more"] if names[limit:] else []
    return "".join(f"\n  {line}" for line in [*names[:limit], *more])


def duration(seconds: float) -> str:
    whole = max(1, round(seconds))
    return f"{whole}s" if whole < 120 else f"{round(whole / 60)}m"
