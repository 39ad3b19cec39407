"""Which tool wrote a suite, and so what two cases with one name mean."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

_SCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_BROWSERS = ("chromium", "firefox", "webkit")
# pytest's suite can be renamed, and only since pytest 8.3 does the root have a name.
_PYTEST_ATTRIBUTES = [
    "name",
    "errors",
    "failures",
    "skipped",
    "tests",
    "time",
    "timestamp",
    "hostname",
]


class Dialect(enum.Enum):
    PYTEST = enum.auto()
    PLAYWRIGHT = enum.auto()
    JEST = enum.auto()  # and vitest
    MOCHA = enum.auto()  # and RSpec: titles are free text
    NODE = enum.auto()
    OTHER = enum.auto()


class Origin(NamedTuple):
    """Cases from two origins are never the same test."""

    suite: str
    host: str
    file: str
    parents: str  # the suites around `suite`
    dialect: Dialect
    # The suite is one class or package, as in Gradle, Surefire and Go, where names are unique.
    names_are_unique: bool


def dialect_of(suites: Sequence[Element]) -> Dialect:
    root, suite = suites[0], suites[-1]
    title, name = root.get("name", "").lower(), suite.get("name", "")
    if name == "pytest" or title == "pytest tests":
        return Dialect.PYTEST
    if title in ("jest tests", "vitest tests"):
        return Dialect.JEST
    if "mocha" in title.split() or name in ("Mocha Tests", "rspec"):
        return Dialect.MOCHA
    if suite.get("hostname") in _BROWSERS:
        return Dialect.PLAYWRIGHT
    if _SCRIPT.search(name):
        return Dialect.PLAYWRIGHT if "id" in root.attrib else Dialect.JEST
    if root is not suite and not title and list(suite.attrib) == _PYTEST_ATTRIBUTES:
        return Dialect.PYTEST
    return Dialect.OTHER


def is_nodes(suites: Sequence[Element], classname: str) -> bool:
    """Node's runner gives every case one class, and may put a case straight into its bare root."""
    root, suite = suites[0], suites[-1]
    return classname == "test" and not root.attrib and (suite is root or "disabled" in suite.attrib)
