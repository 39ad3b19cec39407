"""Probes, causes and `flakedetect why`, with real processes."""

import pytest

FAST = "--flake-vary=order,random"
APP = """
    settings = {"currency": "USD"}
    catalog = None
    log = []
"""
EVERY_PROBE = "--flake-probe-budget=250"


def investigate(project, rounds, *args):
    return project.detect(rounds, *args, probes=True, diagnose=True)


def explanation(entry):
    return entry["verdict"], entry["cause"], entry["culprits"], entry["state"]


@pytest.mark.long
def test_probes_find_what_no_round_shows(project, isolation):
    project.write("app.py", APP)
    project.write(
        "test_a.py",
        """
        import app
        def peek(): return app.__dict__["sett" + "ings".lower()]["CURRENCY".lower()]
        def test_sets_up(): app.catalog = {}
        def test_named_victim(): assert app.settings["currency"] == "USD"
        def test_unnamed_victim(look=peek): assert look() == "USD"
        def test_brittle(): assert app.catalog is not None
        def test_once_only():
            app.log.append(1)
            assert app.log == [1]
        def test_cleans_and_sets_up(): app.settings["currency"] = "USD"; app.catalog = {}
        def test_polluter(): app.settings["currency"] = "EUR"
        """,
    )
    assert set(project.detect(2, FAST).verdicts.values()) == {"passed"}
    forking = "fork" in isolation
    share = [] if forking else [EVERY_PROBE]  # where each costs an interpreter, only a few run
    result = project.detect(2, FAST, isolation, *share, probes=True, diagnose=forking)
    found = {name: verdict for name, verdict in result.verdicts.items() if verdict != "passed"}
    assert sorted(found.values()) == ["flaky"] * 3 + ["fragile"]
    if not forking:
        return
    polluted = ("flaky", "polluted", ["test_a.py::test_polluter"], ["app.settings"])
    assert explanation(result.entry("test_named_victim")) == polluted
    assert explanation(result.entry("test_unnamed_victim")) == polluted
    assert explanation(result.entry("test_brittle"))[1::2] == ("brittle", ["app.catalog"])
    assert explanation(result.entry("once_only")) == ("fragile", "not-idempotent", [], ["app.log"])
    assert {test["runs"] for test in result.report["tests"]} == {2}
    assert (
        "all 2: fails after test_a.py::test_polluter, which leaves app.settings['cur" in result.out
    )
    assert result.entry("test_named_victim")["notes"] == ["failed in a probe"]
    for name in ("test_unnamed_victim", "test_brittle", "test_once_only"):
        assert "1 failed" in project.shell(result.entry(name)["replay"]).out


