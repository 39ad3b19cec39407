"""Read a file's imports, and add one where an import sorter would put it."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pytest_flakedetect.checkout.source import splice
from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.checkout.source.scopes import Definition


class Binding(NamedTuple):
    """What a name of the module stands for. Both are empty if no import binds it."""

    target: str = ""  # dotted, and with leading dots if it is relative
    statement: str = ""  # one that imports it alone


def _imports(node: ast.stmt) -> Iterator[tuple[str, Binding]]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            target = alias.name if alias.asname else name
            if isinstance(node, ast.ImportFrom):
                target = "." * node.level + ".".join(filter(None, (node.module, target)))
            yield name, Binding(target, ast.unparse(type(node)(**{**vars(node), "names": [alias]})))
    elif isinstance(node, ast.Try):
        for inner in node.body:
            yield from _imports(inner)


def bindings(source: Source) -> dict[str, Binding]:
    bound: dict[str, Binding] = {}
    for node in source.tree.body:
        targets = (part for target in getattr(node, "targets", ()) for part in ast.walk(target))
        stored = [p for p in targets if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)]
        names = [node.name] if isinstance(node, Definition) else [part.id for part in stored]
        bound |= dict.fromkeys(names, Binding()) | dict(_imports(node))
    return bound


def add_import(source: Source, statement: str, own: Collection[str]) -> Source:
    """`own` holds the top-level names of the project's packages."""

    def rank(node: ast.Import | ast.ImportFrom) -> tuple[int, bool, str]:
        is_from = isinstance(node, ast.ImportFrom)
        module = (getattr(node, "module", "") or "") if is_from else node.names[0].name
        top = module.partition(".")[0]
        tests = (top == "__future__", top in sys.stdlib_module_names, top not in own, True)
        return 4 if getattr(node, "level", 0) else tests.index(True), is_from, module.lower()

    if any(each.statement == statement for node in source.tree.body for _, each in _imports(node)):
        return source
    new, line = ast.parse(statement).body[0], splice.line_after_imports(source)
    assert isinstance(new, ast.Import | ast.ImportFrom)
    present = [n for n in source.tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
    present = [node for node in present if node.lineno < line]
    for node in present if isinstance(new, ast.ImportFrom) else ():
        is_same_module = ast.unparse(node).split()[:2] == statement.split()[:2]
        if is_same_module and node.lineno == node.end_lineno and node.names[0].name != "*":
            return _joined(source, node, new.names[0])
    section = [node for node in present if rank(node)[0] == rank(new)[0]]
    later = next((node for node in section or present if rank(node) > rank(new)), None)
    if later:
        line, lines = later.lineno, [statement] if section else [statement, ""]
    elif section:
        line, lines = (section[-1].end_lineno or 0) + 1, [statement]
    else:
        above = [""] if line > 1 and source.lines[line - 2].strip() else []
        below = ["", ""] if not present and "".join(source.lines[line - 1 : line]).strip() else []
        lines = [*above, statement, *below]
    return splice.insert_line(source, line, source.newline_near(line).join(lines))


def _joined(source: Source, node: ast.Import | ast.ImportFrom, new: ast.alias) -> Source:
    """Sorters put constants and classes first, as the order of characters does."""
    if later := next((each for each in node.names if each.name > new.name), None):
        at = source.span(later)[0]
        return source.replace(at, at, f"{ast.unparse(new)}, ")
    at = source.span(node.names[-1])[1]
    return source.replace(at, at, f", {ast.unparse(new)}")


def without_unused(source: Source, name: str) -> Source:
    """Drop the import of a name, if every function that uses it takes it as a parameter."""
    uses = {id(n) for n in ast.walk(source.tree) if isinstance(n, ast.Name) and n.id == name}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.FunctionDef) and name in (each.arg for each in node.args.args):
            uses -= {id(inner) for statement in node.body for inner in ast.walk(statement)}
    for top in () if uses else source.tree.body:
        bound = [each for each, _ in _imports(top)]
        if isinstance(top, ast.Import | ast.ImportFrom) and name in bound:
            if bound != [name]:
                return splice.delete_member(source, [*top.names], top.names[bound.index(name)])
            first, last = source.logical_line(top.lineno)
            if first == 1 or not source.lines[first - 2].strip():  # a section of its own goes too
                last += not "".join(source.lines[last : last + 1]).strip()
                last += first == 1 and not "".join(source.lines[last : last + 1]).strip()
            return source.replace(source.line_start(first), source.line_start(last + 1), "")
    return source


def without_newly_unused(before: Source, after: Source) -> Source:
    """Drop the imports whose last use an edit has removed."""

    def used(source: Source) -> set[str]:
        nodes = list(ast.walk(source.tree))
        return {n.id for n in nodes if isinstance(n, ast.Name)} | {
            n.arg for n in nodes if isinstance(n, ast.arg)
        }

    for name in sorted(used(before) - used(after)):
        after = without_unused(after, name)
    return after
