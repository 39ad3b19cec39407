"""Experiments on what a job's earlier tests leave for its last: list it, undo it, find its line."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import re
import sys
import tracemalloc
import warnings
from collections.abc import Callable, Generator
from contextvars import copy_context
from functools import partial
from types import CodeType, FrameType
from typing import Any

import pytest

from pytest_flakedetect.engine import messages
from pytest_flakedetect.engine.attributes import namespace
from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.engine.worker.channel import Channel
from pytest_flakedetect.engine.worker.graph import Changes, Place
from pytest_flakedetect.engine.worker.state import State
from pytest_flakedetect.paths import is_installed

MOST_LEAKS = 3_000
# What test code switches on by the first method, it should switch off by the second.
_SWITCHES = {"start": "stop", "enable": "disable", "push": "pop", "__enter__": "__exit__"}
_SET_UP = re.compile(r"(async)?(set_?up|tear_?down)_?(class|module|method|function|testdata)", re.I)
_PLAIN_SET_UP = ("setUp", "tearDown", "asyncSetUp", "asyncTearDown")


class Inquirer:
    """A plugin for the length of one job. Its `protocol` stands in for pytest's."""

    def __init__(
        self, config: pytest.Config, channel: Channel, step: str, leaks: Any, earlier: int | None
    ) -> None:
        self._config, self._channel, self._step = config, channel, step
        self._earlier, self._begun = earlier, 0
        self._in_context: Callable[[Callable[[], object]], object] | None = None
        self._wanted = [Leak(*fields) for fields in leaks]
        self._state: State | None = None
        self._item: Any = None
        self._test_code: set[CodeType] = set()
        self._lines: list[str] = []  # one for each frame of test code that is running
        self._changed_at: dict[str, str] = {}
        self._switched_on: dict[int, tuple[Any, str, str]] = {}
        self._reloaded: set[str] = set()
        self._imports = 0
        config.pluginmanager.register(self)

    def protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        run = partial(self._config.hook.pytest_runtest_protocol, item=item, nextitem=nextitem)
        self._item, self._begun = item, self._begun + 1
        if self._step == "sweep":
            self._hold_back_garbage()
            run()
        elif self._in_context:
            self._in_context(run)
        elif nextitem is not None and (self._earlier is None or self._begun <= self._earlier):
            sys.settrace(self._on_call)
            try:
                run()
            finally:
                sys.settrace(None)
        else:
            self._config.pluginmanager.unregister(self)
            self._in_context = self._before_last_test()
            self._in_context(run)

    def _send(self, leaks: list[Leak]) -> None:
        self._channel.queue(messages.Watched(leaks[:MOST_LEAKS], {}, 0.0, {}, 0, False))

    def _before_last_test(self) -> Callable[[Callable[[], object]], object]:
        state = self._begin()
        changes, wanted = self._changes(state), {leak.name for leak in self._wanted}
        context = state.graph.context = copy_context()
        if self._step == "undo":
            for leak, undo in changes.items():
                if leak.name in wanted:
                    with contextlib.suppress(Exception):  # then the trial proves nothing
                        undo()
        elif self._step == "locate":
            at = self._changed_at
            locks = {name: turn for turn, name in enumerate(at)}
            wanted_in_turn = sorted(self._wanted, key=lambda leak: locks.get(leak.name, -1))
            self._send([x._replace(where=x.where or at.get(x.name, "")) for x in wanted_in_turn])
        else:
            self._send(sorted(map(self._explained, changes), key=lambda leak: not leak.own))
        return (lambda run: run()) if state.graph.context is context else state.graph.context.run

    def _explained(self, leak: Leak) -> Leak:
        reloaded = leak.kind == "attribute" and leak.holder in self._reloaded
        return leak._replace(kind="reloaded") if reloaded else leak

    def _changes(self, state: State) -> Changes:
        found: Changes = {}
        for switch, off, line in reversed(self._switched_on.values()):
            name, undo = _name_of(switch), getattr(switch, off)
            leak = Leak(f"{name} at {line}", "started", "", name, off, True, line)
            found[leak] = partial(undo, None, None, None) if off == "__exit__" else undo
        return found | state.differences()

    def _begin(self) -> State:
        if self._state is None:
            tracer = sys.gettrace()
            sys.settrace(None)
            self._state = State(str(self._config.rootpath), self._wanted or None)
            sys.settrace(tracer)
        return self._state

    def _hold(self, name: str, value: object) -> None:
        graph = self._begin().graph
        graph.add(Place(name, "", True, 6), value)
        graph.walk()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        code = getattr(inspect.unwrap(fixturedef.func), "__code__", None)
        installed = code is None or is_installed(code.co_filename)
        # What a plugin sets up for the whole session is there for the last test too.
        if self._step == "sweep" or (installed and fixturedef.scope == "session"):
            return (yield)
        if self._begin().is_own(code and code.co_filename) and code:
            self._test_code.add(code)
        value = yield
        if fixturedef.scope != "function":
            self._hold(fixturedef.argname, value)
        return value

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if self._step != "sweep":
            self._begin()
            for name, value in getattr(getattr(item, "callspec", None), "params", {}).items():
                self._hold(name, value)

    def _is_test_code(self, code: CodeType, state: State) -> bool:
        name = code.co_name
        if name == getattr(self._item, "originalname", None) or name in _PLAIN_SET_UP:
            return state.is_own(code.co_filename)
        if name[0] in "sta" and _SET_UP.fullmatch(name):
            return state.is_own(code.co_filename)
        return code in self._test_code or code.co_filename.startswith("<doctest ")

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code, state = frame.f_code, self._state
        if state is None:
            return None
        if self._is_test_code(code, state):
            self._look(state)
            self._lines.append("")
            return self._on_line
        if code.co_name == "<module>":
            if "_exec" in _callers(frame):  # importlib's, for a reload
                self._reloaded.add(frame.f_globals.get("__name__", ""))
            self._imports += 1
            frame.f_trace_lines = False
            return self._on_import
        if code.co_argcount and (code.co_name in _SWITCHES or code.co_name in _SWITCHES.values()):
            self._on_switch(frame, state)
        return None

    def _on_switch(self, frame: FrameType, state: State) -> None:
        method, caller = frame.f_code.co_name, frame.f_back
        switch = frame.f_locals.get(frame.f_code.co_varnames[0])
        if method not in _SWITCHES:
            self._switched_on.pop(id(switch), None)
        elif caller and self._lines and hasattr(type(switch), _SWITCHES[method]):
            file = caller.f_code.co_filename
            in_helper = state.is_own(file) and "test" in self._from_root(file)
            if in_helper or self._is_test_code(caller.f_code, state):
                self._switched_on[id(switch)] = switch, _SWITCHES[method], self._lines[-1]

    def _on_import(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            self._imports -= 1
            if not self._imports:  # from here on, a change to the new modules is the test's
                self._begin().watch_new_modules()
        return self._on_import

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        self._look(self._begin())
        if event == "return":
            self._lines.pop()
        elif event == "line":
            self._lines[-1] = self._line_of(frame)
        return self._on_line

    def _look(self, state: State) -> None:
        """Charge the line that has just run with what has newly come to differ."""
        if self._step == "locate":
            line, known = self._lines[-1] if self._lines else "", self._changed_at
            now = dict.fromkeys((leak.name for leak in state.differences()), line)
            earlier = {name: at for name, at in known.items() if name in now}
            self._changed_at = earlier | now | earlier

    def _line_of(self, frame: FrameType) -> str:
        file, line = frame.f_code.co_filename, frame.f_lineno
        if example := re.fullmatch(r"<doctest .*\[(\d+)\]>", file):
            doctest = getattr(self._item, "dtest", None)
            if doctest is None or doctest.lineno is None:
                return ""
            file = str(self._item.path)
            line += doctest.lineno + doctest.examples[int(example[1])].lineno
        return f"{self._from_root(file)}:{line}"

    def _from_root(self, file: str) -> str:
        return file.removeprefix(f"{self._config.rootpath}{os.sep}").replace(os.sep, "/")

    def _hold_back_garbage(self) -> None:
        gc.collect()
        gc.freeze()  # what is there already need not be searched after each test
        gc.disable()
        if self._wanted:
            tracemalloc.start(25)

    def pytest_runtest_logfinish(self) -> None:
        """Collect the test's garbage while its own warning filters are still in force."""
        if self._step != "sweep":
            return
        complaints: list[tuple[object, object]] = []
        hook = sys.unraisablehook
        sys.unraisablehook = lambda event: complaints.append((event.exc_value, event.object))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")  # an error would not say which object it is about
            gc.collect()
        sys.unraisablehook = hook
        for each in caught:
            try:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
            except Warning:
                complaints.append((each.message, each.source))
        self._send(
            [
                Leak(str(words).partition(" <")[0], "garbage", where=self._made_at(source))
                for words, source in complaints
            ]
        )

    def _made_at(self, source: object) -> str:
        frames = reversed(tracemalloc.get_object_traceback(source) or ())
        lines = (f"{self._from_root(each.filename)}:{each.lineno}" for each in frames)
        own = (f"{self._from_root(str(self._item.path))}:", "conftest.py:")
        return next((line for line in lines if any(part in line for part in own)), "")


def _callers(frame: FrameType | None) -> list[str]:
    """Up to the start of this import."""
    names = []
    while frame and (frame := frame.f_back) and frame.f_code.co_name != "_load_unlocked":
        names.append(frame.f_code.co_name)
    return names


def _name_of(switch: object) -> str:
    """What a mock replaces, or else the class as its users know it: freezegun.freeze_time."""
    held, kind = namespace(switch), type(switch)
    if type(held.get("attribute")) is str and "target" in held:
        target = held["target"]
        owner = target if inspect.isclass(target) or inspect.ismodule(target) else type(target)
        return f"{getattr(owner, '__name__', '')}.{held['attribute']}"
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__.lstrip('_')}"