def test_cases_of_one_function_that_fail_alike_are_described_once(project):
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.parametrize("stack", [[1], [2], [3]])
        def test_uses_up(stack): assert stack.pop()
        @pytest.mark.parametrize("number", range(12))
        def test_broken(number): assert number < 0
        """,
    )
    result = project.detect(2, "--flake-vary=order", "--tb=no", probes=True)
    assert result.out.count("FRAGILE test_a.py::test_uses_up[") == 3
    assert result.out.count("all 3: fails when run a second") == result.out.count("IndexError") == 1
    assert "and 7 more that fail at the same line" in result.out


def test_probes_say_what_their_budget_left_untried(project):
    project.write("test_a.py", "def test_a(): pass")
    result = project.detect(1, "--flake-probe-budget=0.000001", probes=True)
    planned, done = (result.report["probes"][key] for key in ("planned", "done"))
    assert done < planned
    assert f"stopped the experiments after {done} of {planned}" in result.out


@pytest.mark.slow
def test_pollution_in_every_order_and_by_import_is_not_broken(project):
    project.write("app.py", APP)
    project.write(
        "test_a.py",
        """
        import app
        def test_first(): app.log.append(1)
        def test_always_polluted(): assert not app.log
        def test_import_victim(): assert app.catalog is None
        def test_broken(): assert False
        def test_last(): app.log.append(1)
        """,
    )
    for name in "bcd":
        project.write(f"test_{name}.py", "def test_fine(): pass\n")
    project.write("test_c_import.py", "import app\napp.catalog = 'fake'\n")
    result = investigate(project, 2, FAST)
    assert result.entry("always_polluted")["cause"] == "polluted"
    assert result.verdicts["test_broken"] == "broken"
    victim = result.entry("import_victim")
    assert explanation(victim) == ("flaky", "polluted", ["test_c_import.py"], [])
    assert "1 failed in" in project.shell(victim["replay"]).out


@pytest.mark.slow
def test_more_hash_seeds_are_tried_and_named(project):
    project.write(
        "test_a.py",
        """
        import os
        from pathlib import Path
        def test_fails_under_every_seed_but_the_first():
            first = Path(os.environ["COUNTERS"], "seed")
            if not first.exists():
                first.write_text(os.environ["PYTHONHASHSEED"])
            assert first.read_text() == os.environ["PYTHONHASHSEED"]
        """,
    )
    (entry,) = investigate(project, 1, EVERY_PROBE).report["tests"]
    assert (entry["verdict"], entry["cause"], entry["failures"]) == ("flaky", "hash-seed", 0)
    assert project.shell(entry["replay"]).code == 1


def test_seeds_chance_and_leftover_files_are_named(project, isolation):
    project.write(
        "test_a.py",
        """
        import os, random, subprocess
        from script import count
        def test_draws(): assert random.random() < 0.5
        def test_chance(): assert count("chance") % 2, "read timed out"
        def test_leaves():
            assert not os.path.exists("made.txt") and os.path.exists("mine.txt")
            subprocess.run(["touch", "made.txt"])
        """,
    )
    mine = project.write("mine.txt", "mine")
    selection = "test" if "fork" in isolation else "chance"
    result = project.detect(6, isolation, "--flake-vary=random", "-k", selection, diagnose=True)
    assert result.entry("test_chance")["cause"] == "nondeterministic"
    assert "hint, from the message alone: timeout" in result.out
    assert "the replay failed in " in result.out
    if "fork" in isolation:
        assert result.entry("test_draws")["cause"] == "random-seed"
        assert project.shell(result.entry("test_draws")["replay"]).code == 1
        leaves = explanation(result.entry("test_leaves"))
        assert leaves == ("flaky", "leftover-files", [], ["made.txt"])
        assert (mine.read_text(), project.read("made.txt")) == ("mine", "")


LEAKS = {
    "os.environ['APP_TOKEN']": (
        "os.environ['APP_TOKEN'] = SECRET",
        "'APP_TOKEN' not in os.environ",
    ),
    "os.getcwd()": ("os.chdir('/')", "os.getcwd() != '/'"),
    "sys.path": ("sys.path.append('x')", "'x' not in sys.path"),
    "sys.modules['this']": ("sys.modules['this'] = None", "'this' not in sys.modules"),
    "logging.getLogger('app')": (
        "logging.getLogger('app').setLevel(50)",
        "not logging.getLogger('app').level",
    ),
    "app.Config.debug": ("app.Config.debug = True", "not app.Config.debug"),
    "app.lookup": ("app.lookup(1)", "not app.lookup.cache_info().currsize"),
    "installed.find": ("find(1)", "not find.cache_info().currsize"),
    "time.ctime": ("mock.patch('time.ctime').start()", "type(time.ctime('' or 0)) is str"),
}


@pytest.mark.long
def test_each_kind_of_state_is_named_without_waking_lazy_objects(project):
    project.write(
        "app.py",
        """
        import functools
        from script import count
        class Config:
            debug = False
        lookup = functools.cache(lambda key: key)
        class Lazy:
            def wake(self, *args): return count("woken")
            __class__ = __dict__ = value = property(wake)
            __getattr__ = __eq__ = __hash__ = __repr__ = __len__ = __iter__ = wake
        lazy = Lazy()
        holder = {"lazy": [lazy]}
        """,
    )
    library = (
        "import functools\nfrom sys import modules, path\n@functools.cache\ndef find(key): pass"
    )
    (project.outside / "installed.py").write_text(library)
    lines = [
        "import logging, os, sys, time, app",
        "from installed import find",
        "from unittest import mock",
        "SECRET = 'hun' + 'ter'",
    ]
    lines += [
        f"def test_victim_{n}(): assert {check}" for n, (_, check) in enumerate(LEAKS.values())
    ]
    lines += [f"def test_polluter_{n}(): {leak}" for n, (leak, _) in enumerate(LEAKS.values())]
    project.write("test_a.py", "\n".join(lines))
    result = project.detect(2, "--flake-vary=order", diagnose=True)
    for number, name in enumerate(LEAKS):
        expected = ("flaky", "polluted", [f"test_a.py::test_polluter_{number}"], [name])
        assert explanation(result.entry(f"test_victim_{number}")) == expected
    assert project.counter("woken") == 0
    assert "hunter" not in result.out + str(result.report)


def test_a_pass_turned_into_a_skip_gets_a_warning(project):
    project.write(
        "test_a.py",
        """
        import pytest
        ran = []
        def test_shy():
            if ran: pytest.skip()
        def test_bystander(): pass
        def test_polluter(): ran.append(1)
        """,
    )
    result = project.detect(2, FAST, diagnose=True)
    assert (
        "by test_a.py::test_polluter turns a pass into a skip:\n  test_a.py::test_shy" in result.out
    )
    assert result.code == 0


PAIR = """
    from script import count
    ran = []
    def test_victim():
        count("victim")
        assert not ran
    def test_between(): pass
    def test_polluter(): ran.append(1)
