"""Small questions about the statements of a test, for the repairs that rewrite them."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest_flakedetect.repairs.bandaids.syntax import Function, calls, last_name, walk

_EQUAL = re.compile(r"assert(List|Tuple|Sequence|Almost)?Equals?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Equality(NamedTuple):
    """An assertion that two things are equal, in pytest's spelling or in unittest's."""

    left: ast.expr
    right: ast.expr
    whole: ast.Compare | ast.Call


def equality(statement: ast.stmt) -> Equality | None:
    match statement:
        case ast.Assert(ast.Compare(left, [ast.Eq()], [right]) as whole):
            return Equality(left, right, whole)
        case ast.Expr(ast.Call(args=[left, right, *_]) as call) if _EQUAL.fullmatch(
            last_name(call)
        ):
            return Equality(left, right, call)
    return None


def own_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """In source order, without those of inner functions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, Function | ast.ClassDef | ast.expr):
            yield from own_statements(child)


def before(function: Function, statement: ast.stmt) -> list[ast.stmt]:
    statements = list(own_statements(function))
    return statements[: statements.index(statement)] if statement in statements else []


def variables(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def assigned(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), value=value):
            return (name, value) if value else None
    return None


def sources(node: ast.AST, earlier: list[ast.stmt]) -> list[ast.stmt]:
    """The assignments from which an expression takes its values, in source order."""
    wanted, found = variables(node), []
    for statement in reversed(earlier):
        if (pair := assigned(statement)) and pair[0] in wanted:
            wanted = wanted - {pair[0]} | variables(pair[1])
            found.append(statement)
    return found[::-1]


def spelled_out(node: ast.expr, assignments: list[ast.stmt]) -> ast.expr:
    """A copy in which the variables of these assignments are replaced by their values."""
    values: dict[str, ast.expr] = {}
    for name, value in filter(None, map(assigned, assignments)):
        values[name] = _with_values(value, values)
    return _with_values(node, values)


def _with_values(node: ast.expr, values: Mapping[str, ast.expr]) -> ast.expr:
    class Filler(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return values.get(name.id, name)

    filled: ast.expr = Filler().visit(copy.deepcopy(node))
    return filled


def unused_name(scope: ast.AST, *wishes: str) -> str:
    taken = variables(scope) | {node.arg for node in walk(scope) if isinstance(node, ast.arg)}
    numbered = (f"{wishes[0]}_{number}" for number in range(2, len(taken) + 3))
    return next(name for name in (*wishes, *numbered) if name not in taken)


def sleep_of(statement: ast.stmt) -> ast.Call | None:
    """The call, if the statement only lets time pass."""
    match statement:
        case ast.Expr(ast.Call(args=[_]) as call) | ast.Expr(ast.Await(ast.Call(args=[_]) as call)):
            return call if last_name(call) == "sleep" else None
    return None


def clock_readings(nodes: ast.AST | list[ast.stmt]) -> list[ast.Call]:
    def reads(call: ast.Call) -> bool:
        name = ast.unparse(call.func).removeprefix("time.")
        of_time = name in ("time", "time_ns", "localtime", "gmtime") and not call.args
        of_time |= name == "strftime" and len(call.args) == 1
        return of_time or last_name(call) in ("now", "utcnow", "today")

    return list(filter(reads, calls(nodes)))


def words_of(function: Function) -> str:
    """What its name and docstring say, in lower case."""
    name = " ".join(_WORD.findall(function.name))
    return " ".join(f"{name}. {ast.get_docstring(function) or ''}".lower().split())
