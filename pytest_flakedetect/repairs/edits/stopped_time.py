"""Where the test and the code both ask the `time` module, give them one answer."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import Loop, calls, names, walk
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.faults.moments import is_between_readings
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.repairs.statements import clock_readings, sources, unused_name
from pytest_flakedetect.repairs.workers import STARTS


def repair(flake: Flake) -> Iterator[Editor]:
    if not is_between_readings(flake):
        return
    failing, spot = flake.failing(), flake.test()
    code = [function for _, function in flake.covered_code()]
    checked = [*sources(failing.statement, failing.earlier), failing.statement]
    # A test of how long something takes would check nothing, and a wait would never end.
    measures = len(clock_readings(checked)) > 1
    waits = names(calls([spot.function, *code])) & {"sleep", *STARTS}
    loops = (node for node in walk(code) if isinstance(node, Loop))
    asked = {ast.unparse(call.func) for call in clock_readings([spot.function, *code])}
    if asked != {"time.time"} or measures or waits or any(map(clock_readings, loops)):
        return
    editor, now = spot.editor, unused_name(spot.function, "now")
    lines = [f"{now} = {editor.name('time', '.time')}()"]
    if spot.in_test_case:
        patch, patcher = editor.name("unittest.mock", ".patch"), unused_name(spot.function, "clock")
        lines += [f"{patcher} = {patch}('time.time', return_value={now})", f"{patcher}.start()"]
        lines += [f"self.addCleanup({patcher}.stop)"]
    else:
        lines += [f"monkeypatch.setattr('time.time', lambda: {now})"]
    editor.begin_with(spot.name, list(map(editor.quoted, lines)))
    if not spot.in_test_case:
        editor.take(spot.name, "monkeypatch")
    yield editor
