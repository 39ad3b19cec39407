"""Slots that we add unasked, where the tests cannot get in each other's way."""

from __future__ import annotations

import contextlib
import enum
import math
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect import factors
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.disks import still_there
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.engine.slot import Slot
from pytest_flakedetect.engine.state import EngineState
from pytest_flakedetect.paths import is_inside

MOST_LANES = 20
FORK_SECONDS = 0.02  # on a core, for each job
MOST_SHARE_IN_TURNS = 0.5  # of the tests' time; beyond it, lanes would mostly wait for each other
MOST_FILES_TO_COPY = 5_000  # a lane compares its copy with the project before each job


class Ground(enum.Enum):
    PROJECT = enum.auto()  # tests that reach outside their process take turns
    COPIES = enum.auto()  # only those that take a port or start a process do


def ground_for_lanes(state: EngineState, tests: Collection[str]) -> Ground | None:
    effects, forking = state.effects, state.forking
    seconds = {test: effects.usage[test].seconds for test in tests}
    copied = (state.options.project, tempfile.gettempdir())
    if state.obstacles.connections or not all(
        any(is_inside(path, folder) for folder in copied) for path in effects.files
    ):
        return None

    def can_take_turns(users: Collection[str]) -> bool:
        """What a shared fixture takes, it keeps for most of a round."""
        is_lasting = any(name in users for test in tests for name in effects.fixtures.get(test, ()))
        in_turns = sum(seconds[test] for test in tests if test in users)
        return not is_lasting and in_turns <= MOST_SHARE_IN_TURNS * sum(seconds.values())

    changes_users_files = not all(effects.files.values())
    if forking.may_overlap and not changes_users_files and can_take_turns(effects.outside_users):
        return Ground.PROJECT
    # A copy's temporary folder gets only the files that tests have made.
    changed = still_there(path for path, is_ours in effects.files.items() if not is_ours)
    may_copy = forking.may_start_in_copies and not state.copies.impossible
    may_copy &= all(is_inside(path, state.options.project) for path in changed)
    return Ground.COPIES if may_copy and can_take_turns(effects.machine_users) else None


def lanes_wanted(state: EngineState, jobs: Sequence[Job]) -> int:
    """Jobs that mostly wait share a core."""
    busy = seconds = 0.0
    for job in jobs:
        start = state.forking.start_seconds if job.needs_own_interpreter else FORK_SECONDS
        delays = sum(factor.needs(value).wait for factor, value in factors.known(job.conditions))
        tests = [state.effects.usage[test] for test in job.tests]
        busy += start + sum(test.cpu_seconds for test in tests)
        seconds += start + sum(test.seconds + delays for test in tests)
    return max(1, round(system.usable_cores() * max(1.0, seconds / busy)))


@dataclass
class Lanes:
    slots: Sequence[Slot] = ()
    ground: Ground = Ground.PROJECT
    tests: Collection[str] = ()  # nothing is known of the others
    usual_width: int = 0  # how many of the slots a round of all those tests can keep busy
    # Where jobs pass files on to each other in a copy, the tests that had failed before. Else None.
    failed_before: Collection[str] | None = None
    _busy: dict[Slot, threading.Lock] = field(init=False)

    def __post_init__(self) -> None:
        self._busy = {slot: threading.Lock() for slot in self.slots}

    def admits(self, job: Job) -> bool:
        return (
            bool(self.slots) and job.disk is None and all(test in self.tests for test in job.tests)
        )

    def slots_for(self, wanted: int, jobs: int) -> Sequence[Slot]:
        """A few more than are wanted, where that saves a last wave with most of them idle."""
        waves = max(1, round(jobs / wanted))
        return self.slots[: min(jobs, math.ceil(jobs / waves))]

    def has_lost(self, result: JobResult) -> bool:
        """The job could not run in a copy, so it has to run in the project."""
        return self.ground is Ground.COPIES and bool(result.errors) and not result.finished

    def should_close(self, result: JobResult) -> bool:
        """What piles up in a copy may have failed the round. Only the project can show that."""
        is_round, known = result.job.round is not None, self.failed_before
        is_news = known is not None and any(test not in known for test in result.failures)
        return (is_round and is_news) or self.has_lost(result)

    @contextlib.contextmanager
    def occupying(self, slots: Sequence[Slot]) -> Iterator[None]:
        """Give them in the order of `self.slots`, which rules out a deadlock."""
        with contextlib.ExitStack() as stack:
            for slot in slots:
                stack.enter_context(self._busy[slot])
            yield
