"""Find what git ignores and is too large to copy, such as a data set or a build tree."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress

from pytest_flakedetect.checkout.vcs import outputs
from pytest_flakedetect.checkout.vcs.git import Git, GitError

MOST_FILES, MOST_BYTES = 5_000, 300_000_000
_COMPILED = (".so", ".pyd")


def bulky_paths(top: str) -> list[str]:
    """Ignored code and the smallest of the other ignored files and folders are not among them."""
    try:
        options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        names = Git().run(top, "ls-files", *options).split("\0")
    except GitError:
        return []
    paths = [os.path.normpath(os.path.join(top, name)) for name in names if name]
    data = (p for p in paths if not outputs.is_source(p) and not p.endswith(_COMPILED))
    measured = sorted((*_measure(path), path) for path in data if not outputs.is_tool_folder(path))
    # Small folders come before a flood of single files, which could use up all the room.
    measured.sort(key=lambda each: each[0] > 100 or not os.path.isdir(each[2]))
    files_left, bytes_left, bulky = MOST_FILES, MOST_BYTES, []
    for files, size, path in measured:
        if files <= files_left and size <= bytes_left:
            files_left, bytes_left = files_left - files, bytes_left - size
        else:
            bulky.append(path)
    return bulky


def _measure(path: str) -> tuple[int, int]:
    """Its files and bytes, counted only until there are too many."""
    sizes = list(itertools.islice(_sizes(path), MOST_FILES + 1))
    return len(sizes), sum(sizes)


def _sizes(path: str) -> Iterator[int]:
    with suppress(OSError):
        yield os.lstat(path).st_size
        if os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                yield from _sizes(os.path.join(path, name))
