"""Small edits to Python source that leave every other character where it is."""

from __future__ import annotations

import ast
import re

from pytest_flakedetect.checkout.source.file import Node, Source

# White space, comments and line continuations between two tokens.
GAP = r"(?:\s|\\|#[^\r\n]*[\r\n])*"


def literal(text: str, encoding: str) -> str:
    """A double-quoted string on one line, which the file's encoding can hold."""
    body = "".join(_escaped(char) for char in text)
    codec = encoding.removesuffix("-sig")
    return f'"{body.encode(codec, "backslashreplace").decode(codec)}"'


def _escaped(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    return char if char.isprintable() else repr(char)[1:-1]


def insert_line(source: Source, before: int, text: str) -> Source:
    newline = source.newline_near(before)
    at = source.line_start(before)
    if at and source.text[at - 1] not in "\r\n":  # after a last line that has no line end
        return source.replace(at, at, newline + text)
    return source.replace(at, at, text + newline)


def delete_logical_line(source: Source, line: int) -> Source:
    """Delete a statement or decorator. A comment at its end stays."""
    first, last = source.logical_line(line)
    start, end = source.line_start(first), source.line_start(last + 1)
    ending = source.text[start:end][len(source.text[start:end].rstrip("\r\n")) :]
    if comment := source.comment_on(last):
        return source.replace(start, end, source.indent(first) + comment + ending)
    if not ending and first > 1:
        start -= len(source.newline_near(first - 1))
    return source.replace(start, end, "")


def members(container: ast.Call | ast.List | ast.Tuple) -> list[Node]:
    found: list[Node] = (
        [*container.args, *container.keywords]
        if isinstance(container, ast.Call)
        else [*container.elts]
    )
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def insert_before(source: Source, member: Node, text: str) -> Source:
    start, _ = source.span(member)
    if _starts_its_line(source, member):
        return insert_line(source, member.lineno, f"{source.indent(member.lineno)}{text},")
    return source.replace(start, start, f"{text}, ")


def append_argument(source: Source, call: ast.Call, text: str) -> Source:
    _, closing = source.span(call)
    if not (arguments := members(call)):
        return source.replace(closing - 1, closing - 1, text)
    last = arguments[-1]
    _, end = source.span(last)
    has_comma = re.match(rf"{GAP},", source.text[end:closing])
    if has_comma and _starts_its_line(source, last) and last.end_lineno != call.end_lineno:
        return insert_line(source, call.end_lineno or 0, f"{source.indent(last.lineno)}{text},")
    return source.replace(end, end, f", {text}")


def delete_member(source: Source, siblings: list[Node], member: Node) -> Source:
    """Delete an argument or an element, with one of the commas beside it."""
    start, end = source.span(member)
    if comma := re.match(r"[ \t]*,[ \t]*", source.text[end:]):
        end += comma.end()
    if _starts_its_line(source, member) and (ending := re.match(r"\r\n?|\n", source.text[end:])):
        return source.replace(source.line_start(member.lineno), end + ending.end(), "")
    if not comma and member is not siblings[0]:
        start = len(re.sub(r",[ \t]*\Z", "", source.text[:start]))
    return source.replace(start, end, "")


def _starts_its_line(source: Source, node: Node) -> bool:
    return not source.text[source.line_start(node.lineno) : source.span(node)[0]].strip()


def line_after_imports(source: Source) -> int:
    """The line below the docstring and the imports that open the file."""
    line = None
    for index, statement in enumerate(source.tree.body):
        is_docstring = index == 0 and ast.get_docstring(source.tree, clean=False) is not None
        if not (is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)):
            break
        line = source.logical_line(statement.lineno)[1] + 1
    return line or _line_after_header(source)


def _line_after_header(source: Source) -> int:
    """Below a shebang, a coding line or a licence, but above a comment on the first statement."""
    header = 0
    for number, text in enumerate(source.lines, 1):
        if text.strip() and not text.lstrip().startswith("#"):
            break
        is_directive = number <= 2 and re.match(r"#!|\s*#.*coding[:=]", text)
        if is_directive or not text.strip():
            header = number
    return header + 1
