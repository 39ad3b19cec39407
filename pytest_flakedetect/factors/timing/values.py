"""How a delay is written, and its bounds.

A value is KIND:MILLISECONDS and then, each optional and in this order:

    +N              spare the test's first N chances
    #N              only the Nth time that the place is reached
    /test, /other   only in the test's own thread, or only in the others
    /early          only in the others, which the test otherwise lets run whenever they can
    !               for a control: the side that would be held gets a head start instead
    ~file:line      at this line of an installed library
    @file:line      at this line of the project's; it may be repeated
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from pytest_flakedetect.factors.sites import at

# In milliseconds. Any timeout fails under a long enough pause, so stay with what really happens.
STEPS = (1, 2, 5, 10, 20, 40, 60, 100, 150)
LONGEST = STEPS[-1]
MOST_AT_A_LINE, MOST_IN_A_TEST = 300, 450

# These last their whole time, and need no second thread.
OVERRUNS = {
    "sleep": "a sleep{place} runs {ms} ms over",
    "reading": "the clock reading{place} comes {ms} ms late",
}
# These end as soon as the other threads have gone as far as they can.
HOLDS = {
    "start": "a thread or job started{place} is late",
    "starter": "whoever starts a thread or job{place} is held up before that call returns",
    "line": "{who} is held up{place}",
    "middle": "{who} is held up inside the line{place}",
    "callback": "a future's callback added{place} runs late",
    "child": "a child process started{place} comes up late",
    "timer": "the event loop stalls after a timer is set{place}",
    "step": "the event loop stalls{place}, which asyncio's debug mode logs",
    "wake": "the event loop wakes late, while other threads go on",
    "input": "input from a socket or a child reaches the event loop late{place}",
}
# The two values that are no delay, and those that only look for places to hold.
SET_ORDERS = ("sets:oldest-first", "sets:newest-first")
SURVEYS = ("survey", "survey/early")

_VALUE = re.compile(
    r"(\w+):(\d{1,6})(?:\+(\d+))?(?:#(\d+))?(?:/(test|other|early))?(!?)(?:~(.+:\d+))?"
)


class Delay(NamedTuple):
    kind: str
    ms: int = LONGEST
    spared: int = 0
    visit: int = 0  # 0 for each
    thread: str = ""
    library: str = ""
    lines: Sequence[str] = ()
    is_favoured: bool = False

    @property
    def holds_the_test(self) -> bool:
        return self.thread == "test" or self.kind == "starter"

    def __str__(self) -> str:
        marked = zip("+#/", (self.spared, self.visit, self.thread), strict=True)
        options = "".join(f"{mark}{part}" for mark, part in marked if part)
        options += "!" * self.is_favoured + (self.library and f"~{self.library}")
        return at(f"{self.kind}:{self.ms}{options}", self.lines)


def lets_others_lead(value: str) -> bool:
    """Then the hold is all that makes a thread late, so a race that is often lost anyway is not."""
    delay = parse(value)
    return delay is not None and delay.thread == "early"


def parse(value: str) -> Delay | None:
    head, *lines = value.split("@")
    match = _VALUE.fullmatch(head)
    if match is None or match[1] not in OVERRUNS | HOLDS:
        return None
    kind, ms, spared, visit, thread, lag, library = match.groups("")
    numbers = int(ms), int(spared or 0), int(visit or 0)
    return Delay(kind, *numbers, thread, library, tuple(lines), bool(lag))
