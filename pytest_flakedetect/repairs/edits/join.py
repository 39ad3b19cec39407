"""In place of a sleep, wait for the thread, the task or the future itself."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import Function, calls, last_name, names, walk
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import (
    assigned,
    own_statements,
    sleep_of,
    sources,
    unused_name,
)
from pytest_flakedetect.repairs.workers import STARTS, sleeps_before

_WAITS = {"thread": "{}.join()", "task": "await {}", "future": "{}.result()"}


def _kind(value: ast.AST | None, functions: list[Function]) -> str | None:
    """What a call gives, if that is a thread, a task or a future."""
    if not isinstance(value, ast.Call):
        return None
    for function in (each for each in functions if each.name == last_name(value)):
        body = list(own_statements(function))
        for result in (each.value for each in body if isinstance(each, ast.Return) and each.value):
            values = [pair[1] for pair in map(assigned, sources(result, body)) if pair]
            made = values[-1] if isinstance(result, ast.Name) and values else result
            return _kind(made, [each for each in functions if each is not function])
        return None
    return STARTS.get(last_name(value))


def _started(value: ast.expr | None) -> ast.expr | None:
    match value:
        case ast.Call(ast.Attribute(owner, "start")):
            return owner
    return None


def _waits(spot: Spot, functions: list[Function]) -> tuple[list[str], list[tuple[ast.expr, str]]]:
    """The lines that wait, and the edits that keep what the test has thrown away."""
    lines: list[str] = []
    keeps: list[tuple[ast.expr, str]] = []
    repeated = set(walk(each for each in spot.earlier if isinstance(each, ast.For | ast.While)))
    for statement in (each for each in spot.earlier if each not in repeated):
        unnamed = statement.value if isinstance(statement, ast.Expr) else None
        name, value = assigned(statement) or ("", unnamed)
        started = _started(value)
        if value and started and _kind(started, functions) == "thread":  # Thread(...).start()
            name, source = (
                unused_name(spot.function, "thread") + "_" * len(keeps),
                spot.editor.source,
            )
            gap = source.newline_near(value.lineno) + source.indent(value.lineno)
            keeps.append((value, f"{name} = {spot.editor.text(started)}{gap}{name}.start()"))
            lines.append(f"{name}.join()")
        elif started and f"{ast.unparse(started)}.join()" in lines:
            continue
        elif kind := _kind(value, functions):
            if not name and isinstance(statement, ast.Expr):
                name = unused_name(spot.function, kind) + "_" * len(keeps)
                keeps.append((statement.value, f"{name} = {spot.editor.text(statement.value)}"))
            lines += [_WAITS[kind].format(name)] if name else []
        elif isinstance(value, ast.ListComp | ast.List) and name:
            items = value.elts if isinstance(value, ast.List) else [value.elt]
            if items and (kind := _kind(items[0], functions)):
                lines += [f"for {kind} in {name}:", f"\t{_WAITS[kind].format(kind)}"]
    return lines, keeps


def repair(flake: Flake) -> Iterator[Editor]:
    spot = flake.failing_in_tests()
    functions = [each for _, each in (*flake.covered_code(), *flake.covered_tests())]
    goes_on = any(isinstance(node, ast.While) for node in walk(functions))
    if goes_on or names(calls(spot.function)) & {"cancel", "stop", "terminate", "set"}:
        raise NoRepair  # the work may never end by itself
    spot = spot._replace(statement=(sleeps_before(spot) or [spot.statement])[-1])
    lines, keeps = _waits(spot, functions)
    if not lines:
        raise NoRepair
    if sleep_of(spot.statement):
        spot.editor.replace_statement(spot.statement, lines)
    else:
        spot.editor.insert_before(spot.statement, lines)
    spot.editor.replace_all(keeps)
    yield spot.editor
