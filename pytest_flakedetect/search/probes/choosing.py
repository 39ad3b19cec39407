"""Choose the likeliest share of a suite's probes for this run."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from pytest_flakedetect.lab.costs import within
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.search.probes.planning import Line, Planner
from pytest_flakedetect.search.probes.probe import Probe
from pytest_flakedetect.search.probes.races import Races

LEAST_ALLOWANCE, LEAST_PROVOKING = 4.0, 60.0  # in nominal seconds
SHARE = 1 / 8  # of the rounds' cost: for provoking, and for other probes if all would cost more


class Chooser:
    def __init__(self, lab: Lab, planner: Planner) -> None:
        self._lab = lab
        self._planner = planner
        self._done_before: Collection[str] = lab.memory.probes_done()

    def choose(self, races: Races, everything: bool) -> tuple[list[Probe], int]:
        """This run's probes in order, and how many there are in all."""
        probes, possible = self._blind(everything)
        holds = [(self._planner.hold(each), each.seconds) for each in races.holds]
        holds = [pair for pair in holds if self._is_due(pair[0])]
        holds.sort(key=lambda pair: pair[0].key in self._done_before)
        chosen = within(holds, math.inf if everything else races.allowance)
        # Under a budget of the user's, the many unlikely holds must not crowd out the rest.
        first = len(within(holds, races.allowance))
        return [*chosen[:first], *probes, *chosen[first:]], possible + len(holds) + races.left_out

    def _blind(self, everything: bool) -> tuple[list[Probe], int]:
        """The probes that the watched run is enough to plan."""
        lab, (provoking, lines) = self._lab, self._planner.lines(everything)
        provoked, others = self._ranked([Line(provoking, 1)]), self._ranked(lines)
        if everything:
            return provoked + others, len(provoked + others)
        rounds = lab.costs.of_rounds(each.job for each in lab.observed.rounds)
        chosen = affordable(lab, provoked, max(LEAST_PROVOKING, rounds * SHARE))
        allowance = max(LEAST_ALLOWANCE, rounds * SHARE)
        if sum(lab.costs.of(probe.job) for probe in others) <= max(rounds, allowance):
            return chosen + others, len(provoked + others)
        others = self._ranked([*lines, self._planner.quick_twice()])
        return chosen + affordable(lab, others, allowance), len(provoked + others)

    def _ranked(self, lines: Sequence[Line]) -> list[Probe]:
        ranked: list[tuple[bool, float, int, Probe]] = []
        for probes, weight in lines:
            work = 0.0
            for probe in filter(self._is_due, probes):
                is_old = probe.key in self._done_before
                work += 0 if is_old else self._lab.costs.of(probe.job)
                ranked.append((is_old, work / weight, len(ranked), probe))
        return [probe for *_, probe in sorted(ranked)]

    def _is_due(self, probe: Probe) -> bool:
        """It is this shard's. `auto` does not repeat what has found nothing on this code."""
        plan = self._lab.plan
        if plan.auto and probe.key in self._done_before:
            return False
        number, count = plan.shard or (1, 1)
        is_own = int(probe.key, 16) % count == number - 1
        return is_own or not self._lab.observed.has_passed(probe.tests[0])


def affordable(
    lab: Lab, probes: Sequence[Probe], allowance: float = LEAST_ALLOWANCE
) -> list[Probe]:
    return within([(probe, lab.costs.of(probe.job)) for probe in probes], allowance)
