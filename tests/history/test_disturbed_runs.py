"""What is stored of a run that is interrupted, or whose checkout changes under it."""

import signal

import pytest

from pytest_flakedetect.history import History, default_path

# `at(n, line)` runs a shell line during the test's nth execution, as a person might.
AT = """
import os, subprocess, time
from pathlib import Path
from script import count

def at(**lines):
    turn = count("turn")
    line = lines.get(f"n{turn}", "")
    if line:
        subprocess.run(line.replace("STOP", "true"), shell=True, check=True)
    if "STOP" in line:
        os.kill(int(Path(os.environ["COUNTERS"], "main").read_text()), int(os.environ["SIGNAL"]))
        time.sleep(200)
    return turn
"""
CONFTEST = """
import os
from pathlib import Path

def pytest_configure(config):
    if not config.pluginmanager.has_plugin("flakedetect-round"):
        Path(os.environ["COUNTERS"], "main").write_text(str(os.getpid()))
"""
BREAK, MEND = "echo 2 > {0}", "echo 1 > {0}"


@pytest.fixture
def project(project):
    (project.outside / "person.py").write_text(AT)
    project.env["SIGNAL"] = str(int(signal.SIGINT))
    project.write("conftest.py", CONFTEST)
    project.write("rate.cfg", "1\n")
    project.write("rate.json", "1\n")
    return project


def sound_test(project, reads="rate.cfg", **lines):
    project.write(
        "test_a.py",
        f"""
        from person import at
        def test_sound():
            at(**{lines!r})
            assert open({reads!r}).read() == "1\\n"
        """,
    )
    project.commit()


def flaky_test(project, **lines):
    project.write("test_a.py", f"from person import at\ndef test_odd(): assert at(**{lines!r}) % 2")
    project.commit()


def held_as_flaky(project):
    top = project.flakedetect("top", "--json").json()
    return [each["id"] for each in top if each["status"] == "flaky"]


def runs(project):
    with History(default_path(project.root)) as history:
        return history.runs()


@pytest.mark.parametrize(
    ("ending", "step"), [(signal.SIGINT, "probes"), (signal.SIGTERM, "diagnose")]
)
def test_a_flake_is_stored_though_a_later_step_is_interrupted(project, ending, step):
    # Executions 5 and 6 are the controls, which fail too.
    project.write("test_a.py", "from person import at\ndef test_odd(): assert at(n7='STOP') < 3")
    project.commit()
    result = project.detect(
        4, "--flake-shard=1/1", env={"SIGNAL": str(int(ending))}, **{step: True}
    )
    assert (result.code, result.verdicts) == (2, {"test_odd": "flaky"}), result.out
    assert held_as_flaky(project) == ["test_a.py::test_odd"]
    joint = project.flakedetect("verdicts", "--fail-on=never")
    assert (joint.code, "was interrupted" in joint.out, "FLAKY" in joint.out) == (1, True, True)


@pytest.mark.parametrize("command", ["--flake-detect=4", "--flake-why=test_odd"])
def test_failures_in_forks_do_not_count_until_a_control_has_checked_them(project, command):
    flaky_test(project, n3="STOP")
    assert project.pytest(command, "--flake-isolation=fork").code == 2
    assert held_as_flaky(project) == []


@pytest.mark.parametrize("name", ["rate.cfg", "rate.json"])
@pytest.mark.parametrize("how", ["branch", "editor"])
def test_a_change_that_is_undone_during_a_detection_makes_it_no_evidence(project, name, how):
    away, back = BREAK.format(name), MEND.format(name)
    if how == "branch":
        away = f"git checkout -qb other && {away} && git commit -qam other"
        back = "git checkout -q main"
    sound_test(project, name, n2=away, n4=back)
    result = project.detect(5, "--flake-isolation=spawn")
    assert "changed while the tests ran, so this run is no evidence" in result.out
    assert held_as_flaky(project) == []
    refused = project.flakedetect("quarantine", "add", "--all-flaky")
    assert (refused.code, "set aside" in refused.stderr) == (2, True)
    assert project.git("status", "--porcelain") == ""


def test_a_stash_that_is_popped_during_a_recorded_run_makes_it_no_evidence(project):
    sound_test(project, "rate.json", n1="git stash -q && git stash pop -q")
    project.write("rate.json", "2\n")
    assert "rate.json changed while the tests ran" in project.pytest("--flake-record").out
    assert [run.code_changed for run in runs(project)] == [True]


def test_an_edit_before_an_interrupt_makes_the_run_no_evidence(project):
    sound_test(project, n2=BREAK.format("rate.cfg"), n4="STOP")
    result = project.detect(5, "--flake-isolation=spawn")
    assert (result.code, "rate.cfg changed while the tests ran" in result.out) == (2, True)
    assert held_as_flaky(project) == []


def test_a_new_branch_and_an_edited_note_change_nothing(project):
    project.write("NOTES", "")
    project.env["NOTE"] = "NOTES"
    flaky_test(project, n2="git checkout -qb topic && echo more > $NOTE")
    assert "changed while" not in project.detect(4).out
    assert held_as_flaky(project) == ["test_a.py::test_odd"]


def test_files_that_the_tests_themselves_rewrite_are_no_edits(project):
    project.write(
        "test_a.py",
        """
        from pathlib import Path
        def test_rewrites():
            for name in ("rate.cfg", "rate.json"):
                Path(name).write_text("1\\n")
        """,
    )
    project.commit()
    for _ in range(2):
        project.pytest("--flake-record")
    # One run cannot tell who wrote the file. Two can, and so can two rounds.
    assert [run.code_changed for run in runs(project)] == [True, False]
    assert "changed while" not in project.detect(2, "--flake-db=other.db").out


def test_all_flaky_passes_over_a_run_that_is_set_aside(project):
    flaky_test(project, n22=BREAK.format("rate.cfg"))
    project.detect(2, "--flake-isolation=spawn")
    (project.outside / "counters/turn").write_text("." * 20)
    project.detect(2, "--flake-isolation=spawn")
    done = project.flakedetect("quarantine", "add", "--all-flaky", "--dry-run", "--json").json()
    assert [marker["id"] for marker in done["markers"]] == ["test_a.py::test_odd"]
    assert "set aside" in done["warnings"][0]


def test_a_run_outlives_git_clean(project):
    flaky_test(project, n3="git clean -qfdx")
    result = project.detect(4)
    assert ("writable" in result.out, "was removed" in result.out) == (False, True), result.out
    (entry,) = project.flakedetect("top", "--json").json()
    assert (entry["status"], entry["runs"]) == ("flaky", 4)
    assert project.git("status", "--porcelain") == ""
