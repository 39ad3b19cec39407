"""Find what a fork would lose or share."""

from __future__ import annotations

import logging
import os
import stat
import sys
import threading
import warnings

from pytest_flakedetect.engine import system
from pytest_flakedetect.paths import is_inside

# Allocators restart these in a fork.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)


def open_handles() -> set[tuple[int, int]]:
    return {(status.st_dev, status.st_ino) for _, status in system.open_descriptors()}


def fork_hazard(handles_before: set[tuple[int, int]], disposable: str | None = None) -> str | None:
    """Forks may take turns with a database file in the `disposable` folder."""
    others = [each.name for each in threading.enumerate() if each is not threading.main_thread()]
    if others or len(sys._current_frames()) > 1 or (others := _lasting_native_threads()):
        return f"a thread ({', '.join(others[:3]) or 'unnamed'}) was started at start-up"
    logs = _log_descriptors()
    for descriptor, status in system.open_descriptors():
        known = (status.st_dev, status.st_ino) in handles_before or descriptor in logs
        if known or stat.S_ISCHR(status.st_mode) or stat.S_ISDIR(status.st_mode):
            continue
        if stat.S_ISSOCK(status.st_mode):
            return "a connection or socket was opened at start-up"
        target = system.descriptor_target(descriptor)
        is_ours = disposable and is_inside(target, disposable) and system.may_write(descriptor)
        if not (stat.S_ISREG(status.st_mode) and (is_ours or system.only_appends(descriptor))):
            return f"a handle ({target}) was opened at start-up"
    if system.has_children():
        return "a child process was started at start-up"
    return None


def _lasting_native_threads() -> list[str]:
    if not system.native_threads():
        return []
    # Pools that are made for forking, such as OpenBLAS's, stop their threads at the first fork.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pid = system.fork_into_own_group()
    if pid == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return [name for name in system.native_threads() if name not in _HARMLESS_THREADS]


def _log_descriptors() -> set[int]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        handler.stream.fileno()
        for logger in loggers
        for handler in getattr(logger, "handlers", ())
        if isinstance(handler, logging.FileHandler) and handler.stream and not handler.stream.closed
    }
