"""The small bugs that can be put into one line of a function."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.repairs.bandaids.syntax import Function, last_name, names, walk
from pytest_flakedetect.repairs.statements import assigned, own_statements, variables

_OTHER_OPERATOR = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult}
# A test that waits properly need not notice that the code has become slower.
_DURATION = re.compile(r"sleep|time_?out|delay|interval|Timer", re.I)


class Mutant(NamedTuple):
    file: str
    line: int
    function: str
    span: tuple[int, int]  # in the file's text
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} has `{self.new}` in place of `{self.old}`"

    def applied_to(self, source: Source) -> str:
        return source.text[: self.span[0]] + self.new + source.text[self.span[1] :]


def _sets_a_default(node: ast.If) -> bool:
    """A test may honestly pass in its own clock or generator, and so skip the default."""
    pair = assigned(node.body[0])
    return pair is not None and variables(node.test) == {pair[0]}


def _changes(node: ast.AST, source: Source) -> Iterator[tuple[ast.expr | ast.stmt, str]]:
    def text(part: ast.expr | ast.stmt) -> str:
        return source.text[slice(*source.span(part))]

    match node:
        case ast.Constant(bool(value)):
            yield node, repr(not value)
        case ast.Constant(int(value)):
            yield node, repr(value + 1)
        case ast.Constant(str(value)):
            yield node, repr(f"{value}?")
        case ast.BinOp() if type(node.op) in _OTHER_OPERATOR:
            changed = copy.copy(node)
            changed.op = _OTHER_OPERATOR[type(node.op)]()
            yield node, f"({ast.unparse(changed)})"
        case ast.Call(ast.Attribute(owner, name), [], []) if hasattr(str, name):
            yield node, text(owner)
        case ast.If() if not _sets_a_default(node):
            yield node.test, f"not ({text(node.test)})"
        case ast.For(iter=items) | ast.comprehension(iter=items, is_async=0):
            yield items, f"list({text(items)})[1:]"
        case ast.Return(ast.expr() as value) if text(value) != "None":
            yield value, "None"
        case ast.Expr(ast.Call() | ast.Await()):
            yield node, "pass"
            if last_name(node.value) in ("append", "extend", "write"):
                yield node, f"{text(node)}; {text(node)}"
        case ast.AugAssign() | ast.Assign([ast.Attribute() | ast.Subscript()]):
            yield node, "pass"


def _nodes(statement: ast.stmt) -> list[ast.AST]:
    """Its own, without those of the statements within it, or the parts of an f-string."""
    heads = [
        part
        for part in ast.iter_child_nodes(statement)
        if isinstance(part, ast.expr | ast.withitem)
    ]
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    if is_docstring or isinstance(statement, Function) or any(map(_DURATION.search, names(heads))):
        return []
    nodes = list(walk(heads))
    formatted = set(walk(p for n in nodes if isinstance(n, ast.JoinedStr) for p in n.values))
    return [statement, *(node for node in nodes if node not in formatted)]


def mutants(source: Source, lines: Collection[int]) -> Iterator[Mutant]:
    """Those of these lines. Each leaves every line where it is."""
    for function in (node for node in ast.walk(source.tree) if isinstance(node, Function)):
        covered = (each for each in own_statements(function) if each.lineno in lines)
        for node in (node for statement in covered for node in _nodes(statement)):
            for part, new in _changes(node, source):
                if part.lineno == part.end_lineno:
                    span = source.span(part)
                    old = source.text[slice(*span)]
                    yield Mutant(source.name, part.lineno, function.name, span, old, new)
