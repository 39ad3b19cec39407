"""Shrink an ordered list while something stays true of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimise(
    items: Sequence[T],
    holds: Callable[[Sequence[tuple[T, ...]]], Sequence[bool]],
    guesses: Iterable[tuple[T, ...]] = (),
    width: int = 1,
) -> tuple[T, ...]:
    """A part of `items`, in order, from which no one item can go.

    `holds` is asked about up to `width` parts at once. It must be true of `items`, and false of
    the empty list. Only what was seen to hold is ever kept, so several culprits, and cleaners
    between them, cannot lead the search astray.
    """
    refuted: set[tuple[T, ...]] = {()}

    def first(parts: Sequence[tuple[T, ...]]) -> int | None:
        places = [place for place, part in enumerate(parts) if part not in refuted]
        for start in range(0, len(places), width):
            some = places[start : start + width]
            for place, held in zip(some, holds([parts[each] for each in some]), strict=True):
                if held:
                    return place
                refuted.add(parts[place])
        return None

    def best(parts: Sequence[tuple[T, ...]], otherwise: tuple[T, ...]) -> tuple[T, ...]:
        return otherwise if (place := first(parts)) is None else parts[place]

    current = best([guess for guess in guesses if len(guess) < len(items)], tuple(items))
    size, shrank = len(current), True
    while size > 1 or shrank:
        size, shrank, start = max(1, (min(size, len(current)) + 1) // 2), False, 0
        while starts := range(start, len(current), size)[:width]:
            parts = [current[:at] + current[at + size :] for at in starts]
            if (place := first(parts)) is None:
                start = starts[-1] + size
            else:
                current, shrank, start = parts[place], True, starts[place]
    # One of a few may do it alone, with another cleaning up after it.
    return best([(item,) for item in current], current) if 1 < len(current) <= 6 else current


def one_by_one(
    holds: Callable[[tuple[T, ...]], bool],
) -> Callable[[Sequence[tuple[T, ...]]], list[bool]]:
    return lambda parts: list(map(holds, parts))
