"""Replace a built-in function, also where it was imported by name before we came."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# These keep the functions as they were at import, in one version of Python or another.
_HOLDERS = (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber"))


def put_in_place_of(
    real: object, stand_in: Callable[..., Any], classes: Iterable[object] = (), name: str = ""
) -> None:
    """The stand-in is a bound method, so that a class does not bind it again."""
    name = name or stand_in.__name__
    # The module `posix` or `nt` keeps the real ones, which Python's own imports use.
    modules = [module for key, module in list(sys.modules.items()) if key != os.name]
    for holder in (*modules, *classes):
        held = getattr(holder, "__dict__", {}).get(name)
        if held is real or (isinstance(held, staticmethod) and held.__func__ is real):
            setattr(holder, name, stand_in)


def put_in_place_of_os(stand_in: Callable[..., Any]) -> None:
    """For the function of that name in `os`, which also lists what each of its functions can do."""
    real = getattr(os, stand_in.__name__)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if real in able:
            able.add(stand_in)
    classes = [getattr(sys.modules.get(module), name, None) for module, name in _HOLDERS]
    put_in_place_of(real, stand_in, classes)


class Entries(Iterator[Any]):
    """Stands in for what `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> Entries:
        return self

    def close(self, *error: object) -> None:
        self._entries = iter(())

    __exit__ = close
