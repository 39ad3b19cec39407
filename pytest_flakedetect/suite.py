"""The selected tests, and the orders in which it is fair to run them."""

from __future__ import annotations

import random
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    file: str  # as seen from the rootdir
    # The folders, module, classes and costly fixture values around it, outermost first.
    nest: tuple[Hashable, ...] = ()
    band: int = 0  # a lower band always runs first
    needs: tuple[str, ...] = ()  # tests declared to come before it
    groups: tuple[str, ...] = ()  # xdist_group names
    fixtures: tuple[str, ...] = ()  # the project's own that outlive it
    exempt: tuple[str, ...] = ()  # the factors that it depends on by design
    repeatable: bool = True  # false where a second run in one process fails by design

    @property
    def address(self) -> str:
        """What to type at the rootdir to select it."""
        _, colons, names = self.id.partition("::")
        return self.file + colons + names


class Suite:
    def __init__(self, cases: Iterable[Case], collected_files: Iterable[str] = ()) -> None:
        self.cases = {case.id: case for case in cases}
        self.ids = tuple(self.cases)
        # Also those whose tests were deselected: importing them may still do harm.
        self.collected_files = tuple(dict.fromkeys((*collected_files, *self.files(self.ids))))

    def part(self, tests: Collection[str]) -> Suite:
        """These tests and what they need, in collected order."""
        kept = set(self.arrange(list(tests)))
        return Suite(case for test, case in self.cases.items() if test in kept)

    def shuffled(self, rng: random.Random) -> list[str]:
        """Shuffle each level of nesting apart, so that fixtures are built as often as usual."""
        tree: dict[Hashable, Any] = {}
        for case in self.cases.values():
            branch = tree
            for key in case.nest:
                branch = branch.setdefault((key,), {})
            branch[case.id] = None
        return _flatten(tree, rng)

    def arrange(self, wish: Sequence[str]) -> tuple[str, ...]:
        """The nearest order to `wish` that keeps declared order, with what those tests need."""
        cases = self.cases
        places = {test: place for place, test in enumerate(wish)}
        order: dict[str, None] = {}
        settled: set[int] = set()  # many tests share one long tuple of needs
        stack = sorted(wish, key=lambda test: cases[test].band)[::-1]
        while stack:
            needs = cases[stack[-1]].needs
            if needs and id(needs) not in settled:
                if waiting := [test for test in needs if test not in order]:
                    stack += sorted(waiting, key=lambda test: places.get(test, -1))[::-1]
                    continue
                settled.add(id(needs))
            order[stack.pop()] = None
        return tuple(sorted(order, key=lambda test: cases[test].band))

    def ending_with(self, before: Sequence[str], test: str) -> tuple[str, ...]:
        """`before` and then the test, less any tests that may not come first."""
        order = self.arrange([*before, test])
        return order[: order.index(test) + 1]

    def files(self, tests: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.cases[test].file for test in tests))


def _flatten(tree: dict[Hashable, Any], rng: random.Random) -> list[str]:
    # Sorted first, because collection order may follow the hash seed or another shuffler.
    keys = sorted(tree, key=repr)
    rng.shuffle(keys)
    tests: list[str] = []
    for key in keys:
        tests += [key] if isinstance(key, str) else _flatten(tree[key], rng)
    return tests
