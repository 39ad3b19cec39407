"""Verdicts and the gate, on seeded random suites whose truth is known."""

import itertools
import random

import pytest
from fake_engine import FakeEngine

from pytest_flakedetect.judge import FAILING, apply_gate, verdict_of
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import Limits, Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.model import Finding, Report, Verdict
from pytest_flakedetect.notes import NotRepeated
from pytest_flakedetect.suite import Case, Suite
from pytest_flakedetect.workflows.detect import Question, detect

STRIPS = ["".join(each) for size in range(5) for each in itertools.product(".Fsx~", repeat=size)]


def failing_once(at):
    calls = itertools.count()
    return lambda process: next(calls) != at


def random_suite(rng):
    """Each test's behaviour, by a name that starts with its true verdict."""
    tests = {f"passed {number}": lambda process: True for number in range(rng.randint(12, 30))}
    kinds = {
        "broken": lambda process: False,
        "flaky polluted": lambda process: "leak" not in process.state,
        "flaky brittle": lambda process: "leak" in process.state,
        "flaky rare": failing_once(rng.randrange(6)),
        "passed but for forks": lambda process: not process.forked,
    }
    tests |= dict(rng.sample(sorted(kinds.items()), rng.randint(0, len(kinds))))
    tests["passed polluter"] = lambda process: process.state.add("leak") or True
    return dict(rng.sample(list(tests.items()), len(tests)))


@pytest.mark.parametrize("seed", range(40))
def test_rounds_and_controls_give_each_test_its_true_verdict(seed, tmp_path):
    rng = random.Random(seed)
    tests = random_suite(rng)
    plan = Plan(rng.randint(6, 20), seed)
    suite = Suite(Case(test, "file") for test in tests)
    limits = Limits(probes=False, diagnosis=False)
    report = detect(Lab(FakeEngine(tests), Project(str(tmp_path), suite), plan, limits), Question())
    assert {each.test: each.verdict.value for each in report.findings} == {
        test: test.split()[0] for test in tests
    }
    assert {each.runs for each in report.findings} == {plan.rounds}
    assert report.complete
    notes = {type(note) for each in report.findings for note in each.notes}
    assert notes <= {NotRepeated}


def test_only_a_pass_and_a_failure_together_make_a_test_flaky():
    for strip in STRIPS:
        verdict = verdict_of(strip)
        assert (verdict is Verdict.FLAKY) == ("." in strip and "F" in strip)
        assert (verdict is Verdict.BROKEN) == ("." not in strip and "F" in strip)
        assert (verdict is Verdict.PASSED) == ("." in strip and "F" not in strip)
        assert verdict_of(strip[::-1]) is verdict


def test_too_few_runs_are_never_a_pass_and_never_hide_a_failure():
    for strip in STRIPS:
        expected = verdict_of(strip) if "F" in strip else Verdict.NOT_RUN
        assert verdict_of(strip, min_runs=len(strip) + 1) is expected


@pytest.mark.parametrize("seed", range(20))
def test_a_stricter_gate_fails_more_and_a_quarantine_excuses_only_its_own_test(seed):
    rng = random.Random(seed)
    findings = [
        Finding(str(number), rng.choice(list(Verdict)), quarantined=rng.random() < 0.3)
        for number in range(rng.randint(0, 12))
    ]
    failing = []
    for level in FAILING:
        report = Report(None, seed, 1, True, findings)
        apply_gate(report, level, lost_rounds=False, expired=False)
        assert bool(report.exit_reasons) == bool(report.failing)
        failing.append(report.failing)
    assert failing[0] == set()
    assert all(milder <= stricter for milder, stricter in itertools.pairwise(failing))
    clean = (Verdict.PASSED, Verdict.SKIPPED, Verdict.XFAILED)
    assert failing[-1] == {f.test for f in findings if f.verdict not in clean and not f.quarantined}
