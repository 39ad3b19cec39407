"""See which factors some code touches, by profiling it: that patches nothing."""

from __future__ import annotations

import contextlib
import cProfile
import dis
import functools
import os
import re
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# What these do for a test is not the test's own doing.
_NOT_THE_TESTS = re.compile(
    r"[/\\](_pytest|pluggy|pytest_\w+|xdist|coverage|hypothesis|logging|importlib|unittest)[/\\.]"
    r"|<frozen importlib|[/\\](tempfile|subprocess|linecache|traceback|warnings)\.py"
)
_BUILT_IN = re.compile(r"<method '(\w+)' of '([\w.]+)' objects>|<built-in method ([\w.]+)>")


@functools.cache
def _name(code: CodeType | str) -> str:
    """Such as "time.time", "datetime.datetime.timestamp", "threading.start", or just "now"."""
    if isinstance(code, CodeType):
        file = code.co_filename
        standard = file.startswith(_STANDARD_LIBRARY) and "site-packages" not in file
        return f"{os.path.basename(file)[:-3]}.{code.co_name}" if standard else ""
    match = _BUILT_IN.match(code)
    return "" if match is None else match[3] or f"{match[2]}.{match[1]}"


@functools.cache
def _touched(code: CodeType | str) -> list[str]:
    name = _name(code)
    return [
        f.name for f in FACTORS.values() if name and f.watches and re.fullmatch(f.watches, name)
    ]


@functools.cache
def _is_followed(code: CodeType | str) -> bool:
    return isinstance(code, CodeType) and not _NOT_THE_TESTS.search(code.co_filename)


class Sensor:
    """Other threads are not seen before Python 3.12."""

    def __init__(self, root: str) -> None:
        self._root = os.path.join(root, "")
        self._profile = cProfile.Profile()

    @contextlib.contextmanager
    def sensing(self) -> Iterator[None]:
        with contextlib.suppress(ValueError):  # another profiler is at work
            self._profile.enable()
        try:
            yield
        finally:
            self._profile.disable()

    def take(self) -> dict[str, Contact]:
        """What the project's code has reached since the last call, by factor."""
        entries: list[Any] = self._profile.getstats()
        self._profile.clear()
        callees = {id(entry.code): entry.calls or () for entry in entries}
        calls: dict[str, Counter[str]] = defaultdict(Counter)
        lines: dict[str, dict[str, None]] = defaultdict(dict)
        # Each function to look into, with the project's function and the call that led to it.
        waiting: list[Any] = [(e.code, e.code, None) for e in entries if self._is_own(e.code)]
        seen = {id(code) for code, _, _ in waiting}
        while waiting:
            code, own, first_call = waiting.pop()
            for call in callees.get(id(code), ()):
                for factor in _touched(call.code):
                    calls[factor][_name(call.code)] += call.callcount
                    lines[factor][self._line(own, first_call or call.code)] = None
                if id(call.code) not in seen and _is_followed(call.code):
                    seen.add(id(call.code))
                    waiting.append((call.code, own, first_call or call.code))
        return {
            name: Contact(dict(calls[name]), sorted(filter(None, lines[name]))) for name in calls
        }

    def _is_own(self, code: CodeType | str) -> bool:
        file = code.co_filename if isinstance(code, CodeType) else ""
        ours = f"{os.sep}pytest_flakedetect{os.sep}"
        return file.startswith(self._root) and "site-packages" not in file and ours not in file

    def _line(self, caller: CodeType, callee: CodeType | str) -> str:
        name = callee.co_name if isinstance(callee, CodeType) else _name(callee).rpartition(".")[2]
        file = caller.co_filename[len(self._root) :].replace(os.sep, "/")
        return f"{file}:{line}" if (line := _line_naming(caller, name)) else ""


@functools.cache
def _line_naming(code: CodeType, name: str) -> int | None:
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code) if name in code.co_names else ():
        line = starts.get(instruction.offset, line)
        if instruction.opname.startswith("LOAD_") and instruction.argval == name:
            return line
    return None
