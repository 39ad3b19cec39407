"""The processes that started this one. Only Linux tells."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path


def ancestors() -> Iterator[int]:
    """Their ids, nearest first."""
    pid = os.getppid()
    while parent := re.search(r"^PPid:\s*(\d+)", _read(pid, "status"), re.MULTILINE):
        yield pid
        pid = int(parent[1])


def arguments_of(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def variables_of(pid: int) -> dict[str, str]:
    """The environment that it was started with."""
    pairs = (entry.partition("=") for entry in _read(pid, "environ").split("\0"))
    return {name: value for name, _, value in pairs if name}


def _read(pid: int, name: str) -> str:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""
