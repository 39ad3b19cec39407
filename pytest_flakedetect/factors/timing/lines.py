"""Follow the lines that a test's threads and tasks run, and note what each touches."""

from __future__ import annotations

import os
import re
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Generator, Hashable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from pytest_flakedetect.addresses import address
from pytest_flakedetect.factors.setting import Tracing, hookimpl
from pytest_flakedetect.factors.sites import Sites, is_machinery
from pytest_flakedetect.factors.timing.threads import Threads
from pytest_flakedetect.factors.timing.touches import (
    Line,
    Touches,
    line_at,
    middle_offsets,
    touches,
)
from pytest_flakedetect.factors.timing.values import LONGEST
from pytest_flakedetect.factors.tracing import WRITES_LOCALS_BACK, Tracer
from pytest_flakedetect.paths import is_installed, is_standard

MOST_LINES_OF_A_FUNCTION = 3_000  # that are followed in one test
# Of one line in one stage: by one thread or task, and by all together.
_NOTED_VISITS, _NOTED_VISITS_IN_ALL = 3, 12
_MOST_SLEEPS_THAT_GIVE_WAY = 10
_LONGEST_TURN = 0.004
_MOCK = os.path.join("unittest", "mock.py")
_INSTALLED = re.compile(rf".*[/\\](?:(?:site|dist)-packages[/\\]|(?={re.escape(_MOCK)}))")

Hook = Callable[[FrameType], Tracer | None]


class Point(NamedTuple):
    kind: str  # one of `values.HOLDS`
    line: str = ""  # the project's, if any
    thread: str = ""
    library: str = ""


class Step(NamedTuple):
    """One run of one line."""

    point: Point
    visit: int
    actor: Hashable  # its thread, job or task
    actor_name: str
    line: Line
    touches: Touches
    stage: int  # of a hold: before it, during it or after it
    is_alone: bool  # there is no other thread, and no child has been started


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio._get_running_loop() if asyncio and hasattr(asyncio, "current_task") else None


def steps_are_timed() -> bool:
    """In its debug mode, asyncio logs a warning about any step that takes 100 ms."""
    loop = running_loop()
    return bool(loop and loop.get_debug())


class _PerThread(threading.local):
    token: object = None  # a pool's thread gets a new one for each job
    last_frame = 0
    last_number = 0
    last_line: Line | None = None


