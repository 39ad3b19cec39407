"""A quarantine marker's arguments, read once for both a pytest run and the source scan."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any

from pytest_flakedetect.model import Excuse
from pytest_flakedetect.paths import relative_path

TEXT_FIELDS = ("reason", "owner", "issue", "case", "test")
KEYWORDS = ("until", "raises", "match", "run", "condition", *TEXT_FIELDS)
_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}

# Stands for an argument whose value only running the code can tell.
COMPUTED = object()


@dataclass(frozen=True)
class Quarantine:
    """The terms under which a test is excused."""

    until: date
    reason: str | None
    owner: str | None
    issue: str | None
    run: bool
    path: str
    line: int
    excuse: Excuse


@dataclass(frozen=True)
class Marker:
    """One marker as written, valid or not."""

    path: str  # from the rootdir, with forward slashes
    line: int
    column: int | None = None  # None where the marker was not found and the line is the test's
    tests: tuple[str, ...] = ()
    until: date | None = None
    reason: str | None = None
    owner: str | None = None
    issue: str | None = None
    case: str | None = None
    test: str | None = None
    raises: tuple[str, ...] = ()  # the names of exception classes
    match: str | None = None
    run: bool = True
    conditional: bool = False
    date_error: str | None = None
    error: str | None = None  # any mistake other than the date
    computed: tuple[str, ...] = ()  # the arguments that the source scan could not read
    matches_nothing: bool = False  # `case` or `test` names no collected test

    @property
    def place(self) -> tuple[str, int, int | None]:
        return (self.path, self.line, self.column)

    def seen_from(self, root: Path, other: Path) -> Marker:
        """With paths that start at `other`, where they now start at `root`."""

        def moved(address: str) -> str:
            file, colons, names = address.partition("::")
            return relative_path(root / file, other).replace(os.sep, "/") + colons + names

        if root == other:
            return self
        return dataclasses.replace(self, path=moved(self.path), tests=tuple(map(moved, self.tests)))

    def terms(self) -> Quarantine | None:
        if self.until is None:
            return None
        texts, excuse = (self.reason, self.owner, self.issue), Excuse(self.raises, self.match)
        return Quarantine(self.until, *texts, self.run, self.path, self.line, excuse)

    def could_be(self, other: Marker) -> bool:
        """Whether every argument that is known here has the same value there."""
        return all(
            name in self.computed or getattr(self, name) == getattr(other, name)
            for name in ("until", "run", *TEXT_FIELDS)
        )

    def selects(self, name: str, case: str | None) -> bool:
        """Whether `test=` and `case=` let through the test with this name inside its file."""
        named = self.test is None or f"{name}::".startswith(f"{self.test}::")
        return named and self.case in (None, case)

    def to_plain(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"until": self.until and self.until.isoformat()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Marker:
        rich = {
            "until": plain["until"] and date.fromisoformat(plain["until"]),
            "tests": tuple(plain["tests"]),
            "raises": tuple(plain["raises"]),
            "computed": tuple(plain["computed"]),
        }
        return cls(**{**plain, **rich})


def split_id(test: str) -> tuple[str, str, str | None]:
    """A node id's file, name inside the file, and parameter case."""
    path, _, rest = test.partition("::")
    name, bracket, case = rest.partition("[")
    return (path, name, case[:-1]) if bracket and case.endswith("]") else (path, rest, None)


def join_id(path: str, name: str, case: str | None) -> str:
    return path + (f"::{name}" if name else "") + ("" if case is None else f"[{case}]")


def parse_date(value: object) -> date:
    """The UTC day that a string, date or datetime names. Raises ValueError."""
    if isinstance(value, datetime):
        value = value.astimezone(timezone.utc) if value.tzinfo else value
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    # From Python 3.11 on, `fromisoformat` alone would take forms that 3.10 refuses.
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value, re.ASCII):
        return date.fromisoformat(value)
    raise ValueError(value)


def exception_names(raises: object) -> tuple[str, ...]:
    """Of classes, or of their names, which need no import. Raises ValueError."""
    if raises is None:
        return ()
    names = [
        _exception_name(one) for one in (raises if isinstance(raises, tuple | list) else [raises])
    ]
    if not names or not all(name.isidentifier() for name in names):
        raise ValueError(
            f"raises={raises!r}. Give an exception class or its name, or a tuple of them"
        )
    return tuple(names)


def _exception_name(given: object) -> str:
    if isinstance(given, type) and issubclass(given, BaseException):
        return given.__name__
    return given.rpartition(".")[2] if isinstance(given, str) else ""


def pattern_text(match: object) -> str | None:
    """A regular expression as text, which can pass between processes. Raises ValueError."""
    if isinstance(match, re.Pattern) and isinstance(match.pattern, str):
        flags = "".join(letter for letter, flag in _FLAGS.items() if match.flags & flag)
        return f"(?{flags}){match.pattern}" if flags else match.pattern
    if match is None:
        return None
    if not isinstance(match, str):
        raise ValueError(f"match={match!r}. Give a regular expression, as text")
    try:
        re.compile(match)
    except re.error as error:
        raise ValueError(f"match={match!r}, which is no regular expression: {error}") from None
    return match


def read_marker(args: Sequence[object], kwargs: Mapping[str, object], path: str) -> Marker:
    """Interpret a marker's arguments. The caller fills in its line and tests."""
    given = {"until": args[0], **kwargs} if args else dict(kwargs)
    known = {name: value for name, value in given.items() if value is not COMPUTED}
    texts: dict[str, Any] = {
        name: str(known[name]) for name in TEXT_FIELDS if known.get(name) is not None
    }
    until = date_error = None
    if given.get("until") is None:
        date_error = 'has no date. Add until="YYYY-MM-DD"'
    elif "until" in known:
        try:
            until = parse_date(known["until"])
        except ValueError:
            date_error = f'until={known["until"]!r} is not a date. Write it as "YYYY-MM-DD"'
    error = _mistake(args, kwargs, known)
    try:
        excuse = Excuse(exception_names(known.get("raises")), pattern_text(known.get("match")))
    except ValueError as problem:
        excuse, error = Excuse(), error or f"has {problem}"
    return Marker(
        path,
        line=1,
        until=until,
        run=known.get("run") is not False,
        conditional="condition" in given,
        date_error=date_error,
        error=error,
        raises=excuse.raises,
        match=excuse.match,
        computed=tuple(name for name in given if name not in known),
        **texts,
    )


def _mistake(
    args: Sequence[object], kwargs: Mapping[str, object], known: Mapping[str, object]
) -> str | None:
    if unknown := [name for name in kwargs if name not in KEYWORDS]:
        return f"has the unknown argument {unknown[0]}=. Use {', '.join(KEYWORDS)}"
    if len(args) > ("until" not in kwargs):
        return 'has an argument without a name. Name it, as in reason="..."'
    if not isinstance(known.get("run", True), bool):
        return f"has run={known['run']!r}. Give True or False"
    return None
