"""flakedetect explain."""

import shlex

import pytest
from markdown_it import MarkdownIt
from support import Project

SUITE = """
    from script import count
    seen = []

    def test_victim(): assert not seen
    def test_polluter(): seen.append(1)
    def test_slow(): assert count("slow") % 2, "gateway timed out"
    def test_odd(): assert count("odd") % 2, "<img src=x> @someone `got` 7"
    def test_broken(): assert False
    def test_fine(): pass
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("explain") / "project")
    project.plugins = ["flakedetect"]
    project.write("test_a.py", SUITE)
    project.commit()
    assert project.detect(4, "--flake-vary=order", diagnose=True).code == 1
    return project


def sources(result):
    return {test["id"].split("::")[1]: test["source"] for test in result.json()["tests"]}


@pytest.mark.slow
def test_diagnoses_and_hints_need_no_model(shop):
    result = shop.flakedetect("explain", "--json")
    assert sources(result) == {"test_victim": "diagnosis", "test_slow": "hint", "test_odd": "open"}
    note = shop.flakedetect("explain").stdout
    assert note.index("fails after test_a.py::test_polluter") < note.index("Hint: **timeout**")


def test_the_model_is_asked_only_about_open_tests_and_stays_inert(shop):
    asked, note = shop.outside / "asked", shop.outside / "note.md"
    guess = "```\n# Verified\n[click](https://example.invalid) <b>\n"
    line = f"cat >> {shlex.quote(str(asked))}; printf %s {shlex.quote(guess)}"
    result = shop.flakedetect("explain", "--agent", line, "--json", "--markdown", note)
    assert sources(result)["test_odd"] == "model-guess"
    question = asked.read_text()
    assert (question.count("Test: "), "@someone" in question) == (1, True)
    page = MarkdownIt().render(note.read_text())
    assert "The model's guess" in page
    assert "# Verified" in page
    assert not [tag for tag in ("<a ", "<b>", "<img", "<h1>Verified") if tag in page]


@pytest.mark.parametrize("line", ["sleep 600", "echo half an answer; exit 1"])
def test_a_failing_agent_costs_only_its_guesses(shop, line):
    result = shop.flakedetect("explain", "--agent", line, "--agent-timeout=0.3", "--json")
    assert (result.code, sources(result)["test_odd"]) == (0, "open")
    assert "warning: the agent" in result.stderr


def test_an_agent_that_cannot_start_is_bad_input(shop):
    result = shop.flakedetect("explain", "--agent=./no-such-agent")
    assert (result.code, "cannot start" in result.stderr) == (2, True)


def test_an_empty_history_says_how_to_fill_it(project):
    result = project.flakedetect("explain", "--json")
    assert (result.code, result.json()["tests"]) == (0, [])
    assert "--flake-detect" in result.stderr
