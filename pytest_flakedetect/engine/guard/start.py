"""Put this process under a guard, for the rest of its life."""

from __future__ import annotations

import atexit
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Protocol

from pytest_flakedetect.engine.guard.rules import Disposable, Obstacle, Rules

_HAS_CTYPES = find_spec("_ctypes") is not None  # a Python built without libffi lacks it
if sys.platform == "linux" and _HAS_CTYPES:
    from pytest_flakedetect.engine.guard import seccomp
    from pytest_flakedetect.engine.guard.supervisor import supervise


class Guard(Protocol):
    def allow(self, path: str) -> None:
        """From now on, this is disposable too."""

    def trusting(self) -> AbstractContextManager[None]:
        """Nothing that this thread does inside is refused."""


def start_guard(
    disposable: Disposable,
    enforce: bool,
    tell: Callable[[Obstacle], None],
    afterwards: Callable[[], int | None] = lambda: None,
) -> Guard:
    """It may return in a new process, and then calls `tell` and `afterwards` in the old one.

    Without `enforce`, it only tells what it would have refused. `afterwards` runs unguarded at
    the very end, and may give another exit code. Raises PermissionError if what this process has
    loaded cannot be guarded.
    """
    rules = Rules(disposable)
    if sys.platform == "linux" and _HAS_CTYPES and seccomp.is_available():
        return supervise(rules, enforce, tell, afterwards) or _audited(rules, enforce, tell)
    return _audited(rules, enforce, tell, afterwards)


def _audited(
    rules: Rules,
    enforce: bool,
    tell: Callable[[Obstacle], None],
    afterwards: Callable[[], int | None] = lambda: None,
) -> Guard:
    from pytest_flakedetect.engine.guard.audit import Audited

    def end() -> None:
        with guard.trusting():
            if (code := afterwards()) is not None:
                sys.stdout.flush()
                os._exit(code)

    guard = Audited(rules, enforce, tell)
    atexit.register(end)
    guard.begin()
    return guard


def use_temp_folder(folder: str) -> None:
    """The system's own holds other people's files."""
    os.makedirs(folder, exist_ok=True)
    tempfile.tempdir = os.environ["TMPDIR"] = folder
