"""Orders: fair, reproducible, and within what the project declares."""

import itertools
import random

import pytest

from pytest_flakedetect.factors.random_seed import family
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.suite import Case, Suite


def random_suite(rng, declared):
    cases = []
    for module, group, number in itertools.product(range(rng.randint(1, 4)), range(3), range(3)):
        band = module // 2 if declared else 0
        needs = (rng.choice(cases).id,) if declared and cases and rng.random() < 0.2 else ()
        cases.append(Case(f"{module}.{group}.{number}", "f", (module, group), band, needs))
    return Suite(cases)


@pytest.mark.parametrize("seed", range(10))
def test_orders_come_in_reversed_pairs_and_keep_nests_together(seed):
    suite = random_suite(random.Random(seed), declared=False)
    orders = list(Plan(8, seed).orders(suite))
    assert orders[0] == suite.ids
    assert orders[1::2] == [order[::-1] for order in orders[::2]]
    assert len(set(orders)) > 4
    for order, width in itertools.product(orders, (1, 3)):
        stretches = [key for key, _ in itertools.groupby(test[:width] for test in order)]
        assert len(stretches) == len(set(stretches))
    reordered = Suite(reversed(suite.cases.values()))
    assert list(Plan(8, seed).orders(reordered))[2:] == orders[2:]


@pytest.mark.parametrize("seed", range(10))
def test_declared_order_holds_in_rounds_and_in_reduced_runs(seed):
    rng = random.Random(seed)
    suite = random_suite(rng, declared=True)
    rounds = list(Plan(6, seed).orders(suite))
    assert all(sorted(order) == sorted(suite.ids) for order in rounds)
    for order in [*rounds, suite.arrange(rng.sample(suite.ids, 3))]:
        cases = [suite.cases[test] for test in order]
        assert [case.band for case in cases] == sorted(case.band for case in cases)
        assert all(set(case.needs) <= set(order[:place]) for place, case in enumerate(cases))


@pytest.mark.parametrize(
    ("vary", "hashes", "randoms"),
    [({"hash", "random"}, 5, 20), ({"random"}, 1, 20), ({"hash"}, 5, 1), (set(), 1, 1)],
)
def test_only_the_chosen_seeds_vary(vary, hashes, randoms):
    seeds = [Plan(20, 9, frozenset(vary)).conditions(number).values() for number in range(20)]
    assert [len(set(column)) for column in zip(*seeds, strict=True)] == [hashes, randoms]
    assert len({(one, family(int(other))) for one, other in seeds}) == (5 if vary else 1)


@pytest.mark.parametrize("plugins", [[], ["randomly"]], ids=["alone", "randomly"])
@pytest.mark.slow
def test_the_seed_alone_decides_the_orders_and_costly_fixtures_are_not_rebuilt(project, plugins):
    project.plugins += plugins
    project.write(
        "conftest.py",
        """
        import os, pytest
        from script import count
        @pytest.fixture(scope="session", params=["x", "y"])
        def server(): count("server")
        @pytest.fixture(autouse=True)
        def note(request, server):
            with open(os.environ["COUNTERS"] + "/order", "a") as file:
                print(request.node.nodeid, file=file)
        """,
    )
    for name in "ab":
        project.write(f"test_{name}.py", "def test_1(): pass\ndef test_2(): pass\n")
    for seed in (5, 5, 6):
        assert project.detect(4, f"--flake-seed={seed}", "--flake-vary=order").code == 0
    ran = (project.outside / "counters/order").read_text().split()
    assert ran[:8] == sorted(ran[:8], key=lambda test: (test[-2], test)) == ran[8:16][::-1]
    assert ran[:32] == ran[32:64] != ran[64:]
    assert project.counter("server") == 3 * 4 * 2


def test_order_dependency_and_keep_order_markers_raise_no_alarm(project):
    project.plugins += ["pytest_order", "dependency"]
    project.write(
        "test_a.py",
        """
        import pytest
        ran = set()
        @pytest.mark.order("last")
        def test_last(): assert {"second", "b", "late", "child"} <= ran
        @pytest.mark.order(2)
        def test_second(): assert "first" in ran; ran.add("second")
        @pytest.mark.order(1)
        def test_first(): ran.add("first")
        @pytest.mark.order(after="test_early")
        def test_late(): assert "early" in ran; ran.add("late")
        def test_early(): assert "second" in ran; ran.add("early")
        @pytest.mark.dependency(name="parent")
        def test_parent(): pass
        @pytest.mark.dependency(depends=["parent"])
        def test_child(): ran.add("child")
        @pytest.mark.keep_order
        class TestSteps:
            def test_a(self): ran.add("a")
            def test_b(self): assert "a" in ran; ran.add("b")
        """,
    )
    result = project.detect(6, "--flake-vary=order", "--strict-markers", probes=True)
    assert {test["outcomes"] for test in result.report["tests"]} == {"......"}
    assert result.code == 0


@pytest.mark.slow
def test_django_keeps_its_groups_and_each_slot_its_database(project):
    project.plugins.append("django")
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write(
        "settings.py",
        """
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "TEST": {"NAME": "t.db"}}}
        INSTALLED_APPS = ["django.contrib.contenttypes"]
        """,
    )
    project.write(
        "test_a.py",
        """
        import pytest
        from django.db import connection
        flushed = []
        @pytest.mark.django_db(transaction=True)
        def test_flushes(): flushed.append(1)
        def test_rolls_back(db, worker_id):
            assert not flushed and connection.settings_dict["NAME"].endswith(worker_id)
        """,
    )
    result = project.detect(4, "--ds=settings", "-n", "2", "--flake-vary=order")
    assert (result.code, result.entry("rolls_back")["outcomes"]) == (0, "....")
