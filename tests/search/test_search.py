"""Diagnosis against a scripted engine, with seeded random suites."""

import math
import random

import pytest
from fake_engine import FakeEngine

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.judge import commonest_failure, sightings, tally
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.model import Cause, Conditions
from pytest_flakedetect.search.causes.diagnoser import Diagnoser
from pytest_flakedetect.search.causes.finder import FlakyTest
from pytest_flakedetect.suite import Case, Suite


def sound(process):
    return True


def sets(name):
    return lambda process: process.state.add(name) or True


def clears(name):
    return lambda process: process.state.discard(name) or True


def fillers(count):
    return {f"filler{number}": sound for number in range(count)}


def diagnose(tests, seed=0, rounds=20, trials=math.inf):
    """The diagnoser after it has worked on every flaky test, and its engine."""
    engine = FakeEngine(tests)
    suite = Suite(Case(test, "file") for test in tests)
    traces = [engine.run(job).traces[0] for job in Plan(rounds, seed).jobs(suite)]
    subjects = [
        FlakyTest(
            test,
            commonest_failure(record.failed),
            [each for each in sightings(traces, test) if not each.execution.failure],
        )
        for test, record in tally(traces, tests).items()
        if record.failed and "." in record.strip
    ]
    engine.jobs.clear()

    def stop_after_trials():
        engine.stopped = len(engine.jobs) >= trials

    runner = Lab(engine, Project("/nowhere", suite), Plan(rounds, seed))
    runner.tick = stop_after_trials
    diagnoser = Diagnoser(runner)
    diagnoser.diagnose(subjects)
    return diagnoser, engine, subjects


@pytest.mark.parametrize("seed", range(40))
def test_culprits_are_true_and_minimal_among_cleaners_and_noise(seed):
    rng = random.Random(seed)
    names = [f"leak{number}" for number in range(rng.randint(1, 3))]
    tests = fillers(rng.randint(0, 60))
    tests |= {f"{name}-{copy}": sets(name) for name in names for copy in range(rng.randint(1, 2))}
    tests |= {f"cleaner{number}": clears(rng.choice(names)) for number in range(rng.randint(0, 2))}
    tests |= {f"noise{number}": lambda _: rng.random() < 0.7 for number in range(2)}
    tests["victim"] = lambda process: not set(names) <= process.state
    diagnoser, engine, _ = diagnose(tests, seed, rounds=60)

    difference = diagnoser.differences["victim"]
    assert difference.cause == Cause.POLLUTED
    assert sorted(culprit.partition("-")[0] for culprit in difference.culprits) == names
    assert "victim" in engine.run(Job((*difference.culprits, "victim"), Conditions())).failures
    assert {diagnoser.differences[f"noise{n}"].cause for n in range(2)} == {Cause.NONDETERMINISTIC}


@pytest.mark.parametrize("seed", range(10))
def test_each_input_is_told_from_the_others(seed):
    tests = fillers(10) | {
        "setter": sets("ready"),
        "brittle": lambda process: "ready" in process.state,
        "hash": lambda process: int(process.conditions["hash-seed"]) % 2 == 0,
        "random": lambda process: random.Random(process.conditions["random-seed"]).random() < 0.5,
    }
    differences = diagnose(tests, seed)[0].differences
    assert {
        test: (difference.cause, difference.culprits) for test, difference in differences.items()
    } == {
        "brittle": ("brittle", ("setter",)),
        "hash": ("hash-seed", ()),
        "random": ("random-seed", ()),
    }


@pytest.mark.parametrize("seed", range(10))
def test_intermittent_pollution_is_named_with_its_rate(seed):
    rng = random.Random(seed)
    tests = fillers(30) | {"polluter": sets("leak")}
    tests["victim"] = lambda process: "leak" not in process.state or rng.random() < 0.5
    difference = diagnose(tests, seed)[0].differences["victim"]
    assert (difference.cause, difference.culprits) == (Cause.POLLUTED, ("polluter",))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_chance_gets_no_other_cause(rate):
    rng = random.Random(rate)
    tests = fillers(5) | {"coin": lambda _: rng.random() > rate}
    causes = [c.cause for seed in range(150) for c in diagnose(tests, seed)[0].differences.values()]
    assert set(causes) == {Cause.NONDETERMINISTIC}
    assert len(causes) > 100


@pytest.mark.parametrize("period", [2, 4, 6])
def test_failing_on_a_beat_gets_no_other_cause(period):
    calls = iter(range(10**9))
    tests = fillers(5) | {"beat": lambda _: next(calls) % period}
    assert diagnose(tests)[0].differences["beat"].cause == Cause.NONDETERMINISTIC


def test_a_hundred_victims_share_one_search():
    victims = {f"victim{n}": lambda process: "leak" not in process.state for n in range(100)}
    diagnoser, engine, _ = diagnose(victims | fillers(400) | {"polluter": sets("leak")})
    assert [difference.culprits for difference in diagnoser.differences.values()] == [
        ("polluter",)
    ] * 100
    assert sum(job.needs_own_interpreter for job in engine.jobs) == 4
    assert sum(len(job.tests) > 2 for job in engine.jobs) < 30


def test_a_search_that_is_cut_short_keeps_its_smallest_reproduction():
    tests = {"victim": lambda process: "leak" not in process.state} | fillers(400)
    diagnoser, _, (subject,) = diagnose(tests | {"polluter": sets("leak")}, rounds=2, trials=10)
    assert (diagnoser.differences, diagnoser.cut_short) == ({}, {"victim"})
    assert "polluter" in subject.smallest.before
    assert subject.smallest.place < 150
