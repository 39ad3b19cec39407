"""Write, renew and delete markers in one file's source. Each edit gives a new `Source`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping

from pytest_flakedetect.checkout.source import splice
from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.checkout.source.scopes import Definition, scoped_statements
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine import layout
from pytest_flakedetect.quarantine.layout import USUAL, Style
from pytest_flakedetect.quarantine.names import Names, assigned_names, builtin_exception
from pytest_flakedetect.quarantine.scan import Scan, Site

# A marker's keywords and their values, in the order in which to write them. A tuple holds the
# names of exceptions.
Value = str | bool | tuple[str, ...]
Arguments = Mapping[str, Value]


def decorate(
    source: Source, definition: Definition, arguments: Arguments, style: Style = USUAL
) -> Source:
    decorators = definition.decorator_list
    # pytest does not look for marks on a staticmethod or classmethod object.
    wrapped = any(ast.unparse(one) in ("staticmethod", "classmethod") for one in decorators)
    below = decorators[0] if decorators and not wrapped else definition
    line, _ = source.logical_line(below.lineno)
    mark = _mark_namespace(source, line)
    call = _call(source, mark, arguments, style)
    return _imported(splice.insert_line(source, line, f"{source.indent(line)}@{call}"), mark)


def mark_module(source: Source, arguments: Arguments, style: Style = USUAL) -> Source:
    assignments = [
        statement
        for scope, statement in scoped_statements(source.tree)
        if not scope and "pytestmark" in assigned_names(statement)
    ]
    if not assignments:
        mark = _mark_namespace(source, splice.line_after_imports(source))
        text = f"pytestmark = [{_call(source, mark, arguments, style)}]"
        source = _imported(source, mark)
        return layout.insert_statement(source, splice.line_after_imports(source), text)
    last = assignments[-1]
    mark = _mark_namespace(source, last.lineno)
    return _imported(_extend_pytestmark(source, last, _call(source, mark, arguments, style)), mark)


def _extend_pytestmark(source: Source, assignment: ast.stmt, call: str) -> Source:
    names = Names(source.tree)
    value = vars(assignment)["value"]
    if value and assignment in source.tree.body:
        if isinstance(value, ast.List) and value.elts:
            return splice.insert_before(source, value.elts[0], call)
        meaning = names.follow(value)
        name = names.dotted(meaning.func if isinstance(meaning, ast.Call) else meaning)
        if name.endswith("mark.quarantine"):  # in one list, either can later be removed alone
            start, end = source.span(value)
            return source.replace(start, end, f"[{call}, {source.text[start:end]}]")
        is_list = isinstance(meaning, ast.List | ast.ListComp | ast.BinOp)
        if is_list or ".mark." in f".{name}":
            text = f"pytestmark = [{'*' if is_list else ''}pytestmark, {call}]"
            return splice.insert_line(source, source.logical_line(assignment.lineno)[1] + 1, text)
    raise InputError(
        f"{source.name}:{assignment.lineno} computes pytestmark, so it cannot be edited safely. "
        f"Add this to it by hand: {call}"
    )


def _mark_namespace(source: Source, line: int) -> str | None:
    """How the file spells `pytest.mark` by this line, if it has imported it."""
    for statement in source.tree.body:
        if statement.lineno < line and isinstance(statement, ast.Import | ast.ImportFrom):
            package = statement.module if isinstance(statement, ast.ImportFrom) else None
            for alias in statement.names:
                if isinstance(statement, ast.Import) and alias.name == "pytest":
                    return f"{alias.asname or 'pytest'}.mark"
                if (package, alias.name) == ("pytest", "mark"):
                    return alias.asname or "mark"
    return None


def _imported(source: Source, mark: str | None) -> Source:
    if mark:
        return source
    return layout.insert_statement(source, splice.line_after_imports(source), "import pytest")


def _call(source: Source, mark: str | None, arguments: Arguments, style: Style) -> str:
    written = (f"{name}={_value(source, value, style)}" for name, value in arguments.items())
    return f"{mark or 'pytest.mark'}.quarantine({', '.join(written)})"


def _value(source: Source, value: Value, style: Style) -> str:
    if not isinstance(value, tuple):
        return style.literal(value, source.encoding) if isinstance(value, str) else repr(value)
    # Any other exception would need an import, so it is given as text.
    names = [name if builtin_exception(name) else _value(source, name, style) for name in value]
    return f"({', '.join(names)})" if names[1:] else names[0]


def renew(source: Source, site: Site, arguments: Arguments, style: Style = USUAL) -> Source:
    """Set these arguments, and keep the marker's others."""
    start, end = source.span(site.node)
    if site.node is not site.call:
        # Other tests may share an alias, so this one gets a copy of its own.
        copy = _text(source, site.call) if site.call else f"{_text(source, site.node)}()"
        source = source.replace(start, end, copy)
    for name, value in arguments.items():
        source = _set_argument(source, _call_at(source, start), name, _value(source, value, style))
    return source


