"""Name the encoding where a function opens text in whichever one the system prefers."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from pytest_flakedetect.checkout.source import splice
from pytest_flakedetect.repairs.bandaids.syntax import calls, keyword, last_name
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.flake import Flake

_MOST_ARGUMENTS = {"open": 2, "read_text": 0, "write_text": 1}  # any more may be the encoding


def _lacks_encoding(call: ast.Call) -> bool:
    is_binary = re.search(r"'[rwax+]*b[rwax+]*'", ast.unparse(call))
    opens_text = len(call.args) <= _MOST_ARGUMENTS.get(last_name(call), -1) and not is_binary
    return opens_text and not keyword(call, "encoding")


def repair(flake: Flake) -> Iterator[Editor]:
    if flake.value.startswith("encoding="):
        editor, _, function, _ = flake.at(flake.finding.where)
        found = filter(_lacks_encoding, calls(function))
        for call in sorted(found, key=editor.source.span, reverse=True):
            argument = editor.quoted('encoding="utf-8"')
            editor.source = splice.append_argument(editor.source, call, argument)
        yield editor
