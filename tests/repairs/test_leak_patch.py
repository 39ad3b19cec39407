"""Each proved leak is put back in the way that is usual for the code that leaks."""

from textwrap import dedent, indent

import pytest
from gates import open_bench

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.repairs import leak_patch
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.formatters import formatted

APP = """
    import contextvars, functools
    settings, orders, tags, level = {"currency": "USD"}, [0], set(), 0
    lookup, user = functools.cache(str), contextvars.ContextVar("user", default="")
    class Config:
        debug = False
    def configure(): settings["mode"], Config.debug, Config.more = "eu", True, 1
"""
IMPORTS = "import logging, os, sys, time, unittest\nfrom unittest import mock\nimport app, pytest\n"
LEAKS = """\
os.environ["APP_MODE"] = "eu"
os.chdir("/")
sys.path.append("extra")
logging.getLogger("app").setLevel(50)
mock.patch("time.ctime").start()
app.settings["currency"] = "EUR"
app.orders.append(1)
app.tags.add(1)
app.level = 1
app.lookup(1)
app.user.set("me")
app.Config.extra = True
app.configure()
"""
VICTIM = """
def test_victim():
    assert "APP_MODE" not in os.environ and os.getcwd() != "/" and "extra" not in sys.path
    assert not logging.getLogger("app").level and type(time.ctime()) is str
    assert (app.settings, app.orders, app.tags, app.level) == ({"currency": "USD"}, [0], set(), 0)
    assert not (app.lookup.cache_info().currsize or app.Config.debug or app.user.get())
    assert not hasattr(app.Config, "extra") and not hasattr(app.Config, "more")
"""
CASE, PLAIN = "class TestA(unittest.TestCase):\n", "class TestA:\n"
METHOD = "    def test_polluter(self): pass\n"
# What comes before the leaking lines, what comes after, and a sign of the usual repair.
PLACES = {
    "function": ("def test_polluter():\n", "", 'monkeypatch.setenv("APP_MODE", "eu")'),
    "fixture": (
        "@pytest.fixture\ndef eu():\n",
        "    return 1\ndef test_polluter(eu): assert eu == 1\n",
        "    yield 1\n",
    ),
    "method": (CASE + "    def test_polluter(self):\n", "", "self.addCleanup(app.tags.clear)"),
    "class": (
        CASE + "    @classmethod\n    def setUpClass(cls):\n",
        METHOD,
        "cls.addClassCleanup(",
    ),
    "xunit": (PLAIN + "    def setup_method(self):\n", METHOD, "def teardown_method(self):"),
}


def repaired(project, leaks, culprits, way=0):
    wanted = leak_patch.targets(project.root, leaks, culprits)
    files = leak_patch.patched(project.root, wanted, way)
    return {name: data.decode() for name, data in files.items()}


@pytest.mark.long
def test_every_kind_of_leak_is_restored_from_every_kind_of_place(project):
    def write(name):
        head, tail, _ = PLACES[name]
        body = indent(LEAKS, " " * (8 if head.startswith("class") else 4))
        project.write(f"test_{name}.py", IMPORTS + head + body + tail)

    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    project.write("app.py", APP)
    project.write("test_a.py", IMPORTS + VICTIM)
    write("function")
    with open_bench(project) as bench:
        (baseline,) = bench.baselines
    for name, (head, _, sign) in PLACES.items():
        write(name)
        file, shift = f"test_{name}.py", head.count("\n") - 1
        lines = [int(leak.where.partition(":")[2]) + shift for leak in baseline.leaks]
        pairs = zip(baseline.leaks, lines, strict=True)
        leaks = [leak._replace(where=f"{file}:{line}") for leak, line in pairs]
        (text,) = repaired(project, leaks, [f"{file}::test_polluter"]).values()
        assert sign in text, text
        project.write(file, text + IMPORTS + VICTIM)  # the patch drops unused imports
    result = project.pytest()
    assert "11 passed in" in result.out, result.out


def test_a_shared_fixture_is_narrowed_once_for_all_its_users(project):
    fixture = "import pytest\n\n\n@pytest.fixture{}\ndef body():\n    return dict(n=1)\n"
    project.write("conftest.py", fixture.format('(scope="session")'))
    project.write("tests/test_a.py", "def test_a(body):\n    body.clear()\n")
    leak = Leak("body['n']", "dict", "", "body", "", True, "tests/test_a.py:2")
    files = repaired(project, [leak], ["tests/test_a.py::test_a"])
    assert files["conftest.py"] == fixture.format("")
    assert files["tests/test_a.py"] == project.read("tests/test_a.py")


def test_test_data_that_two_tests_change_gets_one_fixture(project):
    edit = "def test_edit():\n    Table(ROWS)['n'] = 0\n"
    project.write("test_a.py", f"ROWS = []\n{edit}def test_add():\n    Table(ROWS).add()\n")
    leaks = [Leak("test_a.ROWS", "list", "test_a", "test_a.ROWS", "", True, "test_a.py:5")]
    row = "test_a.ROWS[0]"
    leaks.append(Leak(f"{row}['n']", "dict", "test_a", row, "", True, "test_a.py:3"))
    (text,) = repaired(project, leaks, ["test_a.py::test_add", "test_a.py::test_edit"]).values()
    assert edit in text
    assert (text.count("def restore_"), text.count("usefixtures('restore_rows')")) == (1, 2)


