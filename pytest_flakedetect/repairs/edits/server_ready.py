"""In place of a sleep after starting a server, wait until it says so or takes a connection."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from pytest_flakedetect.repairs.bandaids.syntax import calls, keyword, last_name
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.edits.poll import DEADLINE_SECONDS
from pytest_flakedetect.repairs.flake import Flake, Spot
from pytest_flakedetect.repairs.statements import unused_name
from pytest_flakedetect.repairs.workers import last_sleep


def _piped_child(sleep: Spot) -> str | None:
    """The name of a child process whose output the test can read, and never does."""
    for statement in sleep.earlier:
        match statement:
            case ast.Assign([name], call) | ast.With([ast.withitem(call, ast.Name() as name), *_]):
                if isinstance(call, ast.Call) and last_name(keyword(call, "stdout")) == "PIPE":
                    reads = f"{ast.unparse(name)}.stdout"
                    return None if reads in sleep.editor.source.text else reads
    return None


def _announces_itself(flake: Flake, sleep: Spot) -> bool:
    """Whether a script that the function names flushes a line. If not, reading would hang."""
    texts = [n.value for n in ast.walk(sleep.function) if isinstance(n, ast.Constant)]
    folders = (flake.root, (flake.root / sleep.file).parent)
    scripts = (f / x for x in texts if isinstance(x, str) and x.endswith(".py") for f in folders)
    programs = [*map(str, texts), *(p.read_text("latin-1") for p in scripts if p.is_file())]
    return any("flush" in program and "print(" in program for program in programs)


def _connect_when_ready(flake: Flake, sleep: Spot) -> Editor:
    """The test's own connection is the one that waits, since a server may take only one."""
    spot = flake.failing()
    editor, statement = spot.editor, spot.statement
    connects = any(last_name(call) == "create_connection" for call in calls(statement))
    if spot.file != sleep.file or not connects or not isinstance(statement, ast.Assign):
        raise NoRepair
    now, deadline = editor.name("time", ".monotonic"), unused_name(spot.function, "deadline")
    lines = [f"{deadline} = {now}() + {DEADLINE_SECONDS}", "while True:", "\ttry:"]
    lines += [f"\t\t{editor.text(statement)}", "\t\tbreak", "\texcept ConnectionRefusedError:"]
    lines += [f"\t\tif {now}() > {deadline}:", "\t\t\traise"]
    lines += [f"\t\t{editor.name('time', '.sleep')}(0.01)"]
    edits = [(statement, lines), (sleep.statement, [])]
    for old, new in sorted(edits, key=lambda edit: -edit[0].lineno):
        editor.replace_statement(old, new)
    return editor


def repair(flake: Flake) -> Iterator[Editor]:
    if not (sleep := last_sleep(flake)):
        return
    if (output := _piped_child(sleep)) and _announces_itself(flake, sleep):
        sleep.editor.replace_statement(sleep.statement, [f"{output}.readline()"])
        yield sleep.editor
    if flake.failure.kind == "ConnectionRefusedError":
        yield _connect_when_ready(flake, sleep)
