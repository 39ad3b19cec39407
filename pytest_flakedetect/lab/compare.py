"""The one way to prove that two setups differ: for causes, and for our own forks and slots.

The trial and its control run in pairs, in random order, and the control must pass every time.
Whatever a subject's own failure rate, luck then gives 6 pairs that all split 1 time in 4,096
(1/4 each), and 12 failures before the control's first just as rarely (1/2 each). So a
difference that is not there is proved less than 1 time in 2,000.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable

PERFECT_PAIRS = 6
UNANSWERED_FAILURES = 12
MOST_PAIRS = 150
_PAIRS_BEFORE_GIVING_UP = 20

Side = Callable[[], Collection[str]]


class Comparison:
    """A subject is a test or a shared fixture. The counts stand if a side raises."""

    def __init__(self, subjects: Iterable[str], rng: random.Random) -> None:
        self.open = set(subjects)
        self.proved: dict[str, tuple[int, int]] = {}  # its failures, and the pairs that it took
        self.refuted: set[str] = set()  # they did not pass the control
        self.unseen: set[str] = set()  # they never failed the trial
        self.failures: Counter[str] = Counter()
        self.perfect_pairs = PERFECT_PAIRS  # fewer are no proof, but may do where no one is blamed
        self._rng = rng

    def run(
        self, failing: Side, passing: Side, *, scouts: int = 0, most_pairs: int = MOST_PAIRS
    ) -> Comparison:
        """`failing` runs the trial and `passing` the control. Each gives the subjects that did so.

        With `scouts`, only what fails in that many trials first is worth the controls.
        """
        unseen = set(self.open) if scouts else set()
        for _ in range(scouts):
            unseen -= set(failing() if unseen else ())
        self.unseen = unseen
        self.open -= unseen
        for pairs in range(1, most_pairs + 1):
            if not self.open:
                break
            self._weigh(*self.pair(failing, passing), pairs, most_pairs)
        self.open.clear()
        return self

    def pair(self, failing: Side, passing: Side) -> tuple[set[str], set[str]]:
        # In a fixed order, a test that fails on every other run would look caused.
        if self._rng.random() < 0.5:
            return set(failing()), set(passing())
        passed = set(passing())
        return set(failing()), passed

    def _weigh(self, failed: set[str], passed: set[str], pairs: int, most_pairs: int) -> None:
        self.refuted |= self.open - passed
        self.open &= passed
        self.failures.update(failed & self.open)
        for subject in sorted(self.open):
            failures = self.failures[subject]
            too_rare = failures * most_pairs < pairs * UNANSWERED_FAILURES
            out_of_reach = failures + most_pairs - pairs < UNANSWERED_FAILURES
            if failures == pairs >= self.perfect_pairs or failures == UNANSWERED_FAILURES:
                self.proved[subject] = (failures, pairs)
                self.open.remove(subject)
            elif failures < pairs and (
                out_of_reach or (too_rare and pairs >= _PAIRS_BEFORE_GIVING_UP)
            ):
                self.open.remove(subject)
