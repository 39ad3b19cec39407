"""Run one job at a time, under one worker identity.

A job's way: leave out what the guard withholds, choose the project or a copy, get an interpreter,
run the tests in one process, and go on in a new process if that one ends early.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_flakedetect.engine.disks import NoCopy, ProjectCopy, still_there
from pytest_flakedetect.engine.interpreter import StartError
from pytest_flakedetect.engine.interpreters import Interpreters
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import Coverage, Job, JobResult, Stage
from pytest_flakedetect.engine.link import Host, LocalHost
from pytest_flakedetect.engine.locks import SlotLocks
from pytest_flakedetect.engine.obstacles import Refused
from pytest_flakedetect.engine.process_run import ProcessRun
from pytest_flakedetect.engine.state import EngineState
from pytest_flakedetect.model import Disk, Trace

ERROR_LIMIT = 3  # internal errors after which a round is given up


class Slot:
    def __init__(
        self,
        host: Host,
        local: LocalHost,
        invocation: Invocation,
        state: EngineState,
        identity: dict[str, Any] | None = None,
        original: Slot | None = None,
    ) -> None:
        """With an `original`, it clones that slot's interpreters."""
        self._invocation = invocation
        self._state = state
        self._worker = identity["workerid"] if identity else ""
        self._copy_is_kept = False
        originals = original.interpreters if original else None
        self.interpreters: Interpreters = Interpreters(
            host, local, invocation, state, identity, lambda: self._copy, originals
        )

    def run(
        self,
        job: Job,
        locks: SlotLocks | None = None,
        deadline: float | None = None,
        on_progress: Callable[[int], None] = lambda count: None,
        in_copy: bool = False,
    ) -> JobResult:
        """Run a job. In a round, the tests after a crash go on in a new process."""
        result = JobResult(job)
        # What a round leaves is there for the next, as it would be in the project.
        keeps_copy = in_copy and (job.round is not None or self._state.forking.owns_copy)
        if in_copy:
            job = replace(job, disk=Disk(used=keeps_copy and self._copy_is_kept))
        if self._state.forking.owns_copy and not self._copy_is_kept:
            self.interpreters.end_all()  # the copy is about to lose their files
        remaining: Sequence[str] = job.tests
        internal_errors = 0
        while not self._state.signals.stop.is_set() and internal_errors < ERROR_LIMIT:
            remaining = self._without_withheld(remaining, result)
            if result.withheld and not remaining:
                result.finished = True
                break
            try:
                placed = self._on_its_disk(job)
                process = ProcessRun(
                    remaining,
                    result,
                    deadline,
                    lockstep=locks is not None and locks.barrier is not None,
                    parallel=locks is not None,
                    wait_turn=locks.wait if locks else lambda test: None,
                    on_progress=on_progress,
                    in_copy=placed.disk is not None,
                )
                self._run_process(process, placed)
                if process.refused:
                    remaining = (
                        remaining[max(0, process.reached - 1) :] if job.carry_on else remaining
                    )
                    continue
                if placed.disk is not None:  # after a crash, the rest finds what was left
                    job = replace(job, disk=replace(placed.disk, used=True))
            except Refused:
                continue
            except (StartError, NoCopy) as error:
                if str(error) and not self._state.signals.stop.is_set():
                    result.errors.append(str(error))
                break
            finally:
                if locks is not None:
                    locks.end_process()
            if process.redo:
                continue
            if process.error and process.in_copy:
                result.errors.append(process.error)
                break
            if process.error:
                where = "" if process.running is None else f"in {remaining[process.running]}: "
                result.errors.append(where + process.error)
                internal_errors += 1
            remaining = remaining[process.reached :]
            if process.done or process.cut_short or not remaining:
                result.finished = not process.cut_short and not self._state.signals.stop.is_set()
                break
            if not job.carry_on:
                break
        self._copy_is_kept = keeps_copy and result.finished and len(result.traces) == 1
        if job.watch:
            obstacles = self._state.obstacles
            result.connected = obstacles.of_tests(obstacles.connections, job.tests, job)
        for uses in result.used.values():
            named = (
                (use, use.name if use.how == "port" else self._copy.name_of(use.name))
                for use in uses
            )
            uses[:] = [use._replace(name=name) for use, name in named if name]
        return result

    def _without_withheld(self, tests: Sequence[str], result: JobResult) -> Sequence[str]:
        job, obstacles = result.job, self._state.obstacles
        in_the_way = obstacles.in_the_way_of(job) if job.needs_guard else {}
        withheld = obstacles.of_tests(in_the_way, tests, job)
        if withheld and not job.carry_on:  # a trial means nothing with a part of it missing
            withheld.setdefault(tests[-1], next(iter(withheld.values())))
        result.withheld |= withheld
        obstacles.withheld |= withheld
        return [t for t in tests if t not in withheld] if job.carry_on or not withheld else []

    def _on_its_disk(self, job: Job) -> Job:
        """The job as it must run to leave nothing that plain pytest would not."""
        state = self._state
        repeated = {test for test, runs in Counter(job.tests).items() if runs > 1}
        if repeated & state.effects.write_elsewhere:
            raise NoCopy("a test that it repeats makes files outside the project")
        needed = job.disk is not None or not repeated.isdisjoint(state.effects.writers)
        needed |= state.obstacles.needs_copy(job)
        if not needed and (not state.copies.avoided or state.copies.impossible):
            return job
        disk = job.disk or Disk()
        try:
            if state.copies.impossible:
                raise NoCopy(state.copies.impossible)
            if not disk.used:
                made = state.effects.made_files
                self._copy.reset(made, {*disk.without, *state.copies.avoided})
        except NoCopy as error:
            state.copies.impossible = str(error)
            if state.obstacles.needs_copy(job):
                state.obstacles.give_up_copies()
                raise Refused from None
            if needed:
                raise
            return job
        # A reset undoes what an interpreter did to the copy while starting.
        anew = job.anew or not state.forking.is_quiet
        return replace(job, disk=disk, anew=anew, coverage=Coverage.OFF)

    def _run_process(self, process: ProcessRun, job: Job) -> None:
        result, forking = process.result, self._state.forking
        interpreter = self.interpreters.ready_for(job, process.deadline)
        shares_project = bool(interpreter.stage) and not interpreter.is_bare
        try:
            interpreter.run(process, self._invocation.args_for(job.imports))
        except StartError as error:
            if not shares_project or interpreter.stalled:
                raise
            if interpreter.takes_files:
                forking.own_stage = Stage.BARE
            else:
                reason = f"a fork could not collect: {error}".partition("\n")[0]
                forking.retreat(Stage.SPAWN, reason)
            process.redo = True
        forked = shares_project or interpreter.snapshots
        self._state.copies.avoided += still_there(_not_torn_down(process))
        result.in_copy |= process.in_copy
        void = (process.in_copy and process.error) or (process.refused and not job.carry_on)
        # A test that wrote something may not pass a second time.
        writers = self._state.effects.writers
        repeated = process.redo and not any(
            e.failure or e.test in writers for e in process.executions
        )
        if process.executions and not void and not repeated:
            trace = Trace(
                tuple(process.executions),
                job.purpose,
                job.conditions,
                round=job.round,
                worker=self._worker,
                forked=forked,
                parallel=process.parallel,
            )
            result.traces.append(trace)

    @cached_property
    def _copy(self) -> ProjectCopy:
        return ProjectCopy(self._state.options.project, self._state.options.scratch)

    def can_copy(self, most_files: int) -> bool:
        try:
            self._copy.reset((), (), most_files)
        except NoCopy:
            return False
        return True

    def share_copy(self, other: Slot) -> None:
        self._copy = other._copy


def _not_torn_down(process: ProcessRun) -> list[str]:
    """The files of fixtures whose teardown never came."""
    orderly = process.done or process.interrupted or process.error
    return [path for path, by_fixture in process.made.items() if by_fixture and not orderly]
