"""Write a replay as a shell command."""

from __future__ import annotations

from pytest_flakedetect import factors
from pytest_flakedetect.model import Replay
from pytest_flakedetect.shell import shell_line


def command(replay: Replay | None) -> str | None:
    if replay is None or replay.quoted is not None:
        return replay.quoted if replay else None
    ids = [*(f"--flake-import={file}" for file in replay.imports or ()), *replay.tests]
    ids = [f"--flake-ids={replay.ids_file}"] if replay.ids_file else ids
    # Options go last: one that conftest.py defines could take a path for its value.
    words = [*replay.program, *factors.replay_options(replay.conditions), *ids, *replay.options]
    line = shell_line(words, factors.variables(replay.conditions))
    return f"{command(replay.earlier)}; {line}" if replay.earlier else line
