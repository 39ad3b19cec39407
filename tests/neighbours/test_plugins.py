"""Detection beside real plugins: a sound suite raises no alarm, and a planted flake is found."""

from textwrap import dedent

import pytest

FLAKE = """
    ran = []
    def test_victim(): assert not ran
    def test_polluter(): ran.append(1)
"""

# Distribution -> its entry point, a sound suite that uses it, and options.
NEIGHBOURS = {
    "pytest-django": (
        "django",
        """
        import pytest
        from django.contrib.auth.models import User
        from django.test import TestCase
        @pytest.mark.django_db(transaction=True)
        def test_flushes(): User.objects.create(username="a")
        def test_empty(db): assert not User.objects.exists()
        def test_creates(db, settings):
            settings.DEBUG = True
            assert User.objects.create(username="a").pk
        class Case(TestCase):
            @classmethod
            def setUpTestData(cls): cls.user = User.objects.create(username="b")
            def test_one(self): assert User.objects.count() == 1
            def test_deletes(self): self.user.delete()
        """,
        ["--ds=settings"],
    ),
    "pytest-asyncio": (
        "asyncio",
        """
        import asyncio, pytest, pytest_asyncio
        @pytest_asyncio.fixture(scope="module", loop_scope="module")
        async def loop(): yield asyncio.get_running_loop()
        @pytest.mark.asyncio(loop_scope="module")
        @pytest.mark.parametrize("number", range(2))
        async def test_shares_a_loop(loop, number): assert asyncio.get_running_loop() is loop
        async def test_auto(): await asyncio.sleep(0)
        class TestGroup:
            async def test_method(self): await asyncio.sleep(0)
        """,
        ["--asyncio-mode=auto"],
    ),
    "anyio": (
        "anyio",
        """
        import anyio, pytest
        pytestmark = pytest.mark.anyio
        @pytest.fixture(scope="module")
        def anyio_backend(): return "asyncio"
        @pytest.fixture(scope="module")
        async def lock(): yield anyio.Lock()
        async def test_locks(lock):
            async with lock: await anyio.lowlevel.checkpoint()
        async def test_thread(): assert await anyio.to_thread.run_sync(int) == 0
        """,
        [],
    ),
    "hypothesis": (
        "hypothesispytest",
        """
        from hypothesis import given, settings, stateful, strategies
        few = settings(max_examples=5, deadline=None)
        @few
        @given(strategies.lists(strategies.integers()))
        def test_sorting(numbers): assert len(sorted(numbers)) == len(numbers)
        class TestGroup:
            @few
            @given(strategies.booleans())
            def test_method(self, flag): assert flag in (True, False)
        class Machine(stateful.RuleBasedStateMachine):
            @stateful.rule()
            def step(self): pass
        TestMachine = Machine.TestCase
        TestMachine.settings = few
        """,
        [],
    ),
    "pytest-timeout": (
        "timeout",
        """
        import pytest
        @pytest.mark.timeout(100, method="thread")
        def test_thread(): pass
        def test_signal(): pass
        """,
        ["--timeout=100"],
    ),
    "pytest-rerunfailures": (
        "rerunfailures",
        """
        import pytest
        @pytest.mark.flaky(reruns=2)
        def test_marked(): pass
        """,
        ["--reruns=2", "--strict-markers"],
    ),
    "pytest-order": (
        "pytest_order",
        """
        import pytest
        steps = set()
        @pytest.mark.order(2)
        def test_second(): assert 1 in steps
        @pytest.mark.order(1)
        def test_first(): steps.add(1)
        """,
        [],
    ),
    "pytest-dependency": (
        "dependency",
        """
        import pytest
        @pytest.mark.dependency()
        def test_parent(): pass
        @pytest.mark.dependency(depends=["test_parent"])
        def test_child(): pass
        """,
        [],
    ),
    "pytest-randomly": (
        "randomly",
        "import random\ndef test_draws(): assert 0 <= random.random() < 1",
        ["-p", "no:cacheprovider"],
    ),
    "pytest-mock": (
        "pytest_mock",
        """
        import os
        def test_patches(mocker):
            mocker.patch("os.write")
            mocker.patch("os.getpid", return_value=1)
            assert os.getpid() == 1
        def test_real(): assert os.getpid() != 1
        """,
        [],
    ),
    "syrupy": (
        "syrupy",
        """
        def test_two(snapshot):
            assert [1] == snapshot
            assert {"a": 2} == snapshot
        def test_one(snapshot): assert "x" == snapshot
        """,
        [],
    ),
    "freezegun": (
        None,
        """
        import datetime, pytest
        from freezegun import freeze_time
        @pytest.fixture(scope="module")
        def frozen():
            with freeze_time("2001-01-01"): yield
        @pytest.mark.parametrize("number", range(2))
        def test_frozen(frozen, number): assert datetime.date.today().year == 2001
        """,
        ["--flake-budget=250"],
    ),
    "pyfakefs": (
        "fakefs",
        """
        import os
        def test_fake(fs):
            fs.create_file("/made-up/a", contents="x")
            assert open("/made-up/a").read() == "x"
        class TestShared:
            def test_a(self, fs_class): assert not os.path.exists("/etc")
            def test_b(self, fs_class): assert not os.path.exists("/etc")
        def test_real(): assert not os.path.exists("/made-up")
        """,
        [],
    ),
    "pytest-cov": (
        None,
        "def test_settings():\n    import settings\n    assert settings.DATABASES",
        ["--cov=settings", "--cov-fail-under=100"],
    ),
}
SETTINGS = """
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "TEST": {"NAME": "t.db"}}}
    INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
"""


