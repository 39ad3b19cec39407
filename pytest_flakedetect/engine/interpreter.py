"""Our end of one round interpreter: the protocol, the watchdog, and charging a crash."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_flakedetect import factors
from pytest_flakedetect.engine import messages, system
from pytest_flakedetect.engine.forking import Forking
from pytest_flakedetect.engine.janitor import TEARDOWN_SECONDS
from pytest_flakedetect.engine.jobs import Job, JobResult, Leak, Stage, Use, Watched
from pytest_flakedetect.engine.link import Link
from pytest_flakedetect.engine.turns import Conduct
from pytest_flakedetect.factors.base import Acted, Contact
from pytest_flakedetect.model import Execution, Failure, Outcome, Purpose
from pytest_flakedetect.nodeid import file_of, function_of
from pytest_flakedetect.vcs.worktree import is_inside

POLL_SECONDS = 0.05
NAP_PER_TEST = 0.0002  # less than any test takes, so the job never waits for us
START_SECONDS = 900.0
FINISH_SECONDS = 60.0  # for session finish hooks and saving coverage
OVERTIME_SECONDS = 5.0
PROVOKED_SECONDS = 20.0
LONGEST_TICK = 1.0
EXIT_SECONDS = 3.0  # for threads that tests left running
_HELD = (
    "\nThe main pytest process has also loaded the project, and may still hold this. "
    "Take ports and locks, and make folders, in a session fixture, not at import."
)
_FROM_OUTSIDE = {-number for number in system.signals("SIGKILL", "SIGTERM", "SIGHUP")}
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


class StartError(Exception):
    """An interpreter did not get as far as running tests. No text means that we gave up on it."""


class Stopwatch:
    """Counts only the time in which this process was not suspended. Read it often."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def read(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(LONGEST_TICK, self._read_at - before)
        return self._seconds


@dataclass
class Shared:
    """What all interpreters of one engine share."""

    timeout: float
    project: str
    forking: Forking
    tests: Sequence[str] = ()
    conduct: Conduct = field(default_factory=Conduct)
    start_allowance: float = START_SECONDS
    late_start: str | None = None
    stuck: str | None = None  # why no interpreter gets through its start-up
    slots: int = 1
    longest: float = 0.0  # the seconds of the slowest execution in a round
    pauses: int = 0
    killed: list[str] = field(default_factory=list)  # a test for each kill from outside
    stop: threading.Event = field(default_factory=threading.Event)
    hurry: threading.Event = field(default_factory=threading.Event)  # a second interrupt
    formatted: dict[str, list[str]] = field(default_factory=dict)  # test -> fingerprints
    told: set[str] = field(default_factory=set)  # tests whose output a round has sent
    # Path -> whether it is ours. A file that a test removed and made anew is still the user's.
    files: dict[str, bool] = field(default_factory=dict)
    avoided: list[str] = field(default_factory=list)  # left by our own way of running
    no_copy: str | None = None  # why a copy cannot stand in for the project
    show_output: bool = False
    coverage_folder: str = ""
    measured_files: Sequence[str] = ()
    data_files: Sequence[str] = ()
    coverage_run: dict[str, Any] | None = None


@dataclass
class Segment:
    """One process's share of a job."""

    tests: Sequence[str]
    result: JobResult
    deadline: float | None
    lockstep: bool
    parallel: bool
    wait_turn: Callable[[str], None]
    on_progress: Callable[[int], None]
    in_copy: bool
    executions: list[Execution] = field(default_factory=list)
    # Path -> whether a fixture made it, whose teardown may have been meant to remove it.
    made: dict[str, bool] = field(default_factory=dict)
    running: int | None = None
    reached: int = 0  # how many of `tests` need no other process
    has_turns: bool = False  # the process waits for our word between tests
    cut_short: bool = False
    done: bool = False
    interrupted: bool = False  # it says so itself, and has then torn down
    timed_out: bool = False  # the running test
    pauses: int = 0  # as the running test began
    redo: bool = False
    error: str | None = None

    @property
    def is_overdue(self) -> bool:
        """An experiment may not outstay its budget, as one that hangs would."""
        if self.deadline is None or self.result.job.purpose is not Purpose.PROBE:
            return False
        return time.monotonic() > self.deadline + OVERTIME_SECONDS


