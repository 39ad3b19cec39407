"""One lane of work: a worker identity, its warm interpreters, and one job at a time."""

from __future__ import annotations

import contextlib
import pickle
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_flakedetect import factors
from pytest_flakedetect.engine import messages
from pytest_flakedetect.engine.disks import NoCopy, ProjectCopy, still_there
from pytest_flakedetect.engine.interpreter import Interpreter, StartError
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import Coverage, Job, JobResult, Stage
from pytest_flakedetect.engine.link import Host, LocalHost
from pytest_flakedetect.engine.obstacles import Refused
from pytest_flakedetect.engine.segment import Segment
from pytest_flakedetect.engine.shared import Shared
from pytest_flakedetect.engine.turns import Turns
from pytest_flakedetect.model import Conditions, Disk, Trace

MOST_FOR_OWN_FILES = 2  # interpreters that have collected nothing
ERROR_LIMIT = 3  # internal errors after which a round is given up


def _not_torn_down(segment: Segment) -> list[str]:
    orderly = segment.done or segment.interrupted or segment.error
    return [path for path, by_fixture in segment.made.items() if by_fixture and not orderly]


class Slot:
    def __init__(
        self,
        host: Host,
        local: LocalHost,
        invocation: Invocation,
        shared: Shared,
        identity: dict[str, Any] | None = None,
    ) -> None:
        self._host = host
        self._local = local
        self._invocation = invocation
        self._shared = shared
        self._identity = identity  # xdist's `workerinput`
        self._warm: list[Interpreter] = []
        self._forked_under: list[Conditions] = []

    def _stage_for(self, job: Job) -> Stage:
        stage = self._shared.forking.stage_for(job)
        if stage and job.needs_own_interpreter:
            # It pays only where more jobs are likely, as under the seeds of a round.
            key = factors.start_key(job.conditions, ())
            known = any(factors.start_key(each, ()) == key for each in self._forked_under)
            return stage if known else Stage.SPAWN
        return stage

    def _find(self, job: Job) -> Interpreter | None:
        for each in list(self._warm):
            if not each.alive or each.stage > self._shared.forking.stage:
                self._end(each)
        return next((each for each in self._warm if each.serves(job, self._stage_for(job))), None)

    def _end(self, interpreter: Interpreter) -> None:
        self._warm.remove(interpreter)
        interpreter.quit()

    def start_ahead(self, jobs: Sequence[Job]) -> list[Job]:
        """Start interpreters for the first jobs, as far as there is room. Gives a job of each."""
        kept: dict[Interpreter, Job] = {}
        for job in jobs:
            if not (found := self._find(job)):
                stage = self._stage_for(job)
                if not self._make_room(bool(stage) and job.needs_own_interpreter, kept):
                    break
                self._warm.append(found := self._start(job, stage))
            kept.setdefault(found, job)
        for each in reversed(kept):  # the least recently wanted come first
            self._warm.append(self._warm.pop(self._warm.index(each)))
        return list(kept.values())

    def _make_room(self, own_files: bool, kept: Collection[Interpreter]) -> bool:
        forking = self._shared.forking
        peers = [each for each in self._warm if each.takes_files == own_files]
        if len(peers) < (MOST_FOR_OWN_FILES if own_files else forking.most_warm):
            return True
        spare = [each for each in peers if each not in kept]
        if not own_files and not forking.is_quiet:
            # One interpreter's end may undo another's start, so they go together.
            for each in spare * (not kept):
                self._end(each)
            return not kept
        # Probes and trials come back to the conditions of the first round.
        others = [each for each in spare if each.job.conditions != self._forked_under[0]]
        if not (leaving := others or spare * (not kept)):
            return False
        self._end(leaving[0])
        return self._make_room(own_files, kept)

    def _start(self, job: Job, stage: Stage) -> Interpreter:
        forking = self._shared.forking
        if stage and not job.needs_own_interpreter:
            self._forked_under.append(job.conditions)
        conditions = factors.unprovoked(job.conditions) if stage else job.conditions
        variables = factors.variables(conditions)
        if self._identity is not None:
            variables |= {
                "PYTEST_XDIST_WORKER": self._identity["workerid"],
                "PYTEST_XDIST_WORKER_COUNT": str(self._identity["workercount"]),
                "PYTEST_XDIST_TESTRUNUID": self._identity["testrunuid"],
            }
        args = self._invocation.args_for(job.imports)
        shared, users = self._shared, job.coverage in (Coverage.USERS, Coverage.BOTH)
        spec = messages.Start(
            args=args if job.disk is None else list(map(self._copy.translate, args)),
            argv=self._invocation.argv,
            plugins=self._invocation.plugins,
            conditions=dict(conditions),
            stage=stage,
            has_hooks=forking.has_hooks,
            snapshots=forking.snapshots and not job.fresh and self._host is self._local,
            identity=pickle.dumps(self._identity, protocol=4).hex(),
            original=None if job.disk is None else shared.project,
            coverage=job.coverage.value,
            coverage_folder=shared.coverage_folder,
            coverage_run=shared.coverage_run if users else None,
            measured_files=list(shared.measured_files),
            guard=None if stage else shared.obstacles.guard_for(job),
        )
        if job.disk is not None:
            return Interpreter(self._local.start(variables, self._copy), job, spec, self._shared)
        # Coverage data has to land on this machine.
        host = self._host if job.coverage is Coverage.OFF else self._local
        return Interpreter(host.start(variables), job, spec, self._shared)

    def ready_interpreter(self, job: Job, deadline: float | None) -> Interpreter:
        if self._shared.stuck:
            raise StartError(self._shared.stuck)
        if self._shared.late_start and deadline and time.monotonic() > deadline:
            raise StartError
        has_failed = False
        while True:
            self.start_ahead([job])
            interpreter = self._warm[-1]
            try:
                if not interpreter.is_safe(deadline):
                    self.end_interpreters()
                elif self._find(job) is interpreter:  # else it drew what the job must not share
                    return interpreter
            except StartError:
                # It may have collided with another's start-up.
                if interpreter.stalled or has_failed:
                    raise
                has_failed = True

    def warm_for(self, jobs: Sequence[Job], deadline: float | None) -> None:
        """Start-ups run side by side, and are waited for in turn."""
        starting = self.start_ahead(jobs)
        for each in self._warm:
            each.offer_libraries()
        for job in starting:
            if not self._shared.stop.is_set() and self._find(job):
                with contextlib.suppress(StartError, Refused):  # the job itself will report it
                    self.ready_interpreter(job, deadline)

    def is_warm_for(self, job: Job) -> bool:
        return self._find(job) is not None

    @cached_property
    def _copy(self) -> ProjectCopy:
        return ProjectCopy(self._shared.project, self._local.scratch)

    def share_copy(self, other: Slot) -> None:
        self._copy = other._copy

    def _on_its_disk(self, job: Job) -> Job:
        """The job as it must run to leave nothing that plain pytest would not."""
        shared = self._shared
        repeated = {test for test, runs in Counter(job.tests).items() if runs > 1}
        if repeated & shared.conduct.write_elsewhere:
            raise NoCopy("a test that it repeats makes files outside the project")
        needed = job.disk is not None or not repeated.isdisjoint(shared.conduct.writers)
        needed |= shared.obstacles.needs_copy(job)
        if not needed and (not shared.avoided or shared.no_copy):
            return job
        disk = job.disk or Disk()
        try:
            if shared.no_copy:
                raise NoCopy(shared.no_copy)
            if not disk.used:
                made = still_there(path for path, ours in list(shared.files.items()) if ours)
                self._copy.reset(made, {*disk.without, *shared.avoided})
        except NoCopy as error:
            shared.no_copy = str(error)
            if shared.obstacles.needs_copy(job):
                shared.obstacles.give_up_copies()
                raise Refused from None
            if needed:
                raise
            return job
        # A reset undoes what an interpreter did to the copy while starting.
        anew = job.anew or not shared.forking.is_quiet
        return replace(job, disk=disk, anew=anew, coverage=Coverage.OFF)

    def run(
        self,
        job: Job,
        turns: Turns | None = None,
        deadline: float | None = None,
        on_progress: Callable[[int], None] = lambda count: None,
    ) -> JobResult:
        """Run a job. In a round, the tests after a crash go on in a new process."""
        result = JobResult(job)
        remaining: Sequence[str] = job.tests
        internal_errors = 0
        while not self._shared.stop.is_set() and internal_errors < ERROR_LIMIT:
            remaining = self._without_withheld(remaining, result)
            if result.withheld and not remaining:
                result.finished = True
                break
            try:
                placed = self._on_its_disk(job)
                segment = Segment(
                    remaining,
                    result,
                    deadline,
                    lockstep=turns is not None and turns.barrier is not None,
                    parallel=turns is not None,
                    wait_turn=turns.wait if turns else lambda test: None,
                    on_progress=on_progress,
                    in_copy=placed.disk is not None,
                )
                self._run_segment(segment, placed)
                if segment.refused:
                    remaining = (
                        remaining[max(0, segment.reached - 1) :] if job.carry_on else remaining
                    )
                    continue
                if placed.disk is not None:  # after a crash, the rest finds what was left
                    job = replace(job, disk=replace(placed.disk, used=True))
            except Refused:
                continue
            except (StartError, NoCopy) as error:
                if str(error) and not self._shared.stop.is_set():
                    result.errors.append(str(error))
                break
            finally:
                if turns is not None:
                    turns.end_process()
            if segment.redo:
                continue
            if segment.error and segment.in_copy:
                result.errors.append(segment.error)
                break
            if segment.error:
                where = "" if segment.running is None else f"in {remaining[segment.running]}: "
                result.errors.append(where + segment.error)
                internal_errors += 1
            remaining = remaining[segment.reached :]
            if segment.done or segment.cut_short or not remaining:
                result.finished = not segment.cut_short and not self._shared.stop.is_set()
                break
            if not job.carry_on:
                break
        if job.watch:
            obstacles = self._shared.obstacles
            result.connected = obstacles.of_tests(obstacles.connections, job.tests, job)
        for uses in result.used.values():
            named = (
                (use, use.name if use.how == "port" else self._copy.name_of(use.name))
                for use in uses
            )
            uses[:] = [use._replace(name=name) for use, name in named if name]
        return result

    def _without_withheld(self, tests: Sequence[str], result: JobResult) -> Sequence[str]:
        job, obstacles = result.job, self._shared.obstacles
        withheld = obstacles.of_tests(obstacles.in_the_way, tests, job) if job.needs_guard else {}
        if withheld and not job.carry_on:  # a trial means nothing with a part of it missing
            withheld.setdefault(tests[-1], next(iter(withheld.values())))
        result.withheld |= withheld
        obstacles.withheld |= withheld
        return [t for t in tests if t not in withheld] if job.carry_on or not withheld else []

    def _run_segment(self, segment: Segment, job: Job) -> None:
        result, forking = segment.result, self._shared.forking
        interpreter = self.ready_interpreter(job, segment.deadline)
        shares_project = bool(interpreter.stage) and not interpreter.is_bare
        try:
            interpreter.run(segment, self._invocation.args_for(job.imports))
        except StartError as error:
            if not shares_project or interpreter.stalled:
                raise
            if interpreter.takes_files:
                forking.own_stage = Stage.BARE
            else:
                reason = f"a fork could not collect: {error}".partition("\n")[0]
                forking.retreat(Stage.SPAWN, reason)
            segment.redo = True
        forked = shares_project or interpreter.snapshots
        self._shared.avoided += still_there(_not_torn_down(segment))
        result.in_copy |= segment.in_copy
        void = (segment.in_copy and segment.error) or (segment.refused and not job.carry_on)
        # A test that wrote something may not pass a second time.
        writers = self._shared.conduct.writers
        repeated = segment.redo and not any(
            e.failure or e.test in writers for e in segment.executions
        )
        if segment.executions and not void and not repeated:
            trace = Trace(
                tuple(segment.executions),
                job.purpose,
                job.conditions,
                round=job.round,
                worker=self._identity["workerid"] if self._identity else "",
                forked=forked,
                parallel=segment.parallel,
            )
            result.traces.append(trace)

    def ask_to_quit(self) -> None:
        for interpreter in self._warm:
            interpreter.ask_to_quit()

    def end_interpreters(self) -> None:
        while self._warm:
            self._warm.pop().quit()