def check(result):
    assert result.report, result.out
    unclean = {
        t["id"].split("::")[-1]: t for t in result.report["tests"] if t["verdict"] != "passed"
    }
    assert list(unclean) == ["test_victim"], result.out
    assert unclean["test_victim"]["culprits"][0].endswith("test_polluter")
    assert result.report["exit_reasons"] == ["flaky"]
    assert {test["runs"] for test in result.report["tests"]} == {4}
    return unclean["test_victim"]["replay"]


@pytest.mark.parametrize("mode", [[], ["-n", "2"], ["--flake-isolation=spawn"]], ids=str)
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_beside_a_plugin(project, name, mode):
    entry_point, sound, options = NEIGHBOURS[name]
    project.plugins += [entry_point] if entry_point else []
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write("settings.py", SETTINGS)
    project.write("test_sound.py", sound)
    project.write("test_flake.py", FLAKE)
    if name == "syrupy":
        assert project.pytest("--snapshot-update").code == 0
    flags = [*options, *mode, "--flake-vary=order,random"]
    result = project.detect(4, *flags, probes=True, diagnose=True)
    assert "1 failed" in project.shell(check(result)).out
    assert "Coverage failure" not in result.out
    assert "unused snapshots" not in result.out


@pytest.mark.parametrize(
    "options",
    [
        "--import-mode=prepend",
        "--import-mode=append",
        "--import-mode=importlib",
        "-x",
        "--lf",
        "-s",
        "-W error",
        "-p no:cacheprovider",
        "-p no:xdist",
        "-p no:terminal",
        "-n auto",
    ],
)
@pytest.mark.parametrize("folder", [".", "tests"])
def test_with_an_option_in_addopts_and_a_src_layout(project, options, folder):
    if "no:xdist" in options:
        project.plugins.remove("xdist")
    project.write("pytest.ini", f"[pytest]\npythonpath = src\naddopts = {options}\n")
    project.write("src/app/__init__.py", "ran = []")
    project.write("tests/test_flake.py", dedent(FLAKE).replace("ran = []", "from app import ran"))
    project.write("tests/unit/test_sound.py", "def test_prints(): print('hello')")
    result = project.detect(4, "--flake-vary=order", probes=True, diagnose=True, cwd=folder)
    assert project.shell(check(result)).code == 1
    assert result.entry("test_victim")["state"] == ["app.ran"]


@pytest.mark.parametrize("mode", [[], ["-n", "2"]], ids=str)
def test_with_a_conftest_that_makes_the_standard_library_green(project, mode):
    project.write("conftest.py", "import eventlet\neventlet.monkey_patch()")
    project.write("test_flake.py", FLAKE)
    check(project.detect(4, *mode, "--flake-vary=order", probes=True, diagnose=True))
