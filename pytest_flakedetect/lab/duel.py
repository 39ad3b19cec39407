"""Prove that one setup fails more often than another, where both may fail by chance.

They run in pairs, in random order. If neither is worse, each pair that splits is a fair coin, and
the odds below ever reach 1,000 at most 1 time in 1,000. Six pairs that all split one way come by
luck at most 1 time in 4,096, as in `compare`.
"""

from __future__ import annotations

from dataclasses import dataclass

from pytest_flakedetect.lab.compare import PERFECT_PAIRS

_WORSE = 0.9  # the share of split pairs that a clearly worse setup loses
_PROOF, _LIKELY, _DISPROOF = 1_000, 100, 1 / 50
_ENOUGH_TO_AGREE, _MOST_FAILURES = 8, 30


@dataclass
class Duel:
    pairs: int = 0
    suspect: int = 0  # the failures of the setup that may be worse
    control: int = 0
    odds: float = 1.0

    def add(self, suspect_failed: bool, control_failed: bool) -> None:
        self.pairs += 1
        self.suspect += suspect_failed
        self.control += control_failed
        if suspect_failed != control_failed:
            self.odds *= 2 * (_WORSE if suspect_failed else 1 - _WORSE)

    @property
    def is_perfect(self) -> bool:
        return self.suspect == self.pairs and not self.control

    @property
    def is_worse(self) -> bool:
        return self.odds >= _PROOF or (self.is_perfect and self.pairs >= PERFECT_PAIRS)

    @property
    def is_likely_worse(self) -> bool:
        return self.odds >= _LIKELY

    @property
    def is_settled(self) -> bool:
        agree = self.control >= max(_ENOUGH_TO_AGREE, self.suspect)
        return self.is_worse or agree or self.odds <= _DISPROOF or self.suspect >= _MOST_FAILURES

    @property
    def is_promising(self) -> bool:
        """Whether a few more pairs are likely to prove it worse."""
        return self.suspect - self.control >= self.pairs / 2 - 1
