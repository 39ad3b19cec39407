"""Every view gives a test the same state, after each step of a flake's life."""

import json
import re
from pathlib import Path

import in_process
import pytest
from histories import Past, gather, trace
from serving import KEY, serving
from test_mcp import ask, check

from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.model import Cause, Finding, Provenance, Purpose, Replay, Verdict
from pytest_flakedetect.team.scores import LocalProject
from pytest_flakedetect.team.scores.patches import holds
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin
from pytest_flakedetect.workflows.verify.evidence import Verification, store

project = in_process.project

USD, SIGN = "test_a.py::test_usd", "test_a.py::test_sign"
EUR = "test_z.py::test_eur"
WATCHED = (USD, SIGN, EUR)
VICTIMS = """
    import shop


    def test_usd():
        assert shop.settings["currency"] == "USD"


    def test_sign():
        assert shop.settings["currency"] != "EUR"
"""
POLLUTER = """
    import shop


    def test_eur():
        shop.settings["currency"] = "EUR"
"""
FIXED, UNAPPLIED = "fixed, awaiting clean rounds", "patch verified, not applied"


def on_page(page):
    rows = json.loads(re.search(r'<script type="application/json" id="rows">(.*?)</', page)[1])
    return in_json(({"advice": None, "quarantine": None} | row for row in rows), "quarantine")


def in_json(entries, marker="quarantine_status"):
    return {e["id"]: (e["state"], e["advice"], e[marker]) for e in entries if e["id"] in WATCHED}


@pytest.mark.long
def test_every_view_agrees_from_detection_to_relapse(project):
    project.write("shop.py", 'settings = {"currency": "USD"}\n')
    project.write("test_a.py", VICTIMS)
    project.write("test_z.py", POLLUTER)
    project.write("pytest.ini", "[pytest]\nflake_vary = order\nflake_no_probes = true\n")
    project.commit()
    tests, expected, filed = WATCHED, [], []

    def run(*words):
        done = project.flakedetect(*words, env={"INGEST_API_KEY": KEY})
        assert (done.code, "warning: the server" in done.out) == (0, False), done.out
        return done

    def all_views_say(victim, other_victim, polluter, marker=None):
        run("push", "--url", server.url)
        report = run("report", "--json", "--html", project.outside / "page.html").json()
        shown = in_json(run("show", test, "--json").json() for test in tests)
        assert [state for state, *_ in shown.values()] == [victim, other_victim, polluter]
        assert shown[USD][2] == marker
        assert shown == in_json(run("top", "--all", "--json").json())
        assert shown == in_json(report["states"], "quarantine")
        assert shown == on_page((project.outside / "page.html").read_text("utf-8"))
        assert shown == on_page(server.get("/").text)
        assert shown == in_json(server.get("/api/top", all=True).json())
        assert shown == in_json(server.show("project", test) for test in tests)
        (line,) = [each for each in run("top").stdout.splitlines()[:3] if each.endswith(USD)]
        assert re.search(f"{shown[USD][1]} +{victim}", line)
        assert f"state         {victim}: " in run("show", USD).stdout
        for issue in run("github", "issues", "--dry-run", "--json").json()["issues"]:
            filed.append(victim)
            assert f"State: {shown[issue['tests'][0]][0]}" in issue["body"]
        assert report["causes"] == server.get("/api/report").json()["causes"]
        expected.extend(shown.values())
        return report

    def run_next(test, *more):
        line = run("show", test, "--json").json()["steps"][0]["command"]
        done = project.shell(" ".join([line, *more]))
        assert done.code == 0, done.out
        return line

    def detect():
        project.detect(2, diagnose=True)
        (cause,) = all_views_say("flaky", "flaky", "polluter")["causes"]
        assert (cause["subject"], set(cause["tests"])) == (EUR, {USD, SIGN})

    def quarantine():
        run("quarantine", "add", USD)
        project.commit()
        all_views_say("flaky", "flaky", "polluter", "quarantined")

    def fix():
        assert run_next(EUR, "--runs=2", "--apply").startswith("flakedetect fix ")
        marker = "quarantined" if "quarantine" in project.read("test_a.py") else None
        assert all_views_say(FIXED, FIXED, FIXED, marker)["fix_first"] == []
        project.patched = project.read("test_z.py")

    def discard():
        project.git("checkout", "--", ".")
        project.write("test_z.py", f"{POLLUTER}\n\n    # Edited since.\n")
        all_views_say(UNAPPLIED, UNAPPLIED, UNAPPLIED, "quarantined")

    def confirm():
        project.write("test_z.py", project.patched)
        run("quarantine", "release", USD)
        project.commit()
        assert run_next(SIGN).endswith("pytest --flake-detect=20")
        report = all_views_say("resolved", "resolved", "no failure")
        assert all("A patch to test_z.py" in one["summary"] for one in report["states"][:2])

    def relapse():
        project.write("test_y.py", POLLUTER.replace("test_eur", "test_euro"))
        project.commit()
        project.detect(2, diagnose=True)
        (cause,) = all_views_say("relapsed", "relapsed", "no failure")["causes"]
        assert cause["subject"] == "test_y.py::test_euro"

    steps = (detect, quarantine, fix, discard, confirm, relapse)
    with serving(project, str(project.outside / "team.db")) as server:
        answers = ask(project, *(call for step in steps for call in (step, *map(check, tests))))
    assert [(a["state"], a["action"], a["quarantine_status"]) for a in answers] == expected
    assert {"flaky", FIXED, UNAPPLIED} <= set(filed)


