"""Make a pytest process run given ids once each, in a given order: for rounds and replays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from zlib import crc32

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.nodeid import file_of, function_of, parameter_words


def in_collection_order(paths: Iterable[str]) -> list[str]:
    """Sort files as pytest does, so that a few import in the same order as the whole suite."""
    return sorted(paths, key=lambda path: PurePath(path).parts)


def order_checksums(items: Iterable[pytest.Item]) -> dict[str, int]:
    """Of each function's cases and each file's functions, where there are several."""
    members: dict[str, dict[str, None]] = defaultdict(dict)
    for item in items:
        function = function_of(item.nodeid)
        members[function][item.nodeid] = members[file_of(function)][function] = None
    return {name: crc32(ascii(ids).encode()) for name, ids in members.items() if len(ids) > 1}


class ItemFinder:
    """A plugin that finds items by id, even those that -k or -m deselected."""

    def __init__(self) -> None:
        self.items: dict[str, pytest.Item] = {}

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.add(items)

    def add(self, items: Iterable[pytest.Item]) -> None:
        self.items.update((item.nodeid, item) for item in items)

    def match(self, theirs: Sequence[str], ours: Sequence[pytest.Item]) -> list[str]:
        """Let one function's cases also go by the ids that another process gave them."""
        absent = [test for test in theirs if test not in self.items]
        spare = [item for item in ours if item.nodeid not in theirs]
        if len(absent) != len(spare):
            return []
        for test, place in _paired(absent, [item.nodeid for item in spare]):
            self.items[test] = spare[place]
        return absent

    def resolve(self, tests: Sequence[str]) -> list[pytest.Item | None]:
        """An item for each id. No item object is ever used twice."""
        used: set[str] = set()
        spares: dict[str, pytest.Item] = {}
        found: list[pytest.Item | None] = []
        for test in tests:
            item = self.items.get(test)
            if item is not None and test in used:
                if item.nodeid not in spares:
                    spares.update(_collect_again(item))
                item = _like(item, spares.pop(item.nodeid, None))
            used.add(test)
            found.append(item)
        return found


def _paired(theirs: Sequence[str], ours: Sequence[str]) -> list[tuple[str, int]]:
    """Each of their ids with the place of ours. A set gives its cases in any order.

    So cases are paired by the words that both processes have, and by position only among equals.
    """
    words = [[set(parameter_words(test)) for test in side] for side in (theirs, ours)]
    shared = set().union(*words[0]) & set().union(*words[1])
    # Small random numbers may be shared by luck, and then the two sides do not agree.
    for lasting in (shared, {word for word in shared if not word.isdecimal()}, set()):
        left, right = (sorted((sorted(w & lasting), n) for n, w in enumerate(s)) for s in words)
        if [key for key, _ in left] == [key for key, _ in right]:
            break
    return [(theirs[one], other) for (_, one), (_, other) in zip(left, right, strict=True)]


def _collect_again(item: pytest.Item) -> dict[str, pytest.Item]:
    parent = item.parent
    assert isinstance(parent, pytest.Collector)
    nodes = None
    if isinstance(item, pytest.Function) and type(parent) is pytest.Module:  # much quicker
        name = item.originalname
        function = vars(parent.obj).get(name)
        nodes = parent.ihook.pytest_pycollect_makeitem(collector=parent, name=name, obj=function)
    if not isinstance(nodes, list):
        nodes = parent.collect()
    return {node.nodeid: node for node in nodes if isinstance(node, pytest.Item)}


def _like(original: pytest.Item, copy: pytest.Item | None) -> pytest.Item | None:
    """Give a copy what the collection hooks added to the original."""
    if copy is not None:
        copy.own_markers[:] = original.own_markers
        if isinstance(copy, pytest.Function) and isinstance(original, pytest.Function):
            internals.share_fixtures(original, copy)
    return copy
