"""Guard a process where the kernel cannot, through Python's audit events.

Those show only what Python's own code does. So anything else that could act unseen is refused:
a child process, and compiled code that is not known to keep to its own memory.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pytest_flakedetect.engine.attributes import namespace
from pytest_flakedetect.engine.guard.rules import (
    WRITING_FLAGS,
    Change,
    Kind,
    Obstacle,
    Rules,
    address_name,
)
from pytest_flakedetect.engine.guard.unseen import LOADING, obstacle_to_loading, obstacle_to_module

# Event -> what it does to each file, and the places of that file's path and folder descriptor.
_FILE_EVENTS: dict[str, list[tuple[Change, int, int | None]]] = {
    "os.mkdir": [(Change.MAKE, 0, 2)],
    "os.symlink": [(Change.MAKE, 1, 2)],
    "os.link": [(Change.ALTER, 0, 2), (Change.MAKE, 1, 3)],
    "os.rename": [(Change.REMOVE, 0, 2), (Change.REPLACE, 1, 3)],
    "os.remove": [(Change.REMOVE, 0, 1)],
    "os.rmdir": [(Change.REMOVE, 0, 1)],
    "shutil.rmtree": [(Change.REMOVE, 0, None)],
    "os.chmod": [(Change.ALTER, 0, 2)],
    "os.chown": [(Change.ALTER, 0, 3)],
    "os.utime": [(Change.ALTER, 0, 3)],
    **{
        f"os.{name}": [(Change.ALTER, 0, None)]
        for name in ("truncate", "chflags", "setxattr", "removexattr")
    },
    "_winapi.CopyFile2": [(Change.WRITE, 1, None)],
}
_STARTING = {
    *("subprocess.Popen", "_winapi.CreateProcess", "os.system", "os.exec", "os.spawn"),
    *("os.posix_spawn", "os.startfile", "os.fork", "os.forkpty"),
}
_OTHERS = {*LOADING, "open", "sqlite3.connect", "os.kill", "os.killpg"}
_EVENTS = {*_FILE_EVENTS, *_STARTING, *_OTHERS, "socket.bind", "socket.connect", "socket.sendto"}


class Audited:
    def __init__(self, rules: Rules, enforce: bool, tell: Callable[[Obstacle], None]) -> None:
        self.allow = rules.allow
        self._rules = rules
        self._enforce = enforce
        self._tell = tell
        self._bound: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._thread = threading.local()

    def begin(self) -> None:
        for name, module in list(sys.modules.items()):
            if obstacle := obstacle_to_module(name, namespace(module).get("__file__")):
                self._tell(obstacle)
                if self._enforce:
                    raise PermissionError(errno.EACCES, f"{obstacle.name} cannot be guarded")
        sys.addaudithook(self._hear)

    @contextlib.contextmanager
    def trusting(self) -> Iterator[None]:
        before, self._thread.is_trusted = getattr(self._thread, "is_trusted", False), True
        try:
            yield
        finally:
            self._thread.is_trusted = before

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _EVENTS and not getattr(self._thread, "is_trusted", False):
            with self.trusting():
                if (obstacle := self._obstacle_to(event, args)) is None:
                    return
                self._tell(obstacle)
            if self._enforce:
                raise PermissionError(errno.EACCES, "an experiment may not use it", obstacle.name)

    def _obstacle_to(self, event: str, args: tuple[Any, ...]) -> Obstacle | None:
        match event:
            case "open":
                writes = args[2] & WRITING_FLAGS and not isinstance(args[0], int)
                return self._obstacle_to_file(Change.of_open(args[2]), args[0]) if writes else None
            case "sqlite3.connect":
                path = _database_file(os.fsdecode(args[0]))
                return self._obstacle_to_file(Change.UPDATE, path) if path else None
            case _ if event in LOADING:
                return obstacle_to_loading(event, args)
            case "os.kill" | "os.killpg":
                is_own = args[0] == os.getpid() or args[1] == 0
                return None if is_own else Obstacle(Kind.PROCESS, f"process {args[0]}")
            case "socket.bind":
                with contextlib.suppress(TypeError):  # the bare C type takes no weak reference
                    self._bound.add(args[0])
                return None
            case "socket.connect" | "socket.sendto":
                return self._obstacle_to_sending(*args)
            case _ if event in _STARTING:
                return Obstacle(Kind.UNSEEN, "a child process")
        obstacles = (
            self._obstacle_to_file(change, args[path], None if folder is None else args[folder])
            for change, path, folder in _FILE_EVENTS[event]
        )
        return next(filter(None, obstacles), None)

    def _obstacle_to_file(self, change: Change, path: Any, folder: Any = None) -> Obstacle | None:
        if isinstance(path, int):  # it was judged as it was opened
            return None
        name = os.fsdecode(path)
        if folder in (None, -1) or os.path.isabs(name):
            is_device = name.lower() == os.devnull
            return None if is_device else self._rules.obstacle_to(change, os.path.abspath(name))
        return None if self._is_disposable_folder(folder) else Obstacle(Kind.FILE, name)

    def _is_disposable_folder(self, descriptor: int) -> bool:
        """Not every system tells a descriptor's path, so this climbs towards the root."""
        tops = [os.stat(path) for path in self._rules.disposable.paths if os.path.exists(path)]
        way, here = os.curdir, os.stat(descriptor)
        while not any(os.path.samestat(here, top) for top in tops):
            way, below = os.path.join(way, os.pardir), here
            if os.path.samestat(here := os.stat(way, dir_fd=descriptor), below):
                return False
        return True

    def _obstacle_to_sending(self, sender: socket.socket, address: Any) -> Obstacle | None:
        if isinstance(address, tuple):
            found = socket.getaddrinfo(address[0] or None, address[1], sender.family)
            name = address_name(str(found[0][4][0]), address[1])
            is_allowed = name in (*self._rules.disposable.addresses, *self._own_addresses())
        else:
            name = os.path.realpath(os.fsdecode(address).replace("\0", "@"))
            is_allowed = self._rules.is_disposable(name)
        return None if is_allowed else Obstacle(Kind.SERVER, name)

    def _own_addresses(self) -> Iterator[str]:
        for each in list(self._bound):
            with contextlib.suppress(OSError):  # it is closed
                if each.family in (socket.AF_INET, socket.AF_INET6):
                    yield address_name(*each.getsockname()[:2])


def _database_file(name: str) -> str:
    """Empty for a database that is in memory, or only read."""
    if name.startswith("file:"):
        parts = urlsplit(name)
        stays = "mode=memory" in parts.query or "mode=ro" in parts.query
        name = "" if stays else url2pathname(parts.path)
    return "" if name == ":memory:" else name
