"""Read the clock once: keep the test's first reading, or hand it to code that takes one."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import calls, defaults, last_name, parameters
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.faults.moments import is_between_readings
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import assigned, clock_readings, unused_name, variables


def _takers(flake: Flake, spot: Spot) -> Iterator[tuple[ast.Call, str]]:
    """The calls that could be told the time and are not, each with the parameter's name."""
    for _, function in flake.covered_code():
        for name in {"today", "now"} & defaults(function).keys():
            for call in calls(spot.function):
                given = [*parameters(function)[: len(call.args)], *(k.arg for k in call.keywords)]
                if last_name(call) == function.name and name not in given:
                    yield call, name


def _with_argument(call: ast.Call, argument: str, editor: Editor) -> tuple[ast.expr, str]:
    last = max(
        [*call.args, *(k.value for k in call.keywords)], key=editor.source.span, default=None
    )
    if last is None:
        return call, f"{editor.text(call.func)}({argument})"
    return last, f"{editor.text(last)}, {argument}"


def repair(flake: Flake) -> Iterator[Editor]:
    if not is_between_readings(flake):
        return
    spot = flake.failing()
    editor, function = spot.editor, spot.function
    readings, takers = clock_readings(function.body), list(_takers(flake, spot))
    if not takers and clock_readings([function for _, function in flake.covered_code()]):
        return  # the code would go on reading for itself
    pairs = filter(None, map(assigned, editor.source.tree.body))
    constants = [n for n, v in pairs if v in clock_readings(v) and n in variables(function)]
    is_one_kind = len(set(map(ast.dump, readings))) == 1
    if constants:
        name, opening = constants[0], []
    elif is_one_kind and len(readings) + len(takers) > 1:
        name = unused_name(function, "today" if last_name(readings[0]) == "today" else "now")
        opening = [f"{name} = {editor.text(readings[0])}"]
        for statement in function.body[:1]:  # it may have kept its first reading already
            if (pair := assigned(statement)) and pair[1] in readings:
                name, opening = pair[0], []
                readings.remove(pair[1])
    else:
        return
    changes = [_with_argument(call, f"{key}={name}", editor) for call, key in takers]
    if changes := changes + [(reading, name) for reading in readings]:
        editor.replace_all(changes)
        editor.begin_with(spot.name, opening)
        yield editor
