"""flakedetect fix without a model."""

import pytest
from gates import open_bench

from pytest_flakedetect.fix import fixtures, repair
from pytest_flakedetect.source.file import read_source
from pytest_flakedetect.verify.patches import Patch, content

APP = """
    import functools

    settings = {"currency": "USD"}
    orders = []
    tags = set()
    level = 0
    lookup = functools.cache(str)

    class Config:
        debug = False
"""
LEAKS = """
    os.environ["APP_MODE"] = "eu"
    os.chdir("/")
    sys.path.append("extra")
    logging.getLogger("app").setLevel(50)
    logging.getLogger("other.app").setLevel(50)
    mock.patch("time.ctime").start()
    app.settings["currency"] = "EUR"
    app.orders.append(1)
    app.tags.add(1)
    app.level = 1
    app.lookup(1)
    app.Config.debug = app.Config.extra = True
    SEEN.append(1)
    orders.append(1)
"""
CLEAN = """
    assert "APP_MODE" not in os.environ and os.getcwd() != "/" and "extra" not in sys.path
    assert not logging.getLogger("app").level and type(time.ctime()) is str
    assert (app.settings, app.orders, app.tags, app.level) == ({"currency": "USD"}, [], set(), 0)
    assert not (app.lookup.cache_info().currsize or app.Config.debug or SEEN)
    assert not hasattr(app.Config, "extra")
    assert (orders, logging.getLogger("other.app").level) == ([0], 0)
"""


@pytest.fixture
def shop(project):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    project.write("app.py", APP)
    return project


def fix(project, *args):
    return project.flakedetect("fix", "test_victim", "--runs=4", *args)


def test_every_kind_of_leak_is_restored(shop):
    imports = "import logging, os, sys, time\nfrom unittest import mock\nimport app\nSEEN = []\n"
    imports += "orders = [0]\n"
    shop.write("test_a.py", f"{imports}def test_polluter():{LEAKS}def test_victim():{CLEAN}")
    assert shop.pytest().code == 1
    with open_bench(shop) as bench:
        (baseline,) = bench.baselines
    # Each refusal by the gate would add some more, starting with what the diagnosis named.
    leaks, steps = {}, 0
    while repair.learn(leaks, baseline):
        steps += 1
    assert steps > 1
    source = read_source(shop.root / "test_a.py", "test_a.py")
    fixture = fixtures.restoring(leaks["test_a.py::test_polluter"], source)
    shop.write("test_a.py", fixtures.attach(source, fixture, ["test_polluter"]).text)
    result = shop.pytest()
    assert result.code == 0, result.out
    assert "import os\n" not in shop.read("test_a.py")


def test_the_patch_is_small_keeps_the_files_bytes_and_is_written_only_when_asked(shop):
    shop.write("test_a.py", "import app\ndef test_victim(): assert not app.orders\n")
    original = (
        "# coding: latin-1\r\nimport unittest\r\nfrom app import orders\r\n\r\n\r\n"
        "class TestCaf\xe9(unittest.TestCase):\r\n"
        "    def test_order(self):\r\n        import pytest\r\n        orders.append(1)"
    ).encode("latin-1")
    path = shop.root / "test_b.py"
    path.write_bytes(original)
    answer = fix(shop, "--json").json()
    assert (answer["verdict"], path.read_bytes()) == ("verified", original)
    added = [line[1:] for line in answer["patch"].splitlines() if line[:1] in "+-"][2:]
    assert list(filter(None, added)) == [
        "import pytest",
        "@pytest.fixture",
        "def restore_orders():",
        '    """Put back the shared state that the test changes."""',
        "    saved_orders = list(orders)",
        "    yield",
        "    orders.clear()",
        "    orders.extend(saved_orders)",
        '    @pytest.mark.usefixtures("restore_orders")',
    ]
    (shop.outside / "fix.patch").write_bytes(answer["patch"].encode(errors="surrogateescape"))
    assert shop.run("git", "apply", shop.outside / "fix.patch").code == 0
    assert b"\n" not in path.read_bytes().replace(b"\r\n", b"")
    assert b"Caf\xe9" in path.read_bytes()


@pytest.mark.slow
def test_a_second_polluter_is_found_and_fixed_too(shop):
    shop.write("test_a.py", "import app\ndef test_victim(): assert not app.orders\n")
    for name in "bc":
        shop.write(f"test_{name}.py", "import app\ndef test_order(): app.orders.append(1)\n")
    answer = fix(shop, "--json").json()
    assert (answer["verdict"], answer["files"]) == ("verified", ["test_b.py", "test_c.py"])


def test_a_brittle_test_gets_its_plain_set_up(shop):
    shop.write(
        "test_a.py", "from app import tags\ndef test_tag():\n    tags.add(1)\n    assert tags\n"
    )
    shop.write("test_b.py", "import app\ndef test_victim(): assert app.tags\n")
    assert fix(shop, "--apply").code == 0
    assert shop.pytest("test_b.py").code == 0


def test_chance_gets_no_patch_and_says_what_is_known(shop):
    shop.write("test_a.py", "from script import count\ndef test_victim(): assert count('n') % 2\n")
    result = fix(shop)
    assert result.code == 1
    assert "both passes and fails alone" in result.out
    assert "no-patch" in result.out


def test_a_linked_test_file_is_not_written_through(shop):
    text = "import app\ndef test_order(): app.orders.append(1)\n"
    (shop.outside / "real.py").write_text(text)
    (shop.root / "test_b.py").symlink_to(shop.outside / "real.py")
    shop.write("test_a.py", "import app\ndef test_victim(): assert not app.orders\n")
    verdict = fix(shop, "--json").json()["verdict"]
    assert (verdict, (shop.outside / "real.py").read_text()) == ("no-patch", text)


def test_the_diff_shows_an_empty_file_that_is_added_or_deleted(project):
    project.write("gone.py", "")
    project.write("z.py", "old\n")
    files = {"a b/__init__.py": (None, b""), "gone.py": (b"", None), "z.py": (b"old\n", b"new\n")}
    assert project.run("git", "apply", input=Patch(files).text.encode()).code == 0
    assert {name: content(project.root / name) for name in files} == {
        name: new for name, (_, new) in files.items()
    }


def test_a_file_edited_meanwhile_is_not_overwritten(tmp_path):
    (tmp_path / "a.py").write_text("old")
    (tmp_path / "b.py").write_text("edited")
    with pytest.raises(Exception, match=r"b\.py changed meanwhile"):
        Patch({"a.py": (b"old", b"new"), "b.py": (b"old", b"new")}).write_to(tmp_path)
    assert (tmp_path / "a.py").read_text() == "old"


@pytest.mark.slow
def test_a_leak_that_the_first_one_was_hiding_is_fixed_too(shop):
    shop.write(
        "test_a.py",
        """
        import app
        def test_victim(): assert not app.orders
        def test_hidden_polluter(): app.settings["currency"] = "EUR"
        def test_polluter():
            app.orders.append(1)
        def test_other_victim(): assert app.orders or app.settings["currency"] == "USD"
        """,
    )
    assert fix(shop, "--apply").code == 0
    assert shop.pytest().code == 0
