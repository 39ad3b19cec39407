"""Run a test undisturbed, and list the holds that are worth a probe, the likeliest first."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Hashable, Iterator
from types import CodeType, FrameType
from typing import Any

from pytest_flakedetect.factors.setting import Intervention, Suggestion
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.timing.lines import Point, Step, steps_are_timed
from pytest_flakedetect.factors.timing.points import Points
from pytest_flakedetect.factors.timing.threads import GENEROUS
from pytest_flakedetect.factors.timing.touches import CHANNEL, line_at
from pytest_flakedetect.factors.timing.values import LONGEST, Delay

MOST_STEPS = 2_000  # after which libraries are no longer followed
MOST_HOLDS = 400
_LONGEST_TIMER = 0.5  # seconds; a stall is too short to matter to a longer one
_MOST_WAKES = 12
_QUICK_HOLD = 0.004


class Rank(enum.IntEnum):
    START = 0
    WINDOW = 1  # between two uses of something that the test's own file shares with this thread
    SHARED = 2  # only one of those two holds
    AGAIN = 3  # what else the project's lines share, or a later visit
    CALL = 4  # what a library shares, or a call, which may share something that we cannot see


class Survey(Points):
    def __init__(self, sites: Sites, others_lead: bool) -> None:
        """Where other threads run first, they may take branches that they otherwise do not."""
        self._others_lead = others_lead
        super().__init__(sites)
        self._standard["threading.py", "wait"] = self._on_wait
        self._standard["threading.py", "join"] = self._on_wait

    def begin_test(self) -> None:
        super().begin_test()
        self._reached: dict[Point, list[int]] = defaultdict(list)
        self._new_timers: list[tuple[Point, int, Any, Any]] = []
        self._last_wake, self._busy_wakes = 0, set[int]()
        self._timed_step: Delay | None = None
        self._waits_briefly = False  # so a hold has to last, to see that wait end

    def follows(self, code: CodeType, is_own: bool) -> bool:
        return (is_own or len(self.steps) < MOST_STEPS) and super().follows(code, is_own)

    def _on_wait(self, frame: FrameType) -> None:
        timeout = frame.f_locals.get("timeout")
        self._waits_briefly |= isinstance(timeout, int | float) and timeout <= GENEROUS

    def reach(self, point: Point, visit: int, subject: Any) -> None:
        if self._others_lead and point.thread == "test":
            self.let_others_lead()
        # A timer matters only if something else happens while it runs.
        timers, self._new_timers = self._new_timers, []
        for timer_point, timer_visit, timer, loop in timers:
            if not timer.cancelled() and timer.when() > loop.time():
                self._reached[timer_point].append(timer_visit)
        if point.kind == "timer":
            timer, loop = subject
            left = timer.when() - loop.time()
            self._waits_briefly |= left <= GENEROUS
            self._new_timers += [(point, visit, timer, loop)] if left <= _LONGEST_TIMER else []
        elif point.kind == "wake":
            self._last_wake = visit
        elif point.kind == "line" and point.line and not self._timed_step and steps_are_timed():
            self._timed_step = _delay(point._replace(kind="step"), visit)
        if point.thread == "other" or point.kind == "start":
            # Only a wait of the loop's around which another thread ran can change the order.
            self._busy_wakes.update((self._last_wake, self._last_wake + 1))
        if point.kind not in ("line", "timer", "wake"):
            self._reached[point].append(visit)

    def end_test(self) -> None:
        self.threads.give_way()

    def take(self) -> Intervention:
        is_slow = self._waits_briefly or self.has_children or any(s.line.sleeps for s in self.steps)
        best: dict[Delay, Rank] = {}
        for rank, delay in sorted(
            (*self._events(), *self._shared_lines()), key=lambda pair: pair[0]
        ):
            if not self._others_lead:
                best.setdefault(delay, rank)
            elif delay.thread == "other" and rank <= Rank.SHARED:
                best.setdefault(delay._replace(thread="early"), rank)
        suggestions = [
            Suggestion(
                rank,
                str(delay),
                LONGEST / 1_000 if is_slow or delay.kind in ("input", "step") else _QUICK_HOLD,
            )
            for delay, rank in best.items()
        ]
        return Intervention(suggestions=suggestions[:MOST_HOLDS])

    def _events(self) -> Iterator[tuple[Rank, Delay]]:
        if self._timed_step:
            yield Rank.CALL, self._timed_step
        wakes = sorted(visit for visit in self._busy_wakes if 0 < visit <= self._last_wake)
        for place, visit in enumerate(wakes[:_MOST_WAKES]):
            yield Rank.SHARED if place < 2 else Rank.AGAIN, Delay("wake", visit=visit)
        for point, reached in list(self._reached.items()):
            visits = sorted(reached)
            if point.kind in ("timer", "input"):
                yield from ((Rank.WINDOW, _delay(point, visit)) for visit in visits[:2])
                yield from ((Rank.AGAIN, _delay(point, n)) for n in (*visits[2:6], visits[-1]))
                continue
            if point.kind == "starter":
                yield Rank.WINDOW if self._stores(point.line) else Rank.AGAIN, _delay(point, 0)
                continue
            yield Rank.START, _delay(point, 0)
            if visits[1:]:
                first = Rank.WINDOW if point.kind == "callback" else Rank.START
                yield first, _delay(point, visits[0])
                yield from ((Rank.AGAIN, _delay(point, n)) for n in _later(visits))

    def _stores(self, line: str) -> bool:
        """Whether it puts its result where another thread may look."""
        uses = line_at(self.sites.path(line), int(line.rpartition(":")[2])).uses
        return any(how == "assign item" or (how == "assign" and names[1:]) for names, how in uses)

    def _shared_lines(self) -> Iterator[tuple[Rank, Delay]]:
        steps = list(self.steps)
        file = self.test_code.co_filename if self.test_code else ""
        tests_file = self.sites.name(file, 0).removesuffix("0")
        sharing = _Sharing(steps, tests_file, has_a_child=self.last_child is not None)
        last_shared: dict[Hashable, set[Hashable]] = {}  # by actor
        visits: dict[Point, list[int]] = defaultdict(list)
        ranks: dict[Point, Rank] = {}
        for step in steps:
            shared = sharing.keys_of(step)
            before, last_shared[step.actor] = last_shared.get(step.actor, set()), shared
            if not shared and not step.line.calls:
                last_shared[step.actor] = before
            if step.is_alone or (rank := _rank(step, shared, before, sharing)) is None:
                continue
            if rank < ranks.get(step.point, len(Rank)):
                ranks[step.point] = rank
                yield rank, _delay(step.point, step.visit)
            calls = step.line.calls or any(each.is_property for each in step.touches.values())
            if step.line.middle and shared and calls:  # the GIL never changes hands in `n += 1`
                yield min(rank, Rank.SHARED), _delay(step.point._replace(kind="middle"), 1)
            visits[step.point].append(step.visit)
        for point, rank in ranks.items():
            if rank is Rank.CALL or (point.library and rank is Rank.AGAIN):
                continue
            if point.thread == "other":
                # The test may usually have gone past the harm before this thread gets here.
                early = point._replace(thread="early")
                for visit in dict.fromkeys((self.visits[point], visits[point][0])):
                    yield Rank(rank + 1), _delay(early, visit)
            if self.visits[point] > 1:
                later = _later(sorted({*visits[point], self.visits[point]}))
                yield from (
                    (max(Rank(rank + 1), Rank.AGAIN), _delay(point, n)) for n in (*later, 0)
                )


class _Sharing:
    """What threads touch once there are several."""

    def __init__(self, steps: list[Step], tests_file: str, has_a_child: bool) -> None:
        self._in_the_tests_file: set[Hashable] = set()
        self._users: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._writers: dict[Hashable, set[Hashable]] = defaultdict(set)
        for users in (self._users, self._writers) if has_a_child else ():
            users[CHANNEL].add("a child process")
        first = next((place for place, step in enumerate(steps) if not step.is_alone), len(steps))
        for step in steps[first:]:
            for key, touch in step.touches.items():
                self._users[key].add(_thread(step))
                self._writers[key].update([_thread(step)] if touch.writes else ())
                if step.point.line.startswith(tests_file):
                    self._in_the_tests_file.add(key)

    def keys_of(self, step: Step) -> set[Hashable]:
        return {
            key
            for key, touch in step.touches.items()
            if (self._users if touch.writes else self._writers)[key] - {_thread(step)}
        }

    def concerns_the_test(self, keys: set[Hashable]) -> bool:
        return not self._in_the_tests_file.isdisjoint(keys)


def _thread(step: Any) -> Hashable:
    """Tasks of one thread cannot overtake each other between two lines."""
    token: Hashable = step.actor[0]
    return token


def _rank(
    step: Step, shared: set[Hashable], before: set[Hashable], sharing: _Sharing
) -> Rank | None:
    if not shared:
        return Rank.CALL if step.line.calls and step.point.line else None
    if sharing.concerns_the_test(shared & before):
        return Rank.WINDOW
    if sharing.concerns_the_test(shared) or (shared & before and step.point.line):
        return Rank.SHARED
    return Rank.AGAIN if step.point.line or shared & before else Rank.CALL


def _later(visits: list[int]) -> list[int]:
    """The second, one in the middle and the last."""
    return [visits[place] for place in (1, len(visits) // 2, -1) if visits[1:]]


def _delay(point: Point, visit: int) -> Delay:
    lines = (point.line,) if point.line else ()
    return Delay(point.kind, visit=visit, thread=point.thread, library=point.library, lines=lines)
