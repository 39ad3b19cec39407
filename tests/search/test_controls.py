"""Our own parallelism and forking, and outages, are never the reason for a flaky verdict."""

import pytest


def test_slots_have_worker_identities_that_plugins_extend(project):
    project.write(
        "conftest.py",
        "def pytest_configure_node(node): node.workerinput['port'] = node.gateway.id + '-port'",
    )
    project.write(
        "test_a.py",
        """
        import os
        from script import count
        def test_a(worker_id, request):
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"]
            assert request.config.workerinput["port"] == worker_id + "-port"
            count(worker_id)
        """,
    )
    assert project.detect(2, "-n", "2").code == 0
    assert (project.counter("gw0"), project.counter("gw1")) == (1, 1)


def test_one_xdist_group_never_overlaps(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.mark.xdist_group("port")
        @pytest.mark.parametrize("number", range(3))
        def test_a(number):
            os.mkdir("taken")
            sum(range(1_000_000))
            os.rmdir("taken")
        """,
    )
    result = project.detect(6, "-n", "2", "--flake-vary=order")
    assert {test["outcomes"] for test in result.report["tests"]} == {"......"}


@pytest.mark.parametrize(("fail_on", "code"), [("flaky", 0), ("fragile", 1)])
def test_failing_only_beside_a_copy_is_fragile(project, fail_on, code):
    # The second slot works only while the first does, so this scripts a collision.
    project.write(
        "test_a.py",
        """
        def test_collides(worker_id): assert worker_id == "gw0"
        """,
    )
    result = project.detect(4, "-n", "2", f"--flake-fail-on={fail_on}", "--flake-vary=order")
    entry = result.entry("test_collides")
    assert (entry["verdict"], entry["cause"], result.code) == ("fragile", "not-parallel-safe", code)
    assert "1 deselected" not in project.pytest("-m", "not known_flaky", "--co").out


def test_a_chance_failure_in_parallel_rounds_stays_flaky(project):
    project.write(
        "test_a.py",
        """
        from script import count
        def test_often(): assert count("often") % 3
        def test_once(): assert count("once") != 2
        """,
    )
    result = project.detect(4, "-n", "2", "--flake-vary=order")
    assert set(result.verdicts.values()) == {"flaky"}
    assert "parallel rounds; a replay did not repeat it" in result.entry("test_once")["notes"][0]


def test_auto_forks_and_collects_once_for_each_hash_seed(project):
    project.write(
        "test_a.py",
        """
        import logging
        from script import count
        logging.getLogger("app").addHandler(logging.FileHandler("app.log", "w"))
        count("import")
        def test_a(): pass
        """,
    )
    assert project.detect(12).report["isolation"] == "fork"
    assert project.counter("import") == 1 + 5


def test_start_ups_that_touch_the_disk_never_overlap(project):
    project.write(
        "conftest.py", "import os\nos.mkdir('busy')\nsum(range(3_000_000))\nos.rmdir('busy')"
    )
    project.write("test_a.py", "from script import count\ncount('import')\ndef test_a(): pass")
    assert project.detect(5).code == 0
    assert project.counter("import") == 1 + 5


def test_a_failure_that_only_forks_have_is_redone_by_spawn(project):
    project.write(
        "test_a.py",
        """
        import os
        PID = os.getpid()
        def test_same_process(): assert PID == os.getpid()
        """,
    )
    result = project.detect(3, "--flake-vary=order")
    assert (result.code, result.entry("test_same_process")["outcomes"]) == (0, "...")
    assert "3 rounds were redone by spawn" in result.out
    assert "no failure in 4 runs" in project.detect(1, "--flake-isolation=spawn").out


def test_a_rare_failure_that_recurs_nowhere_still_counts(project):
    project.write("test_a.py", "from script import count\ndef test_a(): assert count('a') != 2")
    entry = project.detect(3, "--flake-vary=order").entry("test_a")
    assert (entry["verdict"], entry["outcomes"]) == ("flaky", ".F.")


MANY = """
    import pytest
    from script import count
    polluted = []
    @pytest.fixture(scope="session")
    def database_is_up(): return {up}
    @pytest.mark.parametrize("number", range(12))
    def test_query(number, database_is_up): assert database_is_up and not polluted
    def test_last(): polluted.extend({pollution})
"""


def test_a_mass_failure_that_does_not_recur_is_an_outage(project):
    project.write("test_a.py", MANY.format(up="count('up') != 2", pollution="[]"))
    result = project.detect(3, "--flake-vary=order")
    assert {test["outcomes"] for test in result.report["tests"]} == {"..."}
    assert "round 2 is set aside as an outage" in result.out
    assert "deselected" not in project.pytest("-m", "not known_flaky", "--co").out


def test_a_mass_failure_that_recurs_is_pollution(project):
    project.write("test_a.py", MANY.format(up="True", pollution="[1]"))
    result = project.detect(2, "--flake-vary=order")
    assert list(result.verdicts.values()) == ["flaky"] * 12 + ["passed"]


def test_a_leak_that_lands_on_bystanders_is_reported_once(project):
    project.write(
        "test_a.py",
        """
        class Leak:
            def __del__(self): raise OSError("never closed")
        kept = []
        def test_leaks(): kept.append(Leak())
        def test_b(): kept.clear()
        def test_c(): kept.clear()
        """,
    )
    result = project.detect(6, "-W", "error", "--flake-vary=order")
    assert set(result.verdicts.values()) == {"passed"}
    assert (result.code, len(result.report["shared_failures"])) == (1, 1)


def test_a_clean_up_in_unconfigure_runs_after_every_round(project):
    project.write(
        "conftest.py",
        """
        import os, shutil
        def pytest_configure(): os.mkdir("scratch")
        def pytest_unconfigure(): shutil.rmtree("scratch")
        """,
    )
    project.write("test_a.py", "def test_a(): open('scratch/a', 'x').close()")
    assert project.detect(2).entry("test_a")["outcomes"] == ".."


@pytest.mark.slow
def test_files_that_only_forks_leave_are_no_ones_fault(project):
    project.write(
        "test_a.py",
        """
        import atexit, pathlib
        atexit.register(pathlib.Path("made").unlink, missing_ok=True)
        def test_a():
            assert not pathlib.Path("made").exists()
            pathlib.Path("made").touch()
        """,
    )
    result = project.detect(3, "--flake-vary=order")
    assert (result.code, result.entry("test_a")["outcomes"]) == (0, "...")


@pytest.mark.slow
def test_a_file_that_a_collision_leaves_makes_a_test_fragile_not_broken(project):
    project.write(
        "test_a.py",
        """
        import os
        def test_a(worker_id):
            if worker_id == "gw1":  # stands for the second of two overlapping copies
                open("log.txt", "w").close()
            assert not os.path.exists("log.txt")
        """,
    )
    result = project.detect(4, "-n", "2", "--flake-vary=order")
    assert (result.code, result.entry("test_a")["cause"]) == (0, "not-parallel-safe")
    assert (project.root / "log.txt").exists()
    assert "left log.txt" in result.out


def test_what_a_killed_process_could_not_tear_down_harms_no_other_test(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.fixture(scope="session", autouse=True)
        def work():
            os.mkdir("work")
            yield
            os.rmdir("work")
        def test_crashes(): os._exit(1)
        def test_after(): pass
        """,
    )
    result = project.detect(2, "--flake-vary=order")
    assert result.entry("test_after")["outcomes"] == ".."
    assert "left work. Later runs used a copy" in result.out
    assert (project.root / "work").is_dir()


def test_a_group_keeps_its_turn_while_its_shared_fixture_lives(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.fixture(scope="session")
        def server():
            os.mkdir("port")
            yield
            os.rmdir("port")
        @pytest.mark.xdist_group("server")
        def test_a(server): pass
        def test_b(): sum(range(3_000_000))
        """,
    )
    assert project.detect(4, "-n", "2", "--flake-vary=none").entry("test_a")["outcomes"] == "...."
