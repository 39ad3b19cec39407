"""Derive every round's order and seeds from one number."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import FAMILY_SIZE, RANDOM_SEED
from pytest_flakedetect.model import Conditions, Purpose
from pytest_flakedetect.suite import Suite

# Each hash seed costs an interpreter, so a wave of rounds shares five of them.
HASH_SEEDS_PER_WAVE = 5
ROUNDS_PER_WAVE = 50
USUAL_ROUNDS = 20
AUTO_ROUNDS = 4  # of the whole suite: two orders, each both ways round
_HASH_SEEDS = range(1, 10_000)


@dataclass(frozen=True)
class Limits:
    """What the user has asked of a run besides its rounds. Only these cut work by the clock."""

    deadline: float | None = None  # a `time.monotonic` value
    budget: float = 0.0  # the seconds that led to that deadline
    least_runs: int = 1
    probes: bool = True
    probe_seconds: float | None = None
    diagnosis: bool = True
    diagnosis_seconds: float | None = None


@dataclass(frozen=True)
class Plan:
    rounds: int
    seed: int
    vary: frozenset[str] = frozenset({"order", "hash", "random"})
    pinned_hash_seed: int | None = None  # the user's PYTHONHASHSEED, for when it does not vary
    provoked: tuple[str, ...] = ()  # the factors that probes provoke
    shard: tuple[int, int] | None = None  # this machine's number, and how many there are
    auto: bool = False  # spend work only where a finding is likely

    def lane(self, round_number: int) -> int:
        """Rounds in one lane fork from one interpreter. They are adjacent, so it need not wait."""
        wave, place = divmod(round_number, ROUNDS_PER_WAVE)
        size = min(max(self.rounds - wave * ROUNDS_PER_WAVE, HASH_SEEDS_PER_WAVE), ROUNDS_PER_WAVE)
        return wave * HASH_SEEDS_PER_WAVE + place % size * HASH_SEEDS_PER_WAVE // size

    @property
    def varied(self) -> list[str]:
        """The factors that differ between rounds."""
        return [name for name in (HASH_SEED, RANDOM_SEED) if name.partition("-")[0] in self.vary]

    def own_rounds(self) -> list[int]:
        """A shard takes adjacent rounds, and so starts few interpreters."""
        number, count = self.shard or (1, 1)
        return [each for each in range(self.rounds) if each * count // self.rounds == number - 1]

    def owns(self, extra_round: int) -> bool:
        """Whether a round beyond the N planned ones is this machine's."""
        return (
            self.shard is None or (extra_round - self.rounds) % self.shard[1] == self.shard[0] - 1
        )

    def rng(self, purpose: object) -> random.Random:
        return random.Random(f"{self.seed} {purpose}")

    def conditions(self, number: int) -> Conditions:
        return self.conditions_in_lane(self.lane(number), number)

    def conditions_in_lane(self, lane: int, number: int = 0) -> Conditions:
        if "random" not in self.vary:
            number = 0
        rng = self.rng("seeds")
        hash_start, family, offset = (rng.randrange(1, 9_000) for _ in range(3))
        if "hash" in self.vary:
            hash_start += 7_919 * lane
        hash_seed = _HASH_SEEDS[hash_start % len(_HASH_SEEDS)]
        if "hash" not in self.vary and self.pinned_hash_seed is not None:
            hash_seed = self.pinned_hash_seed
        family += lane if "random" in self.vary else 0
        seed = family * FAMILY_SIZE + (offset + number) % FAMILY_SIZE
        return Conditions({HASH_SEED: hash_seed, RANDOM_SEED: seed})

    def orders(self, suite: Suite) -> Iterator[tuple[str, ...]]:
        """Each order is followed by its reverse, so any two tests meet both ways round."""
        wish = list(suite.ids)
        for number in range(self.rounds):
            if number and "order" in self.vary:
                wish = wish[::-1] if number % 2 else suite.shuffled(self.rng(number))
            yield suite.arrange(wish)

    def job(self, number: int, tests: tuple[str, ...]) -> Job:
        return Job(
            tests, self.conditions(number), purpose=Purpose.ROUND, round=number, carry_on=True
        )

    def jobs(self, suite: Suite) -> list[Job]:
        return [self.job(number, order) for number, order in enumerate(self.orders(suite))]
