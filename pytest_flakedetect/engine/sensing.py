"""See which factors some code touches, by profiling it: that patches nothing."""

from __future__ import annotations

import contextlib
import cProfile
import dis
import functools
import operator
import os
import re
import sys
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from threading import get_ident
from types import CodeType
from typing import Any

from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.sites import Sites, is_machinery
from pytest_flakedetect.paths import is_standard

_TASK_STEP = "Context.run"
_OWNERS = {
    "posix": "os",
    "nt": "os",
    "datetime.datetime": "",
    "datetime.date": "",
    "datetime.time": "datetime.time",
}
_DOCTEST = "<doctest "
_PROFILED_EVENTS = (
    *("PY_START", "PY_RESUME", "PY_THROW", "PY_RETURN", "PY_YIELD", "PY_UNWIND"),
    *("CALL", "C_RETURN", "C_RAISE"),
)
_BUILT_IN = re.compile(r"<method '(\w+)' of '([\w.]+)' objects>|<built-in method ([\w.]+)>")


@functools.cache
def _name(code: CodeType | str) -> str:
    """The name by which a factor watches a function. It is the same on every Python and system.

    In the standard library, it is "time.time" or "threading.start" by the module, or else
    "Cursor.execute" by a built-in class. A method of a date is just "now". Elsewhere: ".sleep".
    """
    if isinstance(code, CodeType):
        file = code.co_filename
        module = re.sub(r"<frozen |>|\.py$", "", os.path.basename(file))
        return f"{module}.{code.co_name}" if is_standard(file) else f".{code.co_name}"
    # Of a built-in function, the profiler keeps only a description.
    if (match := _BUILT_IN.match(code)) is None:
        return ""
    path, _, function = str(match[3] or f"{match[2]}.{match[1]}").rpartition(".")
    owner = _OWNERS.get(path, path.rpartition(".")[2])
    return f"{owner}.{function}" if owner else function


@functools.cache
def _touched(code: CodeType | str) -> list[str]:
    return [name for name, factor in FACTORS.items() if _name(code) in factor.watches]


@functools.cache
def _touched_within(code: CodeType) -> list[tuple[str, str]]:
    return [(name, how) for name, factor in FACTORS.items() for how in factor.touches_in(code)]


@functools.cache
def _touched_in_library(code: CodeType | str) -> list[tuple[str, str]]:
    if not isinstance(code, CodeType) or is_standard(code.co_filename):
        return []
    return [(name, how) for name, f in FACTORS.items() for how in f.touches_in_library(code)]


@functools.cache
def _is_followed(code: CodeType | str) -> bool:
    return isinstance(code, CodeType) and not is_machinery(code.co_filename)


class _CallbackOfThisThread(threading.local):
    """Calls a method of the current thread's profile. Each thread runs `__init__` for itself."""

    def __init__(self, name: str, profiles: Mapping[int, cProfile.Profile]) -> None:
        self.method = getattr(profiles[get_ident()], name)

    # A method written in Python would slow down every call of the test severalfold.
    __call__: Any = property(operator.attrgetter("method"))


class _ThreadProfiles:
    """A profile for each thread. Before Python 3.12, only the thread that enables it is seen."""

    def __init__(self) -> None:
        self._by_thread: dict[int, cProfile.Profile] = defaultdict(cProfile.Profile)

    @contextlib.contextmanager
    def enabled(self) -> Iterator[None]:
        own = self._by_thread[get_ident()]
        with contextlib.suppress(ValueError):  # another profiler is at work
            own.enable()
            self._keep_threads_apart()
        try:
            yield
        finally:
            own.disable()
            for profile in list(self._by_thread.values()):
                if profile is not own:
                    # A call counts only once it has ended, and disabling ends those under way.
                    with contextlib.suppress(ValueError):
                        profile.enable()
                    profile.disable()

    def _keep_threads_apart(self) -> None:
        """From Python 3.12, cProfile hears every thread and puts all their calls on one stack."""
        if sys.version_info >= (3, 12):
            register, tool = sys.monitoring.register_callback, sys.monitoring.PROFILER_ID
            for event in _PROFILED_EVENTS:
                number = getattr(sys.monitoring.events, event)
                if callback := register(tool, number, None):
                    register(
                        tool, number, _CallbackOfThisThread(callback.__name__, self._by_thread)
                    )

    def take(self) -> tuple[list[Any], list[Any]]:
        """The entries of this thread, and those of the others."""
        profiles, self._by_thread = self._by_thread, defaultdict(cProfile.Profile)
        own = profiles.pop(get_ident(), cProfile.Profile())
        return own.getstats(), [entry for each in profiles.values() for entry in each.getstats()]


class Sensor:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._profiles = _ThreadProfiles()
        self.steps = 0  # this thread's calls that the last `take` covered

    def sensing(self) -> contextlib.AbstractContextManager[None]:
        return self._profiles.enabled()

    def take(self) -> dict[str, Contact]:
        """What the project's code has reached since the last call, by factor."""
        own_entries, other_entries = self._profiles.take()
        self.steps = sum(entry.callcount for entry in own_entries)
        codes = {id(entry.code): entry.code for entry in own_entries + other_entries}.values()
        callees: dict[int, list[Any]] = defaultdict(list)
        for entry in own_entries + other_entries:
            callees[id(entry.code)] += entry.calls or ()
        calls: dict[str, Counter[str]] = defaultdict(Counter)
        direct: dict[str, Counter[str]] = defaultdict(Counter)
        lines: dict[str, dict[str, None]] = defaultdict(dict)
        # Each function to look into, with the project's function and the call that led to it.
        waiting: deque[Any] = deque((code, code, None) for code in codes if self._is_own(code))
        # An event loop runs its tasks through this, and not from the line that made them.
        waiting += ((code, None, None) for code in codes if _name(code) == _TASK_STEP)
        seen = {id(code) for code, _, _ in waiting}
        while waiting:
            code, own, first_call = waiting.popleft()
            for factor, how in _touched_within(code) if code is own else _touched_in_library(code):
                calls[factor][how] += 1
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
