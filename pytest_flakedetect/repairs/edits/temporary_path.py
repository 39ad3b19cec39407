"""Give a test that writes to a fixed path a folder of its own."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterator

from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import assigned, unused_name


def _paths(flake: Flake, spot: Spot) -> list[tuple[ast.expr, str]]:
    """Each mention of a leftover in the function, and its path within the new folder."""
    leftovers = [posixpath.normpath(each) for each in flake.finding.state]
    constants = dict(filter(None, map(assigned, spot.editor.source.tree.body)))
    nodes = [node for statement in spot.function.body for node in ast.walk(statement)]
    formatted = {part for n in nodes if isinstance(n, ast.JoinedStr) for part in n.values}
    found: list[tuple[ast.expr, str]] = []
    for node in nodes:
        value = constants.get(node.id) if isinstance(node, ast.Name) else node
        if isinstance(node, ast.expr) and node not in formatted and isinstance(value, ast.Constant):
            path = posixpath.normpath(str(value.value))
            for leftover in leftovers:
                if f"{path}/".startswith(f"{leftover}/") or leftover.startswith(f"{path}/"):
                    inside = posixpath.relpath(path, posixpath.dirname(min(path, leftover)) or ".")
                    found.append((node, inside))
                    break
    return found


def _new_folder(spot: Spot) -> tuple[str, list[str]]:
    """Its name, and the lines that make it."""
    if not spot.in_test_case:
        return "tmp_path", []
    editor, name = spot.editor, unused_name(spot.function, "folder", "temporary")
    make, remove = editor.name("tempfile", ".mkdtemp"), editor.name("shutil", ".rmtree")
    return name, [f"{name} = {make}()", f"self.addCleanup({remove}, {name})"]


def _finish(spot: Spot, lines: list[str], *fixtures: str) -> Editor:
    spot.editor.begin_with(spot.name, lines)
    for fixture in () if spot.in_test_case else fixtures:
        spot.editor.take(spot.name, fixture)
    return spot.editor


def _moved(flake: Flake, test: str, form: str) -> Iterator[Editor]:
    spot = flake.test(test)
    editor, (folder, lines) = spot.editor, _new_folder(spot)
    if spot.in_test_case:
        form = editor.name("os", ".path.join({}, {!r})")
    if paths := _paths(flake, spot):
        editor.replace_all((node, editor.quoted(form.format(folder, path))) for node, path in paths)
        yield _finish(spot, lines, "tmp_path")


def _in_new_folder(flake: Flake, test: str) -> Editor:
    spot = flake.test(test)
    folder, lines = _new_folder(spot)
    if spot.in_test_case:
        os = spot.editor.name("os")
        lines += [f"self.addCleanup({os}.chdir, {os}.getcwd())", f"{os}.chdir({folder})"]
    else:
        lines.append("monkeypatch.chdir(tmp_path)")
    return _finish(spot, lines, "tmp_path", "monkeypatch")


def repair(flake: Flake) -> Iterator[Editor]:
    writer = next(iter(flake.finding.culprits), flake.finding.test)
    yield from _moved(flake, writer, "{} / {!r}")
    yield from _moved(flake, writer, "str({} / {!r})")  # for code that treats a path as text
    yield _in_new_folder(flake, writer)  # for a path that only the code names
