"""Find the reloads that must be undone along with a proved one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from pytest_flakedetect.checkout.source.file import read_source
from pytest_flakedetect.checkout.source.scopes import scoped_statements
from pytest_flakedetect.repairs.editor import Function
from pytest_flakedetect.repairs.imports import bindings
from pytest_flakedetect.repairs.sites import Site, find_site


def reloads_with(root: Path, file: str, module: str) -> Iterator[tuple[Site, str]]:
    """Each test of the file that reloads the module, with each module that it reloads.

    Those are built on the module's new objects, so putting back only one would part them.
    """
    source = read_source(root / file, file)
    bound = {name: each.target for name, each in bindings(source).items() if each.target}
    for scope, node in scoped_statements(source.tree):
        if isinstance(node, Function) and node.name.startswith("test") and "<locals>" not in scope:
            lines = {bound[name]: line for name, line in _reloaded(node) if name in bound}
            for other, line in lines.items() if module in lines else ():
                if not other.startswith("."):
                    yield find_site(root, f"{file}:{line}", [f"{file}::{node.name}"]), other


def _reloaded(function: Function) -> Iterator[tuple[str, int]]:
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Name("reload") | ast.Attribute(_, "reload"), [ast.Name(name)]):
                yield name, node.lineno
