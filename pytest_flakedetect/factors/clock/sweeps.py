"""Run a quick test on many days and hours in one process. The first that fails it is a lead."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Generator, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Target
from pytest_flakedetect.factors.clock.moved import MovedClock
from pytest_flakedetect.factors.clock.readings import reads_clock, reads_other_clock
from pytest_flakedetect.factors.clock.value import DAY, Value, next_midnight
from pytest_flakedetect.factors.repeating import error_of
from pytest_flakedetect.factors.setting import Intervention, Setting, hookimpl
from pytest_flakedetect.factors.sites import Sites

if TYPE_CHECKING:
    import pytest

LENGTHS = (512, 128, 32)  # few, since the tests of one length share a probe
SECONDS_AT_MOST = 1.0  # on the processor: it stops a test that is slow in C
_DAYS, _STRIDE = 365, 139  # which reaches every day, and spreads any first few over the year


def moments(first_day: datetime, count: int) -> list[datetime]:
    """32 have every hour, weekday and month, and 365 every day. They come in order of time."""

    def moment(number: int) -> datetime:
        turn, hour = divmod(number, 24)
        # The last minute of an hour, or its first. A replay has the rest of it for its imports.
        time_of_day = timedelta(hours=hour, minutes=59 * ((turn + hour) % 2), seconds=5)
        return first_day + number * _STRIDE % _DAYS * DAY + time_of_day

    return sorted(map(moment, range(count)))


class Sweeps(Factor):
    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        # Beside another clock, a sound test would pass just where our hour or day is the real one.
        if not reads_clock(contact) or reads_other_clock(contact) or not target.repeats:
            return ()
        length = next((each for each in LENGTHS if each <= target.repeats), LENGTHS[-1])
        return [str(Value(next_midnight() + DAY, sweep=length))]

    def needs(self, value: str) -> Needs:
        return Needs(guard=True, own_imports=False, seconds=0.05)

    def setting(self, value: str, sites: Sites) -> Setting:
        return Sweeping(Value.parse(value), sites)

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> None:
        """A sweep names the moment that failed the test. This one failed in some other way."""

    def describe(self, value: str) -> str:
        return "fails on some days or hours"


def _set_up_again(item: Any) -> None:
    """Make the test's own fixtures anew. pytest has no public way to do so."""
    state = item.session._setupstate
    with contextlib.suppress(Exception):  # tmp_path, for one, expects a report before its end
        state.teardown_exact(item.parent)
    item._initrequest()
    state.setup(item)


class Sweeping(MovedClock):
    """It sweeps as a part of the set-up. pytest then runs the test at the moment where that ended,
    so that a failure has the phase and the traceback that it will have in a replay."""

    def __init__(self, value: Value, sites: Sites) -> None:
        self._moments = moments(value.moment, value.sweep or 1)
        self._cpu_seconds = time.process_time
        self._failing: datetime | None = None
        super().__init__(self._moments[0], sites)

    @hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self.move_to(self._moments[0])
        yield
        # No real clock jumps between a fixture and its test.
        fixtures_read_it = bool(self.lines)

        def prepare(moment: datetime) -> None:
            self.move_to(moment)
            self.lines = {}
            if fixtures_read_it:
                _set_up_again(item)

        def fails_at(moment: datetime) -> bool:
            error = error_of(item, lambda: prepare(moment)) or error_of(item, item.runtest)
            return error is not None and type(error).__name__ not in ("Skipped", "SkipTest")

        limit = self._cpu_seconds() + SECONDS_AT_MOST
        in_time = (moment for moment in self._moments if self._cpu_seconds() < limit)
        self._failing = next(filter(fails_at, in_time), None)
        prepare(self._failing or self._moments[-1])

    def take(self) -> Intervention:
        failing, self._failing = self._failing, None
        return super().take()._replace(value=failing.isoformat() if failing else None)
