"""Count a mock's calls by its list of them, to which threads can safely add."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.faults.races import counts_a_mocks_calls
from pytest_flakedetect.repairs.flake import Flake


def repair(flake: Flake) -> Iterator[Editor]:
    if counts_a_mocks_calls(flake):
        editor, _, _, statement = flake.failing()
        editor.replace_all(
            (node, f"len({editor.text(node.value)}.call_args_list)")
            for node in ast.walk(statement)
            if isinstance(node, ast.Attribute) and node.attr == "call_count"
        )
        yield editor
