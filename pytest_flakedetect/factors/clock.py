"""The wall clock: a date and time of day, or a moment that passes between two readings.

A value is an ISO moment, in local time unless it has an offset. With ",after=K" that moment
passes right after the test's K-th reading; with K of 0, between the imports and the test.
"""

from __future__ import annotations

import bisect
import calendar
import contextlib
import functools
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from types import FrameType
from typing import TYPE_CHECKING

from pytest_flakedetect.factors.base import (
    Contact,
    Factor,
    Needs,
    Refined,
    Target,
    Words,
    calls_to,
    named,
)
from pytest_flakedetect.factors.setting import Intervention, Setting, hookimpl
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.stand_ins import put_in_place_of

if TYPE_CHECKING:
    import pytest

CLOCK = "clock"
READINGS = frozenset({"now", "utcnow", "today"}) | named(
    "time", "time time_ns clock_gettime clock_gettime_ns gmtime localtime strftime ctime asctime"
)
# These learn the time from a clock that we cannot move.
_OTHER_CLOCKS = (
    frozenset({"os.stat", "pathlib.stat", "Connection.execute", "Cursor.execute"})
    | named("genericpath", "getatime getctime getmtime")
    | named("subprocess", "__init__ run call check_call check_output getoutput getstatusoutput")
    | named("subprocess", "communicate wait create_subprocess_exec create_subprocess_shell")
    | named("subprocess", "__enter__ __exit__ poll send_signal terminate kill")
)
MOST_READINGS = 8
DAY = timedelta(days=1)
_AFTER = ",after="
_RUN_BEGAN = datetime.now(timezone.utc)
_JITTER_SECONDS = 2  # by which the way from setting the clock to the test may differ
# No boundary of any size passes here, and it is as far from the real time as midnight is.
_MID_SECOND = timedelta(seconds=307.5)
_IMPORT_LEAD_NS, _READINGS_LEAD_NS, _MILLISECOND_NS = 120 * 10**9, 200 * 10**6, 10**6


def _parse(value: str) -> tuple[datetime, int | None]:
    moment, has_count, count = value.partition(_AFTER)
    return datetime.fromisoformat(moment), int(count) if has_count else None


def _text(moment: datetime, after: int | None = None) -> str:
    return moment.isoformat() + ("" if after is None else f"{_AFTER}{after}")


def _noon(moment: datetime) -> datetime:
    return moment.replace(hour=12, minute=0, second=0, microsecond=0)


def _days_after(moment: datetime) -> Iterator[datetime]:
    return (_noon(moment) + days * DAY for days in range(2, 3_000))


def _harmless_after(moment: datetime) -> datetime:
    return next(d for d in _days_after(moment) if d.weekday() == 2 and 10 <= d.day <= 24)


def reads_clock(contact: Contact) -> bool:
    return calls_to(contact.calls, READINGS) > 0


def reads_other_clock(contact: Contact) -> bool:
    return calls_to(contact.direct, _OTHER_CLOCKS) > 0


def fixed_edge(early: datetime, late: datetime, is_past: Callable[[str], bool]) -> datetime | None:
    """The moment between these two at which the outcome changes, if it stays where it is.

    A test that holds our clock against another has an edge too, at some distance from the real
    time. That edge moves on as we wait, and so never comes.
    """

    def is_past_after(seconds: int) -> bool:
        return is_past(_text(early + timedelta(seconds=seconds)))

    span = range(int((late - early).total_seconds()))
    edge = bisect.bisect(span, False, key=is_past_after)
    time.sleep(_JITTER_SECONDS + 2)
    return early + timedelta(seconds=edge) if is_past_after(edge + _JITTER_SECONDS) else None


def _may_be_stamped_by_us(moment: datetime) -> bool:
    """Whether it lies within this run, which dates things too, such as a migration's rows."""
    slack = timedelta(seconds=30)
    is_midnight = any(
        (each - slack).date() != (each + slack).date()
        for each in (moment.astimezone(), moment.astimezone(timezone.utc))
    )
    return _RUN_BEGAN - slack <= moment <= datetime.now(timezone.utc) and not is_midnight


