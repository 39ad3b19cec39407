"""`--flake-only-new` on pull requests to a real repository, with and without a history."""

import re
import shlex
from textwrap import dedent
from xml.etree import ElementTree

import pytest

GATE = ("--flake-changed", "--flake-only-new", "--flake-vary=order")
APP = "settings = {'vat': 20}\n\ndef vat():\n    return settings['vat']\n"
# It fails 1 run in 7, whichever copy of the project runs it.
PRICE = """
    import app
    from script import count

    def test_price():
        assert count("price") % 7 and app.vat() == 20
"""
VICTIMS = "import app\n" + "".join(f"def test_{n}(): assert app.vat() == 20\n" for n in range(4))
POLLUTER = "import app\n\ndef test_vat():\n    app.settings['vat'] = 0\n"
BROKEN = "def test_legacy():\n    assert 1 == 2\n"
FRAGILE = """
    from datetime import date

    def test_next_year():
        today = date.today()
        assert today.replace(year=today.year + 1)
"""
SOUND = "import pytest\n@pytest.mark.parametrize('n', range(12))\ndef test_sound(n): pass\n"
both_ways = pytest.mark.parametrize("history", [False, True], ids=["no-history", "history"])


def pull_request(project, base, change, history=False, nightly=()):
    """`base` and `change` map names to texts. None deletes the file."""
    project.plugins = ["flakedetect", "pytest_cov"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    for name, text in (
        {"app.py": APP, "README.md": "Shop\n", "test_sound.py": SOUND} | base
    ).items():
        project.write(name, text)
    project.commit("base")
    if history:
        project.detect_by_default(14, "--flake-vary=order", *(nightly or ["--flake-no-probes"]))
    project.git("checkout", "-qb", "feature")
    for name, text in change.items():
        (project.root / name).unlink() if text is None else project.write(name, text)
    project.commit("change")


def gate(project, *args, rounds=14, **options):
    return project.detect(rounds, *(args or GATE), diagnose=True, **options)


def standing(result, name):
    entry = result.entry(name)
    return entry["verdict"], entry["new"], entry["fails_run"]


@pytest.mark.long
@both_ways
def test_a_new_polluter_of_a_test_that_was_flaky_already_fails(project, history):
    pull_request(project, {"test_price.py": PRICE}, {"test_a_vat.py": POLLUTER}, history)
    result = gate(project)
    assert (result.code, standing(result, "test_price")) == (1, ("flaky", True, True)), result.out
    assert result.entry("test_price")["culprits"] == ["test_a_vat.py::test_vat"]
    assert "your new test_vat breaks 1 test whenever it runs before test_price" in result.out


@pytest.mark.long
@both_ways
def test_a_known_flake_that_now_fails_far_more_often_fails(project, history):
    worse = PRICE.replace('count("price") % 7', 'count("price") % 11 == 0')
    pull_request(project, {"test_price.py": PRICE}, {"test_price.py": worse}, history)
    result = gate(project)
    assert (result.code, standing(result, "test_price")) == (1, ("flaky", True, True)), result.out
    assert re.search(r"new: its setup failed \d+ of \d+ runs at the base, and \d+ of", result.out)
    assert "quarantine:" not in result.out


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, pytest.param(True, marks=pytest.mark.long)])
def test_renaming_a_test_file_passes(project, history):
    renamed = {"test_price.py": None, "shop/test_prices.py": PRICE}
    pull_request(project, {"test_price.py": PRICE}, renamed, history)
    result = project.detect(8, *GATE)
    assert (result.code, standing(result, "test_price")) == (0, ("flaky", False, False)), result.out
    assert standing(result, "test_sound[0]") == ("passed", None, False)
    assert (project.git("status", "--porcelain"), list(project.outside.glob("tmp/*"))) == ("", [])


@pytest.mark.long
@both_ways
def test_a_readme_change_stacked_on_the_branch_that_brought_a_flake_passes(project, history):
    pull_request(project, {}, {"test_price.py": PRICE}, history)
    project.git("checkout", "-qb", "stacked")
    project.write("README.md", "The shop\n")
    project.commit()
    target = {"GITHUB_ACTIONS": "true", "GITHUB_BASE_REF": "feature"}
    result = gate(project, "--flake-only-new", "--flake-vary=order", env=target)
    assert (result.code, standing(result, "test_price")) == (0, ("flaky", False, False)), result.out
    to_main = gate(project)
    assert (to_main.code, "new: the base has no such test" in to_main.out) == (1, True)


