"""Have the test set the environment variable that it depends on."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import unused_name


def set_in_test_case(spot: Spot, name: str, value: str) -> list[str]:
    """unittest has no monkeypatch. An empty value unsets the variable."""
    editor, patcher = spot.editor, unused_name(spot.function, "patcher")
    environ, patch = editor.name("os", ".environ"), editor.name("unittest.mock", ".patch")
    given = editor.quoted(f", {name}={value!r}") if value else ""
    lines = [f"{patcher} = {patch}.dict({environ}{given})", f"{patcher}.start()"]
    lines.append(f"self.addCleanup({patcher}.stop)")
    return lines if value else [*lines, editor.quoted(f"{environ}.pop({name!r}, None)")]


def repair(flake: Flake) -> Iterator[Editor]:
    name = flake.value.partition("=")[0]
    passing = flake.control.get("environment", "").partition("=")[2]
    # Without COLUMNS the width would be that of whichever terminal runs the test.
    values = dict.fromkeys([passing or "80", "200"]) if name == "COLUMNS" else [passing]
    for value in values if name != "encoding" else ():
        spot = flake.test()
        if spot.in_test_case:
            spot.editor.begin_with(spot.name, set_in_test_case(spot, name, value))
        else:
            call = f"setenv({name!r}, {value!r})" if value else f"delenv({name!r}, raising=False)"
            spot.editor.begin_with(spot.name, [spot.editor.quoted(f"monkeypatch.{call}")])
            spot.editor.take(spot.name, "monkeypatch")
        yield spot.editor
