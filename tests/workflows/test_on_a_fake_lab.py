"""`why`, `verify` and `bisect`, on scripted tests and with no process."""

import pytest
from fake_engine import FakeEngine, lab_on

from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import Outcome
from pytest_flakedetect.stats import Tally
from pytest_flakedetect.workflows.bisect.trials import repeat, study
from pytest_flakedetect.workflows.verify import reruns, steps
from pytest_flakedetect.workflows.why import Plugins, why

VICTIM, POLLUTER = "a.py::test_victim", "b.py::test_polluter"


def lab_with(leaks, seed=0):
    def polluter(process):
        process.state.update(["leak"] if leaks else [])
        return True

    tests = {
        VICTIM: lambda process: "leak" not in process.state,
        "a.py::test_sound": lambda process: True,
        POLLUTER: polluter,
    }
    return lab_on(FakeEngine(tests), Plan(4, seed))


@pytest.mark.parametrize("seed", range(5))
def test_why_names_the_polluter_with_the_shortest_replay(seed):
    (finding,) = why(lab_with(leaks=True, seed=seed), VICTIM, [], Plugins()).findings
    assert (finding.verdict.value, finding.cause) == ("flaky", "polluted")
    assert (finding.culprits, finding.replay.tests) == ((POLLUTER,), (POLLUTER, VICTIM))


def test_why_finds_nothing_in_a_sound_test():
    (finding,) = why(lab_with(leaks=False), VICTIM, [], Plugins()).findings
    assert (finding.verdict.value, finding.cause, finding.replay) == ("passed", None, None)


@pytest.mark.parametrize("still_leaks", [False, True])
def test_verify_reruns_what_failed_on_the_base(still_leaks):
    (baseline,) = steps.reproduce(["test_victim"], [], lab_with(leaks=True))
    assert baseline.smallest.tests == (POLLUTER, VICTIM)
    rerun = reruns.rerun([baseline], {VICTIM: 8}, False, [], lab_with(still_leaks))
    outcomes = {outcome for _, outcome in rerun.endings[VICTIM]}
    assert (Outcome.FAILED in outcomes, bool(rerun.whole_rounds)) == (still_leaks, not still_leaks)


@pytest.mark.parametrize("leaks", [False, True])
def test_bisect_repeats_on_another_commit_what_failed_on_the_bad_one(leaks):
    _, learned, on_bad = study("test_victim", [], lab_with(leaks=True))
    assert on_bad == Tally(10, 10)
    step = repeat(learned, "other", on_bad, 1, lab_with(leaks))
    assert step.runs > 0
    assert step.failures == (step.runs if leaks else 0)
