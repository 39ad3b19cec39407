"""Of all that ran around a hold, choose the two lines whose order failed the test."""

from __future__ import annotations

import sysconfig
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pytest_flakedetect.factors.setting import Intervention
from pytest_flakedetect.factors.timing.points import Point, Step
from pytest_flakedetect.factors.timing.touches import conflict

BEFORE, DURING, AFTER = range(3)
_MOST_LATE_STEPS = 40
_STAND_INS = {"start": "a new thread", "callback": "a callback", "child": "a child process"}


class Held(NamedTuple):
    point: Point
    actor: Hashable
    starter: Hashable  # of a thread, a job or a callback
    is_between_calls: bool  # where the GIL never changes hands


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
    return Intervention([next(filter(None, lines))], notes=notes)


def _pair(
    held: Held, steps: Sequence[Step], failed_at: Sequence[str]
) -> tuple[_Side | None, _Side | None, str]:
    point = held.point
    after = [step for step in steps if step.stage == AFTER]
    if point.kind == "timer":
        timer = _Side(point.line, "a timer") if point.line else None
        return timer, _side(after[0]) if after else None, ""
    is_a_thread = point.kind not in ("child", "input")
    early = [s for s in steps if s.stage == DURING and not (is_a_thread and s.actor == held.actor)]
    late = [step for step in after if step.actor == held.actor] if is_a_thread else []
    if not late and point.kind != "child":
        # It runs no line that we see, so whoever has waited for it is what comes late.
        busy = {step.actor for step in early}
        waiting = [step for step in after if step.actor not in busy]
        late = [step for step in waiting if held.starter in (None, step.actor)][:1]
    pairs = [
        (one, other, shared)
        for other in late[:_MOST_LATE_STEPS]
        for one in early
        if (shared := conflict(one.touches, other.touches))
    ]
    if pairs:
        one, other, shared = min(pairs, key=lambda pair: pair[0].point.line not in failed_at)
        return _side(one), _side(other), shared
    # The failing line may have begun before the hold, as a wait with a timeout does.
    others = [s for s in steps if s.stage != AFTER and not (is_a_thread and s.actor == held.actor)]
    last_of_each = {step.actor: step for step in others}.values()
    failing = [step for step in (*early, *last_of_each) if step.point.line in failed_at]
    first = next(map(_side, (*failing[-1:], *early[-1:])), None)
    stand_in = _Side(point.line, _STAND_INS.get(point.kind, "")) if point.line else None
    return first, _side(late[0]) if late else stand_in if point.kind in _STAND_INS else None, ""
