"""The date and the hour, and a date in the code that will pass."""

from __future__ import annotations

import bisect
import calendar
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta, timezone

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Refined, Target
from pytest_flakedetect.factors.clock.moved import MovedClock
from pytest_flakedetect.factors.clock.readings import (
    reads_clock,
    reads_clock_itself,
    reads_other_clock,
)
from pytest_flakedetect.factors.clock.value import DAY, Value, today
from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites

_RUN_BEGAN = datetime.now(timezone.utc)
_JITTER_SECONDS = 2  # by which the way from setting the clock to the test may differ
_text = datetime.isoformat


def _noon(moment: datetime) -> datetime:
    return moment.replace(hour=12, minute=0, second=0, microsecond=0)


def _days_after(moment: datetime) -> Iterator[datetime]:
    return (_noon(moment) + days * DAY for days in range(2, 3_000))


def _harmless_after(moment: datetime) -> datetime:
    return next(d for d in _days_after(moment) if d.weekday() == 2 and 10 <= d.day <= 24)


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


def _unlike(moment: datetime) -> datetime:
    """A later one, in another month and at another hour, and on another day of the week."""
    return _harmless_after(moment + 120 * DAY) + timedelta(days=1, hours=3, minutes=20)


class Dates(Factor):
    @functools.cached_property
    def _horizon(self) -> datetime:
        return _harmless_after(today() + 365 * DAY)

    @functools.cached_property
    def _dates(self) -> list[str]:
        def coming(month: int, day: int) -> datetime:
            return next(d for d in _days_after(today()) if (d.month, d.day) == (month, day))

        leap_day, july = coming(2, 29), coming(7, 10)
        before_leap_year = next(
            d
            for d in _days_after(today())
            if (d.month, d.day) == (3, 1) and calendar.isleap(d.year + 1)
        )
        dates = [coming(1, 31), leap_day, self._horizon, leap_day - DAY, before_leap_year]
        dates += [
            coming(12, 31).replace(hour=23, minute=30),
            coming(1, 1).replace(hour=0, minute=30),
        ]
        return list(map(_text, [*dates, coming(3, 31), july + (6 - july.weekday()) * DAY]))

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        if not reads_clock(contact):
            return ()
        if not target.has_passed:  # a date in the code may have passed already
            return [_text(_harmless_after(today() + years * 365 * DAY)) for years in (0, -1, -5)]
        # A library's timestamp seldom decides a test, and a quick test gets a sweep anyway.
        return self._dates if reads_clock_itself(contact) else self._dates[:3]

    def needs(self, value: str) -> Needs:
        return Needs(guard=True)

    def setting(self, value: str, sites: Sites) -> Setting:
        return MovedClock(Value.parse(value).moment, sites)

    def controls(self, value: str) -> Sequence[str]:
        later = _harmless_after(Value.parse(value).moment)
        return [_text(later), _text(today() + 2 * DAY), _text(_unlike(later))]

    def neighbours(self, value: str) -> Sequence[str]:
        moment = Value.parse(value).moment
        return [*(_text(moment + days * DAY) for days in (-1, 1, 2, 7, 31, 366)), *self._dates]

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined | None:
        moment = Value.parse(value).moment
        later, is_past = _harmless_after(moment), moment < today().replace(tzinfo=moment.tzinfo)
        if not is_past and fails(_text(later)):
            # A test that holds our clock against another fails once the two are far enough apart.
            if reads_other_clock(contact):
                return None
            if fails(_text(_unlike(later))):
                return self._first_day(later, fails)
        if not is_past and moment != _noon(moment) and fails(_text(_noon(moment))):
            moment = _noon(moment)  # the hour does not matter
        return self._recurring(moment, fails)

    def _recurring(self, moment: datetime, fails: Callable[[str], bool]) -> Refined:
        # Not at the top: each process that runs tests imports this module, and needs no notes.
        from pytest_flakedetect.notes import EveryDay, EveryWeek

        def fails_after(days: int) -> bool:
            return fails(_text(moment + days * DAY))

        # Each pair lies in two other months, and the first on other days of the week.
        if all(map(fails_after, (45, 132))):
            return Refined(_text(moment), (EveryDay(),) if moment != _noon(moment) else ())
        return Refined(_text(moment), (EveryWeek(),) if all(map(fails_after, (49, 133))) else ())

    def _first_day(self, failing: datetime, fails: Callable[[str], bool]) -> Refined | None:
        from pytest_flakedetect.notes import FromThenOn

        # In UTC, where summer time does not change the length of a day.
        now, margin = today().astimezone(timezone.utc), timedelta(minutes=20)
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
        moment = Value.parse(value).moment
        hour = "" if moment == _noon(moment) else f" at {moment:%H:%M}"
        verb = "will fail" if moment.date() > today().date() else "fails"
        return f"{verb} on {moment:%A} {moment.day} {moment:%B %Y}{hour}"
