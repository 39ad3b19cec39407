"""The gate: judge markers against today's date and the project's settings."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timezone

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine.marker import Marker, parse_date
from pytest_flakedetect.settings import from_ini
from pytest_flakedetect.text import count

WARNING_DAYS = 3


def today() -> date:
    """The date in UTC, unless FLAKEDETECT_TODAY gives another."""
    text = os.environ.get("FLAKEDETECT_TODAY", "").strip()
    if not text:
        return datetime.now(timezone.utc).date()
    try:
        return parse_date(text)
    except ValueError:
        raise InputError(
            f"FLAKEDETECT_TODAY={text!r} is not a date. Write it as YYYY-MM-DD, or unset it."
        ) from None


@dataclass(frozen=True)
class Policy:
    today: date
    max_days: int = 14  # 0 sets no limit
    require: frozenset[str] = frozenset()
    warn_only: bool = False  # --flake-expired=warn

    @classmethod
    def from_settings(cls, day: date, ini: Mapping[str, object]) -> Policy:
        """For a reader that has the ini values, and starts no pytest."""
        limits = (from_ini(f"flake_quarantine_{name}", ini) for name in ("max_days", "require"))
        most, required = limits
        return cls(day, most, required, from_ini("flake_expired", ini) == "warn")


class Status(enum.Enum):
    ACTIVE = "active"
    EXPIRING = "expiring"
    EXPIRED = "expired"
    TOO_FAR = "too-far"
    INVALID = "invalid"
    UNKNOWN = "unknown"  # the date is computed, and no collection gave its value


@dataclass(frozen=True)
class Assessment:
    marker: Marker
    status: Status
    message: str
    days_left: int | None  # 0 on the last day, negative when overdue
    fails: bool

    @property
    def in_force(self) -> bool:
        return not self.fails and self.marker.until is not None


def assess(marker: Marker, policy: Policy) -> Assessment:
    left = None if marker.until is None else (marker.until - policy.today).days
    status, message = _judge_date(marker, left, policy)
    wrong = status in (Status.EXPIRED, Status.TOO_FAR, Status.INVALID)
    # `warn` softens the date checks only.
    if mistake := marker.error or _missing_fields(marker, policy):
        if wrong:
            return Assessment(marker, status, f"{message}. It also {mistake}", left, fails=True)
        return Assessment(marker, Status.INVALID, mistake, left, fails=True)
    return Assessment(marker, status, message, left, fails=wrong and not policy.warn_only)


def assess_all(markers: Iterable[Marker], policy: Policy) -> list[Assessment]:
    """Soonest first, after those with no date."""
    ordered = sorted(markers, key=lambda m: (m.until or date.min, m.path, m.line, m.tests))
    return [assess(marker, policy) for marker in ordered]


def _judge_date(marker: Marker, left: int | None, policy: Policy) -> tuple[Status, str]:
    if marker.date_error:
        return Status.INVALID, marker.date_error
    if left is None:
        return Status.UNKNOWN, "has a computed date, which reading the source cannot check"
    if left < 0:
        return Status.EXPIRED, f"ended on {marker.until}, {count(-left, 'day')} overdue"
    if 0 < policy.max_days < left:
        return Status.TOO_FAR, (
            f"ends on {marker.until}, {left} days ahead, but flake_quarantine_max_days is "
            f"{policy.max_days}. Choose an earlier date"
        )
    when = f"in {count(left, 'day')}" if left else "today"
    status = Status.EXPIRING if left < WARNING_DAYS else Status.ACTIVE
    return status, f"expires {when}: its last day is {marker.until} (UTC)"


def _missing_fields(marker: Marker, policy: Policy) -> str | None:
    missing = [
        f"{name}="
        for name in sorted(policy.require)
        if name not in marker.computed and not (getattr(marker, name) or "").strip()
    ]
    if not missing:
        return None
    return f"lacks {' and '.join(missing)}, which flake_quarantine_require asks for"
