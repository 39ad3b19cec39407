"""What both runners promise."""

import json
import os
import signal
import socket
from contextlib import closing

import pytest
from support import BIN, wait_until_gone


@pytest.mark.slow
def test_every_kind_of_item_runs_once_a_round_under_its_own_id(project, isolation):
    project.plugins.append("asyncio")
    project.write(
        "test_kinds.py",
        '''
        """
        >>> count("doctest") % 2
        1
        """
        import unittest
        import pytest
        from script import count

        @pytest.mark.parametrize("word", ["a b"])
        def test_function(word):
            assert count("function") != 2

        @pytest.mark.asyncio
        async def test_async():
            assert count("async") != 2

        class Case(unittest.TestCase):
            def test_method(self):
                self.assertNotEqual(count("method"), 2)

            def test_subtest_fails_once(self):
                with self.subTest("one"):
                    self.assertNotEqual(count("subtest"), 2)

            def test_mixed_subtests_are_not_flaky(self):
                for number in (0, 1):
                    with self.subTest(number):
                        self.assertTrue(number)

        @pytest.fixture
        def closing():
            yield
            assert count("teardown") != 2

        def test_teardown(closing): pass
        def test_always_fails_after_a_good_setup(): assert False
        def test_starts_skipping():
            if count("skip") > 1:
                pytest.skip()
        @pytest.mark.skip
        def test_skipped(): pass
        @pytest.mark.xfail
        def test_xfailed(): assert False
        ''',
    )
    result = project.detect(3, isolation, "--flake-vary=order", "--doctest-modules")
    assert result.verdicts == {
        "test_kinds": "flaky",
        "test_function[a b]": "flaky",
        "test_async": "flaky",
        "test_method": "flaky",
        "test_subtest_fails_once": "flaky",
        "test_mixed_subtests_are_not_flaky": "broken",
        "test_teardown": "flaky",
        "test_always_fails_after_a_good_setup": "broken",
        "test_starts_skipping": "passed",
        "test_skipped": "skipped",
        "test_xfailed": "xfailed",
    }
    assert {test["runs"] for test in result.report["tests"]} == {3}
    assert result.entry("test_method")["failures"] == 1
    assert "1 other test: no failure in 1 run " in result.out


def test_each_round_has_its_own_process_group_seeds_and_temporary_folder(project, isolation):
    project.write(
        "test_a.py",
        """
        import json, os, random
        calls = []
        def test_note(tmp_path_factory):
            calls.append(1)
            facts = [len(calls), os.getpgrp() == os.getpid(), os.environ["PYTHONHASHSEED"],
                     random.random(), str(tmp_path_factory.getbasetemp())]
            with open(os.environ["COUNTERS"] + "/facts", "a") as file:
                print(json.dumps(facts), file=file)
        """,
    )
    kept = project.write("temp/mine.txt", "mine")
    assert project.detect(6, isolation, "--basetemp=temp").code == 0
    rounds = map(json.loads, (project.outside / "counters/facts").read_text().splitlines())
    calls, leaders, hash_seeds, draws, folders = map(set, zip(*rounds, strict=True))
    assert (calls, leaders) == ({1}, {True})
    assert (len(hash_seeds), len(draws), len(folders)) == (5, 6, 6)
    assert list(kept.parent.iterdir()) == [kept]


def test_a_crash_or_hang_is_charged_and_later_tests_still_run(project, isolation):
    project.write(
        "test_a.py",
        """
        import os, signal, threading
        import pytest
        from script import count
        def test_first(): pass
        def test_killed():
            if count("killed") <= 2:  # once might be someone else's doing
                os.kill(os.getpid(), signal.SIGKILL)
        def test_exits(): os._exit(0)
        def test_quits(): pytest.exit("enough")
        def test_hangs_here():
            if count("hang") == 1:
                threading.Event().wait()
        def test_last(): pass
        """,
    )
    result = project.detect(2, isolation, "--flake-timeout=3", "--flake-vary=none")
    assert {test["id"][11:]: test["outcomes"] for test in result.report["tests"]} == {
        "test_first": "..",
        "test_killed": "F.",
        "test_exits": "FF",
        "test_quits": "FF",
        "test_hangs_here": "F.",
        "test_last": "..",
    }
    assert "killed by SIGKILL" in result.out
    assert "line 12 in test_hangs_here" in result.out
    assert result.report["complete"]


def test_unruly_tests_do_not_break_the_channel(project, isolation):
    project.write(
        "test_a.py",
        """
        import builtins, json, os, sys, time
        def test_much_output(): print("x" * 5_000_000)
        def test_changes_folder(tmp_path): os.chdir(tmp_path)
        def test_fork_falls_through():
            if pid := os.fork():
                os.waitpid(pid, 0)
        def test_patches():
            json.dumps = json.loads = None
            time.monotonic = lambda: 0.0
        def test_reads_nothing(): assert os.read(0, 10) == b""
        def test_forges_an_event(): os.write(1, b'["done", false]\\n')
        def test_last(): pass
        """,
    )
    result = project.detect(2, isolation, "-s", "--flake-vary=order")
    assert {test["outcomes"] for test in result.report["tests"]} == {".."}


