"""One lane of work: a worker identity, its warm interpreters, and one job at a time."""

from __future__ import annotations

import pickle
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_flakedetect import factors
from pytest_flakedetect.engine import messages
from pytest_flakedetect.engine.disks import NoCopy, ProjectCopy, still_there
from pytest_flakedetect.engine.interpreter import Interpreter, Segment, Shared, StartError
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import Coverage, Disk, Job, JobResult
from pytest_flakedetect.engine.link import Host, LocalHost
from pytest_flakedetect.engine.turns import Turns
from pytest_flakedetect.model import Trace

WARM_LIMIT = 7  # interpreters a slot, each as large as the collected project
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

    def interpreter_for(self, job: Job, forking: bool) -> Interpreter:
        """A started interpreter that suits the job. It may not be ready yet."""
        self._warm = [each for each in self._warm if each.alive]
        forks = forking and not job.needs_own_interpreter
        for each in self._warm:
            same_disk = each.in_copy == (job.disk is not None)
            if same_disk and each.can_fork_for(job) if forks else each.job is job:
                self._warm.remove(each)
                self._warm.append(each)
                return each
        if len(self._warm) >= WARM_LIMIT:
            self._warm.pop(0).quit()
        self._warm.append(self._start(job, forks))
        return self._warm[-1]

    def _start(self, job: Job, forks: bool) -> Interpreter:
        variables = factors.variables(job.conditions)
        if self._identity is not None:
            variables |= {
                "PYTEST_XDIST_WORKER": self._identity["workerid"],
                "PYTEST_XDIST_WORKER_COUNT": str(self._identity["workercount"]),
                "PYTEST_XDIST_TESTRUNUID": self._identity["testrunuid"],
            }
        args = self._invocation.args_for(job.files)
        shared, users = self._shared, job.coverage in (Coverage.USERS, Coverage.BOTH)
        spec = messages.Start(
            args=args if job.disk is None else list(map(self._copy.translate, args)),
            argv=self._invocation.argv,
            plugins=self._invocation.plugins,
            conditions=dict(factors.unprovoked(job.conditions) if forks else job.conditions),
            forks=forks,
            identity=pickle.dumps(self._identity, protocol=4).hex(),
            original=None if job.disk is None else shared.project,
            coverage=job.coverage.value,
            coverage_folder=shared.coverage_folder,
            coverage_run=shared.coverage_run if users else None,
            measured_files=list(shared.measured_files),
        )
        if job.disk is not None:
            return Interpreter(self._local.start(variables, self._copy), job, spec, self._shared)
        # Coverage data has to land on this machine.
        host = self._host if job.coverage is Coverage.OFF else self._local
        return Interpreter(host.start(variables), job, spec, self._shared)

    def ready_interpreter(self, job: Job, forking: bool, deadline: float | None) -> Interpreter:
        if self._shared.stuck:
            raise StartError(self._shared.stuck)
        if self._shared.late_start and deadline and time.monotonic() > deadline:
            raise StartError
        interpreter = self.interpreter_for(job, forking)
        try:
            interpreter.wait_until_ready(deadline)
        except StartError:
            if interpreter.stalled:
                raise
        # It may have collided with another's start-up, or have drawn what the job must not share.
        interpreter = self.interpreter_for(job, forking)
        interpreter.wait_until_ready(deadline)
        return interpreter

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
            if needed:
                raise
            return job
        # A reset undoes what an interpreter did to the copy while starting.
        fresh = job.fresh or not shared.quiet_start
        return replace(job, disk=disk, fresh=fresh, coverage=Coverage.OFF)

    def run(
        self,
        job: Job,
        forking: bool,
        turns: Turns | None = None,
        deadline: float | None = None,
        on_progress: Callable[[int], None] = lambda count: None,
    ) -> JobResult:
        """Run a job. In a round, the tests after a crash go on in a new process."""
        result = JobResult(job)
        remaining: Sequence[str] = job.tests
        internal_errors = 0
        while not self._shared.stop.is_set() and internal_errors < ERROR_LIMIT:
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
                self._run_segment(segment, placed, forking)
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
        for uses in result.used.values():
            named = (
                (use, use.name if use.how == "port" else self._copy.name_of(use.name))
                for use in uses
            )
            uses[:] = [use._replace(name=name) for use, name in named if name]
        return result

    def _run_segment(self, segment: Segment, job: Job, forking: bool) -> None:
        result = segment.result
        interpreter = self.ready_interpreter(job, forking, segment.deadline)
        forked = forking and not job.needs_own_interpreter
        interpreter.run(segment, forked)
        self._shared.avoided += still_there(_not_torn_down(segment))
        result.in_copy |= segment.in_copy
        void = segment.in_copy and segment.error
        repeated = segment.redo and not any(each.failure for each in segment.executions)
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
