"""flakedetect verify, on real git repositories."""

import signal
import time

import pytest
from support import BIN, wait_until_gone

from pytest_flakedetect.lab.patches import apply_file

APP = 'settings = {"currency": "USD"}\n'
TESTS = """
    import pytest

    import app


    def test_victim():
        assert app.settings["currency"] == "USD"


    def test_polluter():
        app.settings["currency"] = "EUR"
        assert app.settings
"""
LEAK = '    app.settings["currency"] = "EUR"\n'
REAL_FIX = '    monkeypatch.setitem(app.settings, "currency", "EUR")\n'


@pytest.fixture
def repo(project):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    project.write("app.py", APP)
    project.write("test_a.py", TESTS)
    project.commit()
    return project


def edit(project, old, new, name="test_a.py"):
    assert old in project.read(name)
    project.write(name, project.read(name).replace(old, new))


def really_fix(project):
    edit(project, "def test_polluter():\n" + LEAK, "def test_polluter(monkeypatch):\n" + REAL_FIX)


def verify(project, *args, test="test_a.py::test_victim", **options):
    flags = ["--base", "HEAD", "--json", "--runs=4"]
    result = project.flakedetect("verify", test, *flags, *args, **options)
    assert result.stdout, result.out
    assert result.code == (result.json()["verdict"] != "verified")
    return result.json()


def test_the_real_fix_is_verified_and_the_checkout_is_untouched(repo):
    repo.plugins += ["xdist", "pytest_cov"]
    edit(repo, "= order", "= order,random", "pytest.ini")
    repo.commit()
    really_fix(repo)
    repo.git("add", "test_a.py")
    repo.write("notes.py", "# untracked")

    def state():
        files = {p: p.read_bytes() for p in repo.root.rglob("*") if p.is_file()}
        return {path: data for path, data in files.items() if ".flakedetect" not in path.parts}

    before = state()
    markdown = repo.outside / "evidence.md"
    result = repo.flakedetect(
        "verify", "victim", "--base=main", "--runs=16", "--markdown", markdown
    )
    assert (result.code, state()) == (0, before)
    assert (
        "no failure in 12 runs under conditions in which the base failed every time" in result.out
    )
    assert "rate below 23%" in result.out
    assert "0 of 12  after test_a.py::test_polluter" in result.out
    assert "## flakedetect verify: verified" in markdown.read_text()
    assert "| --- |\n| " in markdown.read_text()  # a blank line would end the table
    assert not list((repo.outside / "tmp").glob("flakedetect-*"))


@pytest.mark.slow
def test_a_person_can_allow_a_band_aid_that_comes_as_a_patch(repo):
    edit(repo, "def test_polluter", "@pytest.mark.skip\ndef test_polluter")
    (repo.outside / "skip.patch").write_text(repo.git("diff") + "\n")
    repo.git("checkout", "test_a.py")
    evidence = verify(repo, "--allow=test_a.py:10", "--patch", repo.outside / "skip.patch")
    places = [(each["kind"], each["file"], each["line"]) for each in evidence["allowed"]]
    assert (evidence["verdict"], places) == ("verified", [("skip", "test_a.py", 10)])


@pytest.mark.slow
def test_an_untracked_file_that_the_tests_write_is_no_part_of_the_change(repo):
    repo.write(
        "test_a.py",
        """
        from pathlib import Path
        def test_victim(): assert not Path("out").exists()
        def test_export(tmp_path):
            Path("out").mkdir(exist_ok=True)
            Path("out/rates.json").touch()
        """,
    )
    repo.commit()
    edit(repo, "(tmp_path):", "(tmp_path, monkeypatch):\n    monkeypatch.chdir(tmp_path)")
    repo.write("out/rates.json", "")
    repo.write("by-hand.json", "")
    result = repo.flakedetect("verify", "test_victim", "--runs=4", "--json")
    assert (result.code, result.json()["files"]) == (0, ["by-hand.json", "test_a.py"]), result.out
    assert "out/rates.json. To count one, `git add` it" in result.stderr


@pytest.mark.parametrize(
    ("name", "number", "code"),
    [("verify", signal.SIGINT, 2), ("fix", signal.SIGINT, 2), ("verify", signal.SIGTERM, -15)],
)
@pytest.mark.slow
def test_a_signal_gives_no_verdict_and_leaves_no_process_or_folder(repo, name, number, code):
    repo.write(
        "test_a.py",
        """
        import os, script, threading
        def test_victim():
            script.count(f"pid-{os.getpid()}")
            threading.Event().wait(200)
        """,
    )
    repo.commit()
    repo.write("notes.py", "")

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def started():
        return [int(path.name[4:]) for path in (repo.outside / "counters").glob("pid-*")]

    def heed_ctrl_c():  # a shell's background jobs ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = (BIN / "flakedetect", name, "test_victim")
    with repo.start(*command, preexec_fn=heed_ctrl_c) as process:
        wait_for(started)
        process.send_signal(number)
        process.communicate()
    assert process.returncode == code
    wait_until_gone(started())
    wait_for(lambda: not list((repo.outside / "tmp").glob("flakedetect-*")))


