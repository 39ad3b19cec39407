"""Read a paused system call's arguments, and say whether it would change something lasting."""

from __future__ import annotations

import ctypes
import os
import re
import socket
import struct
import sys
from typing import NamedTuple

from pytest_flakedetect.engine import processes
from pytest_flakedetect.engine.guard.rules import (
    LOCALHOST,
    Change,
    Kind,
    Obstacle,
    Rules,
    address_name,
)

assert sys.platform == "linux"  # type checkers skip the rest elsewhere

from pytest_flakedetect.engine.guard.seccomp import Call  # noqa: E402

_WORKING_FOLDER, _NO_FOLLOW = -100, 0x100
_LONGEST_PATH = 4096
_OWN_PROCESS = re.compile(r"^/proc/(self|thread-self)(?=/)|^/dev(?=/fd/)")
_STREAMS = ("/dev/stdin", "/dev/stdout", "/dev/stderr")
# Looking up a name or a user changes nothing.
_NAME_SERVICES = ("/run/nscd/", "/run/systemd/resolve/", "/run/systemd/userdb/", "/var/lib/sss/")
_DNS_PORT = 53
_LISTENING = "0A"


class NobodyListens(Exception):
    """The kernel would refuse this connection, unless a firewall rule sends it elsewhere."""


class _Operand(NamedTuple):
    """Where among a call's arguments a file is named."""

    change: Change
    path: int | None
    folder: int | None = None  # the descriptor at which a relative path starts
    flags: int | None = None  # which may ask not to follow a link


def _alike(names: str, *operands: _Operand) -> dict[str, tuple[_Operand, ...]]:
    return dict.fromkeys(names.split(), operands)


_OPEN_FLAGS = {"open": 1, "openat": 2}
_OPERANDS = {
    **_alike("open creat", _Operand(Change.WRITE, 0)),
    **_alike("openat", _Operand(Change.WRITE, 1, 0)),
    **_alike("mkdir mknod", _Operand(Change.MAKE, 0)),
    **_alike("mkdirat mknodat", _Operand(Change.MAKE, 1, 0)),
    **_alike("symlink", _Operand(Change.MAKE, 1)),
    **_alike("symlinkat", _Operand(Change.MAKE, 2, 1)),
    # Whoever has a second name for a file can change it.
    **_alike("link", _Operand(Change.ALTER, 0), _Operand(Change.MAKE, 1)),
    **_alike("linkat", _Operand(Change.ALTER, 1, 0), _Operand(Change.MAKE, 3, 2)),
    **_alike("rename", _Operand(Change.REMOVE, 0), _Operand(Change.REPLACE, 1)),
    **_alike("renameat renameat2", _Operand(Change.REMOVE, 1, 0), _Operand(Change.REPLACE, 3, 2)),
    **_alike("rmdir unlink lchown lsetxattr lremovexattr", _Operand(Change.REMOVE, 0)),
    **_alike("unlinkat", _Operand(Change.REMOVE, 1, 0)),
    **_alike("truncate chmod chown utime utimes setxattr removexattr", _Operand(Change.ALTER, 0)),
    **_alike("fchmod fchown fsetxattr fremovexattr", _Operand(Change.ALTER, None, 0)),
    **_alike("fchmodat futimesat", _Operand(Change.ALTER, 1, 0)),
    **_alike("fchmodat2 utimensat", _Operand(Change.ALTER, 1, 0, 3)),
    **_alike("fchownat", _Operand(Change.ALTER, 1, 0, 4)),
}


