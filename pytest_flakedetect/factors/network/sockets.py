"""See what a test binds and connects to, and make that fail without touching the network."""

from __future__ import annotations

import _socket
import contextlib
import errno
import itertools
import os
import socket
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from pytest_flakedetect.factors.network.remote import is_remote, remote_host
from pytest_flakedetect.factors.setting import AtSites, Intervention, Setting
from pytest_flakedetect.factors.sites import Sites

EVERY_PORT, TAKEN, FREE = "every fixed port", "is taken", "is free"
EVERY_HOST, REFUSES, SLOW = "every host", "refuses", "is slow"
_LEAST_PORT_HANDED_OUT = 32_768
_NOBODYS_ADDRESSES = "198.51.100."  # kept for documentation, and never routed


def _port_of(sock: socket.socket, address: Any) -> int | None:
    is_internet = sock.family in (socket.AF_INET, socket.AF_INET6) and type(address) is tuple
    return address[1] if is_internet and address[1:] and isinstance(address[1], int) else None


def _is_a_call(sock: socket.socket, address: Any) -> bool:
    """To connect a datagram socket sends nothing, and nobody refuses it."""
    is_stream = sock.type == socket.SOCK_STREAM
    return is_stream and bool(_port_of(sock, address)) and isinstance(address[0], str)


class SocketWatcher(Setting):
    """It listens to Python's audit events, and so patches nothing."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._seen: dict[str, None] = {}
        self._bound: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._asked_for_a_port = False
        sys.addaudithook(self._hear)

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in ("socket.bind", "socket.connect") or (port := _port_of(*args)) is None:
            return
        frame = sys._getframe().f_back
        if event == "socket.bind":
            self._note_binding(args[0], port, frame)
        elif _is_a_call(*args) and remote_host(args[1], frame, self._own_ports()):
            self._seen[EVERY_HOST] = None

    def _own_ports(self) -> Iterator[int]:
        for sock in list(self._bound):
            with contextlib.suppress(OSError):  # it is closed
                yield sock.getsockname()[1]

    def _note_binding(self, sock: socket.socket, port: int, frame: FrameType | None) -> None:
        with contextlib.suppress(TypeError):  # the bare C type takes no weak reference
            self._bound.add(sock)
        if not port:
            self._asked_for_a_port = True
        elif self._sites.of(frame) is not None and not (
            self._asked_for_a_port and port >= _LEAST_PORT_HANDED_OUT
        ):
            self._seen[f"port {port}"] = None

    def used(self) -> Sequence[str]:
        seen, self._seen, self._asked_for_a_port = self._seen, {}, False
        return list(seen)


class _Binding(AtSites):
    """Knows the ports that this process has bound."""

    def __init__(self, subject: str, state: str, sites: Sites) -> None:
        super().__init__(subject, sites)
        self.state = state
        self.own_ports: set[int] = set()
        real = socket.socket.bind

        def bind(sock: socket.socket, address: Any) -> None:
            port = _port_of(sock, address)
            # Who binds a port a second time has asked the system for a free one before.
            if port and port not in self.own_ports:
                self.before_binding(sock, address, sys._getframe().f_back)
            real(sock, address)
            if port is not None:
                self.own_ports.add(port or sock.getsockname()[1])

        setattr(socket.socket, "bind", bind)  # noqa: B010

    def before_binding(self, sock: socket.socket, address: Any, frame: FrameType | None) -> None:
        pass


def _is_shared(sock: socket.socket) -> bool:
    """Whether it is made to share its port with other programs."""
    options = [getattr(socket, "SO_REUSEPORT", None)]
    options += [socket.SO_REUSEADDR] if sock.type == socket.SOCK_DGRAM else []
    return any(sock.getsockopt(socket.SOL_SOCKET, each) for each in options if each)


def _fails_anyway(sock: socket.socket, address: Any) -> bool:
    """Such an error, of a forbidden port or a foreign address, comes before "already in use"."""
    with contextlib.closing(_socket.socket(sock.family, sock.type)) as trial:
        try:
            trial.bind(address)
        except (OSError, OverflowError) as error:
            return getattr(error, "errno", None) != errno.EADDRINUSE
    return False


class TakenPort(_Binding):
    def __init__(self, subject: str, state: str, sites: Sites) -> None:
        super().__init__(subject, state, sites)
        sys.addaudithook(self._hear)

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        # Who knocks at a port before binding it would have heard the other program. With another
        # thread alive, the caller is more likely waiting for that one to listen.
        if event == "socket.connect" and threading.active_count() == 1:
            self.own_ports.add(_port_of(*args) or 0)

    def before_binding(self, sock: socket.socket, address: Any, frame: FrameType | None) -> None:
        if self.value not in (EVERY_PORT, f"port {address[1]}"):
            return
        if _is_shared(sock) or _fails_anyway(sock, address):
            return
        if self.acts_at(self.sites.of(frame)) and self.state == TAKEN:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))


class UnreachableHosts(_Binding):
    """Their names are not even looked up. A slow one times out at once, to save the wait."""

    def __init__(self, subject: str, state: str, sites: Sites) -> None:
        super().__init__(subject, state, sites)
        self._refused: dict[str, None] = {}
        self._names: dict[str, str] = {}  # by the address that we made up
        self._numbers = itertools.cycle(range(1, 255))
        self._look_up = _socket.getaddrinfo
        vars(_socket)["getaddrinfo"] = self._getaddrinfo
        real_connect, real_connect_ex = socket.socket.connect, socket.socket.connect_ex

        def connect(sock: socket.socket, address: Any) -> None:
            if not (code := self._error_code(sock, address, sys._getframe().f_back)):
                return real_connect(sock, address)
            if code == errno.ETIMEDOUT and sock.gettimeout():
                raise TimeoutError("timed out")
            raise OSError(code, os.strerror(code))

        def connect_ex(sock: socket.socket, address: Any) -> int:
            code = self._error_code(sock, address, sys._getframe().f_back)
            return code or real_connect_ex(sock, address)

        for stand_in in (connect, connect_ex):
            setattr(socket.socket, stand_in.__name__, stand_in)

    def _is_meant(self, host: str) -> bool:
        return self.value == EVERY_HOST or host in self.value.split(",")

    def _getaddrinfo(self, host: Any, port: Any, *details: Any, **named: Any) -> Any:
        name = host.decode(errors="replace") if isinstance(host, bytes) else host
        if not is_remote(name) or not self._is_meant(name) or port in self.own_ports:
            return self._look_up(host, port, *details, **named)
        address = f"{_NOBODYS_ADDRESSES}{next(self._numbers)}"
        self._names[address] = name
        return self._look_up(address, port, socket.AF_INET, *details[1:3])

    def _error_code(self, sock: socket.socket, address: Any, frame: FrameType | None) -> int:
        if not _is_a_call(sock, address):
            return 0
        host = self._names.get(address[0]) or remote_host(address, frame, self.own_ports)
        if host is None or not self._is_meant(host):
            return 0
        self.acts_at(self.sites.of(frame))
        self._refused[host] = None
        return errno.ECONNREFUSED if self.state == REFUSES else errno.ETIMEDOUT

    def take(self) -> Intervention:
        hosts, self._refused = ",".join(sorted(self._refused)), {}
        return super().take()._replace(value=f"{hosts} {self.state}" if hosts else None)
