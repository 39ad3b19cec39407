"""flakedetect fix on each kind of flake, from the search to the written patch."""

import pytest

pytestmark = pytest.mark.long

# The code, the test, and a bug that the patched test must still catch.
FLAKES = {
    "set": (
        "def tags(*names):\n    return {name.lower() for name in names}\n",
        "def test_it():\n    assert list(app.tags('A', 'B')) == ['a', 'b']\n",
        (".lower()", ""),
    ),
    "two-listings": (
        "def save(folder):\n    for name in 'abc':\n        (folder / name).touch()\n",
        "import os\ndef test_it(tmp_path):\n    app.save(tmp_path)\n"
        "    assert os.listdir(tmp_path) == ['a', 'b', 'c']\n"
        "    assert [p.name for p in tmp_path.iterdir()] == ['a', 'b', 'c']\n",
        ("'abc'", "'ab'"),
    ),
    "clock": (
        "from datetime import *\ndef due():\n    return date.today() + timedelta(7)\n",
        "from datetime import *\n"
        "def test_it():\n    assert app.due() == date.today() + timedelta(7)\n",
        ("(7)", "(8)"),
    ),
    "folder": (
        "import os\ndef make(at):\n    os.mkdir(at)\n    return os.listdir(at)\n",
        "def test_it():\n    assert app.make('out') == []\n",
        ("os.listdir(at)", "[at]"),
    ),
    "thread": (
        "import threading\ndef start(out):\n    def work():\n        out.append(1)\n"
        "    thread = threading.Thread(target=work)\n    thread.start()\n    return thread\n",
        "import time\ndef test_it():\n    out = []\n    app.start(out)\n    time.sleep(0.05)\n"
        "    assert out == [1]\n",
        ("append(1)", "append(2)"),
    ),
}


@pytest.fixture
def repo(project):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    return project


@pytest.mark.parametrize("kind", FLAKES)
def test_the_patch_is_verified_and_still_catches_a_bug(repo, kind):
    code, test, bug = FLAKES[kind]
    repo.write("app.py", code)
    repo.write("test_a.py", f"import app\n{test}")
    repo.commit()
    if kind == "folder":
        assert repo.pytest().code == 0  # which leaves the folder, as a detection would
    result = repo.flakedetect("fix", "test_it", "--apply", "--json", "--runs=8")
    answer = result.json()
    assert (answer["verdict"], answer["fault_in"]) == ("verified", "test"), result.out
    assert answer["searched_again"]
    assert answer["bugs_caught"]["test_a.py::test_it"] > 0
    assert repo.pytest().code == 0
    repo.write("app.py", code.replace(*bug))
    assert repo.pytest().code == 1


def test_a_bug_in_the_code_gets_a_pinning_test_and_no_agent_may_edit_the_test(repo):
    code = "from datetime import date\ndef renewal():\n    return date.today().replace(year=2101)\n"
    test = "import app\ndef test_it():\n    assert app.renewal()\n"
    repo.write("app.py", code)
    repo.write("test_a.py", test)
    agent = f"cat > {repo.outside}/brief; echo '# tamed' >> test_a.py"
    answer = repo.flakedetect("fix", "test_it", "--apply", "--json", "--agent", agent).json()
    assert (answer["verdict"], answer["fault_in"]) == ("no-patch", "code")
    assert answer["agent"]["left_out"] == {"test_a.py": "the fault is in the code"}
    assert "The fault is in the code: app.py:3" in (repo.outside / "brief").read_text()
    assert repo.read("test_a.py") == test
    repo.write("test_pin.py", answer["pinning_test"])
    assert repo.pytest("test_pin.py").code == 1
    repo.write("app.py", code.replace("2101", "2101, day=1"))
    assert repo.pytest("test_pin.py").code == 0


def test_all_findings_get_one_patch_a_cause_and_are_released(repo):
    repo.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    repo.write("app.py", "orders = []\ntags = set()\n")
    repo.write(
        "test_a.py",
        """
        import app
        def test_one(): assert not app.orders
        def test_two(): assert len(app.orders) == 0
        def test_three(): assert not app.tags
        def test_order():
            app.orders.append(1)
        def test_tag():
            app.tags.add(1)
        """,
    )
    repo.commit()
    assert repo.flakedetect("quarantine", "add", "test_a.py::test_two").code == 0
    repo.detect(4, diagnose=True)
    result = repo.flakedetect("fix", "--all", "--apply", "--json", "--runs=4")
    answers = result.json()
    assert (result.code, [each["verdict"] for each in answers]) == (0, ["verified"] * 2), result.out
    assert sorted(len(each["also_fixes"]) for each in answers) == [0, 1]
    assert "quarantine" not in repo.read("test_a.py")
    assert repo.flakedetect("fix", "test_two", "--json").json()["already_fixed"]
    assert repo.detect(4).code == 0
    assert repo.flakedetect("fix", "--all", "--json").json() == []
