"""Find tests whose collected order follows the hash seed, on which pytest-xdist aborts."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.trials.runner import Spent, Trials


def ordered_by_hash_seed(rounds: Sequence[JobResult], trials: Trials) -> tuple[str, ...]:
    """Functions and files. Where two rounds differ, two controls tell if the seed is why."""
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
    ours, theirs = first.job.conditions, other.job.conditions
    try:
        for like, conditions in ((first, ours), (other, ours | {HASH_SEED: theirs[HASH_SEED]})):
            order = trials.run(Job((), conditions, fresh=True)).order
            names = {name for name in names if order.get(name) == like.order.get(name)}
    except Spent:
        return ()
    return tuple(sorted(names))