class Clock(Factor):
    name = CLOCK
    watches = READINGS | _OTHER_CLOCKS
    words = Words(
        noun="clock setting",
        verb="reads the clock",
        advice="make the code right on every date, read the clock once, or give the test "
        "a fixed one",
    )

    @functools.cached_property
    def _now(self) -> datetime:
        return datetime(*time.localtime()[:6])  # noqa: DTZ001

    @functools.cached_property
    def _horizon(self) -> datetime:
        return _harmless_after(self._now + 365 * DAY)

    @functools.cached_property
    def _dates(self) -> list[str]:
        def coming(month: int, day: int) -> datetime:
            return next(d for d in _days_after(self._now) if (d.month, d.day) == (month, day))

        leap_day, july = coming(2, 29), coming(7, 10)
        before_leap_year = next(
            d
            for d in _days_after(self._now)
            if (d.month, d.day) == (3, 1) and calendar.isleap(d.year + 1)
        )
        dates = [coming(1, 31), leap_day, self._horizon, leap_day - DAY, before_leap_year]
        dates += [
            coming(12, 31).replace(hour=23, minute=30),
            coming(1, 1).replace(hour=0, minute=30),
        ]
        return list(map(_text, [*dates, coming(3, 31), july + (6 - july.weekday()) * DAY]))

    def _midnights(self, counts: range) -> list[str]:
        moments = [self._now.replace(hour=0, minute=0, second=0) + DAY]
        if time.localtime().tm_gmtoff:
            moments.append(moments[0].replace(tzinfo=timezone.utc))
        return [_text(moment, count) for count in counts for moment in moments]

    def unavailable(self) -> str | None:
        if importlib.util.find_spec("time_machine") is None:
            return "it needs the package time-machine, which runs only on CPython"
        return None

    def check(self, value: str) -> None:
        try:
            _parse(value)[0].timestamp()
        except (ValueError, OverflowError, OSError):
            raise ValueError("give a moment, such as 2028-02-29T12:00:00") from None

    def needs(self, value: str) -> Needs:
        return Needs(guard=True, own_imports=not _parse(value)[1])

    def setting(self, value: str, sites: Sites) -> Setting:
        return MovedClock(value, sites)

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        readings = calls_to(contact.calls, READINGS)
        if not readings:
            return ()
        if not target.has_passed:  # a date in the code may have passed already
            return [_text(_harmless_after(self._now + years * 365 * DAY)) for years in (0, -1, -5)]
        if not calls_to(contact.direct, READINGS):
            return self._dates[:3]
        ticks = self._midnights(range(0 if target.at_import else 1, min(readings, MOST_READINGS)))
        return [*ticks[:2], *self._dates, *ticks[2:]]

    def controls(self, value: str) -> Sequence[str]:
        moment, after = _parse(value)
        if after is not None:
            return [_text(moment + _MID_SECOND, after)]
        return [_text(_harmless_after(moment)), _text(self._now + 2 * DAY)]

    def neighbours(self, value: str) -> Sequence[str]:
        moment, after = _parse(value)
        if after is not None:
            return self._midnights(range(MOST_READINGS))
        return [*(_text(moment + days * DAY) for days in (-1, 1, 2, 7, 31, 366)), *self._dates]

    def here(self) -> str:
        return _text(self._now)

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined | None:
        # Not at the top: each process that runs tests imports this module, and needs no notes.
        from pytest_flakedetect.notes import EveryDay

        moment, after = _parse(value)
        if after is not None:
            second = _text(moment + timedelta(seconds=_MID_SECOND.seconds), after)
            return Refined(second if fails(second) else value)
        later = _harmless_after(moment)
        if moment < self._now.replace(tzinfo=moment.tzinfo) or not fails(_text(later)):
            daily = _noon(moment) != moment and fails(
                _text(datetime.combine(later, moment.timetz()))
            )
            return Refined(value, (EveryDay(),) if daily else ())
        # A test that holds our clock against another fails once the two are far enough apart.
        return None if reads_other_clock(contact) else self._first_day(later, fails)

    def _first_day(self, failing: datetime, fails: Callable[[str], bool]) -> Refined | None:
        from pytest_flakedetect.notes import FromThenOn

        # In UTC, where summer time does not change the length of a day.
        now, margin = self._now.astimezone(timezone.utc), timedelta(minutes=20)
        last = (min(failing.astimezone(), self._horizon.astimezone()) - now).days + 1
        days = bisect.bisect(
            range(last + 1), False, 3, key=lambda n: fails(_text(now + n * DAY + margin))
        )
        if days > last:
            return None
        early, late = now + days * DAY - margin, now + days * DAY + margin
        # An edge that lies whole days from the real time may be moving with it.
        if not fails(_text(early)):
            edge = fixed_edge(early, late, fails)
            if edge is None or _may_be_stamped_by_us(edge - days * DAY):
                return None
        late = late.astimezone().replace(tzinfo=None)
        noons = (_noon(late + n * DAY) for n in (-1, 0, 1))
        first = next((noon for noon in noons if fails(_text(noon))), late)
        lasting = fails(_text(self._horizon + 31 * DAY))
        return Refined(_text(first), (FromThenOn(),) if lasting else ())

    def describe(self, value: str) -> str:
        moment, after = _parse(value)
        if after is None:
            hour = "" if moment == _noon(moment) else f" at {moment:%H:%M}"
            verb = "will fail" if moment.date() > self._now.date() else "fails"
            return f"{verb} on {moment:%A} {moment.day} {moment:%B %Y}{hour}"
        between = "two readings of the clock" if after else "the import and the test"
        event = "a second ends" if moment.second else "midnight passes"
        return f"fails when {event} between {between}"


