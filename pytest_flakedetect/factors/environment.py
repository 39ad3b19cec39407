"""What differs between a laptop and CI: the terminal, the locale, the default encoding, and `CI`.

A value is NAME=VALUE. An empty VALUE unsets the variable. The NAME "encoding" is no variable: it
stands for the encoding in which files are opened when none is given.
"""

from __future__ import annotations

import io
import locale
import os
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Target, Words, named
from pytest_flakedetect.factors.setting import AtSites, Setting, Tracing
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.stand_ins import put_in_place_of

ENCODING = "encoding"
_WIDTH = frozenset({"COLUMNS", "shutil.get_terminal_size"})
_COLOUR = frozenset({"FORCE_COLOR", "NO_COLOR", "_colorize.can_colorize"})
_LOCALE = frozenset({"LANG", "LC_ALL", "locale.setlocale", "locale.getdefaultlocale"})
_ASKS_FOR_A_TERMINAL = frozenset(
    {"os.isatty", ".isatty", "TextIOWrapper.isatty", "StringIO.isatty"}
)
_VARIABLES = ("COLUMNS", "FORCE_COLOR", "NO_COLOR", "CI", "LANG", "LC_ALL")
_OPENS_TEXT = {"open", "read_text", "write_text"}
_NAMES_AN_ENCODING = {"encoding", "utf-8", "utf8", "UTF-8", "rb", "wb", "ab"}
_READS_A_VARIABLE = type(os.environ).__getitem__.__code__


def _constants(constants: tuple[Any, ...]) -> Iterator[str]:
    """A call's keywords are among them, in a tuple."""
    for each in constants:
        if isinstance(each, tuple):
            yield from _constants(each)
        elif isinstance(each, str):
            yield each


def _now(name: str) -> str:
    if name == ENCODING:
        return locale.getpreferredencoding(do_setlocale=False).lower()
    return os.environ.get(name, "")


def _is_installed(name: str) -> bool:
    before = locale.setlocale(locale.LC_MONETARY)
    try:
        return bool(locale.setlocale(locale.LC_MONETARY, name))
    except locale.Error:
        return False
    finally:
        locale.setlocale(locale.LC_MONETARY, before)


class Environment(Factor):
    name = "environment"
    words = Words(
        noun="environment setting",
        verb="depends on it",
        advice="have the test set the variable, or give the code its width, locale or encoding",
    )
    watches = (
        named("locale", "setlocale getdefaultlocale")
        | {"shutil.get_terminal_size", "_colorize.can_colorize"}
        | _ASKS_FOR_A_TERMINAL
    )

    def touches_in(self, code: CodeType) -> Sequence[str]:
        words = set(_constants(code.co_consts))
        touched = [name for name in _VARIABLES if name in words]
        if not _OPENS_TEXT.isdisjoint(code.co_names) and words.isdisjoint(_NAMES_AN_ENCODING):
            touched.append(ENCODING)
        return touched

    def touches_in_library(self, code: CodeType) -> Sequence[str]:
        """How a library opens its own files is not the test's business."""
        return [name for name in self.touches_in(code) if name != ENCODING]

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        touched, values = contact.calls.keys(), []
        if touched & _WIDTH:
            values += ["COLUMNS=40", "COLUMNS=200"]
        if touched & (_COLOUR | _ASKS_FOR_A_TERMINAL):
            values.append("FORCE_COLOR=1")
        if "NO_COLOR" in touched:
            values.append("NO_COLOR=1")
        if "CI" in touched:
            values.append("CI=" if _now("CI") else "CI=true")
        if touched & _LOCALE:
            names = filter(_is_installed, ("C", "en_US.UTF-8", "de_DE.UTF-8"))
            values += [f"LC_ALL={name}" for name in names]
        if ENCODING in touched:
            values += [f"{ENCODING}=cp1252", f"{ENCODING}=utf-8"]
        new = [value for value in values if [value] != self.controls(value)]
        return new if target.has_passed else []

    def controls(self, value: str) -> Sequence[str]:
        name = value.partition("=")[0]
        return [f"{name}={_now(name)}"]

    def neighbours(self, value: str) -> Sequence[str]:
        widths = (30, 60, 100, 200) if value.startswith("COLUMNS=") else ()
        return [f"COLUMNS={width}" for width in widths]

    def check(self, value: str) -> None:
        name, has_value, given = value.partition("=")
        if not has_value or name not in (*_VARIABLES, ENCODING):
            names = ", ".join((*_VARIABLES, ENCODING))
            raise ValueError(f"give NAME=VALUE, where NAME is one of {names}")
        try:
            if name == ENCODING:
                "".encode(given)
        except LookupError:
            raise ValueError("give an encoding, such as cp1252") from None

    def needs(self, value: str) -> Needs:
        # Code may deploy or clean up only in CI, and a false encoding would garble a real file.
        return Needs(guard=value.partition("=")[0] in ("CI", ENCODING))

    def setting(self, value: str, sites: Sites) -> Setting:
        name, _, given = value.partition("=")
        return DefaultEncoding(given, sites) if name == ENCODING else Variable(name, given, sites)

    def describe(self, value: str) -> str:
        name, _, given = value.partition("=")
        if name == ENCODING:
            system = ", as on Windows" if given == "cp1252" else ""
            return f"fails where files are opened as {given} by default{system}"
        return f"fails with {value}" if given else f"fails where {name} is not set"


class Variable(Tracing):
    """It is set once, so a test or a project that sets it for itself wins."""

    def __init__(self, name: str, value: str, sites: Sites) -> None:
        super().__init__(value, sites)
        self._name = name
        if value:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)

    def follow(self, frame: FrameType, event: str, arg: Any) -> None:
        is_read = event == "call" and frame.f_code is _READS_A_VARIABLE
        if is_read and frame.f_locals["key"] == self._name:
            self.acts_at(self.sites.of(frame))


class DefaultEncoding(AtSites):
    """Only for what the project's own lines open. A library's files are not its business."""

    def __init__(self, value: str, sites: Sites) -> None:
        super().__init__(value, sites)
        self._open, self._text_encoding = io.open, io.text_encoding
        put_in_place_of(io.open, self.open)
        put_in_place_of(io.text_encoding, self.text_encoding)  # pathlib asks it

    def _acts_for(self, frame: FrameType | None) -> bool:
        is_own = frame is not None and self.sites.is_own(frame.f_code.co_filename)
        return is_own and self.acts_at(self.sites.of(frame))

    def open(
        self,
        file: Any,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        *more: Any,
        **named: Any,
    ) -> Any:
        if encoding is None and "b" not in mode and self._acts_for(sys._getframe().f_back):
            encoding = self.value
        return self._open(file, mode, buffering, encoding, *more, **named)

    def text_encoding(self, encoding: str | None, stacklevel: int = 2, /) -> str:
        asker = sys._getframe(1)
        if encoding is None and self._acts_for(asker.f_back):
            return self.value
        return self._text_encoding(encoding, stacklevel + 1)


FACTOR = Environment()
