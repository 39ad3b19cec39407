"""Of all that ran around a hold, choose the two lines whose order failed the test."""

from __future__ import annotations

import sysconfig
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pytest_flakedetect.factors.setting import Intervention
from pytest_flakedetect.factors.timing.lines import Point, Step
from pytest_flakedetect.factors.timing.touches import conflict

BEFORE, DURING, AFTER = range(3)
_MOST_LATE_STEPS = 40
_STAND_INS = {"start": "a new thread", "callback": "a callback", "child": "a child process"}


class Held(NamedTuple):
    point: Point
    actor: Hashable
    starter: Hashable  # of a thread, a job or a callback
    is_between_calls: bool  # where the GIL never changes hands
    overtaken_by: str = ""  # the line that started a thread which ended meanwhile
    has_hung: bool = False


class _Side(NamedTuple):
    line: str
    by: str
    is_own: bool = True


def _side(step: Step) -> _Side:
    return _Side(step.point.line or step.point.library, step.actor_name, bool(step.point.line))


def racing_lines(held: Held, steps: Sequence[Step], failed_at: Sequence[str]) -> Intervention:
    """`failed_at` holds the project's lines in the failure's traceback, the innermost last."""
    point, notes = held.point, []
    first, second, shared = _pair(held, steps, failed_at)
    if first and second:
        notes.append(["RACE", first.line, first.by, second.line, second.by, shared])
        if held.is_between_calls and not sysconfig.get_config_var("Py_GIL_DISABLED"):
            notes.append(["ONLY_WITHOUT_GIL"])
    sides = (first, second) if point.kind == "timer" else (second, first)
    lines = [*(side.line for side in sides if side and side.is_own), point.line, failed_at[-1]]
    return Intervention([next(filter(None, lines))], notes=notes, is_telling=bool(shared))


def _pair(
    held: Held, steps: Sequence[Step], failed_at: Sequence[str]
) -> tuple[_Side | None, _Side | None, str]:
    point = held.point
    if point.kind == "timer":
        after = [_side(step) for step in steps if step.stage == AFTER]
        return _first_named([_Side(point.line, "a timer")]), _first_named(after), ""
    is_a_thread = point.kind not in ("child", "input")
    others = [step for step in steps if not (is_a_thread and step.actor == held.actor)]
    early = [step for step in others if step.stage == DURING]
    late = _late_steps(held, steps, early)[:_MOST_LATE_STEPS]
    pairs = [
        (one, other, touch)
        for other in late
        for one in early
        if (touch := conflict(one.touches, other.touches))
    ]
    if any(step.point.line in failed_at for step in early) and not held.has_hung:
        # The test failed before the hold ended, so it is something that it read too soon.
        pairs = [pair for pair in pairs if pair[0].point.line in failed_at or not pair[2].writes]
    if pairs:
        one, other, touch = min(pairs, key=lambda pair: pair[0].point.line not in failed_at)
        return _side(one), _side(other), touch.name
    # The failing line may have begun before the hold, as a wait with a timeout does.
    last_of_each = {step.actor: step for step in others if step.stage != AFTER}.values()
    failing = [step for step in (*early, *last_of_each) if step.point.line in failed_at]
    firsts = [*map(_side, (*failing[-1:], *early[-1:])), _Side(held.overtaken_by, "a new thread")]
    seconds = [*map(_side, late[:1]), _Side(point.line, _STAND_INS.get(point.kind, ""))]
    return _first_named(firsts), _first_named(seconds), ""


def _first_named(sides: Sequence[_Side]) -> _Side | None:
    return next((side for side in sides if side.line and side.by), None)


def _late_steps(held: Held, steps: Sequence[Step], early: Sequence[Step]) -> list[Step]:
    after = [step for step in steps if step.stage == AFTER]
    own = [step for step in steps if step.actor == held.actor]
    if held.point.kind == "child":
        return []
    if held.point.kind in ("middle", "starter"):  # that line had begun
        return [step for step in own if step.stage == BEFORE][-1:]
    if held.point.kind != "input" and (late := [step for step in own if step.stage == AFTER]):
        return late
    # It runs no line that we see, so whoever has waited for it is what comes late.
    busy = {step.actor for step in early}
    return [s for s in after if s.actor not in busy and held.starter in (None, s.actor)][:1]
