"""What is new, on scripted tests: the error rates, and the cases that real runs would make slow."""

import contextlib
import os
import random
from unittest import mock

import pytest
from fake_engine import FakeEngine, lab_on

from pytest_flakedetect.checkout.vcs import dependencies
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.lab.carrying import Carrier, Tree
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.model import Conditions, Failure
from pytest_flakedetect.suite import Case, Suite
from pytest_flakedetect.workflows.detect import Question, detect
from pytest_flakedetect.workflows.only_new import Base

TEST = "a.py::test_it"
SOUND = {f"z.py::test_{n}": lambda process: True for n in range(3)}


def gate(base, change, seed=0, reached=None):
    """The report, and the jobs that ran on copies. By default the change reaches every test."""
    base, change, plan = SOUND | base, SOUND | change, Plan(20, seed)
    copies = [FakeEngine(base), FakeEngine(change)]
    labs = [lambda asked, e=engine: contextlib.nullcontext(lab_on(e, plan)) for engine in copies]
    merge_base = Base("main", *labs, reached=change if reached is None else reached)
    question = Question(merge_base=lambda: contextlib.nullcontext(merge_base))
    with mock.patch.object(Replays, "_save"):
        report = detect(lab_on(FakeEngine(change), plan), question)
    return report, [len(engine.jobs) for engine in copies]


def by_chance(rate, seed):
    rng = random.Random(seed)
    return lambda process: rng.random() >= rate


def by_seed(rate, salt=""):
    return lambda process: random.Random(process.conditions["random-seed"] + salt).random() >= rate


def leaking(name):
    return lambda process: process.state.add(name) or True


@pytest.mark.parametrize("rate", [0.05, 0.15, 0.5, 0.9])
def test_a_flake_that_is_no_more_frequent_is_old_although_the_change_reaches_it(rate):
    reports = [
        gate({TEST: by_chance(rate, -seed - 1)}, {TEST: by_chance(rate, seed)}, seed)[0]
        for seed in range(16)
    ]
    assert sum(report.is_new(TEST) is False for report in reports) >= 8
    assert [seed for seed, report in enumerate(reports) if report.exit_reasons] == []


@pytest.mark.parametrize(("before", "after"), [(0.15, 0.9), (0, 0.3), (0.3, 1)])
@pytest.mark.parametrize("kind", ["chance", "seed"])
def test_a_flake_that_is_far_more_frequent_is_new(kind, before, after):
    for seed in range(8):
        chance = by_chance(before, -seed - 1), by_chance(after, seed)
        base, change = chance if kind == "chance" else (by_seed(before), by_seed(after))
        assert gate({TEST: base}, {TEST: change}, seed)[0].failing == {TEST}, seed


def test_a_moved_test_draws_other_values_from_its_seeds_and_is_still_old():
    for seed in range(8):
        report, _ = gate({"old.py::test_it": by_seed(0.3, "old")}, {TEST: by_seed(0.3)}, seed)
        assert (report.is_new(TEST), report.exit_reasons) == (False, []), seed


@pytest.mark.parametrize("old_cause", ["chance", "polluter"])
@pytest.mark.parametrize("was_there", [False, True])
def test_a_second_polluter_is_named_whichever_cause_was_diagnosed(old_cause, was_there):
    for seed in range(5):
        lucky = by_chance(0.2 if old_cause == "chance" else 0, seed)
        base = {TEST: lambda p, lucky=lucky: lucky(p) and not p.state, "b.py::test_new": bool}
        base |= {"b.py::test_old": leaking("old")} if old_cause == "polluter" else {}
        change = base | {"b.py::test_new": leaking("new")}
        base = base if was_there else {t: f for t, f in base.items() if t != "b.py::test_new"}
        report, _ = gate(base, change, seed, reached=["b.py::test_new"])
        (finding,) = [each for each in report.findings if each.test == TEST]
        assert (report.failing, finding.culprits) == ({TEST}, ("b.py::test_new",)), seed
        assert bool(report.new_culprits) is not was_there


def test_a_test_that_passed_only_after_one_that_the_change_deletes_is_new():
    brittle = {TEST: lambda process: bool(process.state)}
    report, _ = gate({"a.py::test_sets_up": leaking("rows")} | brittle, brittle)
    assert report.failing == {TEST}
    assert gate(brittle, brittle)[0].failing == set()


