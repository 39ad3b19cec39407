"""See which tests leave garbage whose end shows, and which later tests might notice that end."""

from __future__ import annotations

import dis
import gc
import inspect
import io
import socket
import sys
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING

from pytest_flakedetect.addresses import address
from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites

if TYPE_CHECKING:
    import pytest

# The two kinds of contact: "own garbage at LINE", and "LINE after TEST".
OWN_GARBAGE, AFTER = "own garbage at ", " after "
MOST_FOLLOWERS_IN_A_FILE, MOST_LINES_OF_A_FOLLOWER = 8, 3
_PATIENT_THRESHOLD = 200_000  # new objects; with no limit at all, a test could fill the memory
_TESTS_BETWEEN_FULL_RUNS = 100
_UNCLOSED = "an unclosed file"  # it stands in place of a module's name
_RECORDS_WARNINGS = frozenset({"catch_warnings", "recwarn", "warns"})


def hold_collector_still() -> None:
    """`gc.isenabled` then still tells whether the project has switched it off."""
    if gc.get_threshold()[0]:
        gc.set_threshold(_PATIENT_THRESHOLD)


def function_of(item: pytest.Item, sites: Sites) -> FunctionType | None:
    function = inspect.unwrap(getattr(item, "function", id))
    is_own = isinstance(function, FunctionType) and sites.is_own(function.__code__.co_filename)
    return function if is_own else None


def names_by_line(code: CodeType) -> dict[int, set[str]]:
    """The lines of a function's body, in order, each with the names that it uses."""
    names: dict[int, set[str]] = defaultdict(set)
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        if line and instruction.opname.startswith(("LOAD_", "STORE_", "DELETE_")):
            names[line].add(instruction.argval if isinstance(instruction.argval, str) else "")
    return dict(sorted(names.items()))


class GarbageWatcher(Setting):
    """It collects after each test and at no other time, so that it knows whose garbage it is."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._test = ""
        self._function: FunctionType | None = None
        self._tests = 0
        self._left_by: dict[str, str] = {}  # the last test to leave objects of each module
        self._followers: Counter[str] = Counter()  # by file
        hold_collector_still()

    def pytest_runtest_logstart(self) -> None:
        self._tests += 1

    def pytest_runtest_call(self, item: pytest.Item) -> None:
        self._test, self._function = item.nodeid, function_of(item, self._sites)

    def used(self) -> Sequence[str]:
        function, self._function = self._function, None
        modules = self._collect() if gc.isenabled() else []
        if function is None:
            return ()
        ways = []
        if modules or self._left_by:
            file, names = function.__code__.co_filename, names_by_line(function.__code__)
            ways += [f"{OWN_GARBAGE}{line}" for line in names if modules]
            if self._followers[file] < MOST_FOLLOWERS_IN_A_FILE:
                later = list(self._after_earlier_garbage(function, names))
                self._followers[file] += bool(later)
                ways += later[:MOST_LINES_OF_A_FOLLOWER]
        self._left_by |= dict.fromkeys(modules, self._test)
        return ways

    def _collect(self) -> list[str]:
        """The modules whose objects end with a finalizer, or with a weak reference going dead."""
        suspects = self._suspects()
        gc.collect(0 if (self._tests + 1) % _TESTS_BETWEEN_FULL_RUNS else 2)
        return sorted({module for module, alive in suspects if alive is None or alive() is None})

    def _suspects(self) -> list[tuple[str, weakref.ref[object] | None]]:
        young = gc.get_objects(0)
        kinds = list(map(type, young))
        by_id = dict(zip(map(address, kinds), kinds, strict=True))  # a class need not be hashable
        modules = {key: name for key, kind in by_id.items() if (name := self._module_of(kind))}
        return [
            (module, weakref.ref(each) if type(each).__weakrefoffset__ else None)
            for each in (young if modules else ())
            if (module := modules.get(address(type(each)))) and _shows_its_end(each)
        ]

    def _module_of(self, kind: type) -> str | None:
        """None for the classes of libraries, whose garbage is everywhere and seldom matters."""
        if kind is io.FileIO or kind is socket.socket:
            return _UNCLOSED
        name = vars(kind).get("__module__")
        if not isinstance(name, str):
            return None
        file = _namespace(name).get("__file__")
        return name if name == "tempfile" or self._sites.is_own(str(file)) else None

    def _after_earlier_garbage(
        self, function: FunctionType, names: dict[int, set[str]]
    ) -> Iterator[str]:
        for module, test in self._left_by.items():
            if module == _UNCLOSED:
                lines = _lines_under_a_recorder(names)
            else:
                lines = _second_uses(module, function, names)
            for line in lines:
                yield f"{self._sites.name(function.__code__.co_filename, line)}{AFTER}{test}"


def _namespace(module: str) -> dict[str, object]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _shows_its_end(thing: object) -> bool:
    if type(thing) is io.FileIO:
        return not thing.closed and thing.closefd
    if type(thing) is socket.socket:
        return thing.fileno() >= 0
    has_finalizer = any("__del__" in vars(kind) for kind in type(thing).__mro__)
    return has_finalizer or weakref.getweakrefcount(thing) > 0


def _lines_under_a_recorder(names: dict[int, set[str]]) -> list[int]:
    """The warning of an unclosed file goes to whichever test is recording warnings."""
    users = [line for line, used in names.items() if used & _RECORDS_WARNINGS]
    return [line for line in names if users and line >= users[0]]


def _second_uses(module: str, function: FunctionType, names: dict[int, set[str]]) -> list[int]:
    """Where the test turns to that module once more, the last line first."""
    theirs, ours = _namespace(module), function.__globals__

    def is_theirs(name: str) -> bool:
        same = (theirs.get(name), sys.modules.get(module))
        is_global = name in ours and not name.startswith("@")  # pytest's asserts add some
        return is_global and any(ours[name] is each for each in same)

    return [line for line, used in names.items() if any(map(is_theirs, used))][:0:-1]