class Lines(Tracing):
    """Subclasses say what happens at a point."""

    by_line = True

    def __init__(self, sites: Sites) -> None:
        super().__init__("", sites)
        self.threads = Threads()
        self._main, self._me = threading.get_ident(), threading.get_ident
        self._count_threads = threading.active_count
        self._mine = _PerThread()
        self._hooks: dict[str, Hook | None] = {}  # by file
        self._standard: dict[tuple[str, str], Hook] = {}  # by file and function
        self.test_code: CodeType | None = None
        self.begin_test()
        self.share_hook(threading)  # for good, since an import or a plugin may start a thread

    def begin_test(self) -> None:
        self.steps: list[Step] = []
        self.stage = self.recent_lines = 0
        self.visits: Counter[Point] = Counter()
        self._noted: Counter[Hashable] = Counter()
        self._followed: Counter[int] = Counter()  # lines, by function
        self._coming: dict[int, tuple[Point, int, Hashable]] = {}  # by thread, job or future
        self.last_child: tuple[Point, int] | None = None
        self._test_task: Hashable = None
        self._sleeps, self._led = 0, 0.0

    def reach(self, point: Point, visit: int, subject: Any) -> None:
        """Called in the thread that could be late. `subject` depends on the kind of point."""
        raise NotImplementedError

    def follows(self, code: CodeType, is_own: bool) -> bool:
        """Whether to see this function's lines."""
        return self._followed[address(code)] < MOST_LINES_OF_A_FUNCTION

    def takes_on(self, code: CodeType) -> bool:
        """Whether to begin following a call of the project's, outside the test's own file."""
        return True

    def wants_touches(self, line: Line) -> bool:
        """Finding them is the slowest part of following a line."""
        return True

    def wants_middle(self, point: Point) -> bool:
        return False

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        self.test_code = getattr(getattr(item, "function", None), "__code__", None)
        self.begin_test()

    @hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        try:
            with self.tracing():
                return (yield)
        finally:
            self.end_test()

    def end_test(self) -> None:
        pass

    def let_others_lead(self) -> None:
        """Call it at each line of the test's own thread."""
        if self._led * 1_000 < LONGEST and self.threads.any_other():
            began = self.threads.clock()
            self.threads.give_way()
            self._led += min(self.threads.clock() - began, _LONGEST_TURN)

    def actor(self) -> Hashable:
        loop = running_loop()
        task = sys.modules["asyncio"].current_task(loop) if loop else None
        return self._mine.token, task and task.get_name()

    def _arrive(self, point: Point) -> tuple[Point, int]:
        self.visits[point] += 1
        return point, self.visits[point]

    def follow(self, frame: FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        if self._mine.token is None:
            self._begin_work(threading.current_thread())
        if code.co_filename not in self._hooks:
            self._hooks[code.co_filename] = self._hook_for(code.co_filename)
        hook = self._hooks[code.co_filename]
        tracer = hook(frame) if hook else None
        if WRITES_LOCALS_BACK and (code.co_freevars or code.co_cellvars):
            frame.f_locals  # noqa: B018
        return tracer

    def _begin_work(self, thread_or_job: object) -> None:
        self._mine.token = object()
        if coming := self._coming.pop(address(thread_or_job), None):
            self.reach(*coming)

    def _hook_for(self, file: str) -> Hook | None:
        if self.sites.is_own(file):
            return self._on_own_call
        if is_standard(file) and file.endswith(_MOCK):  # threads often share a mock
            return self._on_library_call
        if not is_standard(file):
            return self._on_library_call if is_installed(file) and not is_machinery(file) else None
        name = file.replace("\\", "/").rpartition("/")[2]
        hooks = {key[1]: hook for key, hook in self._standard.items() if key[0] == name}
        if not hooks:
            return None
        return lambda frame: hooks[n](frame) if (n := frame.f_code.co_name) in hooks else None

    def _on_own_call(self, frame: FrameType) -> Tracer | None:
        code = frame.f_code
        is_tests = self.test_code is not None and code.co_filename == self.test_code.co_filename
        is_wanted = self.follows(code, True) and (is_tests or self.takes_on(code))
        return self._on_line if is_wanted else None

    def follow_running_calls(self) -> None:
        for innermost in sys._current_frames().values():
            for frame, _ in traceback.walk_stack(innermost):
                if frame.f_trace is None and self.sites.is_own(frame.f_code.co_filename):
                    frame.f_trace = self._on_line

    def _on_library_call(self, frame: FrameType) -> Tracer | None:
        is_wanted = self._count_threads() > 1 and self.follows(frame.f_code, False)
        return self._on_line if is_wanted else None

    def _on_line(self, frame: FrameType, event: str, arg: Any) -> None:
        code = frame.f_code
        if event == "line":
            self._followed[address(code)] += 1
            self.recent_lines += 1
            self._step(frame)
            if not self.follows(code, self.sites.is_own(code.co_filename)):
                frame.f_trace = None
        elif event == "opcode":
            middle = line_at(code.co_filename, frame.f_lineno or 0).middle
            if middle and frame.f_lasti in middle_offsets(code, middle):
                frame.f_trace_opcodes = False
                self.reach(*self._arrive(self._point("middle", frame)), True)
        if WRITES_LOCALS_BACK and (code.co_freevars or code.co_cellvars):
            frame.f_locals  # noqa: B018

    def _point(self, kind: str, frame: FrameType) -> Point:
        file, thread = frame.f_code.co_filename, "test" if self._me() == self._main else "other"
        if self.sites.is_own(file):
            return Point(kind, self.sites.name(file, frame.f_lineno), thread)
        library = _INSTALLED.sub("", file).replace("\\", "/")
        return Point(kind, "", thread, f"{library}:{frame.f_lineno}")

    def _step(self, frame: FrameType) -> None:
        mine, number = self._mine, frame.f_lineno
        line, last = line_at(frame.f_code.co_filename, number), mine.last_line
        goes_straight_on = mine.last_frame == address(frame) and mine.last_number < number
        may_switch = line.calls or not goes_straight_on or bool(last and last.calls)
        mine.last_frame, mine.last_number, mine.last_line = address(frame), number, line
        if last and last.sleeps and self._sleeps < _MOST_SLEEPS_THAT_GIVE_WAY:
            self._sleeps += 1
            self.threads.give_way()  # so that the machine's load does not choose the schedule
        point, visit = self._arrive(self._point("line", frame))
        self.reach(point, visit, may_switch)
        if self._noted[point, self.stage] < _NOTED_VISITS_IN_ALL:
            began = self.threads.clock()
            self._note(frame, point, visit, line)
            self.threads.overhead += self.threads.clock() - began
        if line.middle and self.wants_middle(point):
            frame.f_trace_opcodes = True
            if sys.version_info[:2] == (3, 12):  # it heeds that only from the next `settrace`
                sys.settrace(sys.gettrace())

    def _note(self, frame: FrameType, point: Point, visit: int, line: Line) -> None:
        actor, stage = self.actor(), self.stage
        if frame.f_code is self.test_code:
            self._test_task = actor
        if self._noted[point, stage, actor] < _NOTED_VISITS:
            self._noted.update([(point, stage), (point, stage, actor)])
            seen = (
                touches(frame, line) if self.wants_touches(line) else {},
                stage,
                not (self.last_child or self.threads.any_other()),
            )
            self.steps.append(Step(point, visit, actor, self._name(actor), line, *seen))

    def _name(self, actor: Any) -> str:
        if self._me() != self._main:
            return "a thread"
        return "a task" if actor[1] and actor != self._test_task else "the test"
