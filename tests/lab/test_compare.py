"""The one comparison, and shrinking."""

import random

import pytest

from pytest_flakedetect.lab.compare import Comparison
from pytest_flakedetect.lab.shrink import minimise, one_by_one


def proves(rng, trial_rate, control_rate, **options):
    comparison = Comparison(["coin"], rng).run(
        lambda: ["coin"] * (rng.random() < trial_rate),
        lambda: ["coin"] * (rng.random() >= control_rate),
        **options,
    )
    return bool(comparison.proved)


@pytest.mark.parametrize("scouts", [0, 3])
@pytest.mark.parametrize("rate", [0.05, 0.2, 0.5, 0.8])
def test_luck_is_proved_less_than_once_in_two_thousand(rate, scouts):
    rng = random.Random(1)
    assert sum(proves(rng, rate, rate, scouts=scouts) for _ in range(20_000)) < 10


@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_a_real_difference_is_proved(rate):
    rng = random.Random(1)
    assert sum(proves(rng, rate, 0.0) for _ in range(200)) >= 195


def test_one_culprit_among_a_thousand_takes_few_trials():
    tried = []
    holds = one_by_one(lambda part: tried.append(part) or 617 in part)
    assert (minimise(range(1000), holds), len(tried) <= 20) == ((617,), True)


@pytest.mark.parametrize("seed", range(10))
def test_more_slots_shrink_to_the_same_answer(seed):
    needed = set(random.Random(seed).sample(range(200), 3))
    widths = []

    def holds(parts):
        widths.append(len(parts))
        return [needed <= set(part) for part in parts]

    assert minimise(range(200), holds, width=4) == tuple(sorted(needed))
    assert max(widths) == 4
