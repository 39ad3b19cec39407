"""flakedetect fix without a model."""

import pytest

from pytest_flakedetect.lab.patches import Patch, content

APP = """
    settings = {"currency": "USD"}
    orders = []
    tags = set()
"""


@pytest.fixture
def shop(project):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    project.write("app.py", APP)
    return project


def fix(project, *args):
    return project.flakedetect("fix", "test_victim", "--runs=4", *args)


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
    assert added == ["        self.addCleanup(orders.clear)"]
    (shop.outside / "fix.patch").write_bytes(answer["patch"].encode(errors="surrogateescape"))
    assert shop.run("git", "apply", shop.outside / "fix.patch").code == 0
    assert b"\n" not in path.read_bytes().replace(b"\r\n", b"")
    assert b"Caf\xe9" in path.read_bytes()


@pytest.mark.long
def test_a_second_polluter_is_found_and_fixed_too(shop):
    shop.write("test_a.py", "import app\ndef test_victim(): assert not app.orders\n")
    for name in "bc":
        shop.write(f"test_{name}.py", "import app\ndef test_order(): app.orders.append(1)\n")
    answer = fix(shop, "--json").json()
    assert (answer["verdict"], answer["files"]) == ("verified", ["test_b.py", "test_c.py"])


@pytest.mark.long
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


def test_a_doctest_gets_its_line_and_no_patch_in_production_code(shop):
    shop.write(
        "till.py", 'import app\ndef buy():\n    """\n    >>> app.orders.append(1)\n    """\n'
    )
    shop.write("test_a.py", "import app\ndef test_victim(): assert not app.orders\n")
    answer = fix(shop, "--json", "--pytest-arg=--doctest-modules").json()
    assert (answer["verdict"], answer["patch"]) == ("no-patch", None)
    assert (answer["diagnosis"]["state"], answer["diagnosis"]["where"]) == (
        ["app.orders"],
        "till.py:4",
    )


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


@pytest.mark.long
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


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "Name one TEST, or use --all"),
        (["test_victim", "--all"], "Name one TEST, or use --all"),
        (["--all"], "pytest --flake-detect"),
    ],
)
def test_what_to_fix_must_be_clear(shop, args, words):
    result = shop.flakedetect("fix", *args)
    assert (result.code, words in result.stderr) == (2, True), result.out
