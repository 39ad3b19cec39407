"""JSON lines to and from the user's pytest process, out of reach of what tests patch."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from pytest_flakedetect.engine.messages import Message, as_list, from_list


class Channel:
    """Takes over the standard streams: tests read nothing, and what they print goes to the log."""

    def __init__(self) -> None:
        self._commands, self._events, self.log = os.dup(0), os.dup(1), os.dup(2)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)
        # Held here because mocks, pyfakefs and freezegun replace module attributes.
        self._read, self._write, self._getpid, self.exit = os.read, os.write, os.getpid, os._exit
        self._encode, self._decode = json.JSONEncoder().encode, json.JSONDecoder().decode
        self._flushes = (sys.stdout.flush, sys.stderr.flush)
        self._incoming = b""
        self._outgoing = "\n"
        self._owner = os.getpid()
        self._abandoned = False

    @property
    def descriptors(self) -> tuple[int, int, int]:
        return self._commands, self._events, self.log

    def claim(self) -> None:
        self._owner = self._getpid()

    def queue(self, message: Message) -> None:
        self._outgoing += self._encode(as_list(message)) + "\n"

    def queue_line(self, line: str) -> None:
        self._outgoing += line

    def send(self, message: Message) -> None:
        self.queue(message)
        self.flush()

    def send_at_once(self, message: Message) -> None:
        """A short message, ahead of the queue and from any thread."""
        self._write(self._events, f"\n{self._encode(as_list(message))}\n".encode())

    def flush(self) -> None:
        if self._getpid() != self._owner:  # a test's own fork has fallen back into our loop
            self.exit(0)
        data, self._outgoing = self._outgoing.encode(), ""
        try:
            while data:
                data = data[self._write(self._events, data) :]
        except OSError:
            self._abandon()

    def _abandon(self) -> None:
        """Nobody is listening any more. End as after Ctrl-C, so that fixtures tear down."""
        if not self._abandoned:
            self._abandoned = True
            raise KeyboardInterrupt

    def _receive(self) -> Message:
        chunks = [self._incoming]
        while b"\n" not in chunks[-1]:
            chunks.append(self._read(self._commands, 1 << 16))
            if not chunks[-1]:
                self._abandon()
                self.exit(1)
        line, _, self._incoming = b"".join(chunks).partition(b"\n")
        return from_list(self._decode(line.decode()))

    def expect(self, *kinds: type) -> Any:
        while not isinstance(message := self._receive(), kinds):
            pass
        return message

    def flush_output(self) -> None:
        for flush in self._flushes:
            try:
                flush()
            except (OSError, ValueError):  # a test closed the stream
                continue