@pytest.fixture
def past(project):
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        yield past


def states(project, past):
    return {one.id: one for one in gather(past.history, LocalProject(project.root)).states}


def judged(past, verdict, files, origin=Origin.TREE, tests=(USD,), branch="main", diagnoses=()):
    delivery = Delivery.of_patch(origin, Patch(files), Path())
    evidence = Verification(verdict, list(tests), None, "", list(files), ["it adds a sleep"])
    code = Provenance("shop", "c1", branch, "edited", "e")
    store(past.history, code, evidence, diagnoses, delivery.details())


def polluted(test, state):
    facts = {"culprits": (EUR,), "state": (state,), "replay": Replay((EUR, test))}
    return Finding(test, Verdict.FLAKY, cause=Cause.POLLUTED, **facts)


OLD = "def test():\n    a = 1\n    leak()\n    b = 2\n"
NEW = "def test():\n    a = 1\n    leak()\n    undo('it')\n    b = 2\n"


@pytest.mark.parametrize(
    ("before", "after", "now", "answer"),
    [
        (OLD, NEW, NEW.replace("'", '"').replace("\n", "\r\n"), True),
        (OLD, NEW, NEW.replace("a = 1", "a = 3"), True),
        (OLD, NEW, OLD.replace("a = 1", "a = 3"), False),
        (OLD, NEW, f"{OLD}def other():\n    undo('it')\n", False),
        (OLD, NEW, None, False),
        (NEW, OLD, OLD.replace("b = 2", "b = 3"), True),
        (NEW, OLD, NEW.replace("b = 2", "b = 3"), False),
        (OLD, f"{OLD}    undo()\n", OLD, False),
        (OLD, f"@pytest.mark.quarantine(until=x)\n{NEW}", NEW, True),
    ],
)
def test_a_patch_is_known_by_its_lines_whatever_else_was_edited(before, after, now, answer):
    patch = Patch({"a b.py": (before.encode(), after.encode())}).text
    assert holds(patch, {"a b.py": now}.get) is answer


def test_a_refused_change_counts_while_it_is_in_the_checkout(project, past):
    past.strip(USD, ".F", days_ago=1)
    sleepy = NEW.replace("b = 2", "sleep(1)")
    judged(past, "verified", {"test_a.py": (OLD.encode(), NEW.encode())})
    judged(past, "band-aid", {"test_a.py": (OLD.encode(), sleepy.encode())})
    for source, state in ((sleepy, "fix refused"), (NEW, FIXED), (f"{OLD}# x", UNAPPLIED)):
        project.write("test_a.py", source)
        assert states(project, past)[USD].state == state


@pytest.mark.parametrize(
    ("file", "leak", "state"),
    [("test_z.py", "a", FIXED), ("test_z.py", "b", "flaky"), ("test_a.py", "a", "flaky")],
    ids=["the polluter", "one of its two leaks", "only the victim"],
)
def test_a_patch_cures_another_victim_only_if_it_mends_what_they_share(
    project, past, file, leak, state
):
    rounds = [trace({USD: mark, SIGN: mark, EUR: "."}, Purpose.ROUND) for mark in ".F"]
    past.run(*rounds, findings=[polluted(USD, "a"), polluted(SIGN, leak)], days_ago=1)
    for name in ("test_a.py", "test_z.py"):
        project.write(name, NEW)
    judged(past, "verified", {file: (OLD.encode(), NEW.encode())})
    found = states(project, past)
    assert (found[SIGN].state, found[EUR].state) == (state, state.replace("flaky", "polluter"))


def test_a_fix_from_a_branch_counts_once_merged_and_earlier_failures_do_not_outlive_it(
    project, past
):
    project.write("test_a.py", OLD)
    past.strip(USD, ".F", days_ago=1, commit=project.commit())
    judged(past, "verified", {"test_a.py": (OLD.encode(), NEW.encode())}, branch="topic")
    past.strip(USD, ".F", days_ago=-1, commit=project.commit())
    assert "patch" not in states(project, past)[USD].summary
    project.write("test_a.py", NEW)
    merged = project.commit()
    assert states(project, past)[USD].state == FIXED
    past.strip(USD, ".F", days_ago=-2, commit=merged)
    project.commit()
    assert states(project, past)[USD].state == "relapsed"


