"""Where the code keeps its threads to itself, join those that have appeared during the test."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import calls, last_name, walk
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.edits.poll import DEADLINE_SECONDS
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.repairs.statements import own_statements, sleep_of, unused_name
from pytest_flakedetect.repairs.workers import STARTS, sleeps_before


def repair(flake: Flake) -> Iterator[Editor]:
    spot, code = flake.failing(), [function for _, function in flake.covered_code()]
    starts_threads = any(STARTS.get(last_name(call)) == "thread" for call in calls(code))
    may_go_on = any(isinstance(node, ast.While) for node in walk(code))
    if not starts_threads or may_go_on or isinstance(spot.function, ast.AsyncFunctionDef):
        return
    editor, place = spot.editor, (sleeps_before(spot) or [spot.statement])[-1]
    first = next(each for each in own_statements(spot.function) if _has_a_call(each))
    if first.lineno >= place.lineno:  # a fixture has started them
        return
    running = f"set({editor.name('threading', '.enumerate')}())"
    earlier, thread = (unused_name(spot.function, name) for name in ("old_threads", "thread"))
    lines = [f"for {thread} in {running} - {earlier}:", f"\t{thread}.join({DEADLINE_SECONDS})"]
    (editor.replace_statement if sleep_of(place) else editor.insert_before)(place, lines)
    editor.insert_before(first, [f"{earlier} = {running}"])
    yield editor


def _has_a_call(statement: ast.stmt) -> bool:
    is_definition = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    return not is_definition and bool(calls(statement))
