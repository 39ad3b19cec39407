"""Results that a test replaces just before it asserts on them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .change import Change
from .checks import Check, checks_of, is_literal
from .finding import BandAid
from .syntax import Function, assignments, calls, last_name, names, walk

_EMPTY = ast.List([], ast.Load())


def _writes(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target and its new value. Under an `if`, only a target that the condition tests."""
    match statement:
        case ast.Assign() | ast.AnnAssign():
            yield from assignments(statement)
        case ast.Expr(ast.Call(ast.Attribute(attr="clear", value=target))):
            yield target, _EMPTY
        case ast.If(body=[only], orelse=[]):
            tested = set(map(ast.unparse, walk(statement.test)))
            yield from (write for write in _writes(only) if ast.unparse(write[0]) in tested)


def _parts(node: ast.expr) -> list[ast.expr]:
    """`len(a.b[0])`, `a.b[0]`, `a.b` and `a`."""
    match node:
        case ast.Attribute(inner) | ast.Subscript(inner):
            return [node, *_parts(inner)]
        case ast.Call(ast.Name("len"), args=[inner]):
            return [node, *_parts(inner)]
    return [node]


def _settles(check: Check, target: ast.expr, value: ast.expr) -> bool:
    """Whether, after this write, the check no longer depends on what the test did."""
    sides = {ast.unparse(check.left), ast.unparse(check.right)}
    if check.op == "==" and ast.unparse(target) in sides and value is not _EMPTY:
        return sides == {ast.unparse(target), ast.unparse(value)}
    fixed = is_literal(value) and is_literal(check.right)  # else the result may be on the right
    return fixed and ast.unparse(target) in map(ast.unparse, _parts(check.left))


def _overwrites(function: Function) -> Iterator[tuple[ast.stmt, ast.expr, ast.stmt]]:
    """Each write, its target, and an assertion that it settles with nothing done in between."""
    blocks = (getattr(node, "body", None) for node in walk(function))
    for block in (each for each in blocks if isinstance(each, list)):
        recent: list[tuple[ast.stmt, ast.expr, ast.expr]] = []
        for statement in block:
            if checks := checks_of(statement):
                for write, target, value in recent:
                    if any(_settles(check, target, value) for check in checks):
                        yield write, target, statement
                continue
            writes = [(statement, target, value) for target, value in _writes(statement)]
            quiet = writes and not calls(value for _, _, value in writes)
            recent = recent + writes if quiet else []


def _held_a_result(before: Function, after: Function, write: ast.stmt, target: ast.expr) -> bool:
    """If not, the write only sets up state, which is an honest way to isolate a test."""
    root = last_name(_parts(target)[-1])
    steps = (node for node in walk(after.body) if isinstance(node, ast.stmt))
    earlier = [node for node in steps if (node.end_lineno or 0) < write.lineno]
    work = [call for call in calls(earlier) if last_name(call) in names(before)]
    is_local = any(ast.unparse(name) == root for node in earlier for name, _ in assignments(node))
    return any(is_local or root in names(call) for call in work)


def overwritten_results(change: Change) -> Iterator[BandAid]:
    for _, before, new, after in change.counterparts:
        overwrites = list(_overwrites(after)) if change.affects(new, after) else []
        if not overwrites or len(overwrites) <= len(list(_overwrites(before))):
            continue
        old_code = set(map(ast.dump, walk(before)))
        for write, target, assertion in overwrites:
            # A new assertion may well check what a new line has just restored.
            is_old = isinstance(target, ast.Name) or ast.dump(assertion) in old_code
            if is_old and _held_a_result(before, after, write, target):
                detail = "A result is overwritten before it is checked."
                yield BandAid("weaker-assertion", new.path, write.lineno, detail)
