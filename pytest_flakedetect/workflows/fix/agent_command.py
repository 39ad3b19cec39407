"""Run a user's agent or judge: a shell line with a time limit, which leaves no process behind."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.janitor import Janitor
from pytest_flakedetect.errors import InputError

_KEPT_BYTES = 20_000
_SHELL_CANNOT_START = (126, 127, 9009)  # the last is cmd.exe's
# Each would lead the command back to the user's checkout or history.
_WITHHELD = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "OLDPWD", "FLAKEDETECT_DB")


@dataclass(frozen=True)
class Answer:
    status: int | None  # None if it ran out of time
    output: str  # the start of it
    trouble: str | None  # how it ended, unless that was with code 0


@dataclass(frozen=True)
class Command:
    option: str  # the one that named it
    line: str
    seconds: float

    def __post_init__(self) -> None:
        if not self.line.strip():
            raise InputError(f"{self.option} is empty. Give it a command line.")

    def ask(
        self, question: str, folder: Path | None = None, variables: Mapping[str, str] = os.environ
    ) -> Answer:
        """With `question` on standard input, in `folder` or else in an empty one."""
        with contextlib.ExitStack() as stack:
            janitor = stack.enter_context(contextlib.closing(Janitor()))
            # Files, since a pipe blocks on a command that never reads or a child that lingers.
            streams = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
            streams[0].write(question.encode(errors="surrogateescape"))
            streams[0].seek(0)
            status = self._run(folder or Path(janitor.folder), variables, streams, janitor)
            output, errors = _head(streams[1]), _last_line(streams[2])
        if status in _SHELL_CANNOT_START:
            raise self._cannot_start(errors or system.describe_exit(status))
        if status is None:
            return Answer(None, output, f"was stopped after {self.seconds:g} seconds")
        trouble = system.describe_exit(status) + (f" ({errors})" if errors else "")
        return Answer(status, output, trouble if status else None)

    def _run(
        self,
        folder: Path,
        variables: Mapping[str, str],
        streams: Sequence[IO[bytes]],
        janitor: Janitor,
    ) -> int | None:
        environment = {name: value for name, value in variables.items() if name not in _WITHHELD}
        try:
            process = subprocess.Popen(
                self.line,
                shell=True,
                cwd=folder,
                env=environment | {"PWD": str(folder)},
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                **system.OWN_GROUP,
            )
        except OSError as error:
            raise self._cannot_start(str(error)) from error
        janitor.watch(process.pid)
        try:
            return process.wait(self.seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            running = process.returncode is None
            (system.kill_group if running else system.kill_leftovers)(process.pid)
            process.wait()
            janitor.forget(process.pid)

    def _cannot_start(self, why: str) -> InputError:
        return InputError(
            f"The {self.option} command cannot start: {why!r}. It runs in a temporary folder, "
            "so name a program on PATH or give an absolute path."
        )


def _head(stream: IO[bytes]) -> str:
    stream.seek(0)
    return stream.read(_KEPT_BYTES).decode("utf-8-sig", errors="replace").strip()


def _last_line(stream: IO[bytes]) -> str:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - 300))
    return stream.read().decode(errors="replace").strip().rpartition("\n")[2]