class MovedClock(Setting):
    """It runs at the real rate. A test that fakes the clock itself keeps its own."""

    def __init__(self, value: str, sites: Sites) -> None:
        import time_machine

        self._moment, self._after = _parse(value)
        self._sites, self._ticks = sites, time.monotonic_ns
        self._lines: dict[str, None] = {}
        self._readings: int | None = None  # so far in this test
        self._move(0 if self._after is None else -_IMPORT_LEAD_NS)
        with contextlib.suppress(RuntimeError):  # freezegun is active
            vars(time_machine.travel(0).start())["time_ns"] = self._read
            # time-machine leaves these two on the real clock.
            self._asctime, self._localtime = time.asctime, time.localtime
            put_in_place_of(time.asctime, self.asctime)
            put_in_place_of(time.ctime, self.ctime)

    def asctime(self, *moment: time.struct_time) -> str:
        return self._asctime(*moment or [self._localtime()])

    def ctime(self, seconds: float | None = None, /) -> str:
        return self._asctime(self._localtime(seconds))

    def _move(self, lead: int) -> None:
        self._instant = round(self._moment.timestamp() * 1_000) * _MILLISECOND_NS
        self._offset = self._instant + lead - self._ticks()

    def _read(self) -> int:
        frame: FrameType | None = sys._getframe().f_back
        if frame and frame.f_globals is globals():  # one of the two stand-ins above
            frame = frame.f_back
        line = self._sites.of(frame)
        if self._after is None and line:
            self._lines[line] = None
        elif self._after and self._readings is not None and self._readings <= self._after:
            if not self._readings:
                self._offset = self._instant - _READINGS_LEAD_NS - self._ticks()
            self._readings += line is not None
            if self._readings > self._after:
                self._offset = max(self._offset, self._instant + _MILLISECOND_NS - self._ticks())
                self._lines = dict.fromkeys(filter(None, [line]))
        return self._offset + self._ticks()

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._after is not None:
            self._move(-_READINGS_LEAD_NS if self._after else _MILLISECOND_NS)
            self._readings = 0

    def take(self) -> Intervention:
        lines, self._lines = self._lines, {}
        return Intervention(list(lines))


FACTOR = Clock()
