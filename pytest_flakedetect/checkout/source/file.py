"""A Python file as text, syntax tree and positions, which encodes back to the same bytes."""

from __future__ import annotations

import ast
import contextlib
import errno
import io
import itertools
import os
import re
import tokenize
import warnings
from functools import cached_property
from pathlib import Path

from pytest_flakedetect.errors import InputError

Node = ast.expr | ast.stmt | ast.keyword | ast.arg | ast.alias


class Source:
    """Lines count from 1. Offsets count characters of `text`, which keeps its line ends."""

    def __init__(self, text: str, name: str, encoding: str = "utf-8") -> None:
        self.text = text
        self.name = name
        self.encoding = encoding
        # `str.splitlines` also splits at form feeds and other characters that Python does not.
        self.lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
        self._starts = [0, *itertools.accumulate(map(len, self.lines))]
        self._normalised = re.sub(r"\r\n?", "\n", text)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.tree = ast.parse(self._normalised)
        except (SyntaxError, ValueError, RecursionError) as error:
            where = f"{name}:{getattr(error, 'lineno', None) or 1}"
            raise InputError(
                f"{where} is not valid Python: {getattr(error, 'msg', error)}. Fix that first."
            ) from error

    @classmethod
    def decode(cls, data: bytes, name: str) -> Source:
        try:
            encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)
            return cls(data.decode(encoding), name, encoding)
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise InputError(
                f"{name} cannot be decoded: {error}. Save it as UTF-8, or declare its encoding."
            ) from error

    def encode(self) -> bytes:
        return self.text.encode(self.encoding)

    def replace(self, start: int, end: int, text: str) -> Source:
        return Source(self.text[:start] + text + self.text[end:], self.name, self.encoding)

    def line_start(self, line: int) -> int:
        return self._starts[line - 1]

    def span(self, node: Node) -> tuple[int, int]:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, line: int, utf8_column: int) -> int:
        return self.line_start(line) + len(self.lines[line - 1].encode()[:utf8_column].decode())

    def indent(self, line: int) -> str:
        text = self.lines[line - 1]
        return text[: len(text) - len(text.lstrip(" \t\f"))].rpartition("\f")[2]

    def newline_near(self, line: int) -> str:
        for text in reversed(self.lines[:line]):
            if ending := text[len(text.rstrip("\r\n")) :]:
                return ending
        return "\n"

    @cached_property
    def _tokens(self) -> list[tokenize.TokenInfo]:
        return list(tokenize.generate_tokens(io.StringIO(self._normalised).readline))

    def logical_line(self, line: int) -> tuple[int, int]:
        """The first and last line of the statement or decorator that this line is part of."""
        layout = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)
        first = None
        for token in self._tokens:
            if token.type not in layout:
                first = first or token.start[0]
            if token.type == tokenize.NEWLINE:
                if token.start[0] >= line:
                    return first or line, token.start[0]
                first = None
        return line, line

    def comment_on(self, line: int) -> str | None:
        comments = (token for token in self._tokens if token.type == tokenize.COMMENT)
        return next((token.string for token in comments if token.start[0] == line), None)


def read_source(path: Path, name: str) -> Source:
    """Read a file in order to edit it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from error
    source = Source.decode(data, name)
    if source.encode() != data:
        raise InputError(
            f"Saving {name} as {source.encoding} would change other bytes. Edit it by hand."
        )
    return source


def overwrite(path: Path, data: bytes) -> None:
    """In place, since only the same file has the same owner, permissions and other names."""
    with path.open("r+b", buffering=0) as file:
        old, second = file.readall(), int(path.stat().st_mtime)
        # One write that covers all the old text, so that being killed leaves no mixture.
        padded = data.ljust(len(old), b"\n")
        try:
            file.seek(0)
            if file.write(padded) != len(padded):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            file.seek(0)
            file.write(old)
            file.truncate()
            raise
        file.truncate(len(data))
    # Bytecode is keyed by size and whole seconds, and a renewal keeps the size.
    if int(path.stat().st_mtime) == second:
        with contextlib.suppress(PermissionError):
            os.utime(path, (second, second + 1))


def write_source(path: Path, source: Source) -> None:
    if not os.access(path, os.W_OK):
        raise InputError(f"{source.name} is read-only. Make it writable and try again.")
    try:
        overwrite(path, source.encode())
    except OSError as error:
        raise InputError(
            f"{source.name} cannot be written: {error.strerror}. It is unchanged."
        ) from error