def test_a_base_that_moved_on_is_pointed_out(repo):
    fork = repo.git("rev-parse", "HEAD")
    repo.write("conftest.py", "raise RuntimeError('newer work')\n")
    repo.commit()
    repo.git("checkout", "-q", "-b", "fix", fork)
    result = repo.flakedetect("verify", "test_victim", "--base", "main")
    assert f"--base {fork[:12]}" in result.stderr
    assert (result.code, "RuntimeError: newer work" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_test_that_never_fails_is_not_reproduced(repo):
    really_fix(repo)
    assert verify(repo, test="test_polluter")["verdict"] == "not-reproduced"


def test_if_nothing_differs_that_is_said_before_any_test_runs(repo):
    repo.write("conftest.py", "import script\nscript.count('starts')\n")
    head = repo.commit()
    result = repo.flakedetect("verify", "test_victim")
    assert (result.code, repo.counter("starts")) == (1, 0)
    assert f"nothing differs from {head[:7]}" in result.out


def test_a_clean_branch_is_compared_with_its_merge_base(repo):
    fork = repo.git("rev-parse", "HEAD")
    repo.write("later.py", "")
    repo.commit()
    repo.git("checkout", "-q", "-b", "fix", fork)
    really_fix(repo)
    repo.commit()
    repo.write("report.xml", "")
    result = repo.flakedetect("verify", "--scan-only", "--json")
    assert (result.json()["base"], result.json()["files"]) == (fork, ["report.xml", "test_a.py"])
    assert f"the base is {fork[:7]}, where HEAD left main" in result.stderr
    repo.write("app.py", APP + "\n# more\n")
    assert repo.flakedetect("verify", "--scan-only", "--json").json()["base"] != fork


@pytest.mark.slow
def test_each_copys_own_source_is_imported_and_an_old_failure_is_no_objection(project):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\nflake_vary = order\n")
    source = "log = []\ndef record():\n    log.append(1)\n    return log\n"
    project.write("lib/app/__init__.py", source)
    project.write(
        "tests/test_a.py",
        "import app\ndef test_victim(): assert not app.log\n"
        "def test_polluter(): assert app.record()\n",
    )
    project.write(".gitignore", "generated.py\n")
    project.write("generated.py", "")
    project.write("tests/conftest.py", "import generated\n")
    project.write("tests/test_b.py", "def test_old_failure(): assert False\n")
    project.commit()
    project.write("lib/app/__init__.py", "log = []\ndef record():\n    return [*log, 1]\n")
    # What an editable install does.
    (project.outside / "sitecustomize.py").write_text(
        f"import sys\nsys.path.append({str(project.root / 'lib')!r})\n"
    )
    assert verify(project, cwd="tests")["verdict"] == "verified"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_patch_that_powershell_saved_is_read(repo, newline):
    path = repo.root / "test_a.py"
    really_fix(repo)
    diff, fixed = repo.git("diff") + "\n", path.read_bytes()
    repo.git("checkout", "test_a.py")
    path.write_bytes(path.read_bytes().replace(b"\n", newline.encode()))
    patch = repo.outside / "fix.patch"
    patch.write_bytes(diff.replace("\n", "\r\n").encode("utf-16"))
    apply_file(patch, repo.root)
    assert path.read_bytes() == fixed.replace(b"\n", newline.encode())


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["test_victim", "--base", "nowhere"], "does not know 'nowhere'"),
        (["test_victum"], "Did you mean"),
        (["x" * 300, "--base", "nowhere"], "does not know"),
        (["test_victim", "--patch", "app.py"], "does not apply"),
    ],
)
def test_bad_input_is_explained(repo, args, words):
    result = repo.flakedetect("verify", *args)
    assert (result.code, words in result.stderr) == (2, True)


@pytest.mark.long
def test_reruns_share_their_interpreters(repo):
    repo.write("pytest.ini", "[pytest]\npythonpath = .\n")
    repo.write("app.py", APP + "from script import count\n")
    repo.commit()
    really_fix(repo)
    repo.write("app.py", repo.read("app.py") + "count('starts')\n")
    assert verify(repo, "--runs=80")["verdict"] == "verified"
    # Eleven hash seeds at most, the whole-suite rounds and pytest itself.
    assert repo.counter("starts") < 25
