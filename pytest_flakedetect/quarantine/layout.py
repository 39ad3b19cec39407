"""Lay out what we write as `ruff format` and Black would, without needing either."""

from __future__ import annotations

import ast
import contextlib
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple, TypeGuard

from pytest_flakedetect.checkout.source import splice
from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.quarantine.scan import Scan

Brackets = ast.Call | ast.List | ast.Tuple

_SETTINGS = (".ruff.toml", "ruff.toml", "pyproject.toml")
_WIDTH = re.compile(r"^\s*line[-_]length\s*=\s*(\d+)", re.M)
_SINGLE_QUOTES = re.compile(r"""\bquote-style\s*=\s*["']single""")


class Style(NamedTuple):
    width: int = 88
    quote: str = '"'

    def literal(self, text: str, encoding: str) -> str:
        """Formatters take the other quote where that saves escapes."""
        other = "'" if self.quote == '"' else '"'
        quote = other if text.count(self.quote) > text.count(other) else self.quote
        if quote == '"':
            return splice.literal(text, encoding)
        parts = (splice.literal(part, encoding)[1:-1] for part in text.split('"'))
        return "'" + '"'.join(parts).replace("'", "\\'") + "'"


USUAL = Style()


def style_of(file: Path) -> Style:
    """By the nearest settings. Of several widths the least is safe, as broken lines stay so."""
    for path in (folder / name for folder in file.parents for name in _SETTINGS):
        with contextlib.suppress(OSError):
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            if path.name != "pyproject.toml" or re.search(r"tool\.(ruff|black)", text):
                width = min(map(int, _WIDTH.findall(text)), default=USUAL.width)
                return Style(width, "'" if _SINGLE_QUOTES.search(text) else '"')
    return USUAL


def fitted(before: Source, after: Source, style: Style) -> Source:
    """Break the markers' lines that an edit has made too long, from the outer brackets inwards."""
    old = set(before.lines)
    widest = max([style.width, *map(_width, old.difference(after.lines))])

    def is_too_long(node: ast.expr) -> bool:
        lines = after.lines[node.lineno - 1 : node.end_lineno]
        return any(line not in old and _width(line) > widest for line in lines)

    def is_long_tuple(node: ast.AST) -> TypeGuard[ast.Tuple]:
        return isinstance(node, ast.Tuple) and is_too_long(node)

    while True:
        long = [site.node for site in Scan(after).sites if is_too_long(site.node)]
        around = [each for node in long for each in _brackets_around(after, node)]
        around += (each for node in long for each in ast.walk(node) if is_long_tuple(each))
        if (brackets := next((b for b in around if _can_be_broken(after, b)), None)) is None:
            return after
        after = _broken(after, brackets)


def _width(line: str) -> int:
    text = line.rstrip("\r\n").expandtabs(4)
    return len(text) + sum(unicodedata.east_asian_width(char) in "WF" for char in text)


def _brackets_around(source: Source, node: ast.expr) -> list[Brackets]:
    """The outermost first, and the node itself last."""
    return [
        each
        for each in ast.walk(source.tree)
        if isinstance(each, Brackets) and each.lineno <= node.lineno and node in ast.walk(each)
    ]


def _can_be_broken(source: Source, brackets: Brackets) -> bool:
    members = splice.members(brackets)
    lines = {brackets.lineno, *(each.lineno for each in members)}
    is_bare_tuple = members and source.span(brackets)[0] == source.span(members[0])[0]
    return (
        len(lines) <= len(members)
        and not is_bare_tuple
        and all(each.lineno == each.end_lineno for each in members)
        and not any(map(source.comment_on, range(brackets.lineno, brackets.end_lineno or 0)))
    )


def _broken(source: Source, brackets: Brackets) -> Source:
    """One member a line. The last comma makes formatters keep that at any width."""
    start, end = source.span(brackets)
    if isinstance(brackets, ast.Call):
        start = source.text.index("(", source.span(brackets.func)[1])
    indent, newline = source.indent(brackets.lineno), source.newline_near(brackets.lineno)
    inner = indent + _one_indent(source)
    members = (source.text[slice(*source.span(each))] for each in splice.members(brackets))
    lines = "".join(f"{inner}{member},{newline}" for member in members)
    return source.replace(start + 1, end - 1, f"{newline}{lines}{indent}")


def _one_indent(source: Source) -> str:
    blocks = (vars(statement).get("body") for statement in source.tree.body)
    indents = (source.indent(block[0].lineno) for block in blocks if block)
    return next(filter(None, indents), "    ")


def insert_statement(source: Source, line: int, text: str) -> Source:
    """At module level, with the blank lines that formatters want around it."""
    above = [each for each in source.tree.body if each.lineno < line]
    below = source.tree.body[len(above) :]
    joins_imports = text.startswith("import ") and any(map(_is_import, above[-1:]))
    if below and not above:  # otherwise the gap that was there now follows it
        for _ in range(2 if hasattr(below[0], "decorator_list") else 1):
            source = splice.insert_line(source, line, "")
    source = splice.insert_line(source, line, text)
    return splice.insert_line(source, line, "") if above and not joins_imports else source


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def delete_statement(source: Source, line: int) -> Source:
    """Of the gaps above and below it, the wider stays. None does at either end of the file."""
    first, last = source.logical_line(line)
    if source.comment_on(last):
        return splice.delete_logical_line(source, line)
    above, below = _blanks(source.lines[: first - 1][::-1]), _blanks(source.lines[last:])
    opens_file = above == first - 1
    follows_header = above and not any(each.lineno < first for each in source.tree.body)
    if opens_file or follows_header:
        source = source.replace(
            source.line_start(last + 1), source.line_start(last + below + 1), ""
        )
        return splice.delete_logical_line(source, line)
    needless = above if last == len(source.lines) else min(above, below)
    source = splice.delete_logical_line(source, line)
    return source.replace(source.line_start(first - needless), source.line_start(first), "")


def _blanks(lines: list[str]) -> int:
    return next((place for place, line in enumerate(lines) if line.strip("\r\n")), len(lines))
