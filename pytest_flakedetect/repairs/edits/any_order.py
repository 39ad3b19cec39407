"""Compare two sequences without regard to order. Duplicates still count."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import last_name
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.faults.orders import compares_sequences
from pytest_flakedetect.repairs.faults.races import is_reordered
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.repairs.statements import equality


def _is_sorted(node: ast.expr) -> bool:
    try:
        value = ast.literal_eval(node)
        return bool(value == sorted(value))
    except (ValueError, TypeError):
        return isinstance(node, ast.Call) and last_name(node) == "sorted" and not node.keywords


def _sorted(node: ast.expr, editor: Editor, key: str) -> str:
    if not key and _is_sorted(node):
        return editor.text(node)
    match node:
        case ast.Call(ast.Name("list" | "tuple"), [inner]) if not isinstance(
            inner, ast.GeneratorExp
        ):
            node = inner
    return f"sorted({editor.text(node)}{key})"


def repair(flake: Flake) -> Iterator[Editor]:
    # Sorting two texts would compare only their letters, and sorting two dicts only their keys.
    if not compares_sequences(flake):
        return
    if flake.finding.cause == "timing" and not is_reordered(flake):
        return
    for key in ("", ", key=repr"):  # the second is for items that have no order, such as dicts
        editor, _, _, statement = flake.failing()
        if not (found := equality(statement)):
            return
        if isinstance(found.whole, ast.Call):
            editor.replace(found.whole.func, "self.assertCountEqual")
            yield editor
            return
        editor.replace_all((side, _sorted(side, editor, key)) for side in found[:2])
        yield editor
