"""Durations, dates and failures, however a tool spells them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache

from pytest_flakedetect.model import Failure
from pytest_flakedetect.redaction import MOST_WORTH_READING, redact_together

MAX_SECONDS = 1e9
MESSAGE_LIMIT = 2_000
TRACEBACK_LIMIT = 8_000
_EARLIEST = 365 * 86400  # tools write year 1 or 1970 for "unknown"
_LATEST = 1e10

_UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "min": 60.0}
_AMOUNT = re.compile(r"([\d.,]+(?:e[-+]?\d+)?)([a-z]*)")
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


@lru_cache(maxsize=256)
def moment_of(text: str) -> float | None:
    """Seconds since 1970, taking UTC where no zone is given. None for a placeholder.

    Raises ValueError for a date that cannot be read, or reads two ways.
    """
    from dateutil.parser import parse

    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text[:80].strip())  # dateutil would turn the sign round
    # What dateutil would have to guess comes out differently under opposite assumptions.
    guesses = ((2000, 1, False), (2004, 3, not text[:4].isdigit()))
    try:
        (moment, *others) = {
            parse(
                text,
                default=datetime(year, n, n, tzinfo=timezone.utc),
                dayfirst=flip,
                yearfirst=flip,
                tzinfos=_zone,
            ).timestamp()
            for year, n, flip in guesses
        }
    except ArithmeticError as error:
        raise ValueError("out of range") from error
    if others:
        raise ValueError("it could be read either way")
    return moment if _EARLIEST < moment < _LATEST else None


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:  # CST is Chicago's, Havana's and Beijing's
        raise ValueError(f"the zone {name} has no offset")
    return offset or 0


def failure_of(message: str, kind: str = "", trace: str = "") -> Failure:
    plain = (_COLOUR.sub("", _cut(each, MOST_WORTH_READING)) for each in (trace, message))
    trace, message = redact_together(*plain)
    trace, message = _cut(trace, TRACEBACK_LIMIT).strip(), message[:MESSAGE_LIMIT].strip()
    if message in ("", "Failed"):  # Go's converters say no more than that
        message = _first_words(trace) or message or kind or "failed"
    phases = (p for p in ("setup", "teardown") if message.startswith(f"failed on {p}"))
    location = ""
    if ending := _PYTEST_LOCATION.fullmatch(trace.rpartition("\n")[2].strip()[:300]):
        location, kind = ending[1], kind or ending[2]
    if not kind and (named := _EXCEPTION.match(message)):
        kind = named[0]
    return Failure(next(phases, "call"), kind[:200] or "Failed", location, message, trace)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n...\n{text[-limit // 2 :]}"


def _first_words(trace: str) -> str:
    lines = (line.strip() for line in trace.splitlines())
    told = (line for line in lines if line and not _GO_FRAME.match(line))
    return next(told, "")[:MESSAGE_LIMIT]