def test_a_module_first_imported_under_a_patch_is_forgotten_by_its_package_too(project):
    project.write(
        "bank/__init__.py", "RATE = 2\ndef rate():\n    from . import x\n    return x.RATE"
    )
    project.write("bank/x.py", "from bank import RATE\n")
    polluter = (
        "def test_a(monkeypatch):\n    monkeypatch.setattr(bank, 'RATE', 0)\n    bank.rate()\n"
    )
    project.write("test_a.py", f"import bank\n{polluter}def test_b(): assert bank.rate() == 2\n")
    leak = Leak("sys.modules['bank.x']", "import", "sys", "sys.modules", "new", True, "test_a.py:4")
    project.write("test_a.py", repaired(project, [leak], ["test_a.py::test_a"])["test_a.py"])
    assert "2 passed in" in project.pytest().out


def test_modules_that_are_reloaded_together_are_put_back_together(project):
    head = "from importlib import reload\nfrom unittest import mock\nimport api, docs, utils\n"
    test = "def test_{}():\n    reload(api)\n    reload(utils)\n".format
    unrelated = "def test_c():\n    reload(docs)\n"
    project.write("test_a.py", head + test("a") + test("b") + unrelated)
    leak = Leak("api.Error", "reloaded", "api", "api", "code", True, "test_a.py:5")
    leaks = [leak, leak._replace(name="api.Client")]
    (text,) = repaired(project, leaks, ["test_a.py::test_a"]).values()
    both = "@mock.patch.dict(vars(utils))\n@mock.patch.dict(vars(api))\n"
    assert text == head + both + test("a") + both + test("b") + unrelated


@pytest.mark.parametrize(
    ("line", "undoing"),
    [
        (
            "lib.set_option('rows', 2)",
            ["= lib.get_option('rows')", "set_option('rows', saved_rows)"],
        ),
        ("lib.done.connect(f, weak=False)", ["addfinalizer(lambda: lib.done.disconnect(f))"]),
    ],
)
def test_a_librarys_private_state_is_put_back_by_its_own_calls(project, line, undoing):
    project.write("test_a.py", f"import lib\ndef test_a():\n    {line}\n")
    names = ("lib._held['a']", "lib._held['b']")
    leaks = [Leak(name, "dict", "lib", "lib._held", where="test_a.py:3") for name in names]
    (text,) = repaired(project, leaks, ["test_a.py::test_a"]).values()
    assert [text.count(each) for each in undoing] == [1] * len(undoing), text
    assert "_held" not in text


def test_a_parameter_from_a_shared_list_is_copied(project):
    test = "@pytest.mark.parametrize('body', BODIES)\ndef test_{}(body): {}\n".format
    head = "import pytest\nBODIES = [{'a': 1}]\n"
    project.write("test_a.py", head + test("a", "body.pop('a')") + test("b", "assert body"))
    holder = "test_a.BODIES[0]"
    leak = Leak(f"{holder}['a']", "dict", "test_a", holder, "", True, "test_a.py:4")
    project.write("test_a.py", repaired(project, [leak], ["test_a.py::test_a[body0]"])["test_a.py"])
    assert "2 passed in" in project.pytest().out


def test_what_was_started_is_stopped_once_by_its_own_means(project):
    start = "    with raises(KeyError):\n        clock.start()\n"
    project.write("test_a.py", f"def test_a():\n{start}        fail()\n        clock.stop()\n")
    leak = Leak("clock at test_a.py:3", "started", "", "clock", "stop", True, "test_a.py:3")
    assert repaired(project, [leak], ["test_a.py::test_a"])["test_a.py"] == (
        f"def test_a(request):\n{start}        request.addfinalizer(clock.stop)\n        fail()\n"
    )


@pytest.mark.parametrize(
    "leak",
    [
        Leak("asyncio.events._policy", "attribute", "asyncio.events", "asyncio.events"),
        Leak("datetime.date", "attribute", "datetime", "datetime", "code"),
    ],
)
def test_a_librarys_insides_are_never_overwritten(project, leak):
    project.write("test_a.py", "def test_a():\n    run()\n")
    with pytest.raises(NoRepair):
        repaired(project, [leak._replace(where="test_a.py:2")], ["test_a.py::test_a"])


def test_a_cache_that_many_tests_fill_is_cleared_for_the_file_with_imports_in_order(project):
    project.write("shop/prices.py", "")
    tests = "".join(f"\n\ndef test_{n}():\n    buy()\n" for n in "abc")
    project.write("test_a.py", f"import os\n\nfrom shop.till import buy\n{tests}")
    leak = Leak("shop.prices.get", "cache", "shop.prices", "shop.prices.get", "", True)
    culprits = [f"test_a.py::test_{n}" for n in "abc"]
    head = """\
        import os

        import pytest

        from shop import prices
        from shop.till import buy


        @pytest.fixture(autouse=True)
        def clear_get():
            yield
            prices.get.cache_clear()
        """
    files = repaired(project, [leak._replace(where="test_a.py:7")], culprits)
    assert files == {"test_a.py": dedent(head) + tests}


def test_a_needed_name_joins_the_import_from_its_package(project):
    project.write("test_a.py", "from shop import Till, tax  # ours\ndef test_a():\n    Till()\n")
    leak = Leak("shop.prices.get", "cache", "shop.prices", "shop.prices.get", "", True)
    (text,) = repaired(project, [leak], ["test_a.py::test_a"]).values()
    assert text.startswith("from shop import Till, prices, tax  # ours\ndef test_a(request):")


def test_the_projects_formatter_is_used_only_where_it_has_been_used_before(tmp_path):
    pytest.importorskip("ruff")
    old, new = b"import sys\n", b"import sys\nimport os\n\nx = 'a'\n"
    assert formatted(tmp_path, "a.py", old, new) == new
    (tmp_path / "ruff.toml").write_text("")
    assert formatted(tmp_path, "a.py", old, new) == b'import os\nimport sys\n\nx = "a"\n'
    assert formatted(tmp_path, "a.py", b"import sys, os\nx=1\n", new) == new
