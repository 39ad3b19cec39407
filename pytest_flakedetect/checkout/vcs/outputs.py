"""Tell what runs write from what people write.

Taking an output for code only splits the evidence. Taking code for an output could call an
edited test flaky, so every rule here leans the first way.
"""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress

# By path: the digest with which a run left a file, and the one that stands in for it in a
# fingerprint for as long as nobody else changes the file.
Leftovers = Mapping[str, tuple[str, str]]
ANY_CONTENT = "*"
UNCHANGED = ""  # as in the commit, or not there at all

_SOURCE_ENDINGS = (".py", ".pyi", ".pyx", ".ini", ".toml", ".cfg", ".env")
_TOOL_FOLDERS = frozenset(
    {"__pycache__", "node_modules", ".flakedetect", ".hypothesis", ".benchmarks", ".idea"}
    | {".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".pytest_cache", ".mypy_cache"}
)
_TOOL_FOLDER_SIGNS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_TOOL_FILES = re.compile(
    r"\.coverage(\..*)?|\.DS_Store|\.git|\..*\.sw[a-p]|.*(\.py[co]|~|\.py,cover|\.flakedetect-lock)"
)


def is_source(path: str) -> bool:
    """Whether a change to this file is an edit, even if it happened during a run."""
    return path.endswith(_SOURCE_ENDINGS)


def is_tool_folder(folder: str) -> bool:
    """A cache, a virtual environment or the like."""
    name = os.path.basename(folder)
    return (
        name in _TOOL_FOLDERS
        or name.endswith(".egg-info")
        or any(os.path.exists(os.path.join(folder, sign)) for sign in _TOOL_FOLDER_SIGNS)
    )


def is_tool_file(name: str) -> bool:
    return _TOOL_FILES.fullmatch(name) is not None


def is_history(content: bytes) -> bool:
    return content.startswith(b"SQLite format 3\0") and content[68:72] == b"flkd"


def redirect_targets() -> set[tuple[int, int]]:
    """The device and inode of each file that our standard output or error ends up in."""
    targets = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            stream = os.fstat(descriptor)
            files = _files_of_reader(stream) if stat.S_ISFIFO(stream.st_mode) else [stream]
            targets |= {(f.st_dev, f.st_ino) for f in files if stat.S_ISREG(f.st_mode)}
    return targets


def _files_of_reader(pipe: os.stat_result) -> list[os.stat_result]:
    """What the next command of a shell pipeline, such as tee, writes to. Only Linux tells."""
    parent = os.getppid()
    with open(f"/proc/{parent}/task/{parent}/children", encoding="ascii") as children:
        siblings = children.read().split()
    files = []
    for sibling in siblings:
        with suppress(OSError):
            if os.path.samestat(os.stat(f"/proc/{sibling}/fd/0"), pipe):
                links = glob.glob(f"/proc/{sibling}/fd/*")
                files += [os.stat(link) for link in links if os.lstat(link).st_mode & stat.S_IWUSR]
    return files