class Interpreter:
    def __init__(self, link: Link, job: Job, spec: messages.Start, shared: Shared) -> None:
        self.in_copy = spec.original is not None
        self.stage = Stage(spec.stage)
        self.snapshots = spec.snapshots
        # Each of its forks collects what it likes.
        self.takes_files = bool(self.stage) and job.needs_own_interpreter
        # It has imported nothing of the project's.
        self.is_bare = self.takes_files and self.stage is Stage.BARE
        self.job = job  # the one that it was started for
        self.ready: messages.Ready | None = None
        self.alive = True
        self.stalled = False  # it gave no sign while starting
        self._link = link
        self._shared = shared
        self._events: deque[messages.Message] = deque()
        self._partial = b""
        self._released = False
        self._offered = not Stage.SPAWN < self.stage < Stage.COLLECTED
        self._closed = False
        self._send(spec)

    def serves(self, job: Job, stage: Stage) -> bool:
        if self.stage is Stage.SPAWN:
            return self.job is job
        shaped = () if self.is_bare or not self.ready else self.ready.shaped_imports
        mine, wanted = (factors.start_key(each.conditions, shaped) for each in (self.job, job))
        kind = (job.needs_own_interpreter, job.disk is not None)
        alike = (self.takes_files, self.in_copy) == kind
        alike &= self.is_bare or job.folders == self.job.folders
        return stage is self.stage and alike and mine == wanted

    def wait_until_ready(self, deadline: float | None = None) -> messages.Ready:
        if self.ready is None:
            self.release()
            self.ready = self._next_ready(deadline)
        return self.ready

    def _next_ready(self, deadline: float | None) -> messages.Ready:
        shared = self._shared
        left = math.inf if deadline is None else deadline - time.monotonic()
        kinds = (messages.Ready, messages.Exited)
        event = self._wait_for(kinds, min(shared.start_allowance, left), shared.stop)
        if not isinstance(event, messages.Ready):
            problem = self._why_not_ready(event, out_of_time=left < shared.start_allowance)
            self.close()
            raise StartError(problem)
        return event

    def _learn(self, ready: messages.Ready, job: Job) -> None:
        if job.files is None and not self.takes_files and not self.in_copy:
            self._shared.forking.learn(ready, self._shared.slots)

    def is_safe(self, deadline: float | None) -> bool:
        """Once it is ready: whether it may fork where it stands."""
        ready, forking = self.wait_until_ready(deadline), self._shared.forking
        if forking.heed(ready, self.takes_files):
            return False
        self._learn(ready, self.job)
        return True

    def _why_not_ready(self, event: messages.Message | None, out_of_time: bool) -> str:
        shared = self._shared
        if isinstance(event, messages.Exited):
            log = self._link.take_log()
            held = ("already in use", "FileExistsError", "BlockingIOError", "is locked")
            advice = _HELD if any(words in log for words in held) else ""
            ending = system.describe_exit(event.status)
            return f"its interpreter {ending} while starting\n{log}{advice}".strip()
        self.stalled = True
        if shared.stop.is_set():
            return ""
        self._link.ask_for_stacks()
        frames = re.findall(r'File "(.*)", line (\d+)', self._link.take_log())
        own = [
            f" at {os.path.relpath(file, shared.project)}:{line}"
            for file, line in frames
            if is_inside(file, shared.project) and "site-packages" not in file
        ]
        where = "".join(own[:1])
        if out_of_time:
            shared.late_start = f"the time ran out while starting{where}{where and _HELD}"
            return ""
        problem = f"its interpreter is stuck{where} while starting{_HELD}"
        if not self.in_copy:
            shared.stuck = problem
        return problem

    def offer_libraries(self) -> None:
        if not self._offered:
            self._offered = True
            self._send(
                (not self.takes_files and self._shared.forking.preload) or messages.Preload()
            )

    def release(self) -> None:
        """Let start-up go on past its first effect on the world outside."""
        if not self._released:
            self._released = True
            self.offer_libraries()
            self._send(messages.Go())

    def run(self, segment: Segment, args: list[str]) -> None:
        job, fork, ready = segment.result.job, bool(self.stage), self.wait_until_ready()
        self._send(messages.Open(fork, args if self.takes_files else None, dict(job.conditions)))
        event = self._wait_for(messages.Opened, START_SECONDS, self._shared.hurry)
        if not isinstance(event, messages.Opened):
            segment.error = f"its interpreter was lost\n{self._link.take_log()}".strip()
            self.close()
            return
        self._link.adopt(event.pid if fork else 0)
        if ready.stage != Stage.COLLECTED:
            self._learn(ready := self._next_ready(segment.deadline), job)
        self._link.take_log()
        self._send(self._describe(segment))
        status = self._follow(segment)
        segment.result.order, segment.result.shaped_imports = ready.order, ready.shaped_imports
        if segment.result.job.purpose is Purpose.ROUND:
            self._shared.told.update(each.test for each in segment.executions)
        self._link.adopt(0)
        log = self._link.take_log()
        if self._shared.show_output:
            segment.result.output += log
        if not fork or not self.alive:
            self.close()
        explained = (
            segment.done or segment.error or (segment.interrupted and segment.running is None)
        )
        if segment.timed_out or not (explained or segment.cut_short):
            self._charge(segment, status, log)

    def _describe(self, segment: Segment) -> messages.Run:
        shared, job = self._shared, segment.result.job
        locks = {t: shared.conduct.locks(t) for t in segment.tests} if segment.parallel else {}
        return messages.Run(
            tests=list(segment.tests),
            conditions=dict(job.conditions),
            watch=job.watch,
            timeout=self._patience(job),
            seconds=None if segment.deadline is None else segment.deadline - time.monotonic(),
            lockstep=segment.lockstep,
            spans=segment.parallel,
            locks={test: names for test, names in locks.items() if names},
            formatted={t: shared.formatted[t] for t in segment.tests if t in shared.formatted},
            tell=job.purpose is Purpose.ROUND and not shared.told.issuperset(segment.tests),
            data_files=list(shared.data_files) if job.purpose is Purpose.ROUND else [],
            inquiry=job.inquiry,
        )

    def _follow(self, segment: Segment) -> int:
        """Take events until the process ends, and return its status."""
        shared, clock = self._shared, Stopwatch().read
        limit = max(shared.timeout, FINISH_SECONDS)
        killed = False
        while True:
            self._receive()
            before = len(segment.executions)
            while self._events:
                event = self._events.popleft()
                if isinstance(event, messages.Exited):
                    segment.on_progress(len(segment.executions) - before)
                    return event.status
                allowed = self._apply(segment, event)
                if allowed is not None and not segment.cut_short:
                    limit = clock() + allowed
            segment.on_progress(len(segment.executions) - before)
            if not segment.has_turns:
                # Waking a waiting reader costs a tiny test's process a quarter of its time.
                time.sleep(min(POLL_SECONDS, (len(segment.tests) - segment.reached) * NAP_PER_TEST))
            ending = segment.cut_short or segment.timed_out or killed
            late = clock() > limit
            if not ending and (shared.stop.is_set() or segment.is_overdue):
                segment.cut_short = True
                self._link.interrupt()
            elif late and not ending and segment.running is not None:
                segment.timed_out = True
                self._link.ask_for_stacks()
                self._link.interrupt()
            elif not late and not shared.hurry.is_set():
                continue
            elif killed:  # not even SIGKILL brought an answer
                self.alive = False
                return -9
            else:
                self._link.kill()
                killed = True
            limit = clock() + TEARDOWN_SECONDS

    def _apply(self, segment: Segment, event: messages.Message) -> float | None:
        """Note one event. Returns how long the process may now stay silent, if that changes."""
        result = segment.result
        match event:
            case messages.Begin(place):
                segment.running, segment.reached = place, place + 1
                segment.pauses = self._shared.pauses
                return self._patience(result.job)
            case messages.End() if segment.running is not None:
                segment.executions.append(
                    self._ended(segment, segment.tests[segment.running], event)
                )
                segment.running, segment.timed_out = None, False
                return max(self._shared.timeout, FINISH_SECONDS)
            case messages.Watched(leaks, contacts) if segment.running is not None:
                result.watched[segment.tests[segment.running]] = Watched(
                    [Leak(*fields) for fields in leaks],
                    {name: Contact(*fields) for name, fields in contacts.items()},
                    *event[2:],
                )
            case messages.Told() if segment.running is not None:
                result.told[segment.tests[segment.running]] = event
            case messages.Read() if segment.running is not None:
                result.reads.append((segment.tests[segment.running], event))
            case messages.Wait(place):
                segment.has_turns = True
                segment.wait_turn(segment.tests[place])
                self._send(messages.Go())
                return FINISH_SECONDS
            case messages.Missing(test, None):
                result.missing.add(test)
            case messages.Missing(test, dict(fields)) if segment.tests is result.job.tests:
                segment.executions.append(Execution(test, Outcome.FAILED, 0.0, Failure(**fields)))
            case messages.Cases(by_function):
                for test in self._shared.tests:
                    by_function.get(function_of(test), []).append(test)
                self._send(event)
            case messages.Renamed(tests):
                result.renamed.update(tests)
            case messages.Wrote(how, path, fixture) if not segment.in_copy:
                self._note_write(segment, how, path, fixture)
            case messages.Wrote(how, path) if path and segment.running is not None:
                result.used.setdefault(segment.tests[segment.running], []).append(Use(how, path))
            case messages.Interrupted():
                segment.interrupted = True
            case messages.Trouble(text):
                segment.error = text
            case messages.Done(cut_short):
                segment.done = True
                segment.cut_short |= cut_short
            case messages.Finished():
                return EXIT_SECONDS
        return None

    def _note_write(self, segment: Segment, how: str, path: str, fixture: str) -> None:
        shared, conduct = self._shared, self._shared.conduct
        test = segment.tests[segment.running or 0]
        conduct.writers.add(test)
        if how == "changed" and not shared.files.setdefault(path, False) and fixture:
            conduct.rewriting_fixtures.add(fixture)
        if how in ("made", "borrowed") and shared.files.setdefault(path, True):
            segment.made[path] = how == "borrowed"
            if not is_inside(path, shared.project) and not is_inside(path, tempfile.gettempdir()):
                conduct.write_elsewhere.add(test)

    def _ended(self, segment: Segment, test: str, end: messages.End) -> Execution:
        shared, result = self._shared, segment.result
        if end.properties:
            result.properties[test] = [(name, value) for name, value in end.properties]
        if end.acted:
            result.acted[test] = {name: Acted(*fields) for name, fields in end.acted.items()}
        if end.span:
            result.spans[test] = end.span
        if end.shared_failure:
            result.shared_failures.append(Failure(**end.shared_failure))
        if end.outcome != Outcome.SKIPPED:
            shared.conduct.ran(test)
        if segment.timed_out:  # it swallowed our interrupt
            return self._timeout(result.job, test, self._link.take_log())
        if result.job.purpose is Purpose.ROUND:
            shared.longest = max(shared.longest, end.seconds)
        failure = Failure(**end.failure) if end.failure else None
        if failure and segment.pauses != shared.pauses:
            return Execution(test, Outcome.DISCOUNTED, 0.0)
        if failure and failure.traceback and not (result.job.watch or result.job.inquiry):
            shared.formatted.setdefault(test, []).append(failure.fingerprint)
        return Execution(test, _OUTCOMES[end.outcome], end.seconds, failure)

    def _charge(self, segment: Segment, status: int, log: str) -> None:
        ending = "was interrupted" if segment.interrupted else system.describe_exit(status)
        if segment.running is None or self._link.lost:
            segment.error = f"its process {ending} outside any test\n{log}".strip()
            return
        test = segment.tests[segment.running]
        if segment.timed_out:
            segment.executions.append(self._timeout(segment.result.job, test, log))
        else:
            if segment.interrupted or status in _FROM_OUTSIDE:
                self._shared.killed.append(test)
                # Lack of memory or a person may have done it. It is the test's if it recurs.
                segment.redo = self._shared.killed.count(test) == 1
                if segment.redo:
                    return
            message = f"Crash: the test's process {ending}"
            failure = Failure("call", "Crash", file_of(test), message, f"{message}\n{log}".strip())
            segment.executions.append(Execution(test, Outcome.CRASHED, 0.0, failure))
        segment.on_progress(1)

    def _patience(self, job: Job) -> float:
        """A test that our provoking hangs must not cost a whole timeout in every trial."""
        shared = self._shared
        if not shared.longest or factors.unprovoked(job.conditions) == job.conditions:
            return shared.timeout
        return min(shared.timeout, PROVOKED_SECONDS + 10 * shared.longest)

    def _timeout(self, job: Job, test: str, log: str) -> Execution:
        seconds = self._shared.timeout
        if self._patience(job) < seconds:  # it might yet have passed
            return Execution(test, Outcome.DISCOUNTED, 0.0)
        message = f"Timeout: still running after {seconds:g} s (--flake-timeout), so stopped"
        failure = Failure("call", "Timeout", file_of(test), message, f"{message}\n{log}")
        return Execution(test, Outcome.TIMED_OUT, seconds, failure)

    def ask_to_quit(self) -> None:
        if self.alive and self.ready is not None:
            self._send(messages.Quit())

    def quit(self) -> None:
        """End it in good order, so that the project's finish hooks run."""
        if self.alive and self.ready is not None:
            self.ask_to_quit()
            self._wait_for(messages.Quit, FINISH_SECONDS, self._shared.hurry)
        self.close()

    def close(self) -> None:
        self.alive = False
        if not self._closed:
            self._closed = True
            self._link.close()

    def _wait_for(
        self, kind: type | tuple[type, ...], seconds: float, give_up: threading.Event
    ) -> messages.Message | None:
        """The next message of this kind, or the interpreter's end."""
        clock = Stopwatch().read
        while clock() < seconds and not give_up.is_set():
            self._receive()
            while self._events:
                event = self._events.popleft()
                if isinstance(event, kind) or (
                    isinstance(event, messages.Exited) and event.interpreter
                ):
                    return event
        return None

    def _receive(self) -> None:
        if self._events:
            return
        data = self._link.read(POLL_SECONDS)
        if isinstance(data, int):
            self.alive = False
            self._events.append(messages.Exited(data, interpreter=True))
            return
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            # A line may be torn by a kill, or printed by a sitecustomize.
            with contextlib.suppress(ValueError, LookupError, TypeError):
                self._events.append(messages.from_list(json.loads(line)))

    def _send(self, message: messages.Message) -> None:
        self._link.write(json.dumps(messages.as_list(message)).encode() + b"\n")
