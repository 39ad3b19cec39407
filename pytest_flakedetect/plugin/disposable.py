"""Read --flake-disposable: what the user lets experiments change."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path

import pytest

from pytest_flakedetect.engine.guard.rules import Disposable, address_name
from pytest_flakedetect.plugin.options import disposable_in_ini

_HOST_AND_PORT = re.compile(r"\[([^\]]+)\]:(\d+)|([^/\\:]+):(\d+)")
_ADVICE = "Give a path, HOST:PORT or all."


def disposable_of(config: pytest.Config) -> Disposable:
    """The flags add to the setting. A path starts where pytest began, or else at the rootdir."""
    flags = config.known_args_namespace.flake_disposable or ()
    given = [(text, config.invocation_params.dir) for text in flags]
    given += [(text, config.rootpath) for text in disposable_in_ini(config)]
    disposable = Disposable()
    for text, start in given:
        disposable = _with(disposable, text.strip(), start)
    return disposable


def _with(disposable: Disposable, text: str, start: Path) -> Disposable:
    if text.lower() == "all":
        return disposable._replace(everything=True)
    if not text:
        raise pytest.UsageError(f"--flake-disposable is empty. {_ADVICE}")
    if "://" in text:  # it is not repeated, since it may hold a password
        raise pytest.UsageError(f"--flake-disposable takes no URL. {_ADVICE}")
    if match := _HOST_AND_PORT.fullmatch(text):
        host, port = filter(None, match.groups())
        if not 0 < int(port) < 2**16:
            raise pytest.UsageError(f"--flake-disposable={text}: give a port from 1 to 65535.")
        return disposable._replace(addresses=[*disposable.addresses, *_addresses(host, int(port))])
    return disposable.with_paths(os.path.join(start, os.path.expanduser(text)))


def _addresses(host: str, port: int) -> list[str]:
    try:
        return [address_name(str(each[4][0]), port) for each in socket.getaddrinfo(host, port)]
    except (OSError, UnicodeError):  # a host that only CI knows cannot be reached from here either
        return []
