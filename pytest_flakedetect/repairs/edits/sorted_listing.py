"""Sort a listing, a set or rows at the line that gets them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import Function, calls, last_name
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import own_statements, sources, words_of

_LISTS = ("listdir", "iterdir", "glob", "rglob", "fetchall")


def _sort(spot: Spot, statements: list[ast.stmt], of_sets: bool) -> Iterator[Editor]:
    editor = spot.editor
    for call in calls(statements):  # outer calls come first
        is_list = ast.unparse(call.func) == "list" and len(call.args) == 1
        if is_list and (of_sets or last_name(call.args[0]) in _LISTS):
            editor.replace(call.func, "sorted")
        elif last_name(call) in _LISTS and not of_sets:
            editor.replace(call, f"sorted({editor.text(call)})")
        elif (
            of_sets and last_name(call) == "join" and isinstance(call.args[0], ast.Name | ast.Call)
        ):
            editor.replace(call.args[0], f"sorted({editor.text(call.args[0])})")
        else:
            continue
        yield editor
        return


def repair(flake: Flake) -> Iterator[Editor]:
    spot = flake.at(flake.finding.where) if flake.in_tests(flake.finding.where) else flake.failing()
    statements = [spot.statement, *sources(spot.statement, spot.earlier)]
    yield from _sort(spot, statements, flake.finding.cause == "hash-seed")


def _promises_sorting(function: Function) -> bool:
    """Any other order is one that we would have to guess."""
    words = words_of(function)
    by_another_key = re.search(r"\bby (?!name)|descending|reverse|est first", words)
    return bool(re.search(r"\b(sorted|alphabetical|by name)", words)) and not by_another_key


def repair_code(flake: Flake) -> Iterator[Editor]:
    for file, function in flake.covered_code():
        if _promises_sorting(function):
            spot = flake.at(f"{file}:{function.body[-1].lineno}")
            statements = list(own_statements(spot.function))[::-1]
            yield from _sort(spot, statements, flake.finding.cause == "hash-seed")
