"""The server's socket, and the loop that serves it."""

from __future__ import annotations

import re
import socket

import uvicorn
from fastapi import FastAPI

from pytest_flakedetect.errors import InputError

_SECONDS_TO_FINISH = 8  # Docker kills a container 10 s after asking it to stop


def parse_address(address: str) -> tuple[str, int]:
    """As in Go, `:port` is every interface."""
    parts = re.fullmatch(r"(?:\[([^\]]+)\]|([^:/\s]*)):([0-9]{1,5})", address.strip())
    if not parts or int(parts[3]) >= 2**16:
        raise InputError(
            f"HTTP_ADDR or --addr is {address!r}. Write it as HOST:PORT, [IPV6]:PORT or :PORT."
        )
    return parts[1] or parts[2] or "0.0.0.0", int(parts[3])


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded
        raise InputError(
            f"Cannot listen on {host}:{port} ({error}). Choose another HTTP_ADDR or --addr."
        ) from error
    # Connections inherit this. Without it, each answer's body waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # it would show a key that someone put into a URL
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    uvicorn.Server(config).run([listener])
