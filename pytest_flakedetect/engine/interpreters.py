"""One slot's interpreters: start them ahead, keep a few warm, and find the one that suits a job."""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pytest_flakedetect import factors
from pytest_flakedetect.engine import messages
from pytest_flakedetect.engine.disks import ProjectCopy
from pytest_flakedetect.engine.interpreter import Interpreter, StartError
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import Coverage, Job, Stage
from pytest_flakedetect.engine.link import Host, LocalHost
from pytest_flakedetect.engine.obstacles import Refused
from pytest_flakedetect.engine.state import EngineState
from pytest_flakedetect.model import Conditions

MOST_FOR_OWN_FILES = 2  # interpreters that have collected nothing


class Interpreters:
    def __init__(
        self,
        host: Host,
        local: LocalHost,
        invocation: Invocation,
        state: EngineState,
        identity: dict[str, Any] | None,
        copy: Callable[[], ProjectCopy],
        originals: Interpreters | None = None,
    ) -> None:
        """With `originals`, it clones those instead of starting its own."""
        self._host = host
        self._local = local
        self._invocation = invocation
        self._state = state
        self._identity = identity  # xdist's `workerinput`
        self._copy = copy
        self._warm: list[Interpreter] = []
        self._originals = originals
        self._cloning = threading.Lock()
        self._forked_under: list[Conditions] = originals._forked_under if originals else []

    def _stage_for(self, job: Job) -> Stage:
        stage = self._state.forking.stage_for(job)
        if stage and job.needs_own_interpreter:
            # It pays only where more jobs are likely, as under the seeds of a round.
            key = factors.start_key(job.conditions, ())
            known = any(factors.start_key(each, ()) == key for each in self._forked_under)
            return stage if known else Stage.SPAWN
        return stage

    def _find(self, job: Job) -> Interpreter | None:
        for each in list(self._warm):
            if not each.alive or each.stage > self._state.forking.stage:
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
        forking = self._state.forking
        peers = [each for each in self._warm if each.takes_files == own_files]
        if len(peers) < (MOST_FOR_OWN_FILES if own_files else forking.most_warm):
            return True
        spare = [each for each in peers if each not in kept]
        if not own_files and not forking.is_quiet:
            # One interpreter's end may undo another's start, so they go together.
            if kept:
                return False
            for each in spare:
                self._end(each)
            return True
        # Probes and trials come back to the conditions of the first round.
        others = [each for each in spare if each.job.conditions != self._forked_under[0]]
        leaving = others if others or kept else spare
        if not leaving:
            return False
        self._end(leaving[0])
        return self._make_room(own_files, kept)

    def _clone_for(self, job: Job) -> Interpreter | None:
        with self._cloning, contextlib.suppress(OSError):  # not every disk has named pipes
            original = self.ready_for(job, None)
            return original.clone(self._local) if original.stage else None
        return None

    def _start(self, job: Job, stage: Stage) -> Interpreter:
        forking = self._state.forking
        may_clone = self._originals if stage and job.disk is None else None
        if may_clone and (clone := may_clone._clone_for(job)):
            return clone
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
        state, users = self._state, job.coverage in (Coverage.USERS, Coverage.BOTH)
        spec = messages.Start(
            args=args if job.disk is None else list(map(self._copy().translate, args)),
            argv=self._invocation.argv,
            plugins=self._invocation.plugins,
            conditions=dict(conditions),
            stage=stage,
            has_hooks=forking.has_hooks,
            snapshots=forking.snapshots and not job.fresh and self._host is self._local,
            identity=pickle.dumps(self._identity, protocol=4).hex(),
            original=None if job.disk is None else state.options.project,
            coverage=job.coverage.value,
            coverage_folder=state.options.coverage_folder,
            coverage_run=state.options.coverage_run if users else None,
            measured_files=list(state.options.measured_files),
            guard=None if stage else state.obstacles.guard_for(job),
            owns_copy=forking.owns_copy and stage is Stage.COLLECTED,
        )
        if job.disk is not None:
            return Interpreter(self._local.start(variables, self._copy()), job, spec, self._state)
        # Coverage data has to land on this machine.
        host = self._host if job.coverage is Coverage.OFF else self._local
        return Interpreter(host.start(variables), job, spec, self._state)

    def ready_for(self, job: Job, deadline: float | None) -> Interpreter:
        if self._state.start_ups.stuck:
            raise StartError(self._state.start_ups.stuck)
        if self._state.start_ups.too_late and deadline and time.monotonic() > deadline:
            raise StartError
        has_failed = False
        while True:
            self.start_ahead([job])
            interpreter = self._warm[-1]
            try:
                if not interpreter.is_safe(deadline):
                    self.end_all()
                # Only now is it known whether its imports drew random numbers. If they did, it
                # serves only jobs with related seeds, and this one may need another interpreter.
                elif self._find(job) is interpreter:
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
            if not self._state.signals.stop.is_set() and self._find(job):
                with contextlib.suppress(StartError, Refused):  # the job itself will report it
                    self.ready_for(job, deadline)

    def is_warm_for(self, job: Job) -> bool:
        return self._find(job) is not None

    def ask_to_quit(self) -> None:
        for interpreter in self._warm:
            interpreter.ask_to_quit()

    def end_all(self) -> None:
        while self._warm:
            self._warm.pop().quit()
