"""Read the quarantine markers of collected items, and find the line on which each is written."""

from __future__ import annotations

import ast
import inspect
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine.marker import COMPUTED, Marker, join_id, read_marker, split_id
from pytest_flakedetect.quarantine.scan import Scan, Site


def _is_narrowed(mark: pytest.Mark) -> bool:
    return any(name in mark.kwargs for name in ("case", "test", "condition"))


class Carried(NamedTuple):
    """One marker, as one item meets it."""

    mark: pytest.Mark
    marker: Marker
    selected: bool  # by `case=` and `test=`
    holds: bool  # its condition


class MarkerReader:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._locator = _Locator(config.rootpath)
        self._taken: dict[Any, list[pytest.Mark]] = {}
        self._seen: set[tuple[pytest.Item, Any, int]] = set()
        self.carried: dict[pytest.Item, list[Carried]] = {}  # closest marker first

    def read(self, items: Iterable[pytest.Item]) -> None:
        """Note markers not seen before, and leave each only on the tests that it applies to."""
        for item in items:
            known = self.carried.get(item, [])
            for node in reversed(item.listchain()):
                for mark in self._marks(node):
                    # A narrowed mark moves to the item, and is still the same use of it.
                    use = (item, item if _is_narrowed(mark) else node, id(mark))
                    if use not in self._seen:
                        self._seen.add(use)
                        known.append(self._carry(item, node, mark))
            for one in known:
                if _is_narrowed(one.mark) and one.selected and one.holds:
                    item.own_markers.append(one.mark)
            if known:
                self.carried[item] = known

    def markers(self, *, anywhere: bool = False) -> list[Marker]:
        """Each marker once, with its tests. `anywhere` adds those whose condition is false."""
        tests: dict[Marker, dict[str, None]] = {}
        meant: dict[Marker, str] = {}
        for item, carried in self.carried.items():
            for _, marker, selected, holds in carried:
                if not (holds or anywhere or marker.error or marker.date_error):
                    continue
                tests.setdefault(marker, {})
                if selected:
                    tests[marker][item.nodeid] = None
                else:
                    path, name, _ = split_id(item.nodeid)
                    meant[marker] = join_id(path, marker.test or name, marker.case)
        return [
            replace(marker, tests=tuple(ids) or (meant[marker],), matches_nothing=not ids)
            for marker, ids in tests.items()
        ]

    def _marks(self, node: Any) -> list[pytest.Mark]:
        """A node's markers. Narrowed ones are taken off it, or -m would see them on every test."""
        marks = [mark for mark in node.own_markers if mark.name == "quarantine"]
        if narrowed := [mark for mark in marks if _is_narrowed(mark)]:
            taken = set(map(id, narrowed))
            node.own_markers[:] = [mark for mark in node.own_markers if id(mark) not in taken]
            self._taken.setdefault(node, []).extend(narrowed)
        return [*self._taken.get(node, ()), *marks]

    def _carry(self, item: pytest.Item, node: Any, mark: pytest.Mark) -> Carried:
        marker = self._locator.locate(item, node, mark)
        try:
            holds = self._holds(item, mark.kwargs.get("condition", True))
        except Exception as error:
            problem = f"has a condition that raises {type(error).__name__}: {error}"
            marker, holds = replace(marker, error=problem), True
        # Not from the node id, to which some versions of xdist append a group.
        inside = [one.name for one in item.listchain() if isinstance(one, pytest.Class)]
        _, name, case = split_id("::".join(["", *inside, item.name]))
        return Carried(mark, marker, marker.selects(name, case), holds)

    def _holds(self, item: pytest.Item, condition: object) -> bool:
        if not isinstance(condition, str):
            return bool(condition)
        # A string is an expression, as it is for skipif.
        names = {"os": os, "sys": sys, "platform": platform, "config": self._config}
        module = getattr(item, "module", None)
        return bool(eval(condition, names | (vars(module) if module else {})))


class _Locator:
    """A mark does not know where it was made, so it is matched against the source's markers."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._scans: dict[Path, Scan | None] = {}
        self._shared: dict[tuple[Any, int], Marker] = {}

    def locate(self, item: pytest.Item, node: Any, mark: pytest.Mark) -> Marker:
        key = (node, id(mark))
        if key not in self._shared:
            self._shared[key] = self._locate(item, node, mark)
        return self._shared[key]

    def _locate(self, item: pytest.Item, node: Any, mark: pytest.Mark) -> Marker:
        marker = read_marker(mark.args, mark.kwargs, "")
        callspec = getattr(node, "callspec", None)
        on_param = any(mark is one for one in getattr(callspec, "marks", ()))
        for path, holder in self._holders(item, node):
            scan = self._scan(path)
            sites = [
                site
                for site in (scan.sites if scan else ())
                if site.holder == holder
                and (holder is None or on_param == bool(site.param))
                and (holder is not None or "until" not in site.marker.computed)
                and site.marker.could_be(marker)
            ]
            if scan and sites:
                best = max(sites, key=lambda site: _likeness(scan, site, callspec)).marker
                return replace(marker, path=best.path, line=best.line, column=best.column)
        file, line, _ = node.reportinfo() if hasattr(node, "reportinfo") else item.reportinfo()
        return replace(marker, path=self._name(Path(file)), line=max(line or 0, 0) + 1)

    def _holders(self, item: pytest.Item, node: Any) -> Iterator[tuple[Path, str | None]]:
        """Each file and qualified name where a marker on this node may be, likeliest first."""
        for outer in reversed(node.listchain()):
            if isinstance(outer, pytest.Function):
                yield from _defined_at([outer.function])
            elif isinstance(outer, pytest.Class):
                yield from _defined_at(outer.obj.__mro__)
        yield item.path, ""
        yield item.path, None
        for folder in item.path.parents:
            if folder.is_relative_to(self._root):
                yield folder / "conftest.py", None

    def _scan(self, path: Path) -> Scan | None:
        if path not in self._scans:
            self._scans[path] = None
            try:
                if path.suffix == ".py" and b"quarantine" in (data := path.read_bytes()):
                    self._scans[path] = Scan(Source.decode(data, self._name(path)))
            except (OSError, InputError):
                return None  # the test's own line will do
        return self._scans[path]

    def _name(self, path: Path) -> str:
        inside = path.is_relative_to(self._root)
        return (path.relative_to(self._root) if inside else path).as_posix()


def _defined_at(objects: Iterable[Any]) -> Iterator[tuple[Path, str]]:
    for thing in objects:
        try:
            thing = inspect.unwrap(thing)
            yield Path(inspect.getfile(thing)), thing.__qualname__
        except (TypeError, ValueError, AttributeError, OSError):
            continue  # built in, or no plain function


def _likeness(scan: Scan, site: Site, callspec: Any) -> tuple[int, int]:
    """Tells equal markers apart by the `pytest.param` around them, then by how much is known."""
    score = 0
    if site.param and callspec:
        passed = [value for value in callspec.params.values() if _is_plain(value)]
        for value in map(scan.names.value, site.param.args):
            if value is not COMPUTED and _is_plain(value):
                score += 1 if repr(value) in map(repr, passed) else -1
        for keyword in site.param.keywords:
            if keyword.arg == "id" and isinstance(keyword.value, ast.Constant):
                score += 1 if f"-{keyword.value.value!s}-" in f"-{callspec.id}-" else -1
    return score, -len(site.marker.computed)


def _is_plain(value: object) -> bool:
    """Whether its repr runs none of the project's code."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    return type(value) in (str, bytes, int, float, bool, type(None))