class Inspector:
    """Raises OSError where it cannot read the calling process."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._own_sockets: set[int] = set()  # by inode
        self._own_servers: set[str] = set()  # by name

    def obstacle_to(self, call: Call) -> Obstacle | None:
        match call.name:
            case "kill":
                return _obstacle_to_signal(*map(_signed, call.args[:2]))
            case "bind":
                return self._obstacle_to_binding(call, _address(call, 1))
            case "connect":
                return self._obstacle_to_sending(call, _address(call, 1))
            case "sendto":
                return self._obstacle_to_sending(call, _address(call, 4))
        obstacles = (self._obstacle_to_file(call, each) for each in _OPERANDS[call.name])
        return next(filter(None, obstacles), None)

    def _obstacle_to_file(self, call: Call, operand: _Operand) -> Obstacle | None:
        change, args = operand.change, call.args
        if call.name in _OPEN_FLAGS:
            change = Change.of_open(args[_OPEN_FLAGS[call.name]])
        elif operand.flags is not None and args[operand.flags] & _NO_FOLLOW:
            change = Change.REMOVE
        pointer = 0 if operand.path is None else args[operand.path]
        name = _text(_memory(call, pointer, _LONGEST_PATH)) if pointer else ""
        folder = _WORKING_FOLDER if operand.folder is None else _signed(args[operand.folder])
        path = _absolute(call, name, folder)
        # What is open already, or has no name left, holds nothing that could be lost.
        if path in _STREAMS or _is_nameless(path):
            return None
        return self._rules.obstacle_to(change, path)

    def _obstacle_to_binding(self, call: Call, address: str | tuple[str, int]) -> Obstacle | None:
        self._own_sockets.add(os.stat(_descriptor(call, call.args[0])).st_ino)
        if isinstance(address, str) and address.startswith("@"):
            self._own_servers.add(address)
        elif isinstance(address, str) and address:
            self._own_servers.add(path := os.path.realpath(_absolute(call, address)))
            return self._rules.obstacle_to(Change.MAKE, path)
        return None

    def _obstacle_to_sending(self, call: Call, address: str | tuple[str, int]) -> Obstacle | None:
        own_socket = _descriptor(call, call.args[0])
        if isinstance(address, tuple):
            name = address_name(*address)
            is_allowed = self._may_reach(call, name, address[1])
        elif address.startswith("@") or not address:
            name, is_allowed = address, not address
        else:
            name = os.path.realpath(_absolute(call, address))
            is_allowed = self._rules.is_disposable(name) or not os.path.exists(name)
            is_allowed |= name.startswith(_NAME_SERVICES)
        if is_allowed or name in self._own_servers:
            return None
        return Obstacle(Kind.SERVER, name, os.stat(own_socket).st_ino)

    def _may_reach(self, call: Call, name: str, port: int) -> bool:
        if port in (0, _DNS_PORT) or name in self._rules.disposable.addresses:
            return True
        if not name.startswith(LOCALHOST) or name in self._own_servers:
            return name in self._own_servers
        kind = os.getxattr(_descriptor(call, call.args[0]), "system.sockprotoname")
        protocol = "udp" if kind.startswith(b"UDP") else "tcp"
        listeners = _listeners(call, protocol, port)
        if not listeners and protocol == "tcp":
            raise NobodyListens
        if listeners and listeners <= self._own_sockets:
            self._own_servers.add(name)  # the tables are slow to read
        return listeners <= self._own_sockets


def _signed(argument: int) -> int:
    return ctypes.c_int(argument).value


def _memory(call: Call, pointer: int, size: int) -> bytes:
    descriptor = os.open(f"/proc/{call.thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, pointer)
    finally:
        os.close(descriptor)


def _text(data: bytes) -> str:
    return os.fsdecode(data.partition(b"\0")[0])


def _descriptor(call: Call, number: int) -> str:
    return f"/proc/{call.thread}/fd/{_signed(number)}"


def _absolute(call: Call, name: str, folder: int = _WORKING_FOLDER) -> str:
    """A path that means in this process what the name does in the caller."""
    if name.startswith("/"):
        return _OWN_PROCESS.sub(f"/proc/{call.thread}", name)
    start = f"/proc/{call.thread}/cwd" if folder == _WORKING_FOLDER else _descriptor(call, folder)
    return os.path.join(start, name) if name else start


def _is_nameless(path: str) -> bool:
    """A pipe, a deleted file or a process's own setting, reached through /proc."""
    if not path.startswith("/proc/"):
        return False
    real = os.path.realpath(path)
    return re.match(r"/proc/\d", real) is not None or real.endswith(" (deleted)")


def _address(call: Call, place: int) -> str | tuple[str, int]:
    """An IP address and port; a socket's path, or "@" and its name; or "" for any other kind."""
    data = _memory(call, call.args[place], min(_signed(call.args[place + 1]), 128))
    (family,) = struct.unpack_from("=H", data)
    if family in (socket.AF_INET, socket.AF_INET6):
        packed = data[4:8] if family == socket.AF_INET else data[8:24]
        return socket.inet_ntop(family, packed), int.from_bytes(data[2:4], "big")
    if family != socket.AF_UNIX or len(data) == 2:
        return ""
    return _text(data[2:]) or f"@{_text(data[3:])}"


def _listeners(call: Call, protocol: str, port: int) -> set[int]:
    """The inodes of the sockets on this machine that take connections at the port."""
    found = set()
    for table in (f"/proc/{call.thread}/net/{protocol}{version}" for version in ("", "6")):
        if os.path.exists(table):
            with open(table, encoding="ascii") as lines:
                for fields in map(str.split, lines):
                    listens = protocol == "udp" or fields[3] == _LISTENING
                    if listens and fields[1].endswith(f":{port:04X}"):
                        found.add(int(fields[9]))
    return found


def _obstacle_to_signal(target: int, number: int) -> Obstacle | None:
    """Clean-up code also ends processes that it takes for stale. Below 0, a target is a group."""
    lineage = list(processes.lineage(abs(target)))
    if number == 0 or not lineage or os.getpid() in lineage:
        return None
    return Obstacle(Kind.PROCESS, f"process {abs(target)}")
