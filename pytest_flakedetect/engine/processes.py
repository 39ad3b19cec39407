"""Find the processes that descend from ours. Only Linux tells; elsewhere none is found."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

# Linux has ignored this limit, on file locks, since 2.4. Every descendant inherits its value,
# even one that starts a session of its own or clears its environment, so it serves as a mark.
_UNUSED_LIMIT = 10


def _running() -> list[int]:
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    return []


def _parent_of(pid: int) -> int | None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return int(status.read().rpartition(b") ")[2].split()[1])
    return None


def lineage(pid: int) -> Iterator[int]:
    """The process, its parent, and so on."""
    while (parent := _parent_of(pid)) is not None:
        yield pid
        pid = parent


def children() -> set[int]:
    return {pid for pid in _running() if _parent_of(pid) == os.getpid()}


def mark(pid: int, number: int) -> None:
    """Give a process that has just started, and all that it starts, this number."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _UNUSED_LIMIT, (number, resource.RLIM_INFINITY))


def marked(number: int) -> list[int]:
    def has_mark(pid: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/limits", encoding="ascii") as limits:
            return any(line.split()[:4] == ["Max", "file", "locks", str(number)] for line in limits)
        return False

    return list(filter(has_mark, _running()))
