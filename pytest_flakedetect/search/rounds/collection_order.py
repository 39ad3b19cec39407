"""Find tests that each process collects in another order, on which pytest-xdist aborts."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.text import listing


def collected_in_any_order(lab: Lab) -> tuple[str, ...]:
    """Functions and files on which two rounds differ, and not by our own random seeds."""
    rounds = lab.observed.rounds
    started = sorted((each for each in rounds if each.order), key=lambda each: each.job.round or 0)
    # Ids that differ in more than their order have a warning of their own.
    moving = {function_of(test) for each in rounds for test in each.renamed | each.missing}
    differing = [
        (other, names)
        for other in started[1:]
        if other.job.conditions[HASH_SEED] != started[0].job.conditions[HASH_SEED]
        and (names := {name for name, _ in other.order.items() ^ started[0].order.items()} - moving)
    ]
    if not differing:
        return ()
    first, (other, names) = started[0], max(differing, key=lambda pair: len(pair[1]))
    if RANDOM_SEED in first.shaped_imports:
        conditions = first.job.conditions | {HASH_SEED: other.job.conditions[HASH_SEED]}
        try:
            order = lab.run(Job((), conditions, fresh=True)).order
        except OutOfBudget:
            return ()
        names = {name for name in names if order.get(name) not in (None, first.order.get(name))}
    return tuple(sorted(names))


def order_warning(names: Sequence[str]) -> str:
    return (
        "the collected order differed between processes with other hash seeds, so `pytest -n 2` "
        "aborts unless a plugin sorts the tests. If these are made from a set, put sorted() "
        f"around it:{listing(names)}"
    )
