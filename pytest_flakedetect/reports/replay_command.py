"""Write a replay, or one of our own commands, so that it works where it is printed."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from pytest_flakedetect import factors
from pytest_flakedetect.model import Replay
from pytest_flakedetect.shell import shell_line

# Of a replay's options, those whose paths were made to start at the rootdir.
_FROM_ROOTDIR = re.compile(
    r"--(config-file|rootdir|confcutdir|flake-beside)=.*|--flake-disposable=(?!(all|[^/]*:\d+)$|~).*"
)


def command(replay: Replay | None, root: str = ".") -> str | None:
    """`root` is pytest's rootdir, as seen from the folder in which the command is to be typed."""
    if replay is None or replay.quoted is not None:
        return replay.quoted if replay else None
    if replay.ids_file:
        # With no path to go by, pytest would look for the settings only upwards.
        ids = [
            f"--flake-ids={_seen(replay.ids_file, root)}",
            *[_seen(".", root)] * is_elsewhere(root),
        ]
    else:
        ids = [f"--flake-import={_seen(file, root)}" for file in replay.imports or ()]
        ids += [_seen(test, root) for test in replay.tests]
    # Options go last: one that conftest.py defines could take a path for its value.
    words = [*replay.program, *factors.replay_options(replay.conditions), *ids]
    line = shell_line(
        [*words, *_options_seen(replay.options, root)], factors.variables(replay.conditions)
    )
    return f"{command(replay.earlier, root)}; {line}" if replay.earlier else line


def own_command(arguments: Sequence[str], root: str = ".") -> str:
    """`flakedetect` takes ids from the rootdir, which it finds from any folder below that."""
    return shell_line(["flakedetect", *arguments], folder=root if is_elsewhere(root) else ".")


def is_elsewhere(root: str) -> bool:
    """Whether the current folder lies outside the rootdir."""
    return not set(root.split("/")) <= {".", ".."}


def _seen(address: str, root: str) -> str:
    """A path or a test's address, which starts at the rootdir."""
    file, colons, names = address.partition("::")
    if root == "." or os.path.isabs(file):
        return address
    path = posixpath.normpath(f"{root}/{file}")
    return ("./" if path.startswith(("-", "@")) else "") + path + colons + names


def _options_seen(options: Sequence[str], root: str) -> Iterator[str]:
    for before, word in zip(("", *options), options, strict=False):
        name, _, value = word.partition("=")
        if before == "-c":
            yield _seen(word, root)
        elif _FROM_ROOTDIR.fullmatch(word):
            yield f"{name}={_seen(value, root)}"
        else:
            yield word
