"""Tests whose markers changed so that a -m or -k in pytest's settings now leaves them out."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from pytest_flakedetect.engine.internals import selects

from .assertions import case_count
from .change import Change
from .config import selections
from .finding import BandAid
from .markers import applied_marks, marker_name
from .project import Module, Project
from .syntax import Function, assignments, walk


def _selects(option: str, expression: str, test: str, markers: set[str]) -> bool:
    def matches(name: str) -> bool:
        if option == "-m":
            return name in markers
        return any(name.lower() in word.lower() for word in (test, *markers))

    return selects(expression, matches)


def _names(module: Module, nodes: Iterable[ast.AST]) -> set[str]:
    places = (place for node in nodes for place in applied_marks(module, node))
    return {name for place in places if (name := marker_name(*place))}


def _markers(module: Module, test: Function, with_cases: bool) -> set[str]:
    scopes = module.scopes(test)
    statements = (node for scope in scopes for node in ast.iter_child_nodes(scope))
    pytestmarks = [node for node in statements if assignments(node)]
    cases = walk(test.decorator_list) if with_cases else ()
    return _names(module, [test, *scopes, *pytestmarks, *cases])


def _added_by_hooks(change: Change, project: Project) -> set[str]:
    return {
        name
        for module in change.modules(project)
        for hook in module.functions.values()
        if hook.name.startswith("pytest_")
        for name in _names(module, walk(hook.body))
    }


def deselected_tests(change: Change) -> Iterator[BandAid]:
    options = selections(change)
    if not options:
        return
    hooked = _added_by_hooks(change, change.new) - _added_by_hooks(change, change.old)
    for old, before, new, after in change.counterparts:
        if not old.is_test(before):
            continue
        # A marker on a case may be on one that is new.
        with_cases = case_count(new, after) == case_count(old, before)
        was = _markers(old, before, with_cases)
        now = _markers(new, after, with_cases) | hooked
        test = f"{new.path}::{new.qualified(after)}"
        for option, expression in options:
            if _selects(option, expression, test, was) > _selects(option, expression, test, now):
                detail = f"{option} {expression!r} in the settings now leaves {after.name} out."
                yield BandAid("removed-test", new.path, after.lineno, detail)
