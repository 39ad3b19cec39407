"""Share jobs among slots."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job


def shares_of(jobs: Sequence[Job], slots: int, by_interpreter: bool) -> list[deque[Job]]:
    """With `by_interpreter`, each slot gets few interpreters to start."""
    order = list(range(len(jobs)))
    shares = [order[slot::slots] for slot in range(slots)]
    if by_interpreter:
        starts = [factors.start_key(job.conditions) for job in jobs]
        ranks = {start: rank for rank, start in enumerate(dict.fromkeys(starts))}
        order.sort(key=lambda index: ranks[starts[index]])
        shares = [[] for _ in range(slots)]
        for place, index in enumerate(order):
            shares[place * min(slots, len(jobs)) // len(jobs)].append(index)
    return [deque(jobs[index] for index in sorted(share)) for share in shares]
