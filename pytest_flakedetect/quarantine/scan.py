"""Find quarantine markers by reading source files. Nothing here imports the project's code."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.checkout.source.scopes import Definition, qualified, scoped_statements
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine.marker import COMPUTED, KEYWORDS, Marker, join_id, read_marker
from pytest_flakedetect.quarantine.names import Names, assigned_names

HIDDEN_FOLDERS = (".*", "*.egg", "__pycache__", "node_modules", "site-packages")
# Lower down, these names are as likely to hold tests as copies of them.
OUTPUT_FOLDERS = ("build", "dist")
ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class Site:
    """A place where the source uses a marker."""

    marker: Marker
    node: ast.expr  # the marker itself, or the alias that stands for it
    call: ast.Call | None  # where its arguments are written
    # The qualified name of the function or class that carries it; "" for the module, and
    # None where no test does so directly, as in a hook, a helper or a fixture's parameters.
    holder: str | None
    param: ast.Call | None = None  # the `pytest.param(...)` around it


def scan_project(root: Path, exclude: Sequence[str] = ()) -> list[Marker]:
    """Every marker in the Python files under `root`, bar paths that match an `exclude` glob."""
    markers = []
    for path in python_files(root, exclude):
        markers += scan_file(path, path.relative_to(root).as_posix())
    return markers


def scan_file(path: Path, name: str) -> list[Marker]:
    """A file that seems to hold a marker and cannot be parsed gives one invalid marker."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:  # a dangling link
        return []
    except OSError as error:
        return [_unreadable(name, 1, str(error.strerror))]
    if b"quarantine" not in data:
        return []
    try:
        return [site.marker for site in Scan(Source.decode(data, name)).sites]
    except InputError as error:
        if not (found := re.search(rb"mark\.quarantine\b|\bquarantine\(\s*until\b", data)):
            return []
        return [_unreadable(name, len(data[: found.start() + 1].splitlines()), str(error))]


def _unreadable(name: str, line: int, why: str) -> Marker:
    error = f"cannot be checked: {why.rstrip('.')}"
    return Marker(name, line, tests=(name,), error=error, computed=KEYWORDS)


def project_folders(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each with the names of its files."""
    for folder, folders, files in os.walk(root):
        here = Path(folder)
        folders[:] = sorted(name for name in folders if _is_project_folder(here / name, root))
        yield here, files


def python_files(root: Path, exclude: Sequence[str] = ()) -> Iterator[Path]:
    for folder, files in project_folders(root):
        for path in (folder / name for name in sorted(files) if name.endswith(".py")):
            if not is_excluded(path.relative_to(root).as_posix(), exclude):
                yield path


def is_excluded(name: str, exclude: Sequence[str]) -> bool:
    globs = (glob.replace(os.sep, "/").removeprefix("./").rstrip("/") for glob in exclude)
    return any(fnmatch(name, glob) or fnmatch(name, f"{glob}/*") for glob in globs)


def _is_project_folder(path: Path, root: Path) -> bool:
    return not (
        any(fnmatch(path.name, glob) for glob in HIDDEN_FOLDERS)
        or (path.parent == root and path.name in OUTPUT_FOLDERS)
        or any(os.path.exists(path / sign) for sign in ENVIRONMENT_SIGNS)
    )


class Scan:
    """The markers of one file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names = Names(source.tree)
        self.sites: list[Site] = []
        for scope, statement in scoped_statements(source.tree):
            for holder, expression in self._carriers(scope, statement):
                self._search(expression, holder, None, set())
        calls = [node for node in ast.walk(source.tree) if isinstance(node, ast.Call)]
        calls = [call for call in calls if self.is_marker(call)]
        accounted_for = {site.call for site in self.sites} | set(self._unused_aliases())
        accounted_for |= {inner for call in calls for inner in self._chain(call)[0][:-1]}
        for call in calls:
            if call not in accounted_for:
                self._add(call, None, None)

    def _unused_aliases(self) -> Iterator[ast.Call]:
        """What `remove` leaves in a test file. Elsewhere, an alias is there to be imported."""
        if not re.search(r"(^|/)(test_[^/]*|[^/]*_test)\.py$", self.source.name):
            return
        names = (node for node in ast.walk(self.source.tree) if isinstance(node, ast.Name))
        used = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        for statement in self.source.tree.body:
            value, targets = getattr(statement, "value", None), assigned_names(statement)
            if isinstance(value, ast.Call) and targets and used.isdisjoint(targets):
                yield value

    def _carriers(self, scope: str, statement: ast.stmt) -> Iterator[tuple[str | None, ast.expr]]:
        if isinstance(statement, Definition):
            for decorator in statement.decorator_list:
                callee = decorator.func if isinstance(decorator, ast.Call) else decorator
                on_fixture = self.names.dotted(callee).endswith("fixture")
                yield None if on_fixture else qualified(scope, statement), decorator
        elif "pytestmark" in assigned_names(statement) and (value := vars(statement)["value"]):
            yield scope, value

    def is_marker(self, node: ast.expr) -> bool:
        name = self.names.dotted(self._chain(node)[1])
        return f".{name}".removesuffix(".with_args").endswith(".mark.quarantine")

    def _chain(self, node: ast.expr) -> tuple[list[ast.Call], ast.expr]:
        """The calls in `f(owner=...)(until=...)`, innermost first, and the `f`."""
        calls: list[ast.Call] = []
        while isinstance(node := self.names.follow(node), ast.Call) and node not in calls:
            if calls and calls[0].args:  # a finished marker, applied to a function
                break
            calls.insert(0, node)
            node = node.func
        return calls, node

    def _search(
        self, node: ast.AST, holder: str | None, param: ast.Call | None, seen: set[ast.AST]
    ) -> None:
        if node in seen or (isinstance(node, ast.Name) and node.id == "pytestmark"):
            return
        seen.add(node)
        if isinstance(node, ast.expr) and self.is_marker(node):
            self._add(node, holder, param)
            return
        if isinstance(node, ast.Name) and (value := self.names.assigned(node)):
            self._search(value, holder, param, seen)
        if isinstance(node, ast.Call) and self.names.dotted(node.func) == "pytest.param":
            param = node
        if isinstance(node, ast.Call):  # `partial(pytest.mark.quarantine, ...)` is no marker yet
            seen.update(arg for arg in node.args if self.names.dotted(arg).endswith(".quarantine"))
        for child in ast.iter_child_nodes(node):
            self._search(child, holder, param, seen)

    def _add(self, node: ast.expr, holder: str | None, param: ast.Call | None) -> None:
        calls, _ = self._chain(node)
        args = [self.names.value(arg) for call in calls for arg in call.args]
        kwargs: dict[str, object] = {}
        for keyword in (keyword for call in calls for keyword in call.keywords):
            if keyword.arg:
                kwargs[keyword.arg] = self.names.value(keyword.value)
            else:  # `**terms` may hold anything
                kwargs = dict.fromkeys(KEYWORDS[bool(args) :], COMPUTED) | kwargs
        marker = read_marker(args, kwargs, self.source.name)
        tests: tuple[str, ...] = ()
        if holder is not None and "<locals>" not in holder:
            name = marker.test or holder.replace(".", "::")
            tests = (join_id(marker.path, name, marker.case),)
        marker = replace(marker, line=node.lineno, column=node.col_offset, tests=tests)
        self.sites.append(Site(marker, node, calls[-1] if calls else None, holder, param))
