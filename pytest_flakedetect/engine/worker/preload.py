"""Import the project's libraries, and none of its own code, before the first fork."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Collection

import pytest

from pytest_flakedetect.engine import messages


class _TooEarly(BaseException):
    """No ImportError or KeyError, which a library might take to mean that there is none."""


class _Fence:
    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> None:
        if name.partition(".")[0] in self._packages:
            raise _TooEarly


def preload(wanted: messages.Preload) -> bool:
    """Leaves out what needs the project's code or variables. False if that tore a package."""
    unset = {name for name, value in wanted.variables.items() if os.environ.get(name) != value}
    read, fence = type(os.environ).__getitem__, _Fence(wanted.fenced)

    def read_if_set(environ: os._Environ[str], name: str) -> str:
        if name in unset:
            raise _TooEarly
        return read(environ, name)

    failed: set[str] = set()
    sys.meta_path.insert(0, fence)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        patch.setattr(type(os.environ), "__getitem__", read_if_set)
        for name in wanted.modules:
            if name.rpartition(".")[0] not in failed:
                with contextlib.suppress(BaseException):
                    importlib.import_module(name)
            if name not in sys.modules:
                failed.add(name)
    sys.meta_path.remove(fence)
    return not any(name.rpartition(".")[0] in failed - sys.modules.keys() for name in sys.modules)
