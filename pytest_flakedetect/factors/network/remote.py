"""Tell a remote host from a server that belongs to the tests or to their machine."""

from __future__ import annotations

import ipaddress
import os
import socket
from collections.abc import Iterable
from types import FrameType

from pytest_flakedetect.factors.sites import is_machinery

# Services that are set up for the tests have such names, or one without a dot, such as "db".
_NEARBY = (".localhost", ".localdomain", ".local", ".internal", ".invalid")


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_remote(host: object) -> bool:
    if not isinstance(host, str):
        return False
    if address := _as_address(host):
        return address.is_global
    name = host.lower().rstrip(".")
    return "." in name and not name.endswith(_NEARBY) and name != socket.gethostname().lower()


def remote_host(
    address: tuple[str, int], frame: FrameType | None, own_ports: Iterable[int]
) -> str | None:
    """The host that this frame is connecting to, by the name that its callers asked for."""
    host, port = address[:2]
    ip = _as_address(host)
    if ip and not ip.is_global and (port in own_ports or (ip.is_loopback and _has_children())):
        return None  # the tests have led a remote name to a server that they started
    while frame is not None and not is_machinery(frame.f_code.co_filename):
        if "connect" in frame.f_code.co_name and is_remote(asked := frame.f_locals.get("host")):
            return str(asked)
        frame = frame.f_back
    return host if is_remote(host) else None


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # not every system has the function
        return False
    return True
