"""Start a round's interpreter on this machine, and exchange bytes with it."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from pytest_flakedetect.engine import processes, system
from pytest_flakedetect.engine.disks import ProjectCopy
from pytest_flakedetect.engine.janitor import Janitor
from pytest_flakedetect.redaction import MOST_WORTH_READING, redact

LOG_TAIL_CHARACTERS = 16_000
# The path comes first, so that the project's own modules never shadow what we import.
# Collecting garbage while pytest is imported would be wasted; `main` switches it on again.
_BOOT = (
    "import gc, os, sys; gc.disable(); sys.path[:] = sys.argv[1].split(os.pathsep); "
    "from pytest_flakedetect.engine.worker.boot import main; main(sys.argv[2])"
)


class Link(Protocol):
    @property
    def lost(self) -> bool:
        """The way to the interpreter has broken, which is no test's fault."""

    def write(self, data: bytes) -> None: ...

    def read(self, seconds: float) -> bytes | int:
        """What has arrived, which may be nothing; after the last byte, the exit status."""

    def adopt(self, pid: int) -> None:
        """Target signals at this fork from now on, or with 0 at the interpreter again."""

    def interrupt(self) -> None: ...

    def is_deadlocked(self) -> bool: ...

    def ask_for_stacks(self) -> None: ...

    def kill(self) -> None: ...

    def take_log(self) -> str:
        """The end of what was printed since the last call."""

    def close(self) -> None: ...


class Host(Protocol):
    def start(self, variables: Mapping[str, str]) -> Link: ...

    def close(self) -> None: ...


class LocalHost:
    def __init__(
        self,
        folder: str,
        environment: Mapping[str, str],
        sys_path: Sequence[str],
        temp_parent: str | None = None,
    ) -> None:
        self._folder = folder
        self._environment = environment
        self._sys_path = sys_path
        self._numbers = itertools.count()
        self._janitor = Janitor(temp_parent)
        self.scratch = self._janitor.folder

    def start(self, variables: Mapping[str, str], copy: ProjectCopy | None = None) -> LocalLink:
        folder, sys_path, environment = self._folder, self._sys_path, dict(self._environment)
        if copy is not None:
            folder, sys_path = copy.translate(folder), copy.import_path(sys_path)
            environment = copy.environment(environment)
        stem = self._new_stem()
        # -E and -I would make Python ignore the hash seed.
        flags: list[str] = getattr(subprocess, "_args_from_interpreter_flags", list)()
        flags = [flag for flag in flags if flag not in ("-E", "-I")]
        with open(f"{stem}.log", "ab") as log:
            process = subprocess.Popen(
                [sys.executable, *flags, "-c", _BOOT, os.pathsep.join(sys_path), stem],
                cwd=folder,
                env={**environment, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                **system.OWN_GROUP,
            )
        self._janitor.watch(process.pid)
        self._janitor.watch_descendants(process.pid)
        return LocalLink(process, log.name, self._janitor)

    def clone(self, fork: Callable[[str], int]) -> LocalLink:
        """`fork` has an interpreter clone itself onto the files with a stem, and gives the pid."""
        stem = self._new_stem()
        commands, events, log = (f"{stem}.{name}" for name in ("commands", "events", "log"))
        Path(log).touch()
        # One end of a named pipe cannot be opened for writing until the other is open.
        with system.new_named_pipe(commands):
            streams = open(commands, "wb", 0), system.new_named_pipe(events)  # noqa: SIM115
            process = _Clone(fork(stem), *streams)
        self._janitor.watch(process.pid)
        return LocalLink(process, log, self._janitor)

    def _new_stem(self) -> str:
        return os.path.join(self.scratch, str(next(self._numbers)))

    def freeze(self, frozen: bool) -> None:
        for pid in list(self._janitor.groups):
            system.freeze_group(pid, frozen)

    def close(self) -> None:
        self._janitor.close()


@dataclass
class _Clone:
    """It stands in for a `Popen`. Only its parent learns how it ended."""

    pid: int
    stdin: IO[bytes]
    stdout: IO[bytes]

    def poll(self) -> int | None:
        return 1 if system.has_ended(self.pid) else None

    def wait(self, timeout: float | None = None) -> int:
        """It is called only after a kill, or once the pipe has ended."""
        return 1

    def kill(self) -> None:
        system.kill_group(self.pid)


class LocalLink:
    lost = False

    def __init__(
        self, process: subprocess.Popen[bytes] | _Clone, log: str, janitor: Janitor
    ) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._process = process
        self._commands = process.stdin
        self._events = process.stdout
        self._log = log
        self._janitor = janitor
        self._fork = 0

    def write(self, data: bytes) -> None:
        system.tell_child(self._commands, data)  # if it has died, `read` reports that

    def read(self, seconds: float) -> bytes | int:
        # The exit decides, not the end of the pipe: a daemon may hold that open for ever.
        status = self._process.poll()
        if system.readable(self._events.fileno(), seconds if status is None else 0):
            if data := self._events.read(1 << 16):
                return data
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._process.wait(seconds)
        return b"" if status is None else status

    def adopt(self, pid: int) -> None:
        if self._fork:
            system.kill_leftovers(self._fork)
            self._janitor.forget(self._fork)
        if pid:
            self._janitor.watch(pid)
        self._fork = pid

    def interrupt(self) -> None:
        system.interrupt(self._fork or self._process.pid)

    def is_deadlocked(self) -> bool:
        return processes.is_deadlocked(self._fork or self._process.pid)

    def ask_for_stacks(self) -> None:
        system.ask_for_stacks(self._fork or self._process.pid)

    def kill(self) -> None:
        system.kill_group(self._fork or self._process.pid)

    def take_log(self) -> str:
        try:
            with open(self._log, "r+b") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - MOST_WORTH_READING))
                text = log.read().decode(errors="replace")
                log.truncate(0)
        except OSError:
            return ""
        return redact(text)[-LOG_TAIL_CHARACTERS:].strip()

    def close(self) -> None:
        self.adopt(0)
        if self._process.poll() is None:
            system.kill_group(self._process.pid)
            self._process.kill()  # in case a test left its group
        else:
            system.kill_leftovers(self._process.pid)
        self._process.wait()
        self._janitor.forget(self._process.pid)
        self._commands.close()
        self._events.close()
        with contextlib.suppress(OSError):
            os.remove(self._log)
