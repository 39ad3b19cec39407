"""Find the test, fixture or set-up method in which a leak's line lies, and say which it is."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.checkout.source.file import Source, read_source
from pytest_flakedetect.checkout.source.scopes import definitions, qualified, scoped_statements
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.repairs.editor import Function, NoRepair

_XUNIT = re.compile(r"(setup|teardown)(_(method|class|module|function))?|(setUp|tearDown)Module")
_UNITTEST = re.compile(r"(async)?([sS]etUp|[tT]earDown)(Class|TestData)?")


class Role(enum.Enum):
    TEST = enum.auto()  # a pytest function or method
    FIXTURE = enum.auto()
    TEST_CASE = enum.auto()  # any method of a unittest.TestCase
    XUNIT = enum.auto()  # setup_method and its like


class Site(NamedTuple):
    """It names no line, so that it holds in every patched version of the file."""

    file: str
    function: str
    role: Role
    statement: str = ""  # as `ast.dump` gives it


def place_of(test: str) -> tuple[str, str]:
    """A test's file, and its qualified name there."""
    file, _, names = function_of(test).partition("::")
    return file, names.replace("::", ".")


def check_editable(root: Path, file: str) -> None:
    """Writing through a link could change the user's own file."""
    path = root / file
    if path.suffix != ".py" or not path.is_file() or root.resolve() not in path.resolve().parents:
        raise NoRepair


def fixture_decorator(function: Function) -> ast.expr | None:
    named = ((each, ast.unparse(getattr(each, "func", each))) for each in function.decorator_list)
    return next((each for each, name in named if name.endswith("fixture")), None)


def find_site(root: Path, where: str, culprits: Sequence[str]) -> Site:
    """With no line, the first culprit as a whole. A doctest has no site: it is production code."""
    file, _, line = where.rpartition(":")
    file, test = (file, "") if where else place_of(culprits[0])
    check_editable(root, file)
    source = read_source(root / file, file)
    for scope, node in scoped_statements(source.tree):
        if isinstance(node, Function) and "<locals>" not in scope:
            around = [n for n in ast.walk(node) if isinstance(n, ast.stmt) and _holds(n, line)]
            if around or qualified(scope, node) == test:
                role = _role(source, scope, node, culprits)
                return Site(file, qualified(scope, node), role, ast.dump((around or [node])[-1]))
    raise NoRepair


def is_added(root: Path, site: Site) -> bool:
    """Whether the statement is one of a patch's own, which this tree lacks."""
    functions = definitions(read_source(root / site.file, site.file), site.function)
    nodes = (node for each in functions for node in ast.walk(each) if isinstance(node, ast.stmt))
    is_whole = site.statement.startswith(("FunctionDef", "AsyncFunctionDef"))
    return not functions or not (is_whole or site.statement in map(ast.dump, nodes))


def _holds(node: ast.stmt, line: str) -> bool:
    return bool(line) and node.lineno <= int(line) <= (node.end_lineno or 0)


def _role(source: Source, scope: str, node: Function, culprits: Sequence[str]) -> Role:
    if fixture_decorator(node):
        return Role.FIXTURE
    if _UNITTEST.fullmatch(node.name):
        return Role.TEST_CASE
    if _XUNIT.fullmatch(node.name):
        return Role.XUNIT
    is_doctest = any("." in function_of(test).partition("::")[2] for test in culprits)
    if is_doctest or not any(function_of(test).endswith(f"::{node.name}") for test in culprits):
        raise NoRepair
    return Role.TEST_CASE if is_test_case(source, scope) else Role.TEST


def is_test_case(source: Source, name: str) -> bool:
    """Whether the class with this qualified name is one of unittest's."""
    classes = [each for each in definitions(source, name) if isinstance(each, ast.ClassDef)]
    signs = r"class .*\(.*TestCase|self\.assert[A-Z]|def setUp"
    return any(each.bases and re.search(signs, ast.unparse(each)) for each in classes)
