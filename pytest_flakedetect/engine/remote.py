"""Run interpreters behind one of xdist's gateways, by relaying `Link` calls over its channel."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_flakedetect.engine.link import LocalHost, LocalLink

_SERVE = f"from {__name__} import serve; serve(channel)"
LOST = 255  # the exit status of every interpreter behind a gateway that has gone


class RemoteHost:
    def __init__(
        self, gateway: Any, folders: Sequence[str], sys_path: Sequence[str] | None
    ) -> None:
        """Rounds run in the first of `folders` that exists there. Errors are execnet's own."""
        self._channel = gateway.remote_exec(_SERVE)
        with contextlib.suppress(OSError):  # it has failed, and `receive` says how
            self._channel.send((list(folders), sys_path and list(sys_path)))
        self._channel.receive()
        self.lost = False

    def call(self, *request: object) -> Any:
        try:
            self._channel.send(request)
            return self._channel.receive()
        except (OSError, EOFError, self._channel.RemoteError):
            self.lost = True
            return None

    def start(self, variables: Mapping[str, str]) -> RemoteLink:
        return RemoteLink(self, self.call(None, "start", dict(variables)))

    def close(self) -> None:
        self.call(None, "close")


class RemoteLink:
    def __init__(self, host: RemoteHost, number: int) -> None:
        self._host = host
        self._number = number

    @property
    def lost(self) -> bool:
        return self._host.lost

    def write(self, data: bytes) -> None:
        self._host.call(self._number, "write", data)

    def read(self, seconds: float) -> bytes | int:
        data: bytes | int | None = self._host.call(self._number, "read", seconds)
        return LOST if data is None else data

    def adopt(self, pid: int) -> None:
        self._host.call(self._number, "adopt", pid)

    def interrupt(self) -> None:
        self._host.call(self._number, "interrupt")

    def is_deadlocked(self) -> bool:
        return bool(self._host.call(self._number, "is_deadlocked"))

    def ask_for_stacks(self) -> None:
        self._host.call(self._number, "ask_for_stacks")

    def kill(self) -> None:
        self._host.call(self._number, "kill")

    def take_log(self) -> str:
        log: str | None = self._host.call(self._number, "take_log")
        return "the connection to its gateway was lost" if log is None else log

    def close(self) -> None:
        self._host.call(self._number, "close")


def serve(channel: Any) -> None:
    folders, sys_path = channel.receive()
    folder = os.path.abspath(next(filter(os.path.isdir, folders), "."))
    host = LocalHost(folder, dict(os.environ), sys_path or [folder, *filter(None, sys.path)])
    links: list[LocalLink] = []
    try:
        channel.send(None)
        for number, method, *args in channel:
            if number is not None:
                channel.send(getattr(links[number], method)(*args))
            elif method == "start":
                links.append(host.start(*args))
                channel.send(len(links) - 1)
            else:
                break
    finally:
        host.close()
