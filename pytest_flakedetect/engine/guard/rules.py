"""What an experiment may change, and what stands in its way."""

from __future__ import annotations

import enum
import ipaddress
import os
import re
import stat
import sys
from collections.abc import Sequence
from typing import NamedTuple

from pytest_flakedetect.paths import is_inside

LOCALHOST = "localhost"
# SQLite and coverage.py keep further files beside the one that a user would name.
_COMPANION = re.compile(r"(-(journal|wal|shm)|(?<=\.coverage)\.[^/\\]+)$")
_SHARED_MEMORY = "/dev/shm"


class Disposable(NamedTuple):
    paths: Sequence[str] = ()  # with links resolved
    addresses: Sequence[str] = ()  # as `address_name` spells them
    everything: bool = False

    def with_paths(self, *paths: str) -> Disposable:
        return self._replace(paths=[*self.paths, *map(os.path.realpath, paths)])


class Kind(str, enum.Enum):
    FILE = "file"
    DATABASE = "database"  # a file with content, opened for both reading and writing
    SERVER = "server"
    PROCESS = "process"  # a signal to one that the test did not start
    UNSEEN = "unseen"  # code whose effects this platform does not let us follow


class Obstacle(NamedTuple):
    """Something lasting that a test set out to change."""

    kind: Kind
    name: str
    inode: int = 0  # of a connection, to tell whether it is still open later

    @property
    def is_connection(self) -> bool:
        return self.kind in (Kind.DATABASE, Kind.SERVER)

    @property
    def is_file(self) -> bool:
        return self.kind in (Kind.FILE, Kind.DATABASE)


class Change(enum.Enum):
    WRITE = enum.auto()  # the content, which may create the file
    UPDATE = enum.auto()  # the same, through a descriptor that reads too
    ALTER = enum.auto()  # the size, mode, owner or times of what is there
    MAKE = enum.auto()  # a new name, which fails if it is taken
    REPLACE = enum.auto()  # a name, whether or not it is taken
    REMOVE = enum.auto()  # a name that is there; and so is a link's own mode, owner or time

    @classmethod
    def of_open(cls, flags: int) -> Change:
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return cls.MAKE
        return cls.UPDATE if flags & os.O_RDWR and not flags & os.O_TRUNC else cls.WRITE


WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_FOLLOWS_LINKS = (Change.WRITE, Change.UPDATE, Change.ALTER)


def address_name(ip: str, port: int) -> str:
    """One spelling for all the addresses that lead to the same server."""
    address = ipaddress.ip_address(ip.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_unspecified:
        return f"{LOCALHOST}:{port}"
    return f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"


class Rules:
    def __init__(self, disposable: Disposable) -> None:
        self.disposable = disposable
        self._made: set[str] = set()

    def allow(self, path: str) -> None:
        self.disposable = self.disposable.with_paths(path)

    def is_disposable(self, path: str) -> bool:
        """`path` has its links resolved."""
        names = {os.path.normcase(name) for name in (path, _COMPANION.sub("", path))}
        return any(is_inside(n, os.path.normcase(p)) for n in names for p in self.disposable.paths)

    def obstacle_to(self, change: Change, path: str) -> Obstacle | None:
        path = _resolved(path, change in _FOLLOWS_LINKS)
        if self.is_disposable(path) or _is_cache(path):
            return None
        try:
            status = os.lstat(path)
        except OSError:
            return self._obstacle_to_new(change, path)
        if change is Change.MAKE:  # the call will fail by itself
            return None
        is_stream = stat.S_ISCHR(status.st_mode) and change in (Change.WRITE, Change.UPDATE)
        if is_stream or (path in self._made and is_inside(path, _SHARED_MEMORY)):
            return None
        has_content = stat.S_ISREG(status.st_mode) and status.st_size > 0
        if change is Change.UPDATE and has_content and path not in self._made:
            return Obstacle(Kind.DATABASE, path, status.st_ino)
        return Obstacle(Kind.FILE, path)

    def _obstacle_to_new(self, change: Change, path: str) -> Obstacle | None:
        if change in (Change.ALTER, Change.REMOVE) or not os.path.isdir(os.path.dirname(path)):
            return None  # the call will fail by itself
        self._made.add(path)
        # multiprocessing keeps its locks there, under random names.
        return None if is_inside(path, _SHARED_MEMORY) else Obstacle(Kind.FILE, path)


def _resolved(path: str, follow: bool) -> str:
    folder, name = os.path.split(path)
    if follow or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


def _is_cache(path: str) -> bool:
    """Bytecode and Hypothesis's tables are the same on every date."""
    if sys.pycache_prefix and is_inside(path, sys.pycache_prefix):
        return True
    return not {"__pycache__", ".hypothesis"}.isdisjoint(path.split(os.sep))
