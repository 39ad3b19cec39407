"""Runs in one checkout share its files, so a detection has the checkout to itself.

Recorded and retried runs wait for a detection, but not for each other: they disturb each other
no more than plain runs would.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path

import pytest

from pytest_flakedetect.checkout.vcs.top import top_of
from pytest_flakedetect.engine.processes import ancestors
from pytest_flakedetect.text import inert

# Tells a pytest that runs inside ours not to wait, since we are waiting for it.
_HELD = "FLAKEDETECT_HAS_TURN"
_POLL_SECONDS = 0.1

if sys.platform == "win32":
    import hashlib
    import tempfile

    import filelock

    class _Lock:
        """Windows locks no folder, but removes this file when it is released."""

        def __init__(self, top: Path) -> None:
            name = hashlib.sha256(os.fsencode(os.path.normcase(top))).hexdigest()[:24]
            self._file = filelock.FileLock(Path(tempfile.gettempdir(), f"flakedetect-{name}.lock"))

        def take(self, alone: bool) -> bool:
            try:
                self._file.acquire(timeout=0)
            except filelock.Timeout:
                return False
            if not alone:  # it cannot be shared
                self.release()
            return True

        def holders(self) -> set[int]:
            return set()

        def release(self) -> None:
            self._file.release()

else:
    import fcntl

    class _Lock:
        """On what is there already, so it leaves no file and survives `git clean`."""

        def __init__(self, top: Path) -> None:
            # A project's own code is less likely to lock .git than its folder.
            self._descriptor = os.open(top / ".git" if (top / ".git").exists() else top, 0)
            self._open = contextlib.ExitStack()
            self._open.callback(os.close, self._descriptor)
            os.register_at_fork(after_in_child=self.release)  # or a daemon would keep it

        def take(self, alone: bool) -> bool:
            kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
            try:
                fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        def holders(self) -> set[int]:
            """Their process ids, where the system tells."""
            inode = f":{os.fstat(self._descriptor).st_ino}"
            with contextlib.suppress(OSError), open("/proc/locks", encoding="ascii") as table:
                rows = [line.split() for line in table]
                return {int(row[4]) for row in rows if row[1] == "FLOCK" and row[5].endswith(inode)}
            return set()

        def release(self) -> None:
            with contextlib.suppress(OSError):  # a test may have closed every descriptor
                self._open.close()


def take_turn(config: pytest.Config, alone: bool, budget: float | None = None) -> float:
    """Hold the checkout until pytest ends. Returns the seconds spent waiting for it."""
    if _HELD in os.environ:
        return 0.0
    began, top = time.monotonic(), top_of(config.rootpath)
    # Some network file systems have no such locks, and that must not cost the run.
    with contextlib.suppress(OSError):
        lock = _Lock(top)
        config.add_cleanup(lock.release)
        # A test may have started us with an environment of its own.
        if not lock.take(alone) and lock.holders().isdisjoint(ancestors()):
            _wait(config, lock, alone, budget and began + budget)
    os.environ[_HELD] = "1"
    config.add_cleanup(_forget_turn)
    return time.monotonic() - began


def _forget_turn() -> None:
    os.environ.pop(_HELD, None)


def _wait(config: pytest.Config, lock: _Lock, alone: bool, deadline: float | None) -> None:
    who = "".join(f" (process {pid})" for pid in sorted(lock.holders())[:1])
    other = f"another run{who} in {top_of(config.rootpath)}"
    advice = "To run side by side, give each run a checkout of its own: git worktree add FOLDER"
    try:
        _say(config, f"waiting for {other} to end, since both would use the same files. {advice}")
        while not lock.take(alone):
            if deadline and time.monotonic() > deadline:
                raise pytest.UsageError(
                    f"--flake-budget ran out while waiting for {other}. {advice}"
                )
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        _say(config, "interrupted while waiting, so no test has run")
        if config.pluginmanager.has_plugin("session"):
            raise
        # Before it has a session, pytest would answer with a traceback.
        raise SystemExit(pytest.ExitCode.INTERRUPTED) from None


def _say(config: pytest.Config, line: str) -> None:
    """pytest has no terminal yet, and is already capturing."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
        print(inert(f"flakedetect: {line}"), file=sys.stderr, flush=True)
