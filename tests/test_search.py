"""Diagnosis against a scripted engine, with seeded random suites."""

import math
import random
from types import SimpleNamespace

import pytest
from fake_engine import FakeEngine

from pytest_flakedetect.detection.evidence import Evidence, commonest_failure, sightings, tally
from pytest_flakedetect.detection.plan import Plan
from pytest_flakedetect.detection.suite import Case, Suite
from pytest_flakedetect.diagnosis.causes import Subject
from pytest_flakedetect.diagnosis.diagnoser import Diagnoser
from pytest_flakedetect.diagnosis.lab import Lab, Setup
from pytest_flakedetect.diagnosis.leads import Leads
from pytest_flakedetect.diagnosis.probes import Probes
from pytest_flakedetect.diagnosis.proof import race
from pytest_flakedetect.diagnosis.search import minimise
from pytest_flakedetect.engine.jobs import Change, Job
from pytest_flakedetect.model import Cause, Seeds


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
        Subject(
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

    diagnoser = Diagnoser(Lab(engine, suite, 1e18, stop_after_trials), random.Random(seed))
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

    claim = diagnoser.claims["victim"]
    assert claim.cause is Cause.POLLUTED
    assert sorted(culprit.partition("-")[0] for culprit in claim.culprits) == names
    assert "victim" in engine.run(Job((*claim.culprits, "victim"), Seeds(1, 1))).failures
    assert {diagnoser.claims[f"noise{n}"].cause for n in range(2)} == {Cause.NONDETERMINISTIC}


@pytest.mark.parametrize("seed", range(10))
def test_each_input_is_told_from_the_others(seed):
    tests = fillers(10) | {
        "setter": sets("ready"),
        "brittle": lambda process: "ready" in process.state,
        "hash": lambda process: process.seeds.hash % 2 == 0,
        "random": lambda process: random.Random(process.seeds.random).random() < 0.5,
    }
    claims = diagnose(tests, seed)[0].claims
    assert {test: (claim.cause.value, claim.culprits) for test, claim in claims.items()} == {
        "brittle": ("brittle", ("setter",)),
        "hash": ("hash-seed", ()),
        "random": ("random-seed", ()),
    }


@pytest.mark.parametrize("seed", range(10))
def test_intermittent_pollution_is_named_with_its_rate(seed):
    rng = random.Random(seed)
    tests = fillers(30) | {"polluter": sets("leak")}
    tests["victim"] = lambda process: "leak" not in process.state or rng.random() < 0.5
    claim = diagnose(tests, seed)[0].claims["victim"]
    assert (claim.cause, claim.culprits) == (Cause.POLLUTED, ("polluter",))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_chance_gets_no_other_cause(rate):
    rng = random.Random(rate)
    tests = fillers(5) | {"coin": lambda _: rng.random() > rate}
    causes = [c.cause for seed in range(150) for c in diagnose(tests, seed)[0].claims.values()]
    assert set(causes) == {Cause.NONDETERMINISTIC}
    assert len(causes) > 100


@pytest.mark.parametrize("period", [2, 4, 6])
def test_failing_on_a_beat_gets_no_other_cause(period):
    calls = iter(range(10**9))
    tests = fillers(5) | {"beat": lambda _: next(calls) % period}
    assert diagnose(tests)[0].claims["beat"].cause is Cause.NONDETERMINISTIC


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_the_proof_lets_chance_through_less_than_once_in_a_thousand(rate):
    rng = random.Random(1)

    def pair():
        return {"coin"} if rng.random() < rate else set(), set() if rng.random() < rate else {
            "coin"
        }

    assert sum(bool(race(pair, {"coin"}, patient=True)) for _ in range(10_000)) < 10


def test_a_hundred_victims_share_one_search():
    victims = {f"victim{n}": lambda process: "leak" not in process.state for n in range(100)}
    diagnoser, engine, _ = diagnose(victims | fillers(400) | {"polluter": sets("leak")})
    assert [claim.culprits for claim in diagnoser.claims.values()] == [("polluter",)] * 100
    assert sum(job.needs_own_interpreter for job in engine.jobs) == 4
    assert sum(len(job.tests) > 2 for job in engine.jobs) < 30


def test_a_search_that_is_cut_short_keeps_its_smallest_reproduction():
    tests = {"victim": lambda process: "leak" not in process.state} | fillers(400)
    diagnoser, _, (subject,) = diagnose(tests | {"polluter": sets("leak")}, rounds=2, trials=10)
    assert (diagnoser.claims, diagnoser.out_of_time) == ({}, {"victim"})
    assert "polluter" in subject.smallest.before
    assert subject.smallest.place < 150


def test_one_culprit_among_a_thousand_takes_few_trials():
    trials = []
    assert minimise(range(1000), lambda part: trials.append(part) or 617 in part) == (617,)
    assert len(trials) <= 20


def test_a_lead_is_checked_without_collecting_a_suite_that_is_slow_to_start():
    engine = FakeEngine({"victim": lambda process: not process.state, "leaker": sets("x")})
    engine.start_seconds = 30.0
    suite = Suite((Case(test, f"{test}.py") for test in engine.tests), ["large.py"])
    evidence = Evidence(suite.ids, SimpleNamespace(add_trace=id))
    evidence.add(engine.run(Plan(1, 1).jobs(suite)[0]))
    lab, setup = Lab(engine, suite, 1e18), Setup(("leaker",), Seeds(1, 1))
    leads = Leads(lab, evidence)
    leads.examine(lab.attempt(setup, "victim"), ["victim"], setup, "after the leaker")
    engine.jobs.clear()
    leads.check()
    assert [job.files for job in engine.jobs] == [("leaker.py", "victim.py")]
    assert (len(evidence.failures_of("victim")), leads.unchecked) == (1, set())


def test_a_leaker_and_a_rare_reader_are_probed_before_a_crowd_of_readers():
    tests = fillers(200) | {"leaker": sound, "reader": sound}
    engine = FakeEngine(tests)
    suite = Suite(Case(test, "crowd" if "filler" in test else "other") for test in tests)
    evidence = Evidence(suite.ids, SimpleNamespace(add_trace=id))
    plan = Plan(1, 1, frozenset())
    evidence.add(engine.run(plan.jobs(suite)[0]))
    engine.changes = {"leaker": [Change("app.catalog", "attribute", "app")]}
    Probes(Lab(engine, suite, 1e18), plan, evidence, lambda _: {"catalog"}, suite.ids).run(
        suite.ids
    )
    twice = [job.tests[0] for job in engine.jobs if len(job.tests) == 2]
    assert (twice[0], twice.index("reader") <= 3) == ("leaker", True)
