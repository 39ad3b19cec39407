"""The engine: slots that run jobs by fork where that is safe, and by spawn elsewhere."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_flakedetect.checkout.vcs.top import top_of
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.disks import still_there
from pytest_flakedetect.engine.dispatcher import Dispatcher
from pytest_flakedetect.engine.forking import Forking, libraries_imported
from pytest_flakedetect.engine.guard.rules import Disposable
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import Stage
from pytest_flakedetect.engine.lanes import (
    Lanes,
)
from pytest_flakedetect.engine.link import Host, LocalHost
from pytest_flakedetect.engine.obstacles import Obstacles, notes_on
from pytest_flakedetect.engine.state import START_SECONDS, EngineState, RunOptions
from pytest_flakedetect.engine.worker import database
from pytest_flakedetect.model import Note
from pytest_flakedetect.notes import NotTried
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.run_notes import GivenUp, MigratesEachTime, NoFork, RiskyFork, Withheld
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.text import some


class PytestEngine(Dispatcher):
    def __init__(
        self,
        invocation: Invocation,
        isolation: str,
        timeout: float,
        temp_parent: str | None = None,
        disposable: Disposable | None = None,
        allows_lanes: bool = False,
    ) -> None:
        quick = isolation != "spawn"
        forking = Forking(Stage.COLLECTED if quick else Stage.SPAWN, isolation == "fork", quick)
        project = str(top_of(Path(invocation.root)))
        obstacles = Obstacles(project, disposable or Disposable())
        self._modules_before = set(sys.modules)
        local = LocalHost(
            invocation.folder, invocation.environment, invocation.sys_path, temp_parent
        )
        self._hosts: list[Host] = [local]
        self.scratch = local.scratch
        options = RunOptions(timeout, project, self.scratch)
        state = EngineState(options, forking, obstacles)
        self.hangs, self.failed_fixtures = state.hangs, state.received.failed_fixtures
        self.coverage_folder = options.coverage_folder
        # What the user calls disposable is still shared, and no watch reports its use.
        super().__init__(local, invocation, state, allows_lanes and not any(disposable or ()))
        if quick and (reason := system.why_no_fork()):
            insists = self._forking.insists
            self._forking.stage = Stage.COLLECTED if insists else Stage.SPAWN
            self._forking.note = RiskyFork(reason) if insists else NoFork(reason)

    def use_workers(
        self,
        identities: Sequence[dict[str, Any] | None],
        hosts: Sequence[Host] = (),
        one_copy: bool = False,
    ) -> None:
        """Have one slot for each of these xdist identities, on its host or else on this machine."""
        self._end_interpreters()
        self._hosts += hosts
        self._lanes = Lanes()
        self._state.options.slots = len(identities)
        places = hosts or [self._local] * len(identities)
        self._slots = [self._slot(*pair) for pair in zip(places, identities, strict=True)]
        for slot in self._slots[1:] if one_copy else ():
            slot.share_copy(self._slots[0])

    def measure_files(self, paths: Sequence[str]) -> None:
        """The files that `Coverage.CONTEXTS` follows."""
        self._state.options.measured_files = paths

    def follow_data_files(self, names: Sequence[str]) -> None:
        """Have rounds tell which tests open files of these names."""
        self._state.options.data_files = names

    def measure_as(self, options: dict[str, Any]) -> None:
        """Have `Coverage.USERS` use these options of coverage.py, and not pytest-cov."""
        self._state.options.coverage_run = options

    def describe_suite(self, suite: Suite, show_output: bool) -> None:
        """Call it once the user's own process has collected, which shows how long that takes."""
        effects, cases = self._state.effects, suite.cases.values()
        effects.groups = {case.id: case.groups for case in cases if case.groups}
        effects.fixtures = {case.id: case.fixtures for case in cases if case.fixtures}
        self._state.obstacles.fixtures = effects.fixtures
        self._state.options.tests = suite.ids
        self._state.options.show_output = show_output
        seconds = time.monotonic() - self._invocation.began
        self._state.start_ups.allowance = min(START_SECONDS, 20 + 10 * seconds * self.slots)

    @property
    def start_seconds(self) -> float:
        return self._forking.start_seconds

    @property
    def fork_seconds(self) -> float:
        return self._forking.fork_seconds

    @property
    def own_files_seconds(self) -> float:
        return self._forking.own_files_seconds

    @property
    def notes(self) -> list[Note]:
        reasons = {each["reason"] for each in database.records(self.scratch) if "reason" in each}
        notes: list[Note] = [MigratesEachTime(reason) for reason in sorted(reasons)[:1]]
        if given_up := tuple(sorted(self.hangs.given_up)):
            notes.append(GivenUp(given_up))
        notes += notes_on(Withheld, self._state.obstacles.withheld)
        if self._state.copies.impossible and self._state.obstacles.withheld:
            notes.append(NotTried("a copy of the project", self._state.copies.impossible))
        return [*filter(None, (self._forking.note, self._forking.memory_note)), *notes]

    @property
    def overdue_at_interrupt(self) -> set[str]:
        return self.hangs.overdue_at_interrupt

    @property
    def is_stuck(self) -> bool:
        return self._state.start_ups.stuck is not None

    @property
    def made_files(self) -> Sequence[str]:
        return self._state.effects.made_files

    def avoid(self, paths: Sequence[str]) -> None:
        self._state.copies.avoided += paths

    @property
    def warnings(self) -> Iterator[str]:
        state = self._state
        yield from self.hangs.warnings
        if state.start_ups.too_late and not state.effects.seen:
            yield f"no round could begin: {state.start_ups.too_late}"
        if left := still_there(state.copies.avoided):
            names = [
                os.path.relpath(path, state.options.project)
                if is_inside(path, state.options.project)
                else path
                for path in left
            ]
            then = (
                f"Later failures may be down to that: no copy could serve, "
                f"since {state.copies.impossible}"
                if state.copies.impossible
                else "Later runs used a copy of the project without that"
            )
            yield f"a killed, forked or parallel run left {some(names)}. {then}. Remove it yourself"
        if once := [test for test in state.signals.killed if state.signals.killed.count(test) == 1]:
            yield (
                f"a process was killed from outside during {some(once)}, perhaps for lack of "
                "memory. It was run again, and that did not recur, so no test is charged"
            )

    @contextlib.contextmanager
    def answering_signals(self) -> Iterator[None]:
        with (
            system.handling(("SIGINT", "SIGTERM"), self.stop),
            system.handling(
                ("SIGHUP",), self._state.signals.stop.set
            ),  # a terminal may send it twice
            system.handling(("SIGTSTP",), self.suspend),
        ):
            yield

    def suspend(self) -> None:
        self._state.signals.pauses += 1
        self._local.freeze(True)
        system.suspend()
        self._local.freeze(False)

    def stop(self) -> None:
        """Let running tests tear down. A second call kills them. Safe in a signal handler."""
        (self._state.signals.hurry if self.stopped else self._state.signals.stop).set()

    def note_libraries(self) -> None:
        """Call it as soon as the user's own process has collected."""
        self._forking.snapshots &= "django.db.models" in sys.modules
        self._forking.preload = libraries_imported(
            self._modules_before, self._state.options.project, self._invocation.environment
        )

    def note_session_hooks(self, starts: bool) -> None:
        """Each round runs conftest.py's finish hooks itself, and with `starts` its start hooks."""
        self._forking.has_hooks = True
        if starts and not self._forking.insists:
            self._forking.stage = min(self._forking.stage, Stage.CONFIGURED)
        self._end_interpreters()  # they may have seen what the user's process is about to undo

    def stop_forking(self, reason: str) -> None:
        self._forking.retreat(Stage.SPAWN, reason)
        self._forking.snapshots = False
        self._end_interpreters()

    def close(self) -> None:
        try:
            self._end_interpreters()
            database.drop_snapshots(self.scratch)
        finally:
            while self._hosts:
                self._hosts.pop().close()
