"""Draw a test's own input from a generator with a fixed seed. No other test's draws change."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import calls
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.repairs.imports import bindings
from pytest_flakedetect.repairs.statements import unused_name

_GENERATORS = {"random": "Random", "numpy.random": "RandomState"}


def repair(flake: Flake) -> Iterator[Editor]:
    for seed in range(2):  # the first may draw the very input that is refused
        editor, name, function, _ = flake.at(flake.finding.where)
        bound, rng = bindings(editor.source), unused_name(function, "rng")
        draws: dict[str, list[tuple[ast.expr, str]]] = {}
        for call in calls(function.body):
            first, dot, rest = ast.unparse(call.func).partition(".")
            target = bound[first].target if first in bound else ""
            module, _, draw = (target + dot + rest).rpartition(".")
            if module in _GENERATORS and draw.islower() and draw != "default_rng":
                draws.setdefault(module, []).append((call.func, f"{rng}.{draw}"))
        # Every call of a helper would draw the same, where each should draw its own.
        is_run_once = function.name.startswith(("test", "setUp")) or function.decorator_list
        if len(draws) != 1 or not is_run_once:
            raise NoRepair
        ((module, changes),) = draws.items()
        generator = editor.name(module, f".{_GENERATORS[module]}")
        editor.replace_all(changes)
        editor.begin_with(name, [f"{rng} = {generator}({seed})"])
        yield editor
