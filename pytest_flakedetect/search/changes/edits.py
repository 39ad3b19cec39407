"""Which functions, names and statements of one Python file a change touches."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_flakedetect.checkout.vcs.changes import FileChange

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BINDINGS = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
# pytest reads these itself, so no test needs to mention them.
_SPECIAL_NAMES = {"pytestmark", "pytest_plugins", "__test__", "*"}


@dataclass
class Edits:
    functions: set[str] = field(default_factory=set)  # qualified names, edited themselves
    users: set[str] = field(default_factory=set)  # functions that mention something edited
    classes: set[str] = field(default_factory=set)  # whose own statements changed
    whole_file: bool = False  # a change whose reach within the file cannot be told
    run_lines: set[int] = field(default_factory=set)  # edited statements inside functions
    at_import: bool = False


def _span(node: ast.stmt) -> range:
    first = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
    return range(first, (node.end_lineno or node.lineno) + 1)


def _header(node: ast.stmt) -> range:
    """A statement's own lines, without those of the statements inside it."""
    body = getattr(node, "body", None)
    if not body:
        return _span(node)
    return range(_span(node).start, max(node.lineno + 1, _span(body[0]).start))


def _members(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """Module- and class-level statements, each with the prefix of the class around it."""
    for node in body:
        yield owner, node
        if isinstance(node, ast.ClassDef):
            yield from _members(node.body, f"{owner}{node.name}.")


def _bound(node: ast.stmt) -> set[str]:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _mentioned(node: ast.stmt) -> set[str]:
    parts: list[ast.AST] = [node]
    if isinstance(node, ast.ClassDef):
        parts = [*node.bases, *node.decorator_list]
    found = (
        getattr(each, key, None)
        for p in parts
        for each in ast.walk(p)
        for key in ("id", "arg", "attr")
    )
    return {name for name in found if isinstance(name, str)}


def read_edits(change: FileChange) -> Edits:
    try:
        tree = ast.parse(change.path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return Edits(whole_file=True, at_import=True)
    members = list(_members(tree.body))
    edits = Edits(whole_file=change.is_new, at_import=change.is_new)
    names: set[str] = set()
    for owner, node in members:
        lines = _header(node) if isinstance(node, ast.ClassDef) else _span(node)
        # A cut after a function's last line may have shortened it.
        is_function = isinstance(node, _FUNCTIONS)
        touched = {*change.lines.intersection(lines)}
        touched |= change.cuts.intersection(lines if is_function else lines[:-1])
        if touched and not _is_docstring(node):
            _note(edits, owner, node, touched)
            names |= _bound(node)
    inside = {line for _, node in members if isinstance(node, _FUNCTIONS) for line in _span(node)}
    edits.at_import |= bool(change.cuts - inside)
    _spread(edits, members, names)
    return edits


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _note(edits: Edits, owner: str, node: ast.stmt, touched: set[int]) -> None:
    if isinstance(node, _FUNCTIONS):
        edits.functions.add(owner + node.name)
        edits.at_import |= not touched.isdisjoint(range(_span(node).start, node.lineno + 1))
        # Only the first caller of a cached function executes it.
        edits.at_import |= any("cache" in ast.unparse(each) for each in node.decorator_list)
        inner = [each for each in ast.walk(node) if isinstance(each, ast.stmt) and each is not node]
        for line in touched:
            # An `else:` or a comment belongs to no statement, and bears on the one after it.
            hit = [each for each in inner if line in _header(each)]
            later = sorted((each for each in inner if each.lineno > line), key=lambda s: s.lineno)
            for statement in hit or later[:1] or inner[-1:]:
                edits.run_lines.update(_header(statement))
        if touched.intersection(_header(node)):
            edits.run_lines.update(_span(node)[1:])
        return
    edits.at_import = True
    _note_reach(edits, owner, node)


def _note_reach(edits: Edits, owner: str, node: ast.stmt) -> None:
    if isinstance(node, ast.ClassDef):
        edits.classes.add(owner + node.name)
    elif owner:
        edits.classes.add(owner[:-1])
    elif not isinstance(node, _BINDINGS) or not _bound(node) or _bound(node) & _SPECIAL_NAMES:
        edits.whole_file = True


def _spread(edits: Edits, members: list[tuple[str, ast.stmt]], names: set[str]) -> None:
    """Follow edited names through the helpers and constants that use them."""
    waiting = [(owner, node, _mentioned(node)) for owner, node in members]
    while reached := [member for member in waiting if member[2] & names]:
        waiting = [member for member in waiting if not member[2] & names]
        for owner, node, _ in reached:
            names = names | _bound(node)
            if isinstance(node, _FUNCTIONS):
                edits.users.add(owner + node.name)
            else:
                _note_reach(edits, owner, node)
