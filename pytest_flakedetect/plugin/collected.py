"""Read nesting and declared order from pytest's items."""

from __future__ import annotations

import itertools
import os
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from pathlib import Path

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.jobs import LASTING_GROUP
from pytest_flakedetect.factor_names import PROVOKED
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.nodeid import names_of
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.suite import Case, Suite

Needs = Iterator[tuple[pytest.Item, tuple[str, ...]]]


def read_suite(
    config: pytest.Config, items: Sequence[pytest.Item], files: Sequence[Path], django_order: bool
) -> Suite:
    items = list({item.nodeid: item for item in items}.values())
    needs = _declared_needs(config, items)
    django = django_order and config.pluginmanager.has_plugin("django") and _django_is_set_up()

    lasting = {g for item in items for g in _xdist_groups(item) if internals.shared_fixtures(item)}

    @cache
    def relative(path: Path) -> str:
        return relative_path(path, config.rootpath).replace(os.sep, "/")

    cases = (
        Case(
            id=item.nodeid,
            file=relative(item.path),
            nest=_nest(item),
            band=_django_band(item) if django else 0,
            needs=needs.get(item.nodeid, ()),
            groups=tuple(LASTING_GROUP if g in lasting else g for g in _xdist_groups(item)),
            fixtures=internals.shared_fixtures(item),
            exempt=_exempt(item),
            repeatable=not hasattr(getattr(item, "obj", None), "is_hypothesis_test"),
        )
        for item in items
    )
    return Suite(cases, map(relative, files))


def _exempt(item: pytest.Item) -> tuple[str, ...]:
    markers = list(item.iter_markers("flake_exempt"))
    known = (*PROVOKED, RANDOM_SEED)
    if any(not m.args or any(name not in known for name in m.args) for m in markers):
        raise pytest.UsageError(
            f"{item.nodeid}: flake_exempt takes the names of factors. "
            f"Give one or more of {', '.join(known)}."
        )
    return tuple(name for marker in markers for name in marker.args)


def _nest(item: pytest.Item) -> tuple[Hashable, ...]:
    values = internals.parameter_groups(item)
    nest: list[Hashable] = [values.get("session"), values.get("package")]
    for node in item.listchain()[1:-1]:
        nest.append(node.name)
        if isinstance(node, pytest.Module):
            nest.append(values.get("module"))
    return (*nest, values.get("class"))


def _xdist_groups(item: pytest.Item) -> tuple[str, ...]:
    markers = item.iter_markers("xdist_group")
    names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in markers}
    return tuple(sorted(names))


def _django_is_set_up() -> bool:
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return settings is not None and bool(settings.configured)


def _django_band(item: pytest.Item) -> int:
    """pytest-django runs tests that roll back, then tests that flush, then all others."""
    ancestors = {
        base.__name__
        for base in getattr(getattr(item, "cls", None), "__mro__", ())
        if base.__module__.startswith("django.test")
    }
    if "TransactionTestCase" in ancestors:
        return 0 if "TestCase" in ancestors else 1
    fixtures = getattr(item, "fixturenames", ())
    marker = item.get_closest_marker("django_db")
    flushes = marker is not None and any(
        (*marker.args[:2], marker.kwargs.get("transaction"), marker.kwargs.get("reset_sequences"))
    )
    if flushes or "transactional_db" in fixtures or "live_server" in fixtures:
        return 1
    return 0 if marker is not None or "db" in fixtures else 2


def _declared_needs(
    config: pytest.Config, items: Sequence[pytest.Item]
) -> dict[str, tuple[str, ...]]:
    """Only what the collected order already honours is kept, so there can be no cycle."""
    places = {item.nodeid: place for place, item in enumerate(items)}
    needs: dict[str, tuple[str, ...]] = {}

    def add(item: pytest.Item, earlier: tuple[str, ...]) -> None:
        # A lone tuple stays the same object, which `Suite.arrange` relies on for speed.
        needs[item.nodeid] = needs[item.nodeid] + earlier if item.nodeid in needs else earlier

    for item, earlier in itertools.chain(_kept_in_order(items), _numbered(config, items)):
        add(item, earlier)
    for item, others in itertools.chain(_dependencies(items), _relative(items)):
        add(item, tuple(test for test in others if places[test] < places[item.nodeid]))
    return needs


def _kept_in_order(items: Sequence[pytest.Item]) -> Needs:
    previous: dict[object, str] = {}
    for item in items:
        owners = [node for node, _ in item.iter_markers_with_node("keep_order")]
        # pytest's documentation teaches an `incremental` marker with the same meaning.
        owners += [node for node, _ in item.iter_markers_with_node("incremental")]
        if owners:
            owner = item.parent if owners[-1] is item else owners[-1]
            if owner in previous:
                yield item, (previous[owner],)
            previous[owner] = item.nodeid


def _number(item: pytest.Item) -> str | None:
    for name in ("order", "run"):
        marker = item.get_closest_marker(name)
        if marker is not None:
            number = marker.args[0] if marker.args else None
            number = marker.kwargs.get("index", marker.kwargs.get("order", number))
            return None if number is None else repr(number)
    return None


def _numbered(config: pytest.Config, items: Sequence[pytest.Item]) -> Needs:
    """Each stretch of tests with one pytest-order number, or none, follows the stretch before."""
    scope = config.getoption("order_scope", None)
    by_scope = defaultdict(list)
    for item in items:
        by_scope[_scope_node(item, scope)].append(item)
    for members in by_scope.values():
        previous: tuple[str, ...] = ()
        for _, group in itertools.groupby(members, _number):
            stretch = list(group)
            if previous:
                yield from ((item, previous) for item in stretch)
            previous = tuple(item.nodeid for item in stretch)


def _scope_node(item: pytest.Item, scope: str | None) -> object:
    if scope not in ("module", "class"):
        return None
    own_class = item.getparent(pytest.Class) if scope == "class" else None
    return own_class or item.getparent(pytest.Module)


def _dependencies(items: Sequence[pytest.Item]) -> Needs:
    marked = [(item, m) for item in items if (m := item.get_closest_marker("dependency"))]
    if not marked:
        return
    given_names = {item: marker.kwargs.get("name") for item, marker in marked}
    by_name = defaultdict(list)
    for item in items:
        for name in {given_names.get(item), item.nodeid, names_of(item.nodeid), item.name}:
            by_name[name].append(item)
    for item, marker in marked:
        scope = marker.kwargs.get("scope", "module")
        others = [other for name in marker.kwargs.get("depends") or () for other in by_name[name]]
        here = _scope_node(item, scope)
        yield item, tuple(other.nodeid for other in others if _scope_node(other, scope) is here)


def _relative(items: Sequence[pytest.Item]) -> Needs:
    for item in items:
        for marker in item.iter_markers("order"):
            for other in _labelled(marker.kwargs.get("after"), item, items):
                yield item, (other.nodeid,)
            for other in _labelled(marker.kwargs.get("before"), item, items):
                yield other, (item.nodeid,)


def _labelled(labels: object, near: pytest.Item, items: Sequence[pytest.Item]) -> list[pytest.Item]:
    """The tests that pytest-order's `before` or `after` means: by name, class or path."""
    found = []
    for label in labels if isinstance(labels, list | tuple) else [labels] if labels else []:
        starts = (f"::{label}", f"/{label}")
        marks = [start + end for start in starts for end in ("::", "[")]
        matches = [item for item in items if any(mark in f"/{item.nodeid}::" for mark in marks)]
        found += [item for item in matches if item.path == near.path] or matches
    return found
