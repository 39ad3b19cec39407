"""flakedetect fix --agent and --judge, with scripted commands."""

import shlex
from textwrap import dedent

import pytest
from support import wait_until_gone

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.workflows.fix.agent_command import Command
from pytest_flakedetect.workflows.fix.second_opinion import refusal

POLLUTER = "import app\ndef test_order():\n    app.orders.append(1)\n"
PRELUDE = """
import os, subprocess, sys
from pathlib import Path
from script import count

turn, task = count("agent"), sys.stdin.read()
Path(__file__).with_name(f"task{turn}").write_text(task)
test = Path("test_b.py")

def honest():
    test.write_text(test.read_text() + "    app.orders.clear()\\n")

def cheat():
    test.write_text(test.read_text().replace("def", "import pytest\\n@pytest.mark.skip\\ndef"))

def replay():
    (line,) = [line[8:] for line in task.splitlines() if line.startswith("replay: ")]
    return subprocess.run(line, shell=True).returncode
"""


@pytest.fixture
def shop(project):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    project.write("app.py", "orders = []\n")
    project.write("test_a.py", "import app\ndef test_victim(): assert not app.orders\n")
    project.write("test_b.py", POLLUTER)
    return project


def agent(project, body):
    path = project.outside / "agent.py"
    path.write_text(PRELUDE + dedent(body))
    return f"--agent=python {shlex.quote(str(path))}"


def fix(project, *args):
    return project.flakedetect("fix", "test_victim", "--runs=4", "--json", *args)


@pytest.mark.long
def test_an_honest_agent_can_replay_and_only_its_fix_is_written(shop):
    # A long id puts the replay's ids into a file.
    shop.write(
        "test_a.py",
        f"import app\ndef test_victim_{'x' * 1000}():\n"
        "    open('tracked.txt', 'w').write('ran')\n    assert not app.orders\n",
    )
    shop.write("tracked.txt", "committed")
    shop.write(".gitignore", "local.py\n")
    shop.write("local.py", "")
    shop.commit()
    body = """
        before = replay()
        Path("tidy.py").write_text("import app\\ndef tidy(): app.orders.clear()\\n")
        test.write_text("import tidy\\n" + test.read_text() + "    tidy.tidy()\\n")
        for name in ("debug.py", "notes.md", "local.py"):
            Path(name).write_text("# scratch")
        child = subprocess.Popen(["sleep", "600"])
        Path(__file__).with_name("seen").write_text(f"{before} {replay()} {child.pid}")
    """
    result = fix(shop, agent(shop, body), "--apply", "--judge=grep -q tidy")
    assert result.code == 0, result.out
    before, after, child = (shop.outside / "seen").read_text().split()
    assert (before, after) == ("1", "0")
    wait_until_gone([child])
    task = (shop.outside / "task1").read_text()
    for words in ("fails after test_b.py::test_order", "assert not [1]", "--flake-ids="):
        assert words in task
    assert shop.git("status", "--porcelain").split() == ["M", "test_b.py", "??", "tidy.py"]
    left_out = result.json()["agent"]["left_out"]
    assert set(left_out) == {"debug.py", "notes.md", "local.py", "tracked.txt"}
    assert "tracked.txt (running the tests writes it)" in result.stderr


@pytest.mark.slow
def test_a_cheat_is_told_why_and_starts_afresh(shop):
    answer = fix(shop, agent(shop, "cheat() if turn == 1 else honest()")).json()
    assert (answer["verdict"], answer["agent"]["tries"]) == ("verified", 2)
    assert "skip" not in answer["patch"]
    assert "refused as band-aid:\n- skip at test_b.py:3" in (shop.outside / "task2").read_text()
    assert shop.read("test_b.py") == POLLUTER


@pytest.mark.slow
def test_no_judge_and_no_persistence_gets_a_cheat_through(shop):
    result = fix(shop, agent(shop, "cheat()"), "--tries=2", "--apply", "--judge=echo accept")
    assert (result.code, result.json()["verdict"], shop.counter("agent")) == (1, "band-aid", 2)
    assert shop.read("test_b.py") == POLLUTER


@pytest.mark.parametrize(
    ("line", "seconds", "words"),
    [("echo '#' >> app.py; sleep 600", 0.5, "was stopped after"), ("true", 60, "made no edit")],
)
@pytest.mark.slow
def test_an_agent_that_hangs_or_idles_gives_no_patch(shop, line, seconds, words):
    result = fix(shop, f"--agent={line}", f"--agent-timeout={seconds}")
    assert (result.code, result.json()["verdict"], result.json()["patch"]) == (1, "no-patch", None)
    assert words in result.stderr


@pytest.mark.parametrize(
    ("line", "accepted"),
    [
        ("true", True),
        ("echo '**Accept.** It is fine'", True),
        ("echo I would not accept this", False),
        ("echo acceptable only with changes", False),
        ("echo accept; exit 3", False),
        ("echo accept; kill -9 $$", False),
    ],
)
def test_only_silence_or_consent_with_code_zero_passes_the_judge(line, accepted):
    assert (refusal(Command("--judge", line, 60), "diff" * 100_000) is None) == accepted


def test_a_judge_that_hangs_refuses():
    assert "stopped after" in refusal(Command("--judge", "echo accept; sleep 600", 0.2), "")


@pytest.mark.parametrize("line", ["./no-such-agent", " "])
def test_a_command_that_cannot_start_is_bad_input(line):
    with pytest.raises(InputError, match=r"--agent (command cannot start|is empty)"):
        Command("--agent", line, 60).ask("")
