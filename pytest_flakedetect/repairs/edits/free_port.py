"""Let the system choose a port, in place of one that another program may hold."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import last_name, walk
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import assigned, own_statements, unused_name


def _mentions(spot: Spot, port: str) -> list[ast.expr]:
    """The number, a constant of the file that holds it, and any address that holds it."""
    pairs = filter(None, map(assigned, spot.editor.source.tree.body))
    spellings = {port, *(name for name, value in pairs if ast.unparse(value) == port)}
    nodes = [node for node in walk(spot.function.body) if isinstance(node, ast.expr)]
    formatted = {part for n in nodes if isinstance(n, ast.JoinedStr) for part in walk(n.values)}
    found = [
        node
        for node in nodes
        if node not in formatted and isinstance(node, ast.Constant | ast.Name | ast.JoinedStr)
        if ast.unparse(node) in spellings
        or any(re.search(rf":{each}\b|\{{{each}\}}", ast.unparse(node)) for each in spellings)
    ]
    return sorted(found, key=spot.editor.source.span)


def _with_port(node: ast.expr, port: str, name: str, editor: Editor) -> tuple[ast.expr, str]:
    text = editor.text(node)
    if text.isidentifier() or text == port:
        return node, name
    text = re.sub(rf":({port}\b|\{{\w+\}})", f":{{{name}}}", text)
    return node, text if isinstance(node, ast.JoinedStr) else f"f{text}"


def _asking(statement: ast.stmt) -> str | None:
    """How to ask what this statement has bound for its port."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, "bind"))):
            return f"{ast.unparse(owner)}.getsockname()[1]"
        case ast.Assign([name], call) | ast.With([ast.withitem(call, ast.Name() as name), *_]):
            if last_name(call) == "create_server":
                return f"{ast.unparse(name)}.getsockname()[1]"
            if last_name(call).endswith(("HTTPServer", "TCPServer", "UDPServer", "make_server")):
                return f"{ast.unparse(name)}.server_address[1]"
    return None


def repair(flake: Flake) -> Iterator[Editor]:
    where = flake.finding.where

    def locate() -> Spot:
        return flake.at(where) if flake.in_tests(where) else flake.test()

    spot = locate()
    ports = (port for port in re.findall(r"\b\d{4,5}\b", flake.value) if _mentions(spot, port))
    if not (port := next(ports, None)):
        raise NoRepair
    editor, (bound, *uses) = spot.editor, _mentions(spot, port)
    binding = [each for each in own_statements(spot.function) if bound in walk(each)][-1]
    if (asking := _asking(binding)) or not uses:
        editor.replace_all(
            [(bound, "0"), *(_with_port(x, port, asking or "", editor) for x in uses)]
        )
        yield editor

    # A server that cannot be asked gets a port that was free a moment ago.
    spot = locate()
    editor, name = spot.editor, unused_name(spot.function, "port", "free_port")
    editor.replace_all([_with_port(each, port, name, editor) for each in _mentions(spot, port)])
    finder = editor.quoted(f"with {editor.name('socket', '.create_server')}(('127.0.0.1', 0))")
    editor.begin_with(spot.name, [f"{finder} as probe:", f"\t{name} = probe.getsockname()[1]"])
    yield editor
