"""Where there is nothing to join, look at what the test asserts until it holds, or time is up."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import calls, last_name
from pytest_flakedetect.repairs.editor import LINE_WIDTH, Editor, NoRepair
from pytest_flakedetect.repairs.faults.moments import is_between_readings
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.imports import bindings
from pytest_flakedetect.repairs.statements import (
    assigned,
    own_statements,
    sleep_of,
    sources,
    spelled_out,
    unused_name,
)
from pytest_flakedetect.repairs.workers import sleeps_before

DEADLINE_SECONDS = 10
MOST_ASSERTIONS = 3
_CONDITIONS = {
    r"assert(List|Dict|Set|Tuple)?Equal": "({0}) == ({1})",
    "assertNotEqual": "({0}) != ({1})",
    "assertCountEqual": "sorted({0}) == sorted({1})",
    "assertTrue": "{0}",
    "assertFalse": "not ({0})",
    "assertIn": "({0}) in ({1})",
    "assertNotIn": "({0}) not in ({1})",
    "assertIs": "({0}) is ({1})",
    "assertIsNone": "({0}) is None",
    "assertIsNotNone": "({0}) is not None",
    "assertGreater": "({0}) > ({1})",
    "assertGreaterEqual": "({0}) >= ({1})",
    r"assert_(called(_once)?(_with)?|any_call)": "{owner}.called",
}
# These take what they look at, so that a second look would differ.
_CONSUMES = re.compile(r"pop\w*|next|read|readlines?|readouterr|recv\w*|get_nowait|send|put|post")
# These bring in what has happened meanwhile, so each look needs them again.
_REFRESHES = re.compile(r"_?(refresh|reload|process|pump|poll|run_pending|run_once|spin)\w*")
_OPPOSITES = {ast.Eq: ast.NotEq, ast.Is: ast.IsNot, ast.In: ast.NotIn, ast.GtE: ast.Lt}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}


def _asserted(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Assert():
            return statement.test
        case ast.Expr(ast.Call(ast.Attribute(owner, method), arguments)):
            for pattern, form in _CONDITIONS.items():
                if re.fullmatch(pattern, method) and len(arguments) >= form.count("{1}") * 2:
                    text = form.format(*map(ast.unparse, arguments), owner=ast.unparse(owner))
                    return ast.parse(text, mode="eval").body
    return None


def _guards(condition: ast.expr) -> Iterator[str]:
    """What must hold before the condition can be asked without an error."""
    for node in reversed(list(ast.walk(condition))):
        match node:
            case ast.Subscript(whole, ast.Constant(0) | ast.UnaryOp(operand=ast.Constant(1))):
                yield ast.unparse(whole)
            case ast.Subscript(whole, ast.Constant(int(index))):
                yield f"len({ast.unparse(whole)}) > {index}"
            case ast.Subscript(whole, ast.Constant(str(key))):
                yield f"{key!r} in {ast.unparse(whole)}"
            case ast.Call(ast.Attribute(path, "read_text" | "read_bytes")):
                yield f"{ast.unparse(path)}.exists()"


def _condition(spot: Spot, start: ast.stmt) -> ast.expr:
    """The failing assertion and those right after it, as they would read at `start`."""
    statements = list(own_statements(spot.function))
    since, parts = statements[statements.index(start) :], list[ast.expr]()
    for statement in statements[statements.index(spot.statement) :]:
        if asserted := _asserted(statement):
            part = spelled_out(asserted, since[: since.index(statement)])
            takes = (c for c in calls(part) if _CONSUMES.fullmatch(last_name(c)))
            if any(takes) or re.search(r"\.get\((\)|timeout|block)", ast.unparse(part)):
                break
            parts.append(part)
        elif parts or not assigned(statement):
            break
    if not parts:
        raise NoRepair
    texts = [x for part in parts[:MOST_ASSERTIONS] for x in (*_guards(part), ast.unparse(part))]
    return ast.parse(" and ".join(f"({text})" for text in dict.fromkeys(texts)), mode="eval").body


def _negated(condition: ast.expr) -> ast.expr:
    match condition:
        case ast.UnaryOp(ast.Not(), inner):
            return inner
        case ast.Compare(left, [op], others) if type(op) in _OPPOSITES:
            return ast.Compare(left, [_OPPOSITES[type(op)]()], others)
    return ast.UnaryOp(ast.Not(), condition)


def _if_it_holds(condition: ast.expr, room: int, editor: Editor) -> list[str]:
    """A long condition gets a line for each of its parts."""
    if len(whole := ast.unparse(condition)) <= room:
        return [editor.quoted(f"\tif {whole}:")]
    is_joined = isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.And)
    parts = getattr(condition, "values", []) if is_joined else [condition]
    texts = [
        f"({ast.unparse(x)})" if isinstance(x, ast.BoolOp | ast.IfExp) else ast.unparse(x)
        for x in parts
    ]
    lines = [editor.quoted(f"\t\t{'and ' * bool(n)}{text}") for n, text in enumerate(texts)]
    return ["\tif (", *lines, "\t):"]


def _refreshing(spot: Spot, start: ast.stmt) -> list[ast.stmt]:
    """The statements between `start` and the failure, if all of them only refresh."""
    between = spot.earlier[spot.earlier.index(start) + 1 :] if start in spot.earlier else []
    refreshing = [
        each
        for each in between
        if isinstance(each, ast.Expr) and each.lineno == each.end_lineno
        if any(_REFRESHES.fullmatch(last_name(call)) for call in calls(each)[:1])
    ]
    return between if refreshing == between else []


def repair(flake: Flake) -> Iterator[Editor]:
    if is_between_readings(flake):  # no later look undoes that
        return
    spot = flake.failing()
    editor, sleeps = spot.editor, sleeps_before(spot)
    start = sleeps[-1] if sleeps else spot.statement
    for statement in () if sleeps else reversed(spot.earlier):  # a value that is read just before
        if statement not in sources(spot.statement, spot.earlier)[1:]:
            break
        start = statement
    condition = _condition(spot, start)
    if call := sleep_of(start):
        is_async = isinstance(getattr(start, "value", None), ast.Await)
        pause = "await " * is_async + editor.text(call.func)
    elif isinstance(spot.function, ast.AsyncFunctionDef):
        pause = f"await {editor.name('asyncio', '.sleep')}"
    else:
        pause = editor.name("time", ".sleep")
    if pause == "sleep" and not {"time", "monotonic"} & bindings(editor.source).keys():
        editor.need("from time import monotonic")
        now = "monotonic"
    else:
        now = editor.name("time", ".monotonic")
    deadline = unused_name(spot.function, "deadline")
    in_time = ast.parse(f"{now}() < {deadline}", mode="eval").body
    both = ast.BoolOp(ast.And(), [_negated(condition), in_time])
    loop = [editor.quoted(f"while {ast.unparse(both)}:")]
    room = LINE_WIDTH - len(editor.source.indent(start.lineno))
    if len(loop[0]) > room:
        asking = _if_it_holds(condition, room - len("    if :"), editor)
        loop = [f"while {ast.unparse(in_time)}:", *asking, "\t\tbreak"]
    lines = [f"{deadline} = {now}() + {DEADLINE_SECONDS}", *loop, f"\t{pause}(0.01)"]
    refreshing = _refreshing(spot, start)
    lines += [f"\t{editor.text(each)}" for each in refreshing]
    for statement in reversed(refreshing):
        editor.replace_statement(statement, [])
    (editor.replace_statement if call else editor.insert_before)(start, lines)
    yield editor
