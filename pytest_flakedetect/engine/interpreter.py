"""Our end of one round interpreter: the protocol and the watchdog."""

from __future__ import annotations

import contextlib
import copy
import json
import math
import threading
import time
from collections import deque

from pytest_flakedetect import factors
from pytest_flakedetect.engine import messages, system
from pytest_flakedetect.engine.hangs import own_frames
from pytest_flakedetect.engine.janitor import TEARDOWN_SECONDS
from pytest_flakedetect.engine.jobs import Job, Stage
from pytest_flakedetect.engine.link import Link, LocalHost
from pytest_flakedetect.engine.obstacles import GuardLog, Refused
from pytest_flakedetect.engine.process_run import FINISH_SECONDS, ProcessRun, Recorder
from pytest_flakedetect.engine.state import START_SECONDS, EngineState
from pytest_flakedetect.model import Purpose

POLL_SECONDS = 0.05
NAP_PER_TEST = 0.0002  # less than any test takes, so the job never waits for us
LONGEST_TICK = 1.0
_READY = (messages.Ready, messages.Exited)
_HELD = (
    "\nThe main pytest process has also loaded the project, and may still hold this. "
    "Take ports and locks, and make folders, in a session fixture, not at import."
)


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


class Interpreter:
    def __init__(self, link: Link, job: Job, spec: messages.Start, state: EngineState) -> None:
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
        self._state = state
        self._events: deque[messages.Message] = deque()
        self._partial = b""
        self._guard_log = GuardLog(state.obstacles, job, self.in_copy)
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
        state = self._state
        left = math.inf if deadline is None else deadline - time.monotonic()
        event = self._wait_for(_READY, min(state.start_ups.allowance, left), state.signals.stop)
        if self._guard_log.has_refused:
            self.close()
            raise Refused
        if not isinstance(event, messages.Ready):
            problem = self._why_not_ready(event, out_of_time=left < state.start_ups.allowance)
            self.close()
            raise StartError(problem)
        return event

    def _learn(self, ready: messages.Ready, job: Job) -> None:
        if job.imports is None and not self.takes_files and not self.in_copy:
            self._state.forking.learn(ready, self._state.options.slots)

    def is_safe(self, deadline: float | None) -> bool:
        """Once it is ready: whether it may fork where it stands."""
        ready, forking = self.wait_until_ready(deadline), self._state.forking
        if forking.heed(ready, self.takes_files):
            return False
        self._learn(ready, self.job)
        return True

    def _why_not_ready(self, event: messages.Message | None, out_of_time: bool) -> str:
        state = self._state
        if isinstance(event, messages.Exited):
            log = self._link.take_log()
            held = ("already in use", "FileExistsError", "BlockingIOError", "is locked")
            advice = _HELD if any(words in log for words in held) else ""
            ending = system.describe_exit(event.status)
            return f"its interpreter {ending} while starting\n{log}{advice}".strip()
        self.stalled = True
        if state.signals.stop.is_set():
            return ""
        self._link.ask_for_stacks()
        frames = own_frames(self._link.take_log(), state.options.project)
        where = f" at {frames[0].file}:{frames[0].line}" if frames else ""
        if out_of_time:
            state.start_ups.too_late = f"the time ran out while starting{where}{where and _HELD}"
            return ""
        problem = f"its interpreter is stuck{where} while starting{_HELD}"
        if not self.in_copy and not self._guard_log.is_enforced:
            state.start_ups.stuck = problem
        return problem

    def offer_libraries(self) -> None:
        if not self._offered:
            self._offered = True
            self._send((not self.takes_files and self._state.forking.preload) or messages.Preload())

    def release(self) -> None:
        """Let start-up go on past its first effect on the world outside."""
        if not self._released:
            self._released = True
            self.offer_libraries()
            self._send(messages.Go())

    def clone(self, host: LocalHost) -> Interpreter:
        """A second interpreter at the same stage, for the price of a fork."""

        link, twin = host.clone(lambda stem: self._open(messages.Clone(stem))), copy.copy(self)
        twin._link, twin._events, twin._partial = link, deque(), b""
        return twin

    def _open(self, order: messages.Open | messages.Clone) -> int:
        """Gives the id of the process that answers."""
        self._send(order)
        event = self._wait_for(messages.Opened, START_SECONDS, self._state.signals.hurry)
        if not isinstance(event, messages.Opened):
            problem = f"its interpreter was lost\n{self._link.take_log()}".strip()
            self.close()
            raise StartError(problem)
        return event.pid

    def run(self, process: ProcessRun, args: list[str]) -> None:
        job, fork, ready = process.result.job, bool(self.stage), self.wait_until_ready()
        guard = self._state.obstacles.guard_for(job) if fork else None
        if fork:
            self._guard_log = GuardLog(self._state.obstacles, job, self.in_copy)
        files = args if self.takes_files else None
        try:
            pid = self._open(messages.Open(fork, files, dict(job.conditions), guard))
        except StartError as error:
            process.error = str(error)
            return
        self._link.adopt(pid if fork else 0)
        if ready.stage != Stage.COLLECTED:
            self._learn(ready := self._next_ready(process.deadline), job)
        self._link.take_log()
        recorder = Recorder(process, self._state, self._link, self._send)
        self._send(self._describe(process, recorder.patience))
        status = self._follow(process, recorder)
        process.result.order, process.result.shaped_imports = ready.order, ready.shaped_imports
        if process.result.job.purpose is Purpose.ROUND:
            self._state.received.output.update(each.test for each in process.executions)
        self._link.adopt(0)
        log = self._link.take_log()
        if self._state.options.show_output:
            process.result.output += log
        if not fork or not self.alive:
            self.close()
        if process.refused:
            return
        explained = (
            process.done or process.error or (process.interrupted and process.running is None)
        )
        if process.timed_out or not (explained or process.cut_short):
            recorder.charge(status, log)

    def _describe(self, process: ProcessRun, timeout: float) -> messages.Run:
        state, job = self._state, process.result.job
        locks = {t: state.effects.locks(t) for t in process.tests} if process.parallel else {}
        return messages.Run(
            tests=list(process.tests),
            conditions=dict(job.conditions),
            watch=job.watch,
            timeout=timeout,
            seconds=None if process.deadline is None else process.deadline - time.monotonic(),
            lockstep=process.lockstep,
            spans=process.parallel,
            locks={test: names for test, names in locks.items() if names},
            formatted={
                t: state.received.tracebacks[t]
                for t in process.tests
                if t in state.received.tracebacks
            },
            is_first=job.purpose is Purpose.ROUND
            and not state.received.output.issuperset(process.tests),
            data_files=list(state.options.data_files) if job.purpose is Purpose.ROUND else [],
            state_experiment=job.state_experiment,
        )

    def _follow(self, process: ProcessRun, recorder: Recorder) -> int:
        """Take events until the process ends, and return its status."""
        state, clock = self._state, Stopwatch().read
        limit = max(state.options.timeout, FINISH_SECONDS)
        killed, began = False, 0.0
        while True:
            self._receive()
            before = len(process.executions)
            while self._events:
                event = self._events.popleft()
                if isinstance(event, messages.Exited):
                    process.on_progress(len(process.executions) - before)
                    if state.signals.stop.is_set():
                        recorder.note_interrupt(clock() - began)
                    return event.status
                if not process.done:
                    self._guard_log.hear(event, process.latest_test)
                    process.refused = self._guard_log.has_refused
                if process.refused:
                    continue
                allowed = recorder.note(event)
                if allowed is not None and not process.cut_short:
                    began = clock()
                    limit = began + allowed
            process.on_progress(len(process.executions) - before)
            if not process.waits_for_locks:
                # Waking a waiting reader costs a tiny test's process a quarter of its time.
                time.sleep(min(POLL_SECONDS, (len(process.tests) - process.reached) * NAP_PER_TEST))
            ending = process.cut_short or process.timed_out or killed
            late, is_running = clock() > limit, not ending and process.running is not None
            if not ending and (
                state.signals.stop.is_set() or process.is_overdue or process.refused
            ):
                process.cut_short = True
                self._link.interrupt()
            elif is_running and (late or recorder.will_never_end(clock() - began)):
                process.timed_out = True
                if late:
                    recorder.ask_for_stacks()
                self._link.interrupt()
            elif not late and not state.signals.hurry.is_set():
                continue
            elif killed:  # not even SIGKILL brought an answer
                self.alive = False
                return -9
            else:
                self._link.kill()
                killed = True
            limit = clock() + TEARDOWN_SECONDS

    def ask_to_quit(self) -> None:
        if self.alive and self.ready is not None:
            self._send(messages.Quit())

    def quit(self) -> None:
        """End it in good order, so that the project's finish hooks run."""
        if self.alive and self.ready is not None:
            self.ask_to_quit()
            self._wait_for(messages.Quit, FINISH_SECONDS, self._state.signals.hurry)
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
                self._guard_log.hear(event)
                if self._guard_log.has_refused and kind == _READY:
                    return None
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
