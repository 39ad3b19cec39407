"""Slots that we add unasked, where the tests cannot get in each other's way."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.jobs import Job, Watched
from pytest_flakedetect.engine.slot import Slot
from pytest_flakedetect.engine.state import EngineState

MOST_LANES = 10
LANES_OWN_SHARE = 0.1  # of a core, for forks, fixtures and pytest itself
MOST_SHARE_IN_TURNS = 0.5  # of the tests' time; beyond it, lanes would mostly wait for each other
MOST_FILES_TO_COPY = 5_000  # a lane compares its copy with the project before each job


class Ground(enum.Enum):
    PROJECT = enum.auto()  # tests that reach outside their process take turns
    COPIES = enum.auto()  # only those that take a port or start a process do


def ground_for_lanes(state: EngineState, watched: Mapping[str, Watched]) -> Ground | None:
    effects, forking = state.effects, state.forking
    changes_users_files = not all(effects.files.values())
    if changes_users_files or effects.write_elsewhere or state.obstacles.connections:
        return None

    def can_take_turns(users: Collection[str]) -> bool:
        """What a shared fixture takes, it keeps for most of a round."""
        is_lasting = any(
            name in users for test in watched for name in effects.fixtures.get(test, ())
        )
        seconds = sum(seen.seconds for test, seen in watched.items() if test in users)
        return not is_lasting and seconds <= MOST_SHARE_IN_TURNS * _seconds(watched)

    if forking.may_overlap and can_take_turns(effects.outside_users):
        return Ground.PROJECT
    # Each copy starts from the project, so files that pile up over many rounds would be missed.
    may_copy = forking.may_start_in_copies and not (state.copies.impossible or effects.made_files)
    return Ground.COPIES if may_copy and can_take_turns(effects.machine_users) else None


def lanes_wanted(watched: Mapping[str, Watched], ground: Ground) -> int:
    """Tests that mostly wait share a core, but for copies, where each lane starts up anew."""
    cores = system.usable_cores()
    busy = sum(each.cpu_seconds for each in watched.values()) / 2  # watching about doubles it
    seconds = max(_seconds(watched) - busy, busy, 1e-6)
    busy_share = busy / seconds if ground is Ground.PROJECT else 1.0
    return min(MOST_LANES, max(cores, int(cores / (busy_share + LANES_OWN_SHARE))))


def _seconds(watched: Mapping[str, Watched]) -> float:
    return sum(each.seconds for each in watched.values())


@dataclass
class Lanes:
    slots: Sequence[Slot] = ()
    ground: Ground = Ground.PROJECT
    tests: Collection[str] = ()  # that were watched; nothing is known of the others
    _busy: dict[Slot, threading.Lock] = field(init=False)

    def __post_init__(self) -> None:
        self._busy = {slot: threading.Lock() for slot in self.slots}

    def admits(self, job: Job) -> bool:
        return bool(self.slots) and all(test in self.tests for test in job.tests)

    @contextlib.contextmanager
    def occupying(self, slots: Sequence[Slot]) -> Iterator[None]:
        """Give them in the order of `self.slots`, which rules out a deadlock."""
        with contextlib.ExitStack() as stack:
            for slot in slots:
                stack.enter_context(self._busy[slot])
            yield