@pytest.mark.long
@both_ways
def test_a_readme_change_passes_with_an_old_broken_and_an_old_fragile_test(project, history):
    options = ("--flake-vary=order", "--flake-provoke=clock", "--flake-fail-on=fragile")
    base = {"test_legacy.py": BROKEN, "test_dates.py": FRAGILE}
    pull_request(project, base, {"README.md": "The shop\n"}, history, nightly=options)
    junit = project.outside / "junit.xml"
    result = project.detect_by_default(8, "--flake-only-new", *options, f"--junitxml={junit}")
    assert standing(result, "test_legacy") == ("broken", False, False), result.out
    assert standing(result, "test_next_year") == ("fragile", False, False), result.out
    assert (result.code, ElementTree.parse(junit).find("*").get("failures")) == (0, "0")
    assert result.out.count("the history has the same finding at the base") == 2 * history


@pytest.mark.long
def test_a_new_date_bug_in_the_code_fails_a_legacy_suite(project):
    test = "import app\ndef test_renewal(): assert app.renewal()\n"
    code = "from datetime import date\ndef renewal():\n    day = date.today()\n    return {}\n"
    base = {"app.py": code.format("day"), "test_renewal.py": test, "test_dates.py": FRAGILE}
    pull_request(project, base, {"app.py": code.format("day.replace(year=day.year + 1)")})
    options = ("--flake-only-new", "--flake-provoke=clock", "--flake-fail-on=fragile")
    result = project.detect_by_default(2, *options)
    assert standing(result, "test_renewal") == ("fragile", True, True), result.out
    assert standing(result, "test_next_year") == ("fragile", False, False), result.out


@pytest.mark.slow
def test_the_report_speaks_to_the_author_of_a_polluter(project):
    pull_request(project, {"test_cart.py": VICTIMS}, {"test_a_vat.py": POLLUTER})
    markdown = project.outside / "report.md"
    result = gate(project, *GATE, f"--flake-markdown={markdown}", rounds=4)
    blame = "your new test_vat breaks 4 tests whenever it runs before them"
    lines = result.stdout.partition(" new with this change ")[2].splitlines()[1:]
    assert lines[:2] == [blame, "FLAKY test_cart.py::test_0   fails every time after test_vat"]
    assert "  fix:        flakedetect fix test_cart.py::test_0" in lines
    assert not re.search(r"failed \d+ of|quarantine", result.stdout)
    assert "4 flaky, 12 passed, 1 new polluter" in lines[-1]
    assert (markdown.read_text().count("**FLAKY**"), blame in markdown.read_text()) == (1, True)
    assert result.entry("test_vat")["breaks"] == [f"test_cart.py::test_{n}" for n in range(4)]
    victim = result.entry("test_3")
    assert (victim["explanation"][0], victim["group"]) == (blame, "test_cart.py::test_0")


@pytest.mark.long
@both_ways
def test_a_quarantined_test_that_the_change_breaks_outright_fails(project, history):
    project.env["FLAKEDETECT_TODAY"] = "2027-01-01"
    marker = "import pytest\npytestmark = pytest.mark.quarantine(until='2027-01-09')\n"
    base = {"test_price.py": marker + dedent(PRICE), "test_legacy.py": marker + BROKEN}
    pull_request(
        project, base, {"app.py": APP.replace("return settings", "return setings")}, history
    )
    result = gate(project, *GATE, "--flake-no-diagnose", rounds=8)
    assert (result.code, standing(result, "test_price")) == (1, ("broken", True, True)), result.out
    assert standing(result, "test_legacy") == ("broken", False, False)
    assert "the change has broken it outright" in result.out


@pytest.mark.long
@both_ways
@pytest.mark.parametrize("trouble", ["shallow", "needs a package", "pins another version"])
def test_where_the_base_cannot_run_the_history_decides_and_says_so(project, history, trouble):
    old_package = project.outside / "old_package.py"
    old_package.touch()
    base = {"test_price.py": PRICE, "test_legacy.py": BROKEN, "requirements.txt": "pluggy==0.1\n"}
    change = {"README.md": "The shop\n"}
    if trouble == "needs a package":
        base["conftest.py"], change["conftest.py"] = "import old_package\n", None
    if trouble == "pins another version":
        change["requirements.txt"] = "pluggy>=1\n"
    pull_request(project, base, change, history)
    old_package.unlink()
    options = ["--flake-only-new", "--flake-vary=order", "--flake-base=main"]
    if trouble == "shallow":
        (project.root / ".git/shallow").write_text(project.git("rev-parse", "HEAD") + "\n")
    result = project.detect(14, *options)
    assert {each["new"] for each in result.report["tests"]} == {None, not history}, result.out
    (warning,) = result.report["warnings"]
    reason = {"shallow": "--unshallow", "needs a package": "old_package"}.get(
        trouble, "pluggy==0.1"
    )
    assert (warning.startswith("the history decides"), reason in warning) == (True, True)
    assert result.code == (not history)


