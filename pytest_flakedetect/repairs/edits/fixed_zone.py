"""Run one test in the time zone that it assumes."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pytest_flakedetect.repairs.bandaids.syntax import Function, is_fixture, names
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.edits.fixed_variable import set_in_test_case
from pytest_flakedetect.repairs.flake import Flake


def _own_fixture(flake: Flake, file: str, zone: str) -> str | None:
    """One that the project has written to set this zone."""
    for each in (file, *(str(up / "conftest.py") for up in PurePosixPath(file).parents)):
        with contextlib.suppress(NoRepair):
            for node in flake.editor(each).source.tree.body:
                sets_one = (
                    isinstance(node, Function) and is_fixture(node) and "tzset" in names(node)
                )
                if sets_one and isinstance(node, Function) and repr(zone) in ast.unparse(node):
                    return node.name
    return None


def repair(flake: Flake) -> Iterator[Editor]:
    zone = flake.control.get("time-zone", "local").removeprefix("Etc/").replace("local", "UTC")
    spot = flake.test()
    editor = spot.editor
    if fixture := _own_fixture(flake, spot.file, zone):
        editor.use_fixture(spot.name, fixture)
    elif spot.in_test_case:
        tzset = editor.name("time", ".tzset")
        lines = [f"self.addCleanup({tzset})", *set_in_test_case(spot, "TZ", zone), f"{tzset}()"]
        editor.begin_with(spot.name, lines)
    else:
        tzset = editor.name("time", ".tzset")
        body = [f"with {editor.name('pytest', '.MonkeyPatch')}.context() as patch:"]
        body += [editor.quoted(f"\tpatch.setenv('TZ', {zone!r})"), f"\t{tzset}()", "\tyield"]
        name = "in_" + re.sub(r"\W", "_", zone.rpartition("/")[2].lower())
        editor.use_fixture(spot.name, editor.add_fixture(name, [*body, f"{tzset}()"]))
    yield editor
