"""Turn what one process tells into executions, and charge a crash or a timeout."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect import factors
from pytest_flakedetect.engine import messages, system
from pytest_flakedetect.engine.hangs import (
    EXPERIMENT_SECONDS,
    TIMES_AS_LONG,
    Hang,
    own_frames,
    without_machinery,
)
from pytest_flakedetect.engine.jobs import JobResult, Leak, Use, Watched
from pytest_flakedetect.engine.link import Link
from pytest_flakedetect.engine.state import EngineState
from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.setting import Intervention
from pytest_flakedetect.factors.timing import deadlock
from pytest_flakedetect.model import Execution, Failure, Outcome, Purpose
from pytest_flakedetect.nodeid import file_of, function_of
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.redaction import redact

FINISH_SECONDS = 60.0  # for session finish hooks and saving coverage
OVERTIME_SECONDS = 5.0
EXIT_SECONDS = 3.0  # for threads that tests left running
_FROM_OUTSIDE = {-number for number in system.signals("SIGKILL", "SIGTERM", "SIGHUP")}
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


@dataclass
class ProcessRun:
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
    waits_for_locks: bool = False  # the process waits for our word between tests
    cut_short: bool = False
    done: bool = False
    interrupted: bool = False  # it says so itself, and has then torn down
    timed_out: bool = False  # the running test
    pauses: int = 0  # as the running test began
    redo: bool = False
    refused: bool = False  # the guard has stopped the running test
    error: str | None = None

    @property
    def latest_test(self) -> str | None:
        return self.tests[self.reached - 1] if self.reached else None

    @property
    def is_overdue(self) -> bool:
        """An experiment may not outstay its budget, as one that hangs would."""
        if self.deadline is None or self.result.job.purpose is not Purpose.PROBE:
            return False
        return time.monotonic() > self.deadline + OVERTIME_SECONDS


class Recorder:
    def __init__(
        self,
        process: ProcessRun,
        state: EngineState,
        link: Link,
        send: Callable[[messages.Message], None],
    ) -> None:
        self._process = process
        self._state = state
        self._link = link
        self._send = send
        self._has_looked = False  # at the running test's stacks
        self._is_deadlocked = False
        self._earlier_hang: Hang | None = None  # that the running test repeats
        self._stacks = self._stood_at = ""

    def note(self, event: messages.Message) -> float | None:
        """Note one event. Returns how long the process may now stay silent, if that changes."""
        process, result = self._process, self._process.result
        match event:
            case messages.Begin(place):
                process.running, process.reached = place, place + 1
                process.pauses = self._state.signals.pauses
                self._has_looked = self._is_deadlocked = False
                self._earlier_hang, self._stacks = None, ""
                return self.patience
            case messages.End() if process.running is not None:
                process.executions.append(self._ended(process.tests[process.running], event))
                process.running, process.timed_out = None, False
                return max(self._state.options.timeout, FINISH_SECONDS)
            case messages.Watched(leaks, contacts) if process.running is not None:
                result.watched[process.tests[process.running]] = Watched(
                    [Leak(*fields) for fields in leaks],
                    {name: Contact(*fields) for name, fields in contacts.items()},
                    *event[2:],
                )
            case messages.Usage() if process.running is not None:
                self._state.effects.usage.setdefault(process.tests[process.running], event)
            case messages.Output() if process.running is not None:
                result.outputs[process.tests[process.running]] = event
            case messages.Read() if process.running is not None:
                result.reads.append((process.tests[process.running], event))
            case messages.Wait(place):
                process.waits_for_locks = True
                process.wait_turn(process.tests[place])
                self._send(messages.Go())
                return FINISH_SECONDS
            case messages.Missing(test, None):
                result.missing.add(test)
            case messages.Missing(test, dict(fields)) if not result.traces:  # it is told only once
                process.executions.append(Execution(test, Outcome.FAILED, 0.0, Failure(**fields)))
            case messages.Cases(by_function):
                for test in self._state.options.tests:
                    by_function.get(function_of(test), []).append(test)
                self._send(event)
            case messages.Renamed(tests):
                result.renamed.update(tests)
            case messages.Wrote(how, path, fixture) if not process.in_copy:
                self._note_write(how, path, fixture)
            case messages.Wrote(how, path) if path and process.running is not None:
                result.used.setdefault(process.tests[process.running], []).append(Use(how, path))
            case messages.Interrupted(where):
                process.interrupted, self._stood_at = True, where
            case messages.FixtureFailed(fingerprint, name):
                self._state.received.failed_fixtures[fingerprint] = name
            case messages.Trouble(text):
                process.error = redact(text)
            case messages.Done(cut_short):
                process.done = True
                process.cut_short |= cut_short
            case messages.Finished():
                return EXIT_SECONDS
        return None

    def _note_write(self, how: str, path: str, fixture: str) -> None:
        process, state, effects = self._process, self._state, self._state.effects
        test = process.tests[process.running or 0]
        users = {test, fixture} - {""}
        effects.outside_users |= users
        if how in ("port", "process"):
            effects.machine_users |= users
        if how != "port":
            effects.writers.add(test)
        if how == "appended":
            effects.files.setdefault(path, False)
        if how == "changed" and not state.effects.files.setdefault(path, False) and fixture:
            effects.rewriting_fixtures.add(fixture)
        if how in ("made", "borrowed") and state.effects.files.setdefault(path, True):
            process.made[path] = how == "borrowed"
            if not is_inside(path, state.options.project) and not is_inside(
                path, tempfile.gettempdir()
            ):
                effects.write_elsewhere.add(test)

    def _ended(self, test: str, end: messages.End) -> Execution:
        process, state, result = self._process, self._state, self._process.result
        if end.properties:
            result.properties[test] = [(name, value) for name, value in end.properties]
        if end.interventions:
            result.interventions[test] = {
                name: Intervention(*fields) for name, fields in end.interventions.items()
            }
        if end.span:
            result.spans[test] = end.span
        if end.shared_failure:
            result.shared_failures.append(Failure(**end.shared_failure))
        if end.outcome != Outcome.SKIPPED:
            state.effects.ran(test)
        if process.timed_out:  # it swallowed our interrupt
            return self._timeout(test, self._link.take_log())
        if result.job.purpose is Purpose.ROUND:
            state.hangs.ended(test, end.seconds)
        failure = Failure(**end.failure) if end.failure else None
        if failure and process.pauses != state.signals.pauses:
            return Execution(test, Outcome.DISCOUNTED, 0.0)
        if failure and failure.traceback and not (result.job.watch or result.job.state_experiment):
            state.received.tracebacks.setdefault(test, []).append(failure.fingerprint)
        return Execution(test, _OUTCOMES[end.outcome], end.seconds, failure)

    def charge(self, status: int, log: str) -> None:
        """The process has ended before its time."""
        process = self._process
        ending = "was interrupted" if process.interrupted else system.describe_exit(status)
        if process.running is None or self._link.lost:
            process.error = f"its process {ending} outside any test\n{log}".strip()
            return
        test = process.tests[process.running]
        if process.timed_out:
            process.executions.append(self._timeout(test, log))
        else:
            if process.interrupted or status in _FROM_OUTSIDE:
                self._state.signals.killed.append(test)
                # Lack of memory or a person may have done it. It is the test's if it recurs.
                process.redo = self._state.signals.killed.count(test) == 1
                if process.redo:
                    return
            message = f"Crash: the test's process {ending}"
            failure = Failure("call", "Crash", file_of(test), message, f"{message}\n{log}".strip())
            process.executions.append(Execution(test, Outcome.CRASHED, 0.0, failure))
        process.on_progress(1)

    @property
    def _is_provoked(self) -> bool:
        conditions = self._process.result.job.conditions
        return factors.unprovoked(conditions) != conditions

    @property
    def patience(self) -> float:
        """A test that our experiments hang must not cost a whole timeout in every trial."""
        state, job = self._state, self._process.result.job
        if not state.hangs.longest or not (job.speculative or self._is_provoked):
            return state.options.timeout
        return min(state.options.timeout, EXPERIMENT_SECONDS + TIMES_AS_LONG * state.hangs.longest)

    def will_never_end(self, seconds: float) -> bool:
        """Call it while a test runs, with how long it has. It also names one that is slow."""
        test, hangs = self._process.latest_test or "", self._state.hangs
        # Under a provoked factor, our own faking may be to blame.
        is_suspect = hangs.may_be_deadlocked(test, seconds) and not self._is_provoked
        if is_suspect and self._link.is_deadlocked():
            self._is_deadlocked = True
            hangs.name_deadlock(test)
            self.ask_for_stacks()
            return True
        if test not in hangs.known:
            hangs.name_if_slow(test, seconds, self.patience)
        return self._is_hanging_again(test, seconds)

    def _is_hanging_again(self, test: str, seconds: float) -> bool:
        hangs = self._state.hangs
        if self._has_looked or not hangs.is_overdue(test, seconds):
            return False
        # What was only given up may yet end, so a run that counts still waits for it.
        is_experiment = self.patience < self._state.options.timeout
        if known := [each for each in hangs.repeatable_by(test) if each.is_proved or is_experiment]:
            self.ask_for_stacks()
            # Windows shows no stacks on demand, so there a test's own earlier hang has to do.
            place = self._place_in(self._stacks) or (
                known[0].place if test in hangs.known else None
            )
            self._earlier_hang = next((each for each in known if each.place == place), None)
        return self._earlier_hang is not None

    def ask_for_stacks(self) -> None:
        self._link.ask_for_stacks()
        self._has_looked, self._stacks = True, self._link.take_log()

    def _place_in(self, stacks: str) -> str:
        # A copy of the project lies in our scratch folder.
        top = self._state.options.scratch if self._process.in_copy else self._state.options.project
        frames = own_frames(stacks, top)
        return f"{os.path.basename(frames[0].file)} {frames[0].function}" if frames else ""

    def note_interrupt(self, seconds: float) -> None:
        if self._process.running is not None and not self._process.timed_out:
            test = self._process.tests[self._process.running]
            self._state.hangs.interrupted(test, seconds, self._stood_at)

    def _timeout(self, test: str, log: str) -> Execution:
        seconds, hangs, earlier = self._state.options.timeout, self._state.hangs, self._earlier_hang
        log = without_machinery(f"{self._stacks}\n{log}").strip()
        if self._is_deadlocked:
            return self._deadlock(test, log)
        is_proved = self.patience >= seconds or bool(earlier and earlier.is_proved)
        if earlier is None and (is_proved or test not in hangs.known):
            hangs.known[test] = Hang(self._place_in(log), is_proved)
        if not is_proved:  # it might yet have passed
            if not self._is_provoked:  # else our faking may be to blame
                hangs.given_up.add(test)
            return Execution(test, Outcome.DISCOUNTED, 0.0)
        message = f"Timeout: still running after {seconds:g} s (--flake-timeout), so stopped"
        if earlier:
            message += "\nIt hung in the same place again, and this time was stopped early."
        failure = Failure("call", "Timeout", file_of(test), message, f"{message}\n{log}")
        return Execution(test, Outcome.TIMED_OUT, seconds, failure)

    def _deadlock(self, test: str, log: str) -> Execution:
        """It fails as it would under a hold, so that the race search can explain it."""
        kind, where = deadlock.Hang.__name__, self._stood_at or file_of(test)
        message = f"{kind}: {deadlock.EVERY_THREAD_WAITS}"
        failure = Failure("call", kind, where, message, f"{message}\n{log}")
        return Execution(test, Outcome.FAILED, 0.0, failure)
