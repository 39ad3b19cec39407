"""Delays and schedules such as a busy machine gives.

Sleeps and clock readings are delayed blindly (`overruns`). For races, a `survey` first finds the
`points` at which a test's threads and tasks meet, and each probe then makes one `hold`.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence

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
from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.timing.overruns import READINGS, Overruns
from pytest_flakedetect.factors.timing.values import (
    HOLDS,
    OVERRUNS,
    SET_ORDERS,
    STEPS,
    SURVEYS,
    Delay,
    parse,
)

TIMING = "timing"
# A test's first sleeps use up the delay that is allowed, so further probes skip that many.
SPARED_SLEEPS, LATER_SLEEP = (2, 7, 12, 17), 60
MOST_LINES_MOVED = 4
_STARTED = ("start", "starter", "callback", "child")
SLEEPS = frozenset({"time.sleep", "tasks.sleep", ".sleep", "base_events.call_at"})
NEW_TASK = "base_events.create_task"
# These set something going that runs beside the test.
STARTS = frozenset(
    {"threading.start", "thread.submit", "subprocess.__init__", "process.start"}
    | named("base_events", "create_task call_at create_connection create_server")
)
# These may reach a thread that was there before the test.
SIGNALS = frozenset(
    named("threading", "wait set notify")
    | {"queue.put", "SimpleQueue.put", "socket.connect", "base_events.call_soon_threadsafe"}
)
# These put tasks or futures into a set.
GATHERS_IN_A_SET = frozenset(
    named("tasks", "wait as_completed all_tasks") | named("_base", "wait as_completed")
)


class Timing(Factor):
    name = TIMING
    is_chance = True
    watches = SLEEPS | READINGS | STARTS | SIGNALS | GATHERS_IN_A_SET
    words = Words(
        noun="delay",
        verb="",
        advice="wait for the event itself, guard shared state with a lock, or fake the clock",
    )

    def check(self, value: str) -> None:
        if not parse(value) and value not in SET_ORDERS:
            kinds, orders = ", ".join(OVERRUNS | HOLDS), " or ".join(SET_ORDERS)
            raise ValueError(f"give KIND:MILLISECONDS, where KIND is one of {kinds}; or {orders}")

    def needs(self, value: str) -> Needs:
        return Needs(own_imports=False, wait=0.2 if value.startswith(tuple(OVERRUNS)) else 0.0)

    def setting(self, value: str, sites: Sites) -> Setting:
        # Each process that runs tests imports this module, and few need the rest of the package.
        if value in SURVEYS:
            from pytest_flakedetect.factors.timing.survey import Survey

            return Survey(sites, others_lead=value == SURVEYS[1])
        if (delay := parse(value)) is None:
            from pytest_flakedetect.factors.timing.sets import SetOrder

            return SetOrder(newest_first=value == SET_ORDERS[1])
        if delay.kind in HOLDS:
            from pytest_flakedetect.factors.timing.hold import Hold

            return Hold(delay, sites)
        return Overruns(delay, sites)

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        """Only the blind ones. `search.probes.races` plans the holds."""
        sleeps = [count for name, count in contact.calls.items() if name in SLEEPS]
        delays = []
        # What only sleeps has no clock, thread or timer to be late for.
        if sleeps and (target.has_failed or contact.calls.keys() != {"time.sleep"}):
            later = [Delay("sleep", LATER_SLEEP, n) for n in SPARED_SLEEPS if n < min(sleeps)]
            delays = [Delay("sleep"), *later]
        if calls_to(contact.direct, READINGS) > 1:
            delays.insert(1, Delay("reading"))
        return list(map(str, delays)) if target.has_passed else []

    def controls(self, value: str) -> Sequence[str]:
        if delay := parse(value):
            control = delay._replace(ms=0)
            # Tracing or load alone may lose a tight race, and then only the second one passes.
            has_two_sides = delay.thread in ("test", "other") or delay.kind in _STARTED
            return [str(control), *[str(control._replace(is_favoured=True))] * has_two_sides]
        return [order for order in SET_ORDERS if order != value]

    def neighbours(self, value: str) -> Sequence[str]:
        """An edit moves lines, so these name none, or those nearby."""
        if (delay := parse(value)) is None:
            return SET_ORDERS
        others = [Delay(delay.kind), delay._replace(lines=())]
        if delay.kind in ("line", "middle"):
            shifts = range(-MOST_LINES_MOVED, MOST_LINES_MOVED + 1)
            places = [line.rpartition(":") for line in delay.lines]
            moved = ([f"{file}:{int(n) + shift}" for file, _, n in places] for shift in shifts)
            others = [Delay("start"), *(delay._replace(lines=lines) for lines in moved)]
        return list(dict.fromkeys(map(str, others)))

    def narrowed(self, value: str, lines: Sequence[str]) -> str | None:
        delay = parse(value)
        return str(delay._replace(lines=lines)) if delay and delay.kind in OVERRUNS else None

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined:
        # Not at the top: each process that runs tests imports this module, and needs no notes.
        from pytest_flakedetect.notes import Margin

        if contact.lines:
            value = self.narrowed(value, contact.lines) or value
        if (delay := parse(value)) is None:
            return Refined(value)
        tries = [str(delay._replace(ms=ms)) for ms in STEPS]
        least = bisect.bisect(tries, False, hi=len(tries) - 1, key=fails)
        # An overrun's replay stays well above the margin, so that it fails every time.
        ample = tries[min(max(least + 2, 4), len(tries) - 1)] if delay.kind in OVERRUNS else value
        return Refined(ample if ample == value or fails(ample) else value, (Margin(STEPS[least]),))

    def describe(self, value: str) -> str:
        if value in SET_ORDERS:
            return "fails if a set of tasks or futures iterates in another order"
        if (delay := parse(value)) is None:  # another release wrote it
            return f"fails under the delay {value}"
        lines = [*filter(None, [delay.library]), *delay.lines]
        place = f" at {' and '.join(lines)}" if lines else ""
        place += f", after the test's first {delay.spared}," if delay.spared else ""
        who = "the test" if delay.thread == "test" else "a thread"
        return "fails if " + (OVERRUNS | HOLDS)[delay.kind].format(
            place=place, ms=delay.ms, who=who
        )


FACTOR = Timing()
