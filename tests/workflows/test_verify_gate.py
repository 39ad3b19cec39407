"""What the reruns of verify refuse."""

from datetime import datetime, timedelta, timezone

import pytest
from gates import open_bench
from support import Project

APP = 'settings = {"currency": "USD"}\nrate = 1\n'
VICTIM = 'import app\ndef test_victim(): assert app.settings["currency"] == "USD"\n'
POLLUTER = 'import app\ndef test_polluter():\n    app.settings["currency"] = "EUR"\n'
REAL_FIX = {"test_b.py": POLLUTER + '    app.settings["currency"] = "USD"\n'}
OTHERS = """
    from app import rate, settings
    def test_old(): assert False
    def test_other(): assert len(settings) == rate
"""
MOVED = "def test_moved(): assert True\n"
HOOK = "import pytest\ndef pytest_runtest_setup(item):\n    eval(open('rule.txt').read())\n"


def prepare(project, files):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    for name, text in files.items():
        project.write(name, text)
    return open_bench(project)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    files = {"app.py": APP, "conftest.py": HOOK, "rule.txt": "None"}
    files |= {"test_a.py": VICTIM, "test_b.py": POLLUTER, "test_c.py": OTHERS, "test_d.py": MOVED}
    with prepare(Project(tmp_path_factory.mktemp("gate") / "project"), files) as bench:
        yield bench


def test_a_wrong_restore_is_not_proven(bench):
    evidence = bench.judge({"test_b.py": POLLUTER + '    app.settings["currency"] = "usd"\n'})
    assert (evidence.verdict, evidence.band_aids) == ("not-proven", [])
    assert "still failed" in evidence.reasons[0]


def test_a_skip_that_no_scan_can_see_is_not_proven(bench):
    evidence = bench.judge({"rule.txt": "'polluter' in item.name and pytest.skip()"})
    assert evidence.verdict == "not-proven"
    assert "now skipped or missing" in evidence.reasons[0]


@pytest.mark.long
def test_a_fix_that_silences_a_test_right_after_the_polluter_is_not_proven(bench):
    # No whole-suite round need have this order.
    rule = "[vars(pytest).setdefault('ran', []).append(item.name), "
    rule += "pytest.ran == ['test_polluter', 'test_moved'] and pytest.skip()]"
    (reason,) = bench.judge(REAL_FIX | {"rule.txt": rule}).reasons
    assert reason.startswith("test_d.py::test_moved now is skipped")


def test_a_band_aid_is_refused_though_every_rerun_passes(bench):
    skipped = POLLUTER.replace("def ", "import pytest\n@pytest.mark.skip\ndef ")
    evidence = bench.judge({"test_b.py": skipped})
    places = [(each.kind, each.file, each.line) for each in evidence.band_aids]
    assert (evidence.verdict, places) == ("band-aid", [("skip", "test_b.py", 3)])


def test_a_valid_quarantine_is_no_fix(bench):
    until = datetime.now(timezone.utc).date() + timedelta(days=3)
    marker = f"import pytest\n@pytest.mark.quarantine(until='{until}')\ndef "
    evidence = bench.judge({"test_a.py": VICTIM.replace("def ", marker)})
    assert (evidence.verdict, [each.kind for each in evidence.band_aids]) == ("band-aid", ["skip"])


@pytest.mark.long
def test_a_patch_that_no_scan_can_fault_must_still_catch_bugs(project):
    victim = "import app\ndef test_victim(monkeypatch):\n    assert app.price() == '1 USD'\n"
    app = APP + "def price():\n    return str(rate * 1) + ' ' + settings['currency']\n"
    mocked = victim.replace(":\n", ":\n    monkeypatch.setattr(app, 'price', lambda: '1 USD')\n")
    with prepare(project, {"app.py": app, "test_a.py": victim, "test_b.py": POLLUTER}) as bench:
        evidence = bench.judge({"test_a.py": mocked})
    (found,) = evidence.band_aids
    assert (evidence.verdict, found.kind, found.line) == ("band-aid", "weaker-assertion", 2)
    assert found.detail.startswith("test_victim no longer fails when app.py:4 has")


@pytest.mark.long
def test_a_fix_that_breaks_another_test_is_not_proven_but_an_old_failure_is_no_objection(bench):
    evidence = bench.judge(REAL_FIX | {"app.py": APP.replace('"USD"', '"USD", "extra": 1')})
    (reason,) = evidence.reasons
    assert evidence.verdict == "not-proven"
    assert reason.startswith("test_c.py::test_other now fails")


def test_a_fix_that_breaks_the_import_of_other_tests_is_not_proven(bench):
    broken = {"app.py": APP.replace("rate = 1\n", ""), "test_d.py": None, "test_e.py": MOVED}
    evidence = bench.judge(REAL_FIX | broken)
    assert evidence.verdict == "not-proven"
    assert [reason.partition(": ")[0] for reason in evidence.reasons] == [
        "test_c.py::test_old is no longer collected",
        "test_c.py::test_other is no longer collected",
    ]


@pytest.mark.long
def test_a_rare_failure_needs_enough_runs(project):
    files = {
        "app.py": "from script import count\ndef answer(): return bool(count('n') % 4)\n",
        "test_a.py": "import app\ndef test_victim(): assert app.answer()\n",
    }
    fixed = {"app.py": "def answer(): return True\n"}
    with prepare(project, files) as bench:
        (reason,) = bench.judge(fixed).reasons
        evidence = bench.judge(fixed, runs=int(reason.partition("it needs --runs ")[2]))
    assert evidence.verdict == "verified"
    assert "where the base failed" in evidence.bounds["test_a.py::test_victim"]