"""


@pytest.mark.long
def test_a_spent_budget_is_reported_and_a_later_run_reuses_a_diagnosis(project):
    project.write("test_a.py", PAIR)
    hurried = project.detect(2, FAST, "--flake-diagnose-budget=0.000001", diagnose=True)
    assert hurried.entry("test_victim")["cause"] == "unknown"
    assert "reached its limit for 1 of 1" in hurried.out
    assert project.shell(hurried.entry("test_victim")["replay"]).code == 1
    first = project.detect(2, FAST, diagnose=True).entry("test_victim")
    before = project.counter("victim")
    second = project.detect(2, FAST, diagnose=True).entry("test_victim")
    assert explanation(second) == explanation(first) != explanation(hurried.entry("test_victim"))
    assert project.counter("victim") - before == 3  # two rounds, and the fork's control


def test_diagnosis_costs_nothing_when_nothing_failed(project):
    project.write("test_a.py", "from script import count\ndef test_a(): count('a')")
    assert project.detect(2, FAST, diagnose=True).code == 0
    assert project.counter("a") == 2


def test_why_searches_when_the_history_knows_nothing(project):
    project.write("test_a.py", PAIR)
    result = project.flakedetect("why", "victim", "--json")
    assert (result.code, result.json()["culprits"]) == (0, ["test_a.py::test_polluter"])
    assert "1 failed, 1 passed" in project.shell(result.json()["replay"]).out


def test_why_starts_from_what_one_xdist_worker_ran(project):
    # It takes this order, and this hash seed, which no search would guess.
    project.write(
        "test_a.py",
        """
        import os, pytest
        ran = []
        @pytest.mark.xdist_group("one")
        def test_polluter(): ran.append(1)
        @pytest.mark.xdist_group("two")
        def test_elsewhere(): ran.clear()
        @pytest.mark.xdist_group("one")
        def test_victim(): assert not (ran and os.environ["PYTHONHASHSEED"] == "123456")
        """,
    )
    seed = {"PYTHONHASHSEED": "123456"}
    assert project.pytest("--flake-record", "-n2", "--dist=loadgroup", env=seed).code == 1
    result = project.flakedetect("why", "test_victim")
    assert "fails after test_a.py::test_polluter" in result.out
    assert "PYTHONHASHSEED=123456" in result.out


@pytest.mark.parametrize(
    ("name", "words"), [("test_victum", "test_a.py::test_victim"), ("test_", "matches 3 tests")]
)
def test_why_explains_a_name_that_it_cannot_use(project, name, words):
    project.write("test_a.py", PAIR)
    result = project.flakedetect("why", name)
    assert (result.code, words in result.stderr) == (2, True)


def test_a_file_left_by_our_second_run_is_not_held_against_the_test(project):
    project.write(
        "test_a.py",
        """
        import os
        seen = []
        def test_a():
            open("tmp.lock", "x").close()
            seen.append(1)
            assert seen == [1]
            os.remove("tmp.lock")
        """,
    )
    result = investigate(project, 2, FAST)
    assert (result.code, result.entry("test_a")["cause"]) == (0, "not-idempotent")
    assert project.pytest().code == 0


@pytest.mark.long
def test_chance_at_import_is_nondeterministic(project):
    project.write(
        "test_a.py", "from script import count\nN = count('n')\ndef test_a(): assert N % 2"
    )
    assert project.detect(2, diagnose=True).entry("test_a")["cause"] == "nondeterministic"