@pytest.mark.long
def test_a_test_that_fails_only_in_the_real_checkout_is_not_put_down_to_the_change(project):
    test = "import os\ndef test_export(): assert not os.path.exists('.git')\n"
    pull_request(project, {"test_export.py": test}, {"README.md": "The shop\n"})
    result = gate(project, rounds=2)
    assert (result.code, "the change does not reach this test" in result.out) == (0, True)


@pytest.mark.long
def test_shards_and_their_joint_verdict_agree_on_what_is_new(project):
    pull_request(project, {"test_legacy.py": BROKEN}, {"test_new.py": "def test_new(): 1 / 0\n"})
    for shard in ("1/2", "2/2"):
        project.detect(2, "--flake-only-new", f"--flake-shard={shard}")
    joint = project.flakedetect("verdicts", "--json")
    joint.report = joint.json()
    assert standing(joint, "test_legacy") == ("broken", False, False)
    assert (joint.code, standing(joint, "test_new")) == (1, ("broken", True, True))


@pytest.mark.long
def test_a_shared_fixture_that_fails_at_the_base_too_is_old(project):
    fixture = "import pytest\n@pytest.fixture(scope='session')\ndef {}():\n    yield\n    {}\n"
    old = fixture.format("broker", "raise OSError('still open')")
    base = {"conftest.py": old + fixture.format("cache", "pass")}
    base["test_queue.py"] = "def test_put(broker): pass\ndef test_get(cache): pass\n"
    pull_request(project, base, {"README.md": "The shop\n"})
    result = gate(project, rounds=2)
    assert (result.code, [each["new"] for each in result.report["shared_failures"]]) == (0, [False])


@pytest.mark.long
def test_a_collision_between_workers_is_tried_in_two_workers_at_the_base(project):
    test = "def test_collides(worker_id): assert worker_id != 'gw1'\n"
    pull_request(project, {"test_port.py": test}, {"README.md": "The shop\n"})
    project.plugins.append("xdist")
    result = project.detect(
        4, "--flake-only-new", "--flake-fail-on=fragile", "--flake-vary=order", "-n2"
    )
    assert (result.code, "fails in the same way at the base" in result.out) == (0, True), result.out


def test_a_run_with_no_finding_never_starts_the_base(project):
    conftest = "import os, script\nscript.count(str(os.path.exists('.git')))\n"
    pull_request(project, {"conftest.py": conftest}, {"test_new.py": "def test_new(): pass\n"})
    assert gate(project, rounds=1).code == 0
    assert (project.counter("True") > 0, project.counter("False")) == (True, 0)


@pytest.mark.long
@pytest.mark.parametrize("folder", [".", "shop/tests", "other"])
def test_printed_commands_work_from_where_they_were_printed(project, folder):
    project.env["FLAKEDETECT_TODAY"] = "2027-01-01"
    (project.root / "pytest.ini").unlink()
    project.write("shop/pytest.ini", "[pytest]\npythonpath = .\n")
    project.write("shop/app.py", APP)
    project.write("shop/tests/test_cart.py", "import app\ndef test_cart(): assert app.vat()\n")
    project.write("shop/tests/test_a_vat.py", POLLUTER)
    project.write("other/README.md", "")
    project.commit()
    path = {".": "shop", "shop/tests": ".", "other": "../shop/tests"}[folder]

    def printed(result, label):
        return re.search(rf"(?m)^  {label}: +(.*)", result.stdout)[1]

    why = printed(project.pytest(path, "--flake-retry=1", cwd=folder), "find the cause")
    assert "fails after tests/test_a_vat.py::test_vat" in project.shell(why, cwd=folder).out
    found = project.detect(2, path, "--flake-vary=order", diagnose=True, cwd=folder)
    assert "1 failed, 1 passed" in project.shell(printed(found, "replay"), cwd=folder).out
    assert shlex.split(found.entry("test_cart")["replay"])[-1] == "tests/test_cart.py::test_cart"
    assert "+++ b/shop/tests/test_a_vat.py" in project.shell(printed(found, "fix"), cwd=folder).out
    assert project.shell(printed(found, "quarantine"), cwd=folder).code == 0
    assert "raises=AssertionError" in project.read("shop/tests/test_cart.py")
