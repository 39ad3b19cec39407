"""What a repair is given: a finding, and the source around its lines."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.checkout.source.file import Source, read_source
from pytest_flakedetect.checkout.source.roles import is_test_code
from pytest_flakedetect.checkout.source.scopes import qualified, scoped_statements
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Conditions, Failure, Finding
from pytest_flakedetect.repairs.editor import Editor, Function, NoRepair
from pytest_flakedetect.repairs.sites import check_editable, is_test_case, place_of
from pytest_flakedetect.repairs.statements import before, own_statements


class Spot(NamedTuple):
    """A statement, the function that it is in, and an editor of its own for their file."""

    editor: Editor
    name: str  # the function's, qualified
    function: Function
    statement: ast.stmt

    @property
    def file(self) -> str:
        return self.editor.source.name

    @property
    def earlier(self) -> list[ast.stmt]:
        return before(self.function, self.statement)

    @property
    def in_test_case(self) -> bool:
        return is_test_case(self.editor.source, self.name.rpartition(".")[0])

    def place(self, node: ast.stmt | ast.expr) -> str:
        return f"{self.file}:{node.lineno}"


@dataclass(frozen=True)
class Flake:
    """Each way to a spot raises NoRepair where there is none that can be edited."""

    root: Path
    finding: Finding
    failure: Failure
    control: Conditions  # under which it passes
    # These two run the test. The first gives the lines that a pass covers, by file. The second
    # says whether it passes under the conditions that failed, once these files are replaced.
    coverage: Callable[[], Mapping[str, Collection[int]]]
    passes_with: Callable[[Mapping[str, bytes]], bool]

    @property
    def value(self) -> str:
        """The factor's value under which it fails."""
        return self.finding.conditions.get(self.finding.cause or "", "")

    def in_tests(self, place: str | None) -> bool:
        """For a file, or a "file:line"."""
        file = (place or "").rpartition(":")[0] or place or ""
        return is_test_code(file, [self.finding.test, *self.finding.culprits])

    def in_code(self, place: str | None) -> bool:
        file = (place or "").rpartition(":")[0]
        return (self.root / file).is_file() and not self.in_tests(file)

    def editor(self, file: str) -> Editor:
        check_editable(self.root, file)
        try:
            return Editor(self.root, file)
        except InputError:
            raise NoRepair from None

    def at(self, place: str | None) -> Spot:
        file, _, line = (place or "").rpartition(":")
        editor = self.editor(file)
        for name, function in reversed(list(_functions(editor.source))):
            statements = enumerate(own_statements(function))
            if around := [n for n, s in statements if s.lineno <= int(line) <= (s.end_lineno or 0)]:
                function = editor.function(name)  # which may move a body to a line of its own
                return Spot(editor, name, function, [*own_statements(function)][around[-1]])
        raise NoRepair

    def failing(self) -> Spot:
        if not self.in_tests(self.failure.location):
            raise NoRepair
        return self.at(self.failure.location)

    def failing_in_tests(self) -> Spot:
        """Where the code has raised, the test's own statement out of which that came."""
        if self.in_tests(self.failure.location):
            return self.failing()
        test = self.test()
        frame = rf"""{re.escape(posixpath.basename(test.file))}(?::|", line )(\d+)"""
        for line in map(int, re.findall(frame, self.failure.traceback)):
            if test.function.lineno < line <= (test.function.end_lineno or 0):
                return self.at(f"{test.file}:{line}")
        return test

    def test(self, test: str = "") -> Spot:
        """The last statement of the flaky test, or of another."""
        file, name = place_of(test or self.finding.test)
        if not self.in_tests(file):
            raise NoRepair
        function = (editor := self.editor(file)).function(name)
        return Spot(editor, name, function, function.body[-1])

    def passes_after(self, spot: Spot, code: str) -> bool:
        """With this just before the statement. It shares its line, as conditions name lines."""
        editor, statement = spot.editor, spot.statement
        match statement:
            case (
                ast.With([ast.withitem(head), *_])
                | ast.AsyncWith([ast.withitem(head), *_])
                | ast.If(head)
                | ast.For(iter=head)
            ):
                editor.replace(head, f"({code}, {editor.text(head)})[1]")
            case _ if hasattr(statement, "body"):
                raise NoRepair
            case _:
                editor.replace(statement, f"{code}; {editor.text(statement)}")
        return self.passes_with({spot.file: editor.finished()})

    @cached_property
    def _covered(self) -> list[tuple[str, Function]]:
        found = []
        for file, lines in sorted(self.coverage().items()):
            try:
                source = read_source(self.root / file, file)
            except InputError:
                continue
            for _, function in _functions(source):
                if any(statement.lineno in lines for statement in own_statements(function)):
                    found.append((file, function))
        return found

    def covered_code(self) -> list[tuple[str, Function]]:
        """The functions under test that the test runs, each with its file."""
        return [each for each in self._covered if not self.in_tests(each[0])]

    def covered_tests(self) -> list[tuple[str, Function]]:
        """The test itself, with its fixtures and helpers."""
        return [each for each in self._covered if self.in_tests(each[0])]


def _functions(source: Source) -> Iterator[tuple[str, Function]]:
    for scope, node in scoped_statements(source.tree):
        if isinstance(node, Function):
            yield qualified(scope, node), node


def named_by(code: ast.AST, functions: list[tuple[str, Function]]) -> list[tuple[str, Function]]:
    """Those of these functions that a piece of code names itself."""
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(code)}
    return [(file, function) for file, function in functions if function.name in names]
