"""The printed replay commands are run, not compared."""

import re
import shutil

import pytest


@pytest.mark.parametrize("plugins", [[], ["randomly"]], ids=["alone", "randomly"])
def test_a_replay_repeats_the_order_and_both_seeds(project, plugins):
    project.plugins += plugins
    project.write(
        "test_a.py",
        """
        import random
        AT_IMPORT = random.random()
        ran = []
        def test_victim():
            assert not ran, f"saw {random.random()} {AT_IMPORT} {hash('a')}."
        def test_polluter(): ran.append(1)
        """,
    )
    entry = project.detect(2).entry("test_victim")
    assert entry["outcomes"] == ".F"
    replay = project.shell(entry["replay"])
    assert "1 failed, 1 passed" in replay.out
    assert re.search(r"saw .*\.", entry["errors"][0]["message"])[0] in replay.out


def test_a_replay_keeps_the_options_that_matter_and_works_from_the_rootdir(project):
    project.write("other.ini", "[pytest]\naddopts = -x -n 2 -m 'not slow'\nmarkers = slow\n")
    project.write("conftest.py", 'def pytest_addoption(parser): parser.addoption("--shade")')
    project.write(
        "sub/test_a.py",
        """
        import pytest
        pytestmark = pytest.mark.slow
        ran = []
        def test_victim(request):
            assert not (ran and request.config.getoption("shade") == "dark red")
        def test_polluter():
            ran.append(1)
            assert False
        """,
    )
    flags = ["-qc", "../other.ini", "--shade", "dark red", "-m", "slow", "-n", "0", "test_a.py"]
    entry = project.detect(2, "--flake-vary=order", *flags, cwd="sub").entry("test_victim")
    assert "2 failed" in project.shell(entry["replay"]).out


@pytest.mark.slow
def test_awkward_ids_and_long_lists_replay(project):
    project.write(
        "pytest.ini",
        "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support = true\n",
    )
    project.write(
        "test_a.py",
        """
        import pytest
        ran = []
        IDS = ["a b", "it's \\"$HOME\\" `x`", "two\\nlines", "試験", "a::b]", "x" * 10_000]
        @pytest.mark.parametrize("word", IDS, ids=IDS)
        def test_victim(word): assert not ran
        def test_polluter(): ran.append(1)
        """,
    )
    result = project.detect(2, "--flake-vary=order")
    replays = [test["replay"] for test in result.report["tests"] if test["verdict"] == "flaky"]
    assert len(replays) == 6
    for failed, command in enumerate(reversed(replays), 1):
        assert len(command) < 200
        assert f"{failed} failed, 1 passed" in project.shell(command + " --tb=no").out


def test_a_long_replay_works_wherever_the_history_is(project):
    project.write(
        "test_a.py",
        """
        import pytest
        ran = []
        def test_victim(): assert not ran
        @pytest.mark.parametrize("n", range(9))
        def test_polluter(n): ran.append(n)
        """,
    )
    shard = project.outside / "shard.db"
    entry = project.detect(2, "--flake-vary=order", f"--flake-db={shard}").entry("test_victim")
    assert "--flake-ids=" in entry["replay"]
    shutil.rmtree(project.root / ".flakedetect")
    assert "--flake-db" in project.shell(entry["replay"]).stderr
    assert "1 failed, 9 passed" in project.shell(f"{entry['replay']} --flake-db={shard}").out
    project.flakedetect("merge", shard)
    assert "1 failed, 9 passed" in project.shell(entry["replay"]).out


def test_an_id_given_twice_runs_twice_on_new_items(project):
    project.write(
        "test_a.py",
        """
        items = []
        class TestA:
            @classmethod
            def setup_class(cls): assert not items
            def test_a(self, request):
                assert not hasattr(self, "used") and all(request.node is not i for i in items)
                self.used = items.append(request.node)
        """,
    )
    test = "test_a.py::TestA::test_a"
    assert "2 passed" in project.pytest("--flake-replay=1", test, test).out


def test_a_missing_id_or_file_is_explained(project):
    project.write("test_a.py", "def test_a(): pass")
    for args, words in [
        (["--flake-replay=1", "test_a.py::test_gone"], "test_gone was not collected"),
        (["--flake-replay=1", "--flake-ids=gone.json"], "cannot read"),
        (["--flake-ids=gone.json"], "need --flake-replay"),
    ]:
        result = project.pytest(*args)
        assert (result.code, words in result.stderr) == (4, True)
