"""How likely each commit is to be the one, given the trials so far.

If a commit is the one, it and its descendants fail at one unknown rate. The others most likely
never fail, and else fail more rarely. Both rates are integrated out, as git-bayesect does.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from pytest_flakedetect.stats import Tally

_RATE_AFTER, _RATE_BEFORE = (0.5, 0.5), (0.5, 5.0)  # beta priors
_FAILED_BEFORE = 0.05  # the prior that it could fail before the commit too


def _log_chance(seen: Tally, prior: tuple[float, float]) -> float:
    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    a, b = prior
    return log_beta(a + seen.failures, b + seen.runs - seen.failures) - log_beta(a, b)


def _log_likelihood(before: Tally, after: Tally) -> float:
    rarely = math.log(_FAILED_BEFORE) + _log_chance(before, _RATE_BEFORE)
    if not before.failures:
        rarely = math.log(1 - _FAILED_BEFORE + math.exp(rarely))
    elif before.rate >= after.rate:  # a commit that lowers the rate is not what we look for
        return -math.inf
    return rarely + _log_chance(after, _RATE_AFTER)


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class Belief:
    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """Parents come first. The first commit is the good one, which may be flaky already."""
        self.commits = list(parents)
        self._places = {commit: place for place, commit in enumerate(parents)}
        self._parents = [
            [self._places[each] for each in own if each in parents] for own in parents.values()
        ]
        self._ancestors: list[int] = []  # one bit a commit, its own included
        for place, own in enumerate(self._parents):
            self._ancestors.append(1 << place | 1)
            for parent in own:
                self._ancestors[place] |= self._ancestors[parent]

    def _has(self, commit: str, ancestor: int) -> bool:
        return bool(self._ancestors[self._places[commit]] >> ancestor & 1)

    def split(self, tallies: Mapping[str, Tally], culprit: str) -> tuple[Tally, Tally]:
        """The trials without this commit, and those with it."""
        sides = [Tally(), Tally()]
        for commit, tally in tallies.items():
            side = self._has(commit, self._places[culprit])
            sides[side] = sides[side].plus(tally)
        return sides[0], sides[1]

    def chances(self, tallies: Mapping[str, Tally]) -> dict[str, float]:
        logs = [_log_likelihood(*self.split(tallies, commit)) for commit in self.commits]
        most = max(logs)
        weights = [math.exp(each - most) for each in logs]
        total = sum(weights)
        return {commit: each / total for commit, each in zip(self.commits, weights, strict=True)}

    def likeliest(self, chances: Mapping[str, float], skipped: Collection[str]) -> list[str]:
        """Several commits, where only those that cannot run would tell them apart."""
        # By commit, the runnable ones that hold it.
        holders = [(commit not in skipped) << place for place, commit in enumerate(self.commits)]
        for place in range(len(holders) - 1, 0, -1):
            for parent in self._parents[place] or [0]:
                holders[parent] |= holders[place]
        groups = defaultdict(list)
        for commit, own in zip(self.commits, holders, strict=True):
            groups[own].append(commit)
        return max(groups.values(), key=lambda group: sum(chances[each] for each in group))

    def most_telling(self, chances: Mapping[str, float], skipped: Collection[str]) -> str:
        """The commit that is nearest to being flaky at even odds."""
        own = list(chances.values())
        flaky: list[float] = []
        for place, parents in enumerate(self._parents):
            known, share = (self._ancestors[parents[0]], flaky[parents[0]]) if parents else (0, 0.0)
            flaky.append(share + sum(own[each] for each in _bits(self._ancestors[place] & ~known)))
        odds = dict(zip(self.commits, flaky, strict=True))
        return min((c for c in odds if c not in skipped), key=lambda c: abs(odds[c] - 0.5))
