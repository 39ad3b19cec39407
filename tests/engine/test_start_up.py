"""How much of the start-up rounds share, and that each still gets a session of its own."""

import pytest

from pytest_flakedetect.engine import system

PUMP = "threading.Thread(target=threading.Event().wait, daemon=True, name='pump').start()\n"
IMPORTS_HERE = "import os\nPID = os.getpid()\ndef test_a(): assert PID == os.getpid()\n"
ONE_INTERPRETER = "--flake-vary=order"


@pytest.mark.parametrize(
    ("conftest", "reason"),
    [
        (f"import threading\n{PUMP}", "a thread (pump) was started"),
        ("import socket\nPAIR = socket.socketpair()", "a connection or socket"),
        ("DATA = open(__file__)", "conftest.py) was opened"),
        (
            "import os\n"
            "def pytest_configure(): os.mkdir('service')\n"
            "def pytest_runtest_setup(): assert os.path.isdir('service')\n"
            "def pytest_unconfigure(): os.rmdir('service')",
            "which each session may undo",
        ),
    ],
)
def test_what_a_fork_would_lose_is_set_up_after_it(project, conftest, reason):
    project.write("conftest.py", conftest)
    project.write("test_a.py", IMPORTS_HERE)
    result = project.detect(2, ONE_INTERPRETER)
    assert (result.code, result.report["isolation"], result.report["warnings"][1:]) == (
        0,
        "fork",
        [],
    )
    assert reason in result.out
    assert not (project.root / "service").exists()


def test_session_hooks_run_in_each_round_and_conftest_is_imported_once(project):
    project.write(
        "conftest.py",
        """
        import os, script
        PID = os.getpid()
        def pytest_sessionstart(): os.mkdir("service"); script.count("start")
        def pytest_sessionfinish(): os.remove("service/lock") if os.listdir("service") else None
        def pytest_unconfigure(): os.rmdir("service")
        """,
    )
    project.write(
        "test_a.py",
        """
        import conftest, script
        def test_a():
            open("service/lock", "x").close()
            script.count(f"imported-by-{conftest.PID}")
        """,
    )
    result = project.detect(4, ONE_INTERPRETER)
    assert (result.code, result.report["isolation"]) == (0, "fork")
    assert project.counter("start") == 1 + 4
    assert len(list(project.outside.glob("counters/imported-by-*"))) == 1
    assert not (project.root / "service").exists()


@pytest.mark.parametrize(("value", "imports"), [("'on'", 1), ("str(os.getpid())", 3)])
def test_a_start_hook_that_does_the_same_each_time_is_shared_like_an_import(
    project, value, imports
):
    project.write("conftest.py", f"import os\ndef pytest_sessionstart(): os.environ['M'] = {value}")
    project.write(
        "test_a.py",
        """
        import os, script
        PID, MODE = os.getpid(), os.environ["M"]
        def test_a(): script.count(f"imported-by-{PID}")
        """,
    )
    assert project.detect(3, ONE_INTERPRETER).code == 0
    assert len(list(project.outside.glob("counters/imported-by-*"))) == imports


def test_a_finish_hook_alone_costs_no_collection(project):
    project.write(
        "conftest.py", "import shutil\ndef pytest_unconfigure(): shutil.rmtree('m', True)"
    )
    project.write(
        "test_a.py",
        """
        import os, script
        PID = os.getpid()
        def test_a():
            os.mkdir("m")
            script.count(f"imported-by-{PID}")
        """,
    )
    assert project.detect(3, ONE_INTERPRETER).code == 0
    assert len(list(project.outside.glob("counters/imported-by-*"))) == 1


def test_libraries_are_imported_once_unless_they_need_the_project(project):
    noted = "import os\nPID = os.getpid()\n"
    (project.outside / "heavy.py").write_text(noted)
    (project.outside / "tuned.py").write_text(f"{noted}MODE = os.environ.get('APP_MODE')")
    (project.outside / "hooked.py").write_text("try: import app\nexcept ImportError: app = None")
    project.write("app.py", noted)
    imports = "import os, threading\nos.environ['APP_MODE'] = 'test'\nimport heavy, tuned, hooked\n"
    project.write("conftest.py", imports + PUMP)
    project.write(
        "test_a.py",
        """
        import os, heavy, tuned, hooked, script
        def test_a():
            assert (tuned.MODE, hooked.app.PID) == ("test", os.getpid())
            script.count(f"heavy-{heavy.PID}")
        """,
    )
    result = project.detect(3, ONE_INTERPRETER)
    assert (result.code, result.report["isolation"]) == (0, "fork")
    assert [each.stat().st_size for each in project.outside.glob("counters/heavy-*")] == [3]


def test_a_library_that_minds_the_fork_is_no_false_alarm(project):
    (project.outside / "heavy.py").write_text("import os\nPID = os.getpid()\n")
    project.write("conftest.py", "import os\ndef pytest_sessionstart(): os.getpid()")
    project.write("test_a.py", "import os, heavy\ndef test_a(): assert heavy.PID == os.getpid()")
    result = project.detect(2, ONE_INTERPRETER)
    assert (result.code, result.report["isolation"]) == (0, "spawn")


COUNT_COPIES = """
import os, subprocess, script
def test_a():
    main = int(os.environ["MAIN"])
    children = subprocess.check_output(["ps", "-ww", "-o", "args=", "--ppid", str(main)], text=True)
    script.count(f"copies-{children.count('worker.boot')}")
"""


@pytest.mark.parametrize(("limit", "most"), [(None, 5), (1, 1)])
def test_few_collected_copies_are_kept(project, limit, most):
    project.write("test_a.py", COUNT_COPIES)
    project.write(
        "conftest.py",
        f"from pytest_flakedetect.engine import system\nsystem.memory_limit = lambda: {limit}",
    )
    result = project.shell("MAIN=$$ exec pytest --flake-detect=5 --flake-no-probes")
    seen = [int(each.name[7:]) for each in project.outside.glob("counters/copies-*")]
    assert (result.code, max(seen)) == (0, most)
    assert ("memory is limited" in result.out) == bool(limit)


@pytest.mark.parametrize(
    ("line", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "500"}, 500),
        ("4:memory:/docker/x", {"memory/memory.limit_in_bytes": "700"}, 700),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, None),
    ],
)
def test_the_limit_is_read_from_either_kind_of_control_group(project, line, files, limit):
    project.write("proc/self/cgroup", line)
    for name, text in files.items():
        project.write(f"sys/fs/cgroup/{name}", text)
    assert system.memory_limit(str(project.root)) == limit


def test_a_fork_shows_a_test_the_main_module_and_the_objects_that_plain_pytest_does(project):
    source = """
        import __main__, gc
        KEPT = []
        HOLDER = [KEPT]
        def test_main(): assert __main__.__file__
        def test_referrers(): assert any(each is HOLDER for each in gc.get_referrers(KEPT))
        """
    project.write("test_a.py", source)
    result = project.detect(1, ONE_INTERPRETER)
    assert (result.code, result.report["isolation"]) == (0, "fork")
