"""The functions that read a clock."""

from __future__ import annotations

from pytest_flakedetect.factors.base import Contact, calls_to, named

WALL = frozenset({"now", "utcnow", "today"}) | named(
    "time", "time time_ns clock_gettime clock_gettime_ns gmtime localtime strftime ctime asctime"
)
MONOTONIC = named("time", "monotonic monotonic_ns")
STEADY = MONOTONIC | named("time", "perf_counter perf_counter_ns")
# These learn the time from a clock that we cannot move.
OTHER_CLOCKS = (
    frozenset({"os.stat", "pathlib.stat", "Connection.execute", "Cursor.execute"})
    | named("genericpath", "getatime getctime getmtime")
    | named("subprocess", "__init__ run call check_call check_output getoutput getstatusoutput")
    | named("subprocess", "communicate wait create_subprocess_exec create_subprocess_shell")
    | named("subprocess", "__enter__ __exit__ poll send_signal terminate kill")
)


def wall_readings(contact: Contact) -> int:
    """Those that the standard library or a dependency makes for the test count too."""
    return calls_to(contact.calls, WALL)


def reads_clock(contact: Contact) -> bool:
    return wall_readings(contact) > 0


def reads_clock_itself(contact: Contact) -> bool:
    return calls_to(contact.direct, WALL) > 0


def reads_other_clock(contact: Contact) -> bool:
    return calls_to(contact.direct, OTHER_CLOCKS) > 0
