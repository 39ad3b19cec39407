"""Find definitions by their qualified names."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.checkout.source.file import Source

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def scoped_statements(node: ast.AST, scope: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """Each statement in source order, with the qualified name of the scope that it is in."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield scope, child
        if isinstance(child, Definition):
            inner = qualified(scope, child)
            is_class = isinstance(child, ast.ClassDef)
            yield from scoped_statements(child, inner if is_class else f"{inner}.<locals>")
        elif not isinstance(child, ast.expr):
            yield from scoped_statements(child, scope)


def qualified(scope: str, definition: Definition) -> str:
    return f"{scope}.{definition.name}" if scope else definition.name


def definitions(source: Source, holder: str) -> list[Definition]:
    """Several, where a name is defined again or in both branches of an `if`."""
    return [
        statement
        for scope, statement in scoped_statements(source.tree)
        if isinstance(statement, Definition) and qualified(scope, statement) == holder
    ]
