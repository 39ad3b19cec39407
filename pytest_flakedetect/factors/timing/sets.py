"""Fix the order in which a set of tasks or futures iterates, which follows their addresses."""

from __future__ import annotations

import asyncio
import concurrent.futures
import itertools
from typing import Any

from pytest_flakedetect.factors.setting import Setting, hookimpl

_LARGEST_HASH = 2**20 - 1


class SetOrder(Setting):
    """The two orders mirror each other, in a set of any size."""

    def __init__(self, newest_first: bool) -> None:
        self._numbers = itertools.count()

        def by_age(future: Any) -> int:
            if not hasattr(future, "_flakedetect_number"):
                future._flakedetect_number = next(self._numbers)
            number: int = future._flakedetect_number
            return _LARGEST_HASH - number if newest_first else number

        # The built-in class cannot be changed, but loops look this name up for each new task.
        vars(asyncio.tasks)["Task"] = type("Task", (asyncio.Task,), {"__hash__": by_age})
        concurrent.futures.Future.__hash__ = by_age  # type: ignore[method-assign, assignment]

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._numbers = itertools.count()
