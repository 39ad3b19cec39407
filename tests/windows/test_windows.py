"""What a user on Windows does. Every interpreter is slow to start here, so the runs are small."""

import json
import os
from datetime import datetime, timedelta, timezone
from xml.etree import ElementTree

import pytest
from windows_project import on_windows

POLLUTED = """
    state = []
    def test_victim(): assert not state
    def test_polluter(): state.append(1)
"""


def test_a_polluter_is_found_replayed_and_kept_in_the_history(project):
    project.write("tests/test_a.py", POLLUTED)
    result = project.detect(2, "--flake-vary=order", "--junitxml=junit.xml", diagnose=True)
    assert "platform win32" in result.out
    entry = result.entry("tests/test_a.py::test_victim")
    assert (entry["verdict"], entry["cause"]) == ("flaky", "polluted")
    assert entry["culprits"] == ["tests/test_a.py::test_polluter"]
    assert len(ElementTree.parse(project.root / "junit.xml").findall(".//testcase")) == 2
    assert "1 failed, 1 passed" in project.shell(entry["replay"]).out

    assert entry["id"] in project.flakedetect("top").stdout
    assert entry["culprits"][0] in project.flakedetect("show", entry["id"]).stdout
    assert project.flakedetect("report", "--html", "page.html").code == 0
    assert entry["id"] in project.read("page.html")


def test_a_leftover_file_is_proved_in_a_copy_whatever_its_name(project):
    project.write(
        "test_a.py",
        """
        import os, shutil
        def test_log():
            open(os.devnull, "w").close()
            open("NUL", "w").close()
            assert not os.path.exists("nullable.log")
            shutil.copy2(__file__, "nullable.log")
        """,
    )
    result = project.detect(2, "--flake-vary=order", diagnose=True)
    assert result.entry("test_log")["cause"] == "leftover-files"
    assert "nullable.log" in result.stdout
    assert "NUL" not in result.stdout.partition("flaky tests")[2]
    assert (project.root / "nullable.log").exists()


def test_probes_provoke_a_failure_that_replays(project):
    project.write(
        "test_a.py",
        """
        import os, time
        def test_listing(tmp_path):
            for name in "abc": (tmp_path / name).touch()
            assert os.listdir(tmp_path) == ["a", "b", "c"]
        def test_clock(): assert time.localtime().tm_year >= 2026
        """,
    )
    result = project.detect(1, probes=True, diagnose=True)
    assert result.verdicts == {"test_listing": "fragile", "test_clock": "passed"}, result.out
    assert result.report["probes"]["done"] == result.report["probes"]["planned"]
    entry = result.entry("test_listing")
    assert (entry["cause"], entry["where"]) == ("file-order", "test_a.py:4")
    assert "1 failed" in project.shell(entry["replay"]).out


def test_awkward_ids_replay_in_powershell_and_leave_its_variables_alone(project):
    project.write(
        "test_it\u2019s.py",
        """
        import os, pytest
        ran = []
        def test_victim(): assert not ran
        @pytest.mark.parametrize("text", ['"x y" "z', "it's $HOME `n; %PATH%", "a\\\\"])
        def test_polluter(text): ran.append(text)
        """,
    )
    replay = project.detect(2).entry("test_victim")["replay"]
    assert "PYTHONHASHSEED" in replay
    assert "--flake-ids" not in replay
    after = '; "seed=[$env:PYTHONHASHSEED] code=$LASTEXITCODE"'
    out = project.shell(replay + after).out
    assert "1 failed, 3 passed" in out
    assert "seed=[] code=1" in out
    # Windows PowerShell 5.1 knows only this way of passing arguments.
    legacy = "$PSNativeCommandArgumentPassing = 'Legacy'; "
    out = project.shell(legacy + replay + after, env={"PYTHONHASHSEED": "77"}).out
    assert "1 failed, 3 passed" in out
    assert "seed=[77] code=1" in out


def test_a_hang_and_a_crash_cost_only_their_own_results(project):
    project.write(
        "test_a.py",
        """
        import os, time
        def test_hangs(): time.sleep(1000)
        def test_crashes(): os._exit(3)
        def test_passes(): pass
        """,
    )
    result = project.detect(1, "--flake-timeout=5")
    expected = {"test_hangs": "broken", "test_crashes": "broken", "test_passes": "passed"}
    assert result.verdicts == expected
    assert "Timeout: still running after 5 s" in result.stdout
    assert "line 2 in test_hangs" in result.stdout
    assert "exited with code 3" in result.stdout
    assert "\\x00" not in result.stdout


def test_the_janitor_can_tell_that_a_round_is_still_tearing_down(project):
    project.write(
        "look.py",
        """
        import subprocess, sys
        from pytest_flakedetect.engine.system import has_ended
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
            print(has_ended(child.pid))
            child.communicate(b"\\n")
            print(has_ended(child.pid))
        """,
    )
    assert project.run("python", "look.py").stdout.split() == ["False", "True"]


def test_a_quarantine_is_added_checked_and_removed(project):
    path = project.write("tests/test_a.py", "")
    original = "import pytest\r\n\r\n\r\ndef test_a():\r\n    assert not 'é'\r\n".encode()
    path.write_bytes(original)
    until = (datetime.now(timezone.utc) + timedelta(days=7)).date().isoformat()
    test = "tests\\test_a.py::test_a"  # as Tab completes it
    added = project.flakedetect("quarantine", "add", test, f"--until={until}", "--reason=é")
    assert added.code == 0, added.out
    assert until in project.read("tests/test_a.py")
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\r\n")
    assert project.pytest().code == 0
    assert "tests/test_a.py::test_a" in project.flakedetect("quarantine", "list").stdout
    assert project.flakedetect("quarantine", "check").code == 0
    assert project.flakedetect("quarantine", "remove", test).code == 0
    assert b"quarantine" not in path.read_bytes()
    assert original.endswith(path.read_bytes().lstrip())


@pytest.fixture
def share(project):
    """Wine serves this UNC path from a local folder."""
    link = project.home / "prefix/dosdevices/unc/server" / f"share{os.getpid()}"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(project.outside)
    yield f"\\\\server\\{link.name}"
    link.unlink()


def test_a_history_on_a_share_is_written_merged_and_read(project, share):
    project.write("test_a.py", "from script import count\ndef test_a(): assert count('a') > 1")
    history = f"{share}\\team #1.db"
    result = project.pytest("--flake-retry=1", f"--flake-db={history}")
    assert (project.outside / "team #1.db").exists(), result.out
    assert project.flakedetect("merge", history).code == 0
    for where in ([f"--db={history}"], []):
        assert "test_a.py::test_a" in json.dumps(
            project.flakedetect("top", "--json", *where).json()
        )


def test_pytest_and_its_settings_may_be_on_another_drive(project):
    project.write("test_a.py", POLLUTED)
    elsewhere, root = project.home / "prefix/drive_c", on_windows(project.root)
    (elsewhere / "shared.ini").write_text("[pytest]\n")
    result = project.detect(
        2,
        *(root, f"--rootdir={root}", "-c", "shared.ini", "--flake-vary=order"),
        # Else pytest walks down from the drive, and under Wine takes a link to tmp_path for a twin.
        f"--confcutdir={root}",
        f"--flake-json={on_windows(project.outside)}\\report.json",
        cwd=elsewhere,
    )
    assert result.report, result.out
    assert "-c C:\\shared.ini" in result.entry("test_victim")["replay"]
