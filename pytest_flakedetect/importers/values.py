"""Durations, dates and failures, however a tool spells them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from pytest_flakedetect.model import Failure

MAX_SECONDS = 1e9
MESSAGE_LIMIT = 2_000
TRACEBACK_LIMIT = 8_000
_EARLIEST = 365 * 86400  # tools write year 1 or 1970 for "unknown"
_LATEST = 1e10

_UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "min": 60.0}
_AMOUNT = re.compile(r"([\d.,]+(?:e[-+]?\d+)?)([a-z]*)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    r"(?<!\d)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*([ap]m)?"
    r"\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d):?(\d\d)?)?"
)
# pytest spells the escape character "#x1B".
_COLOUR = re.compile(r"(?:\x1b|#x1B)\[[0-9;]*m")
_GO_FRAME = re.compile(r"(===|---)\s")
_EXCEPTION = re.compile(r"[\w.$]+(?:Error|Exception)\b")
# Go writes a message in the same shape: "a_test.go:3: wrong".
_PYTEST_LOCATION = re.compile(r"(\S+(?<!\.go):\d+): (\w+)")


def seconds_of(text: str | None) -> float:
    """0 where there is no usable duration: an outcome is worth keeping without one."""
    text = re.sub(r"[\s'\u2019_]", "", (text or "")[:64].lower()).removeprefix("+")
    seconds = 0.0
    with suppress(ValueError, KeyError):
        if ":" in text:
            for part in text.split(":"):
                seconds = seconds * 60 + _number(part)
        elif found := _AMOUNT.fullmatch(text):
            seconds = _number(found[1]) * _UNITS[found[2]]
    return seconds if 0 <= seconds < MAX_SECONDS else 0.0


def _number(text: str) -> float:
    """The last separator is the decimal one, unless it repeats: 1,234.5, 1.234,5 and 0,25."""
    last = max(",.", key=text.rfind)
    text = text.replace("," if last == "." else ".", "")
    return float(text.replace(last, "." if text.count(last) == 1 else ""))


def moment_of(text: str) -> float | None:
    """Seconds since 1970, taking UTC where no zone is given. None for a placeholder.

    Raises ValueError for a date that cannot be read, or reads two ways.
    """
    text = text[:80].strip().lower()
    if re.fullmatch(r"\d{9,13}(\.\d+)?|0", text):
        moment = float(text) / (1000 if float(text) > _LATEST else 1)
    else:
        text = re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3", text)
        text = re.sub(r"t(\d\d)(\d\d)(\d\d)", r" \1:\2:\3", text)
        clock = _CLOCK.search(text)
        day = _day(text.replace(clock[0], " ") if clock else text)
        moment = day.timestamp() + (_time_of_day(clock).total_seconds() if clock else 0)
    return moment if _EARLIEST < moment < _LATEST else None


def _day(text: str) -> datetime:
    parts = re.findall(r"\d+", text)
    named = [number for number, name in enumerate(_MONTHS, 1) if name in text]
    if named:
        day, year = map(int, sorted(parts, key=len))
        month = named[0]
    elif parts and len(parts[0]) == 4:
        year, month, day = map(int, parts)
    else:
        day, month, year = map(int, parts)
        if month > 12:
            day, month = month, day
        elif day <= 12 and day != month and "." not in text:
            raise ValueError("day and month could be either way round")
    if max(year, month, day) > 9999 or max(map(len, parts)) < 4:
        raise ValueError("no year of four digits")
    return datetime(year, month, day, tzinfo=timezone.utc)


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hour, minute, second, fraction, half, sign, zone_hours, zone_minutes = clock.groups("")
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    local = timedelta(hours=hours, minutes=int(minute), seconds=float(f"{second}.{fraction}0"))
    zone = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
    return local + zone if sign == "-" else local - zone


def failure_of(message: str, kind: str = "", trace: str = "") -> Failure:
    if len(trace) > TRACEBACK_LIMIT:
        trace = f"{trace[: TRACEBACK_LIMIT // 2]}\n...\n{trace[-TRACEBACK_LIMIT // 2 :]}"
    trace = _COLOUR.sub("", trace).strip()
    message = _COLOUR.sub("", message[:MESSAGE_LIMIT]).strip()
    if message in ("", "Failed"):  # Go's converters say no more than that
        message = _first_words(trace) or message or kind or "failed"
    phases = (p for p in ("setup", "teardown") if message.startswith(f"failed on {p}"))
    location = ""
    if ending := _PYTEST_LOCATION.fullmatch(trace.rpartition("\n")[2].strip()[:300]):
        location, kind = ending[1], kind or ending[2]
    if not kind and (named := _EXCEPTION.match(message)):
        kind = named[0]
    return Failure(next(phases, "call"), kind[:200] or "Failed", location, message, trace)


def _first_words(trace: str) -> str:
    lines = (line.strip() for line in trace.splitlines())
    told = (line for line in lines if line and not _GO_FRAME.match(line))
    return next(told, "")[:MESSAGE_LIMIT]
