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

from pytest_flakedetect.addresses import address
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


class _Function:
    """What does not change from test to test. Hashing a code object would cost more than it."""

    def __init__(self, code: CodeType | str, sites: Sites) -> None:
        file = code.co_filename if isinstance(code, CodeType) else ""
        self.code = code
        self.name = _name(code)
        self.factors = [name for name, factor in FACTORS.items() if self.name in factor.watches]
        self.is_own = sites.is_own(file) or file.startswith(_DOCTEST)
        self.is_standard = is_standard(file)
        self.is_followed = bool(file) and not is_machinery(file)
        self._sites = sites
        self._lines: dict[_Function, str] = {}

    @functools.cached_property
    def touches(self) -> list[tuple[str, str]]:
        """Each factor that its own instructions touch, and how."""
        if not isinstance(code := self.code, CodeType) or self.is_standard:
            return []
        return [
            (name, how)
            for name, factor in FACTORS.items()
            for how in (factor.touches_in if self.is_own else factor.touches_in_library)(code)
        ]

    def line_calling(self, callee: _Function) -> str:
        code = self.code
        if callee not in self._lines and isinstance(code, CodeType):
            name = getattr(callee.code, "co_name", callee.name.rpartition(".")[2])
            line = not code.co_filename.startswith(_DOCTEST) and _line_naming(code, name)
            self._lines[callee] = self._sites.name(code.co_filename, line) if line else ""
        return self._lines.get(callee, "")


class _Profile(cProfile.Profile):
    def __call__(self, *event: object) -> None:
        """Before Python 3.12, code that saves and restores the profile function gets us called."""
        self.enable()


class _CallbackOfThisThread(threading.local):
    """Calls a method of the current thread's profile. Each thread runs `__init__` for itself."""

    def __init__(self, name: str, profiles: Mapping[int, _Profile]) -> None:
        self.method = getattr(profiles[get_ident()], name)

    # A method written in Python would slow down every call of the test severalfold.
    __call__: Any = property(operator.attrgetter("method"))


class _ThreadProfiles:
    """A profile for each thread. Before Python 3.12, only the thread that enables it is seen."""

    def __init__(self) -> None:
        self._by_thread: dict[int, _Profile] = defaultdict(_Profile)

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
        profiles, self._by_thread = self._by_thread, defaultdict(_Profile)
        own = profiles.pop(get_ident(), _Profile())
        return own.getstats(), [entry for each in profiles.values() for entry in each.getstats()]


class Sensor:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._profiles = _ThreadProfiles()
        self._functions: dict[int | str, _Function] = {}
        self.steps = 0  # this thread's calls that the last `take` covered

    def sensing(self) -> contextlib.AbstractContextManager[None]:
        return self._profiles.enabled()

    def _function(self, code: CodeType | str) -> _Function:
        key = code if type(code) is str else address(code)
        if key not in self._functions:
            self._functions[key] = _Function(code, self._sites)
        return self._functions[key]

    def take(self) -> dict[str, Contact]:
        """What the project's code has reached since the last call, by factor."""
        own_entries, other_entries = self._profiles.take()
        self.steps = sum(entry.callcount for entry in own_entries)
        function_of = self._function
        callees: dict[_Function, list[Any]] = defaultdict(list)
        for entry in own_entries + other_entries:
            callees[function_of(entry.code)] += entry.calls or ()
        calls: dict[str, Counter[str]] = defaultdict(Counter)
        direct: dict[str, Counter[str]] = defaultdict(Counter)
        lines: dict[str, set[str]] = defaultdict(set)
        # Each function to look into, with the project's function and the call that led to it.
        waiting: deque[tuple[_Function, _Function | None, _Function | None]] = deque(
            (each, each, None) for each in callees if each.is_own
        )
        # An event loop runs its tasks through this, and not from the line that made them.
        waiting += ((each, None, None) for each in callees if each.name == _TASK_STEP)
        seen = {each for each, _, _ in waiting}
        while waiting:
            function, own, first_call = waiting.popleft()
            for factor, how in function.touches:
                calls[factor][how] += 1
            is_near = function is own or bool(
                own and function is first_call and not function.is_standard
            )
            for call in callees[function]:
                callee = function_of(call.code)
                for factor in callee.factors:
                    calls[factor][callee.name] += call.callcount
                    direct[factor][callee.name] += call.callcount * is_near
                    lines[factor].add(own.line_calling(first_call or callee) if own else "")
                if callee.is_followed and callee not in seen:
                    seen.add(callee)
                    waiting.append((callee, own, first_call or callee))
        return {
            name: Contact(dict(calls[name]), sorted(lines[name] - {""}), dict(+direct[name]))
            for name in calls
        }


def _line_naming(code: CodeType, name: str) -> int | None:
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code) if name in code.co_names else ():
        line = starts.get(instruction.offset, line)
        if instruction.opname.startswith("LOAD_") and instruction.argval == name:
            return line
    return None