def test_an_outage_that_the_base_shares_is_named():
    down = {f"a.py::test_{n}": lambda process: False for n in range(10)}
    assert "10 of 13 tests are broken at the base too" in gate(down, down)[0].warnings[-1]


def test_the_victims_of_an_old_polluter_share_their_runs_at_the_base():
    tests = {f"a.py::test_{n}": lambda process: not process.state for n in range(40)}
    tests["b.py::test_polluter"] = leaking("old")
    report, jobs = gate(tests, tests)
    assert (len(report.ages), report.exit_reasons, jobs) == (40, [], [8, 0])


def carrier(tmp_path, ours, theirs):
    """Each maps a file's name to its text. Every function in them is a test."""
    ids = {}
    for side, files in (("ours", ours), ("theirs", theirs)):
        (tmp_path / side).mkdir()
        for name, text in files.items():
            (tmp_path / side / name).write_text(text)
        names = (
            (f, line[4:].partition("(")[0]) for f, t in files.items() for line in t.split("\n")
        )
        ids[side] = [f"{file}::{name}" for file, name in names if name.startswith("test")]
    suite = Suite(Case(test, test.partition("::")[0]) for test in ids["theirs"])
    lab = Lab(FakeEngine({}), Project(str(tmp_path / "theirs"), suite), Plan(1, 1))
    return Carrier(ids["ours"], lab, Tree(tmp_path / "ours"))


def test_tests_are_followed_through_renames_and_namesakes(tmp_path):
    pay, ship = "def test_health():\n assert pay(card)\n", "def test_health():\n assert ship(box)\n"
    theirs = {"a.py": pay, "b.py": ship, "c.py": "def test_old():\n assert tax(net) == gross\n"}
    ours = {"x.py": ship, "y.py": pay, "c.py": "def test_tax():\n assert tax(net) == gross\n"}
    way = carrier(tmp_path, ours | {"d.py": "def test_other():\n settings.clear()\n"}, theirs)
    tests = ["x.py::test_health", "y.py::test_health", "c.py::test_tax", "d.py::test_other"]
    found = ["b.py::test_health", "a.py::test_health", "c.py::test_old", None]
    assert list(map(way.counterpart, tests)) == found


def test_a_condition_follows_its_line_and_keeps_an_at_sign_that_names_none(tmp_path):
    theirs = "def test_a():\n start(worker, delay=1)\n"
    way = carrier(tmp_path, {"b.py": "\n\n" + theirs.replace("1", "2")}, {"a.py": theirs})
    given = Conditions({"timing": "start:5@b.py:4", "environment": "LANG=de_DE@euro"})
    job = way.job(Job(("b.py::test_a",), given))
    assert (job.tests, job.conditions) == (("a.py::test_a",), given | {"timing": "start:5@a.py:2"})


@pytest.mark.parametrize(
    ("now", "line", "alike"),
    [
        ("\n\n assert late\n assert rest", 3, True),
        (" assert late, 'why'\n assert rest", 1, True),
        (" assert late\n assert rest", 2, False),
        (" assert late\n assert added\n assert rest", 2, False),
    ],
)
def test_a_failure_is_alike_on_a_moved_or_edited_line_only(tmp_path, now, line, alike):
    way = carrier(tmp_path, {"a.py": now}, {"a.py": " assert late\n assert rest"})
    ours, theirs = (Failure("call", "AssertionError", f"a.py:{n}", "") for n in (line, 1))
    assert way.is_alike(ours, theirs) is alike


@pytest.mark.parametrize(
    ("before", "now", "unmet"),
    [
        ("Pluggy[dev] == 0.1 ; python_version > '3'", "pluggy>=1", "pluggy==0.1"),
        ('dependencies = ["pluggy>=0.1,<0.2"]', "dependencies = []", "pluggy>=0.1,<0.2"),
        ('name = "pluggy"\r\nversion = "0.1"\r\n', 'name = "pluggy"\nversion = "1"', "pluggy==0.1"),
        ('"pluggy": {"hashes": [], "version": "==0.1"}', "{}", "pluggy==0.1"),
        ("pluggy>=0.1", "pluggy>=1", None),
        ("a-linter==1\npluggy==0.1", "a-linter==2\npluggy==0.1", None),
    ],
)
def test_only_a_changed_requirement_that_is_in_use_and_unmet_stops_the_base(before, now, unmet):
    assert dependencies.unmet([(before, now)], os.devnull) == unmet
