"""Where the code reads the clock itself, expect a result between a reading before and one after."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import calls, last_name
from pytest_flakedetect.repairs.editor import LINE_WIDTH, Editor, NoRepair
from pytest_flakedetect.repairs.faults.moments import is_between_readings
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import (
    assigned,
    clock_readings,
    equality,
    sources,
    spelled_out,
    unused_name,
)

_KEEP_THE_ORDER = {"int", "round", "date", "timedelta", "timestamp", "timegm", "timetuple"}


def _grows_with_time(expected: ast.expr) -> bool:
    """A weekday or a formatted date does not, and can only be one of two values."""
    readings = clock_readings(expected)
    subtracted = (
        n.right
        for n in ast.walk(expected)
        if isinstance(n, ast.BinOp) and not isinstance(n.op, ast.Add)
    )
    return (
        bool(readings)
        and isinstance(expected, ast.Call | ast.BinOp)
        and not any(map(clock_readings, subtracted))
        and all(c in readings or last_name(c) in _KEEP_THE_ORDER for c in calls(expected))
        and not any(
            last_name(reading).endswith(("ftime", "ltime", "gmtime")) for reading in readings
        )
    )


def _readers(side: ast.expr, spot: Spot, in_code: set[str]) -> tuple[list[ast.stmt], bool]:
    """The statements whose readings lead to a value, and whether the test makes them all itself."""
    constants = [each for each in spot.editor.source.tree.body if assigned(each)]
    steps = sources(side, [*constants, *spot.earlier])

    def reads(node: ast.AST) -> bool:
        return bool(clock_readings(node) or in_code & set(map(last_name, calls(node))))

    readers = [*filter(reads, steps), *([spot.statement] if reads(side) else [])]
    is_own = not any(in_code & set(map(last_name, calls(node))) for node in (side, *steps))
    return readers, is_own and bool(readers)


def repair(flake: Flake) -> Iterator[Editor]:
    spot = flake.failing()
    editor, statement, found = spot.editor, spot.statement, equality(spot.statement)
    if not found or not is_between_readings(flake):
        raise NoRepair
    in_code = {function.name for _, function in flake.covered_code()}
    sides = [(side, *_readers(side, spot, in_code)) for side in found[:2]]
    sides = [(side, readers, own) for side, readers, own in sides if readers]
    if len(sides) < 2:
        raise NoRepair
    # What the test reads for itself is the expected value. Of two calls, the first one is.
    sides.sort(key=lambda each: (not each[2], each[1][0].lineno))
    (expected, expecting, _), (actual, acting, _) = sides
    steps = sources(expected, [*filter(assigned, editor.source.tree.body), *spot.earlier])
    again = spelled_out(expected, [each for each in steps if each.lineno >= expecting[0].lineno])
    spelled = (
        editor.quoted(ast.unparse(again))
        if expecting[0] is not statement
        else editor.text(expected)
    )

    is_read_first = expecting[-1].lineno < acting[0].lineno
    is_read_last = expecting[0] is statement or expecting[0].lineno > acting[-1].lineno
    first = editor.text(expected) if is_read_first else unused_name(spot.function, "earliest")
    last, result = editor.text(expected) if is_read_last else spelled, editor.text(actual)
    named = []
    if statement.col_offset + len(f"assert {first} <= {result} <= {last}") > LINE_WIDTH:
        if not isinstance(actual, ast.Name):
            named.append(f"{unused_name(spot.function, 'actual')} = {result}")
            result = unused_name(spot.function, "actual")
        named.append(f"{unused_name(spot.function, 'latest')} = {last}")
        last = unused_name(spot.function, "latest")
    if _grows_with_time(again):
        check = f"{first} <= {result} <= {last}"
        call = f"self.assertTrue({check})"
    else:
        check, call = (
            f"{result} in ({first}, {last})",
            f"self.assertIn({result}, ({first}, {last}))",
        )
    editor.replace(found.whole, call if isinstance(found.whole, ast.Call) else check)
    earliest = [] if is_read_first else [f"{first} = {spelled}"]
    if acting[0] is statement:
        editor.insert_before(statement, earliest + named)
    else:
        editor.insert_before(statement, named)
        editor.insert_before(acting[0], earliest)
    yield editor
