"""How the clock's values are written."""

from __future__ import annotations

import functools
import time
from datetime import datetime, timedelta
from typing import Any, NamedTuple

FILE_TICK = "file-tick="  # and milliseconds; the only value that has no moment
DAY = timedelta(days=1)


class Value(NamedTuple):
    """An ISO moment, in local time unless it has an offset, and any ",name=number"."""

    moment: datetime
    # The moment passes right after the test's K-th reading; with 0, between import and test.
    after: int | None = None
    stall: int | None = None  # instead, the clocks jump by so many milliseconds there
    sleep: int | None = None  # instead, the reader really waits so long there
    stalls: int | None = None  # the clocks jump by a second after each of so many readings
    tick: float | None = None  # readings that come within so many milliseconds are equal
    sweep: int | None = None  # the test runs at so many days and hours from the moment on

    @classmethod
    def parse(cls, text: str) -> Value:
        try:
            moment, *rest = text.split(",")
            named = dict(each.split("=") for each in rest)
            numbers: Any = {k: float(v) if k == "tick" else int(v) for k, v in named.items()}
            value = cls(datetime.fromisoformat(moment), **numbers)
            value.moment.timestamp()
            if all(0 <= number < 10**6 for number in numbers.values()):
                return value
        except (ValueError, TypeError, OverflowError, OSError):
            pass
        raise ValueError("give a moment, such as 2028-02-29T12:00:00")

    def __str__(self) -> str:
        named = zip(self._fields[1:], self[1:], strict=True)
        return self.moment.isoformat() + "".join(f",{k}={v:g}" for k, v in named if v is not None)


@functools.cache
def today() -> datetime:
    """The local time when it was first asked, so that one run plans with one date."""
    return datetime(*time.localtime()[:6])  # noqa: DTZ001


def next_midnight() -> datetime:
    return today().replace(hour=0, minute=0, second=0) + DAY


def plain_second() -> datetime:
    """No minute ends near it. It is minutes from the real time at least, so a test that holds our
    clock against another fails in the control too."""
    return next_midnight() + timedelta(seconds=307)
