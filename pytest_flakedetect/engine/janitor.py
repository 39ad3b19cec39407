"""A tiny process that outlives us, so that even `kill -9` leaves no round or temporary file."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time

from pytest_flakedetect.engine import processes, system

TEARDOWN_SECONDS = 10.0  # after an interrupt
DAEMON_SECONDS = 3.0
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_BOOT = (
    f"import sys; sys.path.append(sys.argv[1]); from {__name__} import sweep; sweep(sys.argv[2])"
)


class Janitor:
    """Owns a scratch folder, and the list of process groups to kill if we vanish."""

    def __init__(self, parent: str | None = None) -> None:
        if parent:
            os.makedirs(parent, exist_ok=True)
        name = f"flakedetect-{os.urandom(6).hex()}"
        self.folder = os.path.join(os.path.realpath(parent or tempfile.gettempdir()), name)
        self.groups: set[int] = set()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", "-c", _BOOT, _PACKAGE_PARENT, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **system.OWN_GROUP,
        )
        os.mkdir(self.folder, 0o700)  # only now is it sure to be removed

    def watch(self, pid: int) -> None:
        self.groups.add(pid)
        self._tell(pid)

    def watch_descendants(self, pid: int) -> None:
        """All that this new process starts is ended with the run, even in another session."""
        processes.mark(pid, _mark_of(self.folder))

    def forget(self, pid: int) -> None:
        self.groups.discard(pid)
        self._tell(-pid)

    def _tell(self, number: int) -> None:
        assert self._process.stdin is not None
        system.tell_child(self._process.stdin, b"%d\n" % number)

    def close(self) -> None:
        # A word, not only the end of the pipe: a fork of this process may hold that open.
        self._tell(0)
        self._process.communicate()


def _mark_of(folder: str) -> int:
    return int(folder.rpartition("-")[2], 16)


def _end_descendants(mark: int) -> None:
    """A server first gets the chance to shut down in good order."""
    for number in system.signals("SIGTERM", "SIGKILL"):
        limit, signalled = time.monotonic() + DAEMON_SECONDS, set[int]()
        while time.monotonic() < limit:
            if not (alive := {p for p in processes.marked(mark) if not system.has_ended(p)}):
                return
            for pid in alive - signalled:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            signalled |= alive
            time.sleep(0.01)


def sweep(folder: str) -> None:
    groups: set[int] = set()
    for number in map(int, sys.stdin.buffer):
        if number == 0:
            break
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    # A fixture may have something of the user's to put back.
    for pid in groups:
        system.interrupt(pid)
        system.freeze_group(pid, frozen=False)
    limit = time.monotonic() + TEARDOWN_SECONDS
    while not all(map(system.has_ended, groups)) and time.monotonic() < limit:
        time.sleep(0.02)
    for pid in groups:
        system.kill_group(pid)
    _end_descendants(_mark_of(folder))
    remove_tree(folder)


def remove_tree(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.exists(folder):
        return
    for parent, names, _ in os.walk(folder):  # tests like to leave read-only folders
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
