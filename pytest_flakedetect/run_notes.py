"""What a report may say about the run as a whole. These notes are never stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from pytest_flakedetect.model import Note
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.text import count, listing, one_line, some

_DOING = {
    "file": "would change {}",
    "database": "would use the database {}",
    "server": "would use the server at {}",
    "process": "would signal {}",
    "unseen": "would use {}, which cannot be guarded on this system",
}


def in_the_way(kind: str, name: str) -> str:
    """What a test would do, and how to allow it."""
    if kind in ("process", "unseen") or name.startswith("@"):
        advice = "In a throw-away container, give --flake-disposable=all"
    else:
        advice = f"If that is disposable, give {shell_line([f'--flake-disposable={name}'])}"
    return f"{_DOING[kind].format(one_line(name))}. {advice}"


@dataclass(frozen=True)
class NoChanges(Note):
    words = "no changes since {base}, so there is nothing to run"
    base: str


@dataclass(frozen=True)
class NoRisk(Note):
    words = "the changes since {base} put no test at risk"
    base: str


@dataclass(frozen=True)
class NotCollected(Note):
    tests: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"these failed there too, but pytest does not collect them here:{listing(self.tests)}"
        )


@dataclass(frozen=True)
class IdleShard(Note):
    words = "there are more shards than rounds, so this one has nothing to run"


@dataclass(frozen=True)
class MissingRounds(Note):
    words = "planned rounds are missing, so some tests have fewer runs"


@dataclass(frozen=True)
class FixedExamples(Note):
    tests: int

    def __str__(self) -> str:
        return f"Hypothesis examples could not vary in {count(self.tests, 'test')} (derandomize)"


@dataclass(frozen=True)
class HashSeeds(Note):
    is_mechanics = True
    tried: int

    def __str__(self) -> str:
        return f"tried {count(self.tried, 'hash seed')}"


@dataclass(frozen=True)
class NoFork(Note):
    is_mechanics = True
    words = "each round gets a fresh interpreter (spawn), because {reason}"
    reason: str


@dataclass(frozen=True)
class EarlyFork(Note):
    words = "each round collects the tests anew, which is slower, because {reason}"
    reason: str


@dataclass(frozen=True)
class LittleMemory(Note):
    words = (
        "memory is limited to {limit_mb} MB and a collected suite takes {suite_mb} MB, so only "
        "{kept} at a time was kept ready, which is slower"
    )
    limit_mb: int
    suite_mb: int
    kept: int


@dataclass(frozen=True)
class MigratesEachTime(Note):
    words = "each round runs the migrations, which is slow, because {reason}"
    reason: str


@dataclass(frozen=True)
class SlowStart(Note):
    words = "each round has to start Python anew, which is slow, because {reason}"
    reason: str


@dataclass(frozen=True)
class RiskyFork(Note):
    words = "forking as asked, although {hazard}"
    hazard: str


@dataclass(frozen=True)
class ProbeShare(Note):
    words = (
        "ran the likeliest {planned} of {possible} experiments; the next run on this code goes "
        "on from there"
    )
    planned: int
    possible: int


@dataclass(frozen=True)
class ProbesCut(Note):
    done: int
    planned: int
    interrupted: bool

    def __str__(self) -> str:
        stopped = f"stopped the experiments after {self.done} of {self.planned}"
        if self.interrupted:
            return f"the interrupt {stopped}"
        return f"the time limit {stopped}; raise it to try the rest"


@dataclass(frozen=True)
class BrokenCrowd(Note):
    words = (
        "{tests} tests failed in both of the first two rounds, so only {sample} of them ran again, "
        "and none of those passed. Select fewer to give each its rounds"
    )
    tests: int
    sample: int


@dataclass(frozen=True)
class GivenUp(Note):
    tests: tuple[str, ...]

    def __str__(self) -> str:
        return (
            "these did not end in an experiment and were given up, so their verdicts stand. With "
            f"--flake-timeout=20 or less, such a hang counts as a failure:{listing(self.tests)}"
        )


@dataclass(frozen=True)
class Withheld(Note):
    experiments: ClassVar[str] = "false dates, zones and seed sweeps"
    obstacle_kind: str
    obstacle: str
    tests: tuple[str, ...]

    def __str__(self) -> str:
        why = in_the_way(self.obstacle_kind, self.obstacle)
        return f"withheld {self.experiments} from {some(self.tests, 1)}, which {why}"


@dataclass(frozen=True)
class Rationed(Withheld):
    experiments = "further experiments"


@dataclass(frozen=True)
class UncheckedLeads(Note):
    tests: tuple[str, ...]

    def __str__(self) -> str:
        return (
            "these surprised a probe, but the run ended before that was checked, "
            f"so their verdicts stand. Ask `flakedetect why TEST`:{listing(self.tests)}"
        )


@dataclass(frozen=True)
class DiagnosisCut(Note):
    cut: int
    tests: int
    interrupted: bool

    def __str__(self) -> str:
        share = f"for {self.cut} of {self.tests} tests"
        if self.interrupted:
            return (
                f"the interrupt stopped the search for causes {share}. Run again to resume, or "
                "ask `flakedetect why TEST`"
            )
        return (
            f"the search for causes reached its limit {share}. Run again to resume, give "
            "--flake-diagnose-budget, or ask `flakedetect why TEST`"
        )


@dataclass(frozen=True)
class NotRetried(Note):
    words = "nothing was retried: {reason}"
    reason: str


@dataclass(frozen=True)
class RetriesCut(Note):
    words = "--flake-budget ran out during the retries"