def _call_at(source: Source, start: int) -> ast.Call:
    calls = (node for node in ast.walk(source.tree) if isinstance(node, ast.Call))
    return next(call for call in calls if source.span(call)[0] == start)


def _set_argument(source: Source, call: ast.Call, name: str, value: str) -> Source:
    old = next((keyword.value for keyword in call.keywords if keyword.arg == name), None)
    if old is None and name == "until" and call.args:
        old = call.args[0]
    if old is not None:
        return source.replace(*source.span(old), value)
    if any(keyword.arg is None for keyword in call.keywords):
        raise InputError(
            f"The marker at {source.name}:{call.lineno} takes its arguments from `**`. "
            f"Set {name}={value} there by hand."
        )
    return splice.append_argument(source, call, f"{name}={value}")


def release(source: Source, sites: Iterable[Site]) -> Source:
    """Delete these markers, and the import that only they needed."""
    # An edit gives a new tree, but leaves the places above it as they were.
    for place in sorted({(site.node.lineno, site.node.col_offset) for site in sites}, reverse=True):
        fresh = next(one for one in Scan(source).sites if one.marker.place[1:] == place)
        source = delete(source, fresh)
    return without_unused_import(source)


def without_unused_import(source: Source) -> Source:
    if any(isinstance(node, ast.Name) and node.id == "pytest" for node in ast.walk(source.tree)):
        return source
    for statement in source.tree.body:
        if source.lines[statement.lineno - 1].strip() == "import pytest":
            return layout.delete_statement(source, statement.lineno)
    return source


def delete(source: Source, site: Site) -> Source:
    parents = {
        child: parent for parent in ast.walk(source.tree) for child in ast.iter_child_nodes(parent)
    }
    try:
        edited = _delete(source, site.node, parents)
    except InputError:  # what is left would not parse
        edited = None
    if edited is None:
        raise InputError(
            f"The marker at {source.name}:{site.node.lineno} is part of a larger piece of code. "
            "Remove it by hand."
        )
    return edited


def _delete(source: Source, node: ast.expr, parents: dict[ast.AST, ast.AST]) -> Source | None:
    parent = parents[node]
    if isinstance(parent, Definition):
        return splice.delete_logical_line(source, node.lineno)
    if isinstance(parent, ast.stmt) and assigned_names(parent) == ["pytestmark"]:
        first, last = source.logical_line(parent.lineno)
        statements = (statement for _, statement in scoped_statements(source.tree))
        if any(first <= one.lineno <= last and one is not parent for one in statements):
            return None
        if any(_is_pytestmark(one) and vars(one)["lineno"] > last for one in parents):
            return None  # later code builds on it
        return layout.delete_statement(source, parent.lineno)
    if isinstance(parent, ast.keyword) and parent.arg == "marks":
        call = parents[parent]
        assert isinstance(call, ast.Call)
        return splice.delete_member(source, splice.members(call), parent)
    if isinstance(parent, ast.List | ast.Tuple):
        others = [element for element in parent.elts if element is not node]
        nothing_left = all(_is_pytestmark(getattr(one, "value", one)) for one in others)
        if nothing_left and (edited := _delete(source, parent, parents)):
            return edited
        if isinstance(parent, ast.Tuple) and len(others) == 1:  # or `(other)` would be no tuple
            return source.replace(*source.span(parent), f"({_text(source, others[0])},)")
        return splice.delete_member(source, splice.members(parent), node)
    return None


def _text(source: Source, node: ast.expr) -> str:
    return source.text[slice(*source.span(node))]


def _is_pytestmark(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "pytestmark"