def test_options_settings_plugins_and_selection_apply_in_rounds(project, isolation):
    project.write("pytest.ini", "[pytest]\naddopts = -x\nxfail_strict = true\n")
    project.write(
        "conftest.py",
        """
        import pytest
        from script import count
        def pytest_addoption(parser):
            parser.addoption("--shade")
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_protocol(item):
            item.wrapped = True
            return (yield)
        """,
    )
    project.write(
        "sub/test_a.py",
        """
        import os, warnings, pytest
        @pytest.mark.xfail
        def test_strict(): pass
        def test_warns(): warnings.warn("old", DeprecationWarning)
        def test_setting(request):
            assert request.config.getoption("shade") == "dark" and request.node.wrapped
            assert os.getcwd().endswith("sub")
        def test_left_out(): assert False
        """,
    )
    result = project.detect(2, isolation, "--shade=dark", "-k", "not left", "-Werror", cwd="sub")
    assert result.verdicts == {
        "test_strict": "broken",
        "test_warns": "broken",
        "test_setting": "passed",
    }
    assert not (project.root / ".pytest_cache/v/cache/lastfailed").exists()


@pytest.mark.slow
def test_draws_depend_on_the_test_alone_unless_the_project_seeds(project, isolation):
    project.write(
        "own/test_import.py",
        """
        import random
        random.seed(7)
        def test_sequence(): assert random.random() == random.Random(7).random()
        """,
    )
    project.write(
        "ours/test_a.py",
        """
        import os, random, pytest
        def note(name, value):
            with open(os.environ["COUNTERS"] + "/" + name, "a") as file:
                print(value, file=file)
        @pytest.fixture(scope="module")
        def shared(): note("shared", random.random())
        def test_one(shared): note("one", random.random())
        def test_two(shared): note("two", random.random())
        class TestSeeded:
            @classmethod
            def setup_class(cls): random.seed(3)
            def check(self):
                twin = random.Random(3)
                assert random.random() in (twin.random(), twin.random())
            test_a = test_b = check
        """,
    )
    assert project.detect(2, isolation, "own").code == 0
    assert project.detect(2, isolation, "ours", "--flake-vary=order").code == 0
    draws = [
        (project.outside / "counters" / n).read_text().split() for n in ("one", "two", "shared")
    ]
    assert [len(set(values)) for values in draws] == [1, 1, 1]
    assert draws[0] != draws[1]


def test_an_internal_error_is_shown_and_held_against_no_test(project, isolation):
    project.write(
        "conftest.py",
        """
        from script import count
        def pytest_runtest_logstart(nodeid):
            if nodeid.endswith("test_b") and count("hook") == 1:
                raise RuntimeError("the hook broke")
        """,
    )
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass\n")
    result = project.detect(2, isolation)
    assert [test["outcomes"] for test in result.report["tests"]] == ["..", ".", ".."]
    assert "the hook broke" in result.out


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_leaves_no_process_and_keeps_what_finished(project, isolation, ending):
    project.write(
        "test_a.py",
        """
        import os, socket, subprocess, threading, pytest
        from script import count
        @pytest.fixture(scope="session")
        def resource():
            yield
            count("teardown")
        def test_waits_in_round_three(resource):
            if count("round") == 3:
                child = subprocess.Popen(["sleep", "600"])
                with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as link:
                    link.sendall(f"{os.getpid()} {child.pid}".encode())
                threading.Event().wait()
        """,
    )
    report = project.outside / "report.json"
    flags = ["--flake-detect=5", isolation, "--flake-vary=order", f"--flake-json={report}"]
    with closing(socket.create_server(("127.0.0.1", 0))) as server:
        server.settimeout(120)
        port = {"PORT": str(server.getsockname()[1])}
        with project.start(BIN / "pytest", *flags, env=port) as process:
            with server.accept()[0] as link, link.makefile() as stream:
                pids = [int(word) for word in stream.read().split()]
            os.kill(process.pid, ending)
            process.communicate(timeout=120)
    wait_until_gone(pids)
    if ending != signal.SIGKILL:
        assert process.returncode == pytest.ExitCode.INTERRUPTED
        assert project.counter("teardown") == 3
        content = json.loads(report.read_text())
        assert (content["complete"], content["exit_reasons"]) == (False, ["incomplete"])
        assert content["tests"][0]["outcomes"] == ".."
    assert "no failure in 3 runs" in project.detect(1, env=port).out
