"""`why`, `verify` and `bisect`, on scripted tests and with no process."""

import pytest
from fake_engine import FakeEngine, lab_on

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import Execution, Finding, Outcome, Trace, Verdict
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


def lab_failing_under(hash_seeds):
    tests = {VICTIM: lambda process: process.conditions["hash-seed"] not in hash_seeds}
    return lab_on(FakeEngine(tests), Plan(20, 0))


def test_a_failure_that_only_moved_to_other_seeds_is_found_by_a_new_search():
    (baseline,) = steps.reproduce(
        [VICTIM], [], lab_failing_under({Plan(20, 0).conditions(0)["hash-seed"]})
    )
    assert reruns.rerun([baseline], {VICTIM: 8}, False, [], lab_failing_under(())).relapses == []
    moved = lab_failing_under({Plan(5, 1).conditions(2)["hash-seed"]})
    rerun = reruns.rerun([baseline], {VICTIM: 8}, False, [], moved)
    assert (rerun.failing, [each.finding.cause for each in rerun.relapses]) == ([], ["hash-seed"])


@pytest.mark.parametrize(("seconds", "runs"), [(0.1, 8), (10.0, 2)])
def test_a_wait_that_always_runs_to_its_deadline_is_noticed_at_once(seconds, runs):
    class Slow(FakeEngine):
        def run(self, job, deadline=None):
            trace = Trace((Execution(VICTIM, Outcome.PASSED, seconds),), job.purpose)
            return JobResult(job, [trace], finished=True)

    race = Finding(VICTIM, Verdict.FRAGILE, cause="timing", seconds=0.05)
    baseline = steps.Baseline(VICTIM, race, {Job((VICTIM,)): Tally(3, 3)})
    rerun = reruns.rerun(
        [baseline], {VICTIM: 8}, False, [], lab_on(Slow({VICTIM: None}), Plan(4, 0))
    )
    assert (len(rerun.endings[VICTIM]), bool(rerun.idle)) == (runs, runs == 2)


@pytest.mark.parametrize("still_leaks", [False, True])
def test_a_victim_whose_polluter_was_fixed_is_not_searched_for_long(still_leaks):
    (known,) = why(lab_with(leaks=True), VICTIM, [], Plugins()).findings
    lab = lab_with(still_leaks)
    (baseline,) = steps.reproduce([VICTIM], [], lab, [known])
    assert (baseline.is_gone, bool(baseline.failing)) == (not still_leaks, still_leaks)
    assert still_leaks or len(lab.engine.jobs) < 20


@pytest.mark.parametrize("leaks", [False, True])
def test_bisect_repeats_on_another_commit_what_failed_on_the_bad_one(leaks):
    _, learned, on_bad = study("test_victim", [], lab_with(leaks=True))
    assert on_bad == Tally(10, 10)
    step = repeat(learned, "other", on_bad, 1, lab_with(leaks))
    assert step.runs > 0
    assert step.failures == (step.runs if leaks else 0)
