"""Find the work that a test starts in the background, and the sleep that stands for its end."""

from __future__ import annotations

import ast
import contextlib

from pytest_flakedetect.repairs.bandaids.syntax import Loop, walk
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import own_statements, sleep_of

# What each of these calls gives.
STARTS = (
    dict.fromkeys(("Thread", "Timer", "Process"), "thread")
    | dict.fromkeys(("create_task", "ensure_future", "run_in_executor"), "task")
    | dict.fromkeys(("submit", "run_coroutine_threadsafe"), "future")
)


def sleeps_before(spot: Spot) -> list[ast.stmt]:
    """A sleep in a loop that has ended by then is a poll, or paces the work."""
    loops = (each for each in spot.earlier if isinstance(each, Loop))
    ended = set(walk(loop for loop in loops if spot.statement not in walk(loop)))
    return [each for each in spot.earlier if sleep_of(each) and each not in ended]


def last_sleep(flake: Flake) -> Spot | None:
    """The last one before the failure: in its function, or else in a fixture or a helper."""
    with contextlib.suppress(NoRepair):
        spot = flake.failing_in_tests()
        if sleeps := sleeps_before(spot):
            return spot._replace(statement=sleeps[-1])
    test = flake.test().function
    for file, function in flake.covered_tests():
        uses = any(getattr(node, "arg", None) == function.name for node in walk(test.args))
        if uses or function.name.lower().startswith("setup"):
            for statement in filter(sleep_of, own_statements(function)):
                return flake.at(f"{file}:{statement.lineno}")
    return None
