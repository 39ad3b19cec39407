"""A pytest plugin for a copy of the project. It traces one test, or runs it with a bug planted.

The bug replaces the code of functions that are already imported, so each run can be a fork, and no
file changes. It reads its orders anew for each test, from the file that `ORDERS` names.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import _thread
import gc
import json
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, FunctionType
from typing import Any

import pytest

from pytest_flakedetect.paths import is_installed

ORDERS = "FLAKEDETECT_PLANTING"
# The names of a test's properties. The first is followed by a file.
LINES_OF, SECONDS = "flakedetect lines of ", "flakedetect seconds"

# Tests may replace any of these.
_orders_file, _open, _now = os.environ.get(ORDERS, os.devnull), open, time.monotonic


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    with _open(_orders_file, encoding="utf-8") as file:
        orders = json.loads(file.read() or "{}")
    if orders.get("test") != item.nodeid:
        return (yield)
    root = os.path.join(item.config.rootpath, "")
    lines: dict[str, set[int]] = {}
    if "text" in orders:
        _plant(os.path.normpath(root + orders["file"]), orders["text"])
    else:
        lines = _trace(root)
    running, began = _end_after(orders.get("seconds", -1)), _now()
    try:
        return (yield)
    finally:
        running.release()
        sys.settrace(None)
        item.user_properties.append((SECONDS, f"{_now() - began:.3f}"))
        for path, numbers in list(lines.items()):
            name = path[len(root) :].replace(os.sep, "/")
            item.user_properties.append((LINES_OF + name, ",".join(map(str, sorted(numbers)))))


def _trace(root: str) -> dict[str, set[int]]:
    lines: dict[str, set[int]] = defaultdict(set)

    def note_line(frame: FrameType, event: str, arg: object) -> Any:
        if event == "line":
            lines[frame.f_code.co_filename].add(frame.f_lineno)
        return note_line

    def enter(frame: FrameType, event: str, arg: object) -> Any:
        file = frame.f_code.co_filename
        return note_line if file.startswith(root) and not is_installed(file) else None

    threading.settrace(enter)
    sys.settrace(enter)
    return lines


def _within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _within(constant)


def _plant(path: str, text: str) -> None:
    module = compile(text, path, "exec", dont_inherit=True)
    changed = {(code.co_name, code.co_firstlineno): code for code in _within(module)}
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) is FunctionType and each.__code__.co_filename == path:
            old = each.__code__
            new = changed.get((old.co_name, old.co_firstlineno), old)
            if new.co_freevars == old.co_freevars and old.co_name != "<lambda>":
                each.__code__ = new
    load = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return module if loader.path == path else load(loader, name)

    # The test may be the first to import the file.
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _end_after(seconds: float) -> _thread.LockType:
    """A bug may make the test hang. Tests that count threads do not see this one."""
    running = _thread.allocate_lock()
    running.acquire()
    _thread.start_new_thread(lambda: running.acquire(timeout=seconds) or os._exit(1), ())
    return running
