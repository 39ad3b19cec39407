"""Which probes are planned, and what they find, against a scripted engine."""

import pytest
from fake_engine import FakeEngine, detect

from pytest_flakedetect.engine.jobs import Leak, Watched
from pytest_flakedetect.factors.base import Contact


def sound(count, file="a.py"):
    return {f"{file}::test_{number}": lambda process: True for number in range(count)}


def unclean(report):
    return {
        each.test: (each.verdict.value, each.cause, each.culprits)
        for each in report.findings
        if each.cause
    }


def test_every_test_of_a_cheap_suite_runs_alone():
    report, _ = detect(FakeEngine(sound(1000)), rounds=20)
    assert len(report.probes.alone) == 1000
    assert report.probes.done == report.probes.planned


def test_dear_probes_are_shared_among_runs_until_all_are_done():
    def dear_engine():
        engine = FakeEngine(sound(40))
        engine.watched = dict.fromkeys(engine.tests, Watched(fixture_seconds={"database": 0.25}))
        return engine

    done, alone = set(), []
    for seed in range(6):
        report, keys = detect(dear_engine(), seed=seed, done_before=done, vary=frozenset({"order"}))
        assert report.probes.done == report.probes.planned < report.probes.possible == 41
        done.update(keys)
        alone.append(report.probes.alone)
    assert not alone[0] & alone[1]
    assert len(set().union(*alone)) == 40


def test_a_large_suite_is_surveyed_a_part_in_each_run_and_its_new_tests_always():
    done, parts, new = set(), [], "a.py::test_7"
    for seed in range(4):
        engine = FakeEngine(sound(1000))
        threaded = Watched(contacts={"timing": Contact({"threading.start": 1})})
        engine.watched = dict.fromkeys(engine.tests, threaded)
        _, keys = detect(engine, 2, seed, done, risky=[new], provoked=("timing",))
        done.update(keys)
        surveys = (job for job in engine.jobs if job.conditions.get("timing") == "survey")
        parts.append({test for job in surveys for test in job.tests})
    assert parts[0] & parts[1] == {new}
    assert len(set().union(*parts)) == 1000


def test_the_share_does_not_follow_small_changes_in_speed():
    def planned(slowness):
        engine = FakeEngine(sound(3000))
        engine.start_seconds, seconds = 0.4 * slowness, 0.01 * slowness
        engine.watched = dict.fromkeys(engine.tests, Watched(seconds=seconds, cpu_seconds=seconds))
        return detect(engine)[0].probes

    assert planned(1) == planned(3)


def test_a_leaker_and_a_rare_reader_are_probed_before_a_crowd_of_readers():
    engine = FakeEngine(sound(200) | {"b.py::leaker": bool, "b.py::reader": bool})
    engine.watched = {"b.py::leaker": Watched([Leak("app.catalog", "attribute", "app")])}
    detect(engine, rounds=1, mentions=lambda test: {"catalog"}, vary=frozenset())
    twice = [job.tests[0] for job in engine.jobs if len(job.tests) == 2]
    assert (twice[0], twice.index("b.py::reader") <= 3) == ("b.py::leaker", True)


@pytest.mark.parametrize("slots", [1, 2])
def test_a_test_that_needs_another_files_import_is_brittle(slots):
    tests = sound(3, "a.py") | sound(3, "b.py") | sound(3, "c.py")
    tests["d.py::wide"] = lambda process: process.files is None or "b.py" in process.files
    report, _ = detect(FakeEngine(tests, slots))
    assert unclean(report) == {"d.py::wide": ("flaky", "brittle", ("b.py",))}


def test_what_probes_do_to_each_other_is_no_finding():
    tests = sound(30) | {"a.py::port": lambda process: not process.beside}
    report, _ = detect(FakeEngine(tests, slots=2))
    assert unclean(report) == {"a.py::port": ("fragile", "not-parallel-safe", ())}


def test_files_that_only_forks_leave_are_held_against_no_test():
    def leaves_a_file_in_forks(process):
        clean = not process.disk
        process.disk.update(["made"] * process.forked)
        return clean

    report, _ = detect(FakeEngine(sound(3) | {"a.py::file": leaves_a_file_in_forks}))
    assert (unclean(report), report.isolation) == ({}, "spawn")


@pytest.mark.parametrize(("start_seconds", "runs"), [(0.4, 2), (4.0, 1)])
def test_a_tidy_writer_is_repeated_only_where_a_start_up_in_a_copy_is_cheap(start_seconds, runs):
    engine = FakeEngine(sound(2))
    engine.start_seconds = start_seconds
    engine.watched = {"a.py::test_0": Watched(reached_out=True)}
    detect(engine, vary=frozenset())
    alone = [job.tests for job in engine.jobs if len(set(job.tests)) == 1]
    assert sorted(map(len, alone)) == [runs, 2]


def test_quick_tests_all_run_twice_though_only_a_share_can_run_alone():
    def uses_up_its_parameter(process):
        first = "used" not in process.state
        process.state.add("used")
        return first

    noisy = sound(600, "a.py")
    engine = FakeEngine(noisy | sound(50, "b.py") | {"b.py::spent": uses_up_its_parameter})
    engine.watched = dict.fromkeys(noisy, Watched([Leak("app.calls", "list", "app")], steps=8000))
    report, _ = detect(engine, rounds=1, vary=frozenset())
    assert "b.py::spent" not in report.probes.alone
    assert unclean(report) == {"b.py::spent": ("fragile", "not-idempotent", ())}


@pytest.mark.parametrize("slots", [1, 2])
def test_polluters_that_are_proved_for_one_victim_are_tried_on_the_clean_tests(slots):
    def second(process):
        process.state.update({"spoilt"} if "ready" in process.state else ())
        return True

    def victim(process):
        was_spoilt = "spoilt" in process.state
        process.state.clear()  # so in a round only the first victim fails
        return not was_spoilt

    tests = {"a.py::first": lambda process: not process.state.add("ready"), "a.py::second": second}
    tests |= {"a.py::seen": victim, "b.py::hidden": victim} | sound(3, "b.py")
    report, _ = detect(FakeEngine(tests, slots), rounds=2)
    polluted = ("flaky", "polluted", ("a.py::first", "a.py::second"))
    assert unclean(report) == {"a.py::seen": polluted, "b.py::hidden": polluted}
