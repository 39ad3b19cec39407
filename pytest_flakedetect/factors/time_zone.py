"""The local time zone, as TZ sets it."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from datetime import datetime

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Target, Words, named
from pytest_flakedetect.factors.clock.readings import reads_clock
from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites

TIME_ZONE = "time-zone"
# Half an hour off with summer time in January, far to the west, far to the east, and none at all.
ZONES = ("Australia/Adelaide", "America/Los_Angeles", "Pacific/Kiritimati", "UTC")
# Around 09:00 UTC all of those share one date, and this one does not.
_FURTHEST_WEST = "Pacific/Pago_Pago"
# A test that never passes here may have been written for its author's zone.
_HOMES = (
    *("Europe/Berlin", "Europe/London", "Europe/Moscow", "Asia/Kolkata", "Asia/Shanghai"),
    *("Asia/Tokyo", "America/New_York", "America/Chicago", "America/Sao_Paulo"),
)
LOCAL = "local"  # this machine's, where it has no name


def _file(zone: str) -> str:
    return os.path.join(os.environ.get("TZDIR", "/usr/share/zoneinfo"), zone)


def _is_installed(zone: str) -> bool:
    return os.path.isfile(_file(zone))


def wall_time(zone: str) -> datetime:
    """What a clock shows there now. A zone that has no file can only be this machine's."""
    from zoneinfo import ZoneInfo

    if not _is_installed(zone):
        return datetime.now()  # noqa: DTZ005
    with open(_file(zone), "rb") as file:
        return datetime.now(ZoneInfo.from_file(file)).replace(tzinfo=None)


class TimeZone(Factor):
    name = TIME_ZONE
    watches = named("time", "localtime mktime strftime ctime asctime") | {
        "now",
        "today",
        "fromtimestamp",
        "timestamp",
        "astimezone",
    }
    words = Words(
        noun="time zone",
        verb="uses local time",
        advice="give each datetime its zone, as in datetime.now(timezone.utc)",
    )

    def unavailable(self) -> str | None:
        if not hasattr(time, "tzset"):
            return "this platform cannot change a process's time zone"
        return None if _is_installed(ZONES[0]) else "the system's tzdata package is not installed"

    def check(self, value: str) -> None:
        if value != self.here() and not _is_installed(value):
            raise ValueError(f"give a zone's name, such as {ZONES[0]}")

    def needs(self, value: str) -> Needs:
        return Needs(guard=True)

    def setting(self, value: str, sites: Sites) -> Setting:
        # Only once, so that a project which chooses its own zone at import keeps it.
        if value != LOCAL:
            os.environ["TZ"] = value
        getattr(time, "tzset", lambda: None)()
        return Setting()

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        zones = [*ZONES, _FURTHEST_WEST] if reads_clock(contact) else [*ZONES]
        zones += () if target.has_passed else _HOMES
        return [zone for zone in zones if zone != self.here().removeprefix("Etc/")]

    def controls(self, value: str) -> Sequence[str]:
        return [self.here()]

    def here(self) -> str:
        linked = os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
        return os.environ.get("TZ") or linked or LOCAL

    def describe(self, value: str) -> str:
        return f"fails in the time zone {value}"


FACTOR = TimeZone()
