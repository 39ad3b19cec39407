"""What the system tells of other processes. Only Linux does; elsewhere none is found."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator

# Linux has ignored this limit, on file locks, since 2.4. Every descendant inherits its value,
# even one that starts a session of its own or clears its environment, so it serves as a mark.
_UNUSED_LIMIT = 10


def _running() -> list[int]:
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    return []


def _read(pid: int, name: str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read())
    return ""


def _parent_of(pid: int) -> int | None:
    fields = _read(pid, "stat").rpartition(") ")[2].split()
    return int(fields[1]) if fields else None


def arguments_of(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def variables_of(pid: int) -> dict[str, str]:
    """The environment that it was started with."""
    pairs = (entry.partition("=") for entry in _read(pid, "environ").split("\0"))
    return {name: value for name, _, value in pairs if name}


def lineage(pid: int) -> Iterator[int]:
    """The process, its parent, and so on."""
    while (parent := _parent_of(pid)) is not None:
        yield pid
        pid = parent


def ancestors() -> Iterator[int]:
    """The processes that started this one, nearest first."""
    return lineage(os.getppid())


def children() -> set[int]:
    return {pid for pid in _running() if _parent_of(pid) == os.getpid()}


def mark(pid: int, number: int) -> None:
    """Give a process that has just started, and all that it starts, this number."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _UNUSED_LIMIT, (number, resource.RLIM_INFINITY))


def marked(number: int) -> list[int]:
    line = re.compile(rf"^Max file locks +{number} ", re.MULTILINE)
    return [pid for pid in _running() if line.search(_read(pid, "limits"))]
