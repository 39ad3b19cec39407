"""`flakedetect bisect`: the search on scripted trials, and the command on real commits."""

import random
import runpy
import signal

import pytest
from documents import TOP

from pytest_flakedetect.search.bisection.belief import Belief
from pytest_flakedetect.search.bisection.search import Search, Step, try_commit
from pytest_flakedetect.stats import Tally

simulate = runpy.run_path(str(TOP / "benchmarks/bisection.py"))["simulate"]


@pytest.mark.parametrize("rate", [0.05, 0.2, 1])
def test_it_names_the_right_one_of_24_commits(rate):
    outcomes = {n: simulate(0, rate, n, random.Random(n)) for n in range(1, 25)}
    assert sum(named == n for n, (named, _, _) in outcomes.items()) >= 23
    assert rate < 1 or max(steps for _, steps, _ in outcomes.values()) <= 6


def searched(parents, flaky, broken=""):
    """The last commit is the bad one. `broken` ones fail even their control."""
    bad = Tally(10, 10)
    search = Search(Belief(parents), [Step(list(parents)[-1], *bad)])
    for commit in search.commits_to_try():
        fails, always = commit in flaky + broken, commit in broken
        search.steps.append(try_commit(commit, fails.__bool__, always.__bool__, bad))
    answer = search.answer()
    return answer.commit, "".join(answer.candidates)


LINE = dict(zip("abcdefg", ["", *"abcdef"], strict=True))


def test_a_commit_on_a_merged_branch_is_found():
    parents = {"a": "", "b": "a", "c": "b", "x": "o", "y": "x", "z": "y", "m": "cz", "n": "m"}
    assert searched(parents, flaky="yzmn") == ("y", "y")
    assert searched(parents, flaky="mn") == ("m", "m")


def test_a_broken_commit_is_never_blamed():
    assert searched(LINE, flaky="fg", broken="cd") == ("f", "f")
    assert searched(LINE, flaky="efg", broken="cd") == (None, "cde")


def test_none_is_named_where_the_good_commit_is_flaky_too():
    assert searched(LINE, flaky="abcdefg") == (None, "a")


def test_it_finds_the_polluters_commit_past_a_rename_a_broken_commit_and_an_interrupt(project):
    def commit(work, polluter="test_old_name"):
        project.write("app.py", f"STATE = {{}}\ndef work(): {work}\n")
        victim = "def test_victim(): assert not app.STATE"
        project.write("test_a.py", f"import app\n{victim}\ndef {polluter}(): app.work()\n")
        return project.commit(work)

    good, _, culprit = commit("pass"), commit("return"), commit("STATE[1] = 1")
    broken = commit("(")
    commit("STATE[2] = 2")
    commit("STATE[2] = 2", "test_new_name")
    commit("STATE[3] = 3", "test_new_name")
    project.write("app.py", "unsaved work")
    command = ("flakedetect", "bisect", "victim", "--good", good, "--pytest-arg=--flake-no-probes")
    with project.start(*command) as first:
        next(line for line in first.stderr if b"step 2" in line)
        first.send_signal(signal.SIGINT)
        first.communicate()
    result = project.run(*command, "--json")
    answer = result.json()
    assert (result.code, answer["commit"], answer["confidence"] >= 0.99) == (0, culprit, True)
    assert "resuming after" in result.stderr
    assert [step["commit"] for step in answer["steps"] if step["skipped"]] == [broken]
    assert project.git("status", "--short") == "M app.py"


@pytest.mark.parametrize(
    ("good", "words"), [("nowhere", "git does not know 'nowhere'"), ("HEAD", "not an ancestor")]
)
def test_a_range_that_cannot_be_searched_is_explained(project, good, words):
    project.commit()
    result = project.flakedetect("bisect", "test_a", "--good", good)
    assert (result.code, words in result.stderr) == (2, True)
