"""Tell which code could reach outside its process without an audit event."""

from __future__ import annotations

import sys
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

from pytest_flakedetect.engine.guard.rules import Kind, Obstacle

LOADING = ("import", "ctypes.dlopen")  # audit events
# Compiled code that opens no file or connection by itself.
_SELF_CONTAINED = {
    *("_time_machine", "coverage", "hypothesis", "markupsafe", "yaml", "tomli", "numpy", "regex"),
    *("pydantic_core", "greenlet", "charset_normalizer", "wrapt", "orjson", "ujson", "msgpack"),
    *("multidict", "yarl", "frozenlist", "propcache", "rpds", "sqlalchemy"),
}
# These act unseen too, although they are standard or pure Python.
_UNAUDITED = ("_dbm", "_gdbm", "psycopg", "multiprocessing.popen_")


def obstacle_to_loading(event: str, args: tuple[Any, ...]) -> Obstacle | None:
    if event == "import":
        return obstacle_to_module(*args[:2])
    return Obstacle(Kind.UNSEEN, f"the library {args[0]}") if args[0] else None


def obstacle_to_module(name: str, file: object) -> Obstacle | None:
    package = name.partition(".")[0]
    is_compiled = type(file) is str and file.endswith(tuple(EXTENSION_SUFFIXES))
    is_known = package in sys.stdlib_module_names or package in _SELF_CONTAINED
    if name.startswith(_UNAUDITED) or (is_compiled and not is_known):
        return Obstacle(Kind.UNSEEN, f"the module {name}")
    return None
