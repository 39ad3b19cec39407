"""The definitions of the scores, as pure functions, and their thresholds."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_flakedetect.history.timeline import FAIL, PASS
from pytest_flakedetect.settings import from_ini

DAY = 86_400
BREAK = b"\xff"  # stands between the outcomes of two branches
RECENT_DAYS, RECENT_RUNS, MONTH = 14, 20, 30
_Z = 1.959964  # 95%, two-sided
_VARYING = (
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
    (r"\b0x[0-9a-f]+|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?|\[[0-9a-f]*:[0-9a-f:]+\](:\d+)?", "<address>"),
    (r"(?<![0-9a-z])(?=[0-9]*[a-f])(?=[a-f]*\d)[0-9a-f]{7,}\b|\btmp\w{8}\b", "<id>"),
    (r"\d+(\.\d+)?", "<n>"),
)


class Thresholds(NamedTuple):
    """Each is the ini setting of its name with `flake_` in front."""

    flag_score: float
    flag_commits: int
    recommend_runs: int
    quarantine_failure_rate: float
    quarantine_flip_rate: float
    monitor_failure_rate: float
    investigate_flip_rate: float
    investigate_flip_rate_alone: float
    retry_heavy_rate: float
    priority_now: int
    priority_sprint: int

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Thresholds:
        return cls(*(from_ini(f"flake_{name}", settings) for name in cls._fields))


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def flips_and_pairs(outcomes: bytes) -> tuple[int, int]:
    """Changes of outcome, and consecutive pairs, in passes and failures with BREAKs between."""
    flips = outcomes.count(bytes([PASS, FAIL])) + outcomes.count(bytes([FAIL, PASS]))
    branches = outcomes.split(BREAK)
    return flips, len(outcomes) - outcomes.count(BREAK) - len(branches) + branches.count(b"")


def interval(failures: int, runs: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays honest at few runs and at rates near 0 or 1."""
    if not runs:
        return 0.0, 1.0
    centre = failures + _Z**2 / 2
    reach = _Z * math.sqrt(failures * (runs - failures) / runs + _Z**2 / 4)
    low, high = ((centre + sign * reach) / (runs + _Z**2) for sign in (-1, 1))
    return (low if failures else 0.0), (high if failures < runs else 1.0)


def is_flagged(score: float, commits: int, limits: Thresholds) -> bool:
    return score > 0 and score >= limits.flag_score and commits >= limits.flag_commits


def recommendation(failing: float, flipping: float, runs: int, limits: Thresholds) -> str | None:
    if runs < limits.recommend_runs:
        return None
    if failing >= limits.quarantine_failure_rate and flipping > limits.quarantine_flip_rate:
        return "quarantine"
    often = failing >= limits.monitor_failure_rate
    if flipping > (limits.investigate_flip_rate if often else limits.investigate_flip_rate_alone):
        return "investigate"
    return "monitor" if often else "ok"


def priority(failing: float, pipelines: int, quiet_days: int | None, runs_a_day: float) -> int:
    """`quiet_days` have passed since the last flake, and are None if there never was one."""
    freshness = 0 if quiet_days is None else max(0, 1 - quiet_days / MONTH)
    reach = min(pipelines / 10, 1) + freshness + min(runs_a_day / 10, 1)
    return round(100 * (0.4 * failing + 0.2 * reach))


def urgency(points: int, limits: Thresholds) -> str:
    if points > limits.priority_now:
        return "now"
    return "this sprint" if points >= limits.priority_sprint else "backlog"


def normalised(message: str) -> str:
    """A message's first line, without what differs from one failure to the next."""
    line = message.strip().partition("\n")[0][:300]
    for pattern, placeholder in _VARYING:
        line = re.sub(pattern, placeholder, line, flags=re.I)
    return " ".join(line.split())
