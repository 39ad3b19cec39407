"""Remember what was in the guard's way, and so which tests it can run, and where."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect.engine import messages
from pytest_flakedetect.engine.guard.rules import Disposable, Kind, Obstacle
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.model import Note
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.run_notes import Withheld

MOST_NOTES = 5


class Refused(Exception):
    """The guard has stopped a start-up, and `Obstacles` knows why."""


def _start_up_of(job: Job) -> str:
    return f"the start-up that collects {job.imports}"


def is_solved_by_a_copy(obstacle: Obstacle, project: str) -> bool:
    """A copy of the project also has a temporary folder of its own, from the first import on."""
    places = map(os.path.realpath, (project, tempfile.gettempdir()))
    return obstacle.is_file and any(is_inside(obstacle.name, place) for place in places)


def notes_on(kind: type[Withheld], by_test: Mapping[str, Obstacle]) -> list[Note]:
    """One for each of the obstacles that stop the most tests."""
    tests = defaultdict(list)
    for test, obstacle in sorted(by_test.items()):
        tests[obstacle.kind.value, obstacle.name].append(test)
    worst = sorted(tests, key=lambda key: -len(tests[key]))[:MOST_NOTES]
    return [kind(*key, tuple(tests[key])) for key in worst]


@dataclass
class Obstacles:
    """They are kept by who met them: a test, a shared fixture, a test file or a start-up."""

    project: str
    disposable: Disposable
    fixtures: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each test's shared ones
    in_the_way: dict[str, Obstacle] = field(default_factory=dict)
    in_the_way_offline: dict[str, Obstacle] = field(default_factory=dict)
    solved_by_a_copy: dict[str, Obstacle] = field(default_factory=dict)
    connections: dict[str, Obstacle] = field(default_factory=dict)  # seen in a watched job
    withheld: dict[str, Obstacle] = field(
        default_factory=dict
    )  # the tests that were left out of jobs

    def guard_for(self, job: Job) -> messages.Guard | None:
        if self.disposable.everything or not (job.needs_guard or job.watch):
            return None
        return messages.Guard(job.needs_guard, self.disposable.paths, self.disposable.addresses)

    def in_the_way_of(self, job: Job) -> dict[str, Obstacle]:
        """The server that stops a test's other experiments may be the one that this job refuses."""
        return self.in_the_way_offline if job.is_offline else self.in_the_way

    def of_tests(
        self, known: Mapping[str, Obstacle], tests: Iterable[str], job: Job
    ) -> dict[str, Obstacle]:
        """Each test that has met one of these, or that needs something which has."""
        start_up = _start_up_of(job)
        return {
            test: known[name]
            for test in (tests if known else ())
            for name in (start_up, file_of(test), *self.fixtures.get(test, ()), test)
            if name in known
        }

    def needs_copy(self, job: Job) -> bool:
        return job.needs_guard and bool(self.of_tests(self.solved_by_a_copy, job.tests, job))

    def give_up_copies(self) -> None:
        self.in_the_way |= self.solved_by_a_copy
        self.in_the_way_offline |= self.solved_by_a_copy
        self.solved_by_a_copy = {}


class GuardLog:
    """Enters what the guard of one process tells."""

    def __init__(self, obstacles: Obstacles, job: Job, in_copy: bool) -> None:
        self.has_refused = False  # so nothing that the process does from now on is evidence
        self.is_enforced = job.needs_guard
        self._obstacles = obstacles
        self._job = job
        self._in_copy = in_copy
        self._at_work = ""
        self._opened_by_tests: dict[int, Obstacle] = {}
        self._still_open: Obstacle | None = None

    def hear(self, event: messages.Message, test: str | None = None) -> None:
        match event:
            case messages.AtWork(name):
                self._at_work = name
            case messages.Holding(inodes):
                self._still_open = next(filter(None, map(self._opened_by_tests.get, inodes)), None)
            case messages.End() if test and self._still_open:
                self._obstacles.connections.setdefault(test, self._still_open)
            case messages.Met(kind, name, inode) if not self.has_refused:
                self._note(Obstacle(Kind(kind), name, inode), test)

    def _note(self, obstacle: Obstacle, test: str | None) -> None:
        obstacles, start_up = self._obstacles, _start_up_of(self._job)
        if test is None and self._at_work in obstacles.in_the_way_of(self._job):
            return  # that file's tests are left out already, and the others may run
        names = [*filter(None, (self._at_work, test))] or [start_up]
        if is_solved_by_a_copy(obstacle, obstacles.project) and not self._in_copy:
            obstacles.solved_by_a_copy |= dict.fromkeys(names if test else [start_up], obstacle)
        else:
            obstacles.in_the_way_of(self._job).update(dict.fromkeys(names, obstacle))
        if self.is_enforced:
            self.has_refused = True
        else:
            obstacles.connections |= dict.fromkeys(names, obstacle)
            if not self._at_work:
                self._opened_by_tests[obstacle.inode] = obstacle
