"""Very many tests that fail for one reason cost little more than a few."""

from collections import Counter

import pytest
from fake_engine import FakeEngine, detect

from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.search.rounds.crowds import CROWD, SAMPLE

MANY = [f"t{number // 50}.py::test_{number}" for number in range(CROWD)]
SOUND = {"a.py::test_sound": lambda process: True}


def test_only_a_sample_of_a_broken_crowd_gets_all_rounds():
    report, _ = detect(FakeEngine(SOUND | dict.fromkeys(MANY, lambda process: False)))
    counts = Counter((each.verdict.value, each.runs) for each in report.findings)
    assert counts == {("passed", 6): 1, ("broken", 6): SAMPLE, ("broken", 2): CROWD - SAMPLE}
    assert any(f"only {SAMPLE} of them ran again" in str(note) for note in report.notes)


def test_a_crowd_gets_its_rounds_after_all_if_the_sample_passes():
    first = Plan(6, 0).conditions(0)["hash-seed"]
    many = dict.fromkeys(MANY, lambda process: process.conditions["hash-seed"] != first)
    engine = FakeEngine(SOUND | many)
    report, _ = detect(engine)
    assert {each.runs for each in report.findings} == {6}
    assert {each.verdict.value for each in report.findings if each.test in MANY} == {"flaky"}


def test_a_crowd_that_fails_only_in_forks_wastes_one_round_and_then_gets_them_all():
    engine = FakeEngine(SOUND | dict.fromkeys(MANY, lambda process: not process.forked))
    report, _ = detect(engine)
    assert {(each.verdict.value, each.runs) for each in report.findings} == {("passed", 6)}
    assert sum(job.round is not None for job in engine.jobs) == 6 + 1


@pytest.mark.parametrize(("seconds", "new_interpreters"), [(1, 1 + 6), (60, 1 + 2)])
def test_long_jobs_are_compared_less_often_before_forks_are_given_up(seconds, new_interpreters):
    engine = FakeEngine({"a.py::test_a": lambda process: not process.forked})
    engine.test_seconds = seconds
    report, _ = detect(engine, rounds=2)
    assert (report.findings[0].verdict.value, engine.forking) == ("passed", False)
    assert sum(job.fresh and job.round is None for job in engine.jobs) == new_interpreters


def test_the_victims_of_one_polluter_share_their_new_interpreters():
    def pollutes(process):
        process.state.add("euros")
        return True

    victims = dict.fromkeys(MANY[::5], lambda process: "euros" not in process.state)
    engine = FakeEngine(victims | {"z.py::test_polluter": pollutes})
    report, _ = detect(engine)
    causes = {(each.cause, each.culprits) for each in report.findings if each.test in victims}
    assert causes == {("polluted", ("z.py::test_polluter",))}
    assert sum(job.anew for job in engine.jobs if job.imports is not None) == 4


def test_auto_does_not_repeat_the_probes_that_found_nothing_on_this_code():
    first, done = detect(FakeEngine(SOUND), auto=True)
    second, _ = detect(FakeEngine(SOUND), done_before=done, auto=True)
    assert (first.probes.done > 0, second.probes.done) == (True, 0)
