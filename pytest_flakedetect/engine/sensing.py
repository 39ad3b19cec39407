"""See which factors some code touches, by profiling it: that patches nothing."""

from __future__ import annotations

import contextlib
import cProfile
import dis
import functools
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from types import CodeType
from typing import Any

from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.sites import Sites, is_machinery
from pytest_flakedetect.paths import is_standard

_TASK_STEP = "_contextvars.Context.run"
_DOCTEST = "<doctest "
_BUILT_IN = re.compile(r"<method '(\w+)' of '([\w.]+)' objects>|<built-in method ([\w.]+)>")


@functools.cache
def _name(code: CodeType | str) -> str:
    """Such as "time.time", "datetime.datetime.timestamp", "threading.start", or just "now".

    Of a function outside the standard library, it is a dot and the name.
    """
    if isinstance(code, CodeType):
        file = code.co_filename
        module = re.sub(r"<frozen |>|\.py$", "", os.path.basename(file)) * is_standard(file)
        return f"{module}.{code.co_name}"
    match = _BUILT_IN.match(code)
    return "" if match is None else match[3] or f"{match[2]}.{match[1]}"


@functools.cache
def _touched(code: CodeType | str) -> list[str]:
    name = _name(code)
    return [
        f.name for f in FACTORS.values() if name and f.watches and re.fullmatch(f.watches, name)
    ]


@functools.cache
def _touched_within(code: CodeType) -> list[str]:
    return [name for name, factor in FACTORS.items() if factor.is_touched_by(code)]


@functools.cache
def _is_followed(code: CodeType | str) -> bool:
    return isinstance(code, CodeType) and not is_machinery(code.co_filename)


class Sensor:
    """Other threads are not seen before Python 3.12."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._profile = cProfile.Profile()
        self.steps = 0  # the calls that the last `take` covered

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
        self.steps = sum(entry.callcount for entry in entries)
        callees = {id(entry.code): entry.calls or () for entry in entries}
        calls: dict[str, Counter[str]] = defaultdict(Counter)
        direct: dict[str, Counter[str]] = defaultdict(Counter)
        lines: dict[str, dict[str, None]] = defaultdict(dict)
        # Each function to look into, with the project's function and the call that led to it.
        waiting: deque[Any] = deque((e.code, e.code, None) for e in entries if self._is_own(e.code))
        # An event loop runs its tasks through this, and not from the line that made them.
        waiting += ((e.code, None, None) for e in entries if _name(e.code) == _TASK_STEP)
        seen = {id(code) for code, _, _ in waiting}
        while waiting:
            code, own, first_call = waiting.popleft()
            for factor in _touched_within(code) if code is own else ():
                calls[factor][_name(code)] += 1
            is_near = code is own or bool(
                own and code is first_call and not is_standard(code.co_filename)
            )
            for call in callees.get(id(code), ()):
                for factor in _touched(call.code):
                    calls[factor][_name(call.code)] += call.callcount
                    direct[factor][_name(call.code)] += call.callcount * is_near
                    lines[factor][own and self._line(own, first_call or call.code)] = None
                if id(call.code) not in seen and _is_followed(call.code):
                    seen.add(id(call.code))
                    waiting.append((call.code, own, first_call or call.code))
        return {
            name: Contact(dict(calls[name]), sorted(filter(None, lines[name])), dict(+direct[name]))
            for name in calls
        }

    def _is_own(self, code: CodeType | str) -> bool:
        file = code.co_filename if isinstance(code, CodeType) else ""
        return self._sites.is_own(file) or file.startswith(_DOCTEST)

    def _line(self, caller: CodeType, callee: CodeType | str) -> str:
        name = callee.co_name if isinstance(callee, CodeType) else _name(callee).rpartition(".")[2]
        line = not caller.co_filename.startswith(_DOCTEST) and _line_naming(caller, name)
        return self._sites.name(caller.co_filename, line) if line else ""


@functools.cache
def _line_naming(code: CodeType, name: str) -> int | None:
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code) if name in code.co_names else ():
        line = starts.get(instruction.offset, line)
        if instruction.opname.startswith("LOAD_") and instruction.argval == name:
            return line
    return None