def test_a_relapse_is_not_put_down_to_the_polluter_that_was_repaired(project, past):
    past.run(trace({USD: ".F", EUR: "."}), findings=[polluted(USD, "a")], days_ago=1)
    for name in ("test_a.py", "test_z.py"):
        project.write(name, NEW)
    judged(past, "verified", {"test_z.py": (OLD.encode(), NEW.encode())})
    past.strip(USD, ".F", commit="c2", days_ago=-1)
    found = states(project, past)
    assert (found[USD].state, found[USD].steps[0].name) == ("relapsed", "Diagnose")
    assert found[EUR].state == "no failure"


def test_going_back_to_the_code_that_flaked_undoes_a_resolution(project, past):
    project.write("test_a.py", "def test_usd(): pass\n")
    commit = project.commit()
    past.strip(USD, ".F", commit=commit, days_ago=1)
    past.run(trace({USD: "." * 20}), commit=commit, fingerprint="the fix")
    assert states(project, past)[USD].state == "flaky"
    assert USD in project.pytest("-m", "known_flaky", "--collect-only", "-q").stdout
    project.write("test_a.py", "def test_usd(): 'the fix'\n")
    assert states(project, past)[USD].state == "resolved"


def test_no_command_names_a_file_that_is_gone(project, past):
    project.write("test_a.py", "")
    gone = "test_gone.py::test_x"
    past.run(trace({USD: ".F", gone: ".F"}), findings=[polluted(USD, "a")])
    found = states(project, past)
    assert (found[gone].state, found[gone].steps) == ("removed", ())
    assert [step.name for step in found[USD].steps] == ["Diagnose", "Quarantine"]


def test_a_rare_old_flake_is_neither_new_nor_ok_and_a_period_changes_no_state(project, past):
    past.strip(USD, ".F", days_ago=89)
    past.run(trace({USD: "." * 40}))
    for period in ([], ["--days=7"]):
        shown = project.flakedetect("show", USD, "--json", *period).json()
        assert (shown["state"], shown["advice"], shown["recommendation"]) == (
            "flaky",
            "investigate",
            "ok",
        )


def test_a_marker_belongs_to_its_own_case_or_to_those_that_its_hook_chose(project, past):
    project.env["FLAKEDETECT_TODAY"] = "2030-01-10"
    cases = """
        import pytest

        @pytest.mark.parametrize("n", [
            pytest.param(1, marks=pytest.mark.quarantine(until="2030-01-08")),
            pytest.param(2, marks=pytest.mark.quarantine(until="2030-01-19")),
            3,
        ])
        def test_n(n): pass
        def test_hooked(): pass
    """
    hook = """
        import pytest
        def pytest_collection_modifyitems(items):
            items[-1].add_marker(pytest.mark.quarantine(until="2030-01-09"))
    """
    project.write("test_a.py", cases)
    project.write("conftest.py", hook)
    tests = [f"test_a.py::test_{name}" for name in ("n[1]", "n[2]", "n[3]", "hooked")]
    past.run(trace(dict.fromkeys(tests, ".F")))

    def listed():
        top = {one["id"]: one for one in project.flakedetect("top", "--json").json()}
        return [top[test] for test in tests]

    first, *_, hooked = before = listed()
    labels = ["quarantine expired", "quarantined", None, "quarantine expired"]
    assert [one["quarantine_status"] for one in before] == labels
    assert "conftest.py:3" in hooked["steps"][-1]["purpose"]
    assert project.shell(first["steps"][-1]["command"]).code == 0
    report = project.flakedetect("report", "--json").json()
    assert [(one["tests"], one["status"]) for one in report["quarantines"]] == [
        ([tests[3]], "expired"),
        ([tests[1]], "active"),
        ([tests[0]], "active"),
    ]
    project.write("conftest.py", "import what_this_machine_lacks")
    assert [one["quarantined"] for one in listed()] == [False] * 4


def test_a_shared_fixture_is_one_cause_with_its_tests_inside(project):
    source = """
        import pytest
        from script import count
        @pytest.fixture(scope="session")
        def broker(): assert count("broker") != 2, "no broker"
        def test_a(broker): pass
        def test_b(broker): pass
        def test_c(): pass
    """
    project.write("test_a.py", source)
    project.detect(3, "--flake-vary=none")
    (cause,) = project.flakedetect("report", "--json").json()["causes"]
    assert (cause["cause"], "broker" in cause["subject"]) == ("fixture", True)
    assert (cause["tests"], cause["round_failures"]) == (
        ["test_a.py::test_a", "test_a.py::test_b"],
        2,
    )
    assert "no broker" in project.flakedetect("top").stdout
    assert project.flakedetect("show", "test_b", "--json").json()["state"] == "fixture fails"
    project.write("test_a.py", source.replace("!= 2", "> 0"))
    project.detect(1)
    assert project.flakedetect("report", "--json").json()["causes"] == []
