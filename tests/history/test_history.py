"""What a history stores, and what it concludes."""

import itertools
import os
import random
from dataclasses import replace

import pytest

from pytest_flakedetect.history import History
from pytest_flakedetect.model import (
    Cause,
    Conditions,
    Execution,
    Failure,
    Finding,
    Outcome,
    Provenance,
    Purpose,
    Replay,
    Trace,
    Verdict,
)
from pytest_flakedetect.notes import Quoted
from pytest_flakedetect.team.scores import Filters, Scoreboard

CODE = Provenance("shop", "c1", "main", "", "py311")
FIXED = replace(CODE, commit="c2")
BOOM = Failure("call", "ValueError", "test_a.py:3", "ValueError: boom", "the traceback")
CELLS = {
    ".": (Outcome.PASSED, None),
    "F": (Outcome.FAILED, BOOM),
    "C": (Outcome.CRASHED, None),
    "T": (Outcome.TIMED_OUT, None),
    "s": (Outcome.SKIPPED, None),
    "x": (Outcome.XFAILED, None),
    "~": (Outcome.DISCOUNTED, BOOM),
    "b": (Outcome.FAILED, replace(BOOM, phase="teardown", shared_fixture="db")),
}
CLOCK = itertools.count(1)


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "history.db") as history:
        yield history


def execution(test, cell):
    outcome, failure = CELLS[cell]
    return Execution(test, outcome, 0.25, failure)


def rounds(strip, purpose=Purpose.ROUND, **fields):
    """One trace of the test "t" for each character."""
    return [Trace((execution("t", cell),), purpose, **fields) for cell in strip]


def store(history, traces, findings=(), code=CODE, kind="detect", finish=True, **ending):
    run = history.start_run(code, kind, started_at=next(CLOCK))
    history.add_traces(run, *traces)
    if finish:
        history.finish_run(run, findings, **ending)
    return run


def record(history, strip, code=CODE):
    for trace in rounds(strip, Purpose.ORDINARY):
        store(history, [trace], code=code, kind="record")


def test_a_trace_comes_back_whole_with_repeats_and_seeds(history):
    executions = tuple(
        execution(test, cell) for test, cell in zip("zazbcdez", ".FFC~bs.", strict=True)
    )
    conditions = Conditions({"hash-seed": 2**32 - 1, "random-seed": 10**30, "clock": "1+2&a=b"})
    trace = Trace(executions, Purpose.PROBE, conditions, 7, "gw1", True, True)
    empty = Trace((), Purpose.ROUND)
    run = store(history, [trace, empty])
    with History(history.path) as again:
        assert again.traces(run) == [trace, empty]


@pytest.mark.parametrize(
    "text",
    ["a\0b", "\ud83d\ude00\udcff", "\x01\\x41", "тест 🙂\n'\"", "x" * 10_000],
    ids=["nul", "surrogates", "escape", "foreign", "long"],
)
def test_any_text_survives(history, text):
    failure = Failure("call", text, text, text, text)
    trace = Trace((Execution(text, Outcome.FAILED, 0.5, failure),), Purpose.ROUND, worker=text)
    finding = Finding(text, Verdict.FLAKY, 2, 1, True, Cause.POLLUTED, (text,), (text,), where=text)
    finding = replace(
        finding,
        conditions=Conditions({"clock": text}),
        replay=Replay((text,)),
        notes=(Quoted(text),),
        failed_attempts=(failure,),
    )
    code = replace(CODE, repo=text, branch=text)
    store(history, [trace], [finding], code)
    with History(history.path) as again:
        assert again.failing_traces(code, text) == [trace]
        assert again.latest_findings(code) == {text: finding}
        assert again.known_flaky(code, branch=text) == {text}


def test_a_trace_is_replaced_in_place_or_removed_by_its_uid(history):
    first, second, third = rounds("F.F")
    run = store(history, [first, second, third])
    discounted = replace(first, executions=(execution("t", "~"),))
    history.add_traces(run, discounted)
    history.remove_trace(third.uid)
    assert history.traces(run) == [discounted, second]
    assert history.failing_traces(CODE, "t") == []
    assert history.clean_rounds(CODE) == {"t": 1}


def test_a_run_is_stored_once_and_its_details_merge(history):
    for _ in range(2):
        history.start_run(CODE, "detect", {"seed": 1, "rounds": 5}, uid="u")
    history.finish_run("u", details={"rounds": 3})
    (run,) = history.runs()
    assert (run.provenance, run.details) == (CODE, {"seed": 1, "rounds": 3})


@pytest.mark.parametrize("strip", [".F", "C.", ".T"])
def test_a_pass_and_a_failure_on_one_code_is_flaky(history, strip):
    record(history, strip)
    assert history.known_flaky(CODE) == history.known_flaky(FIXED) == {"t"}
    assert history.known_flaky(CODE, branch="other") == set()
    assert history.known_flaky(replace(CODE, repo="other")) == set()


@pytest.mark.parametrize("strip", ["FF", "..", "Fs", "Fx", ".~", ".b", "Fb"])
def test_other_mixtures_are_not(history, strip):
    store(history, rounds(strip))
    assert history.known_flaky(CODE) == set()


@pytest.mark.parametrize("field", ["repo", "commit", "fingerprint", "environment"])
def test_outcomes_on_different_code_are_not_compared(history, field):
    store(history, rounds("F"))
    other = replace(CODE, **{field: "other"})
    store(history, rounds(".."), code=other)
    assert history.known_flaky(other) == set()
    assert history.clean_rounds(other) == {"t": 2}


def test_where_nothing_identifies_the_code_only_a_runs_own_attempts_are_compared(history):
    unknown = replace(CODE, commit=None)
    record(history, "F.", unknown)
    assert history.known_flaky(CODE) == set()
    store(history, rounds("F", Purpose.ORDINARY) + rounds(".", Purpose.RETRY), code=unknown)
    assert history.known_flaky(CODE) == {"t"}


def test_ten_results_of_one_test_are_no_outage(history):
    store(history, rounds("F" * 9 + ".", Purpose.ORDINARY), kind="record")
    assert history.known_flaky(CODE) == {"t"}


def test_probes_count_only_through_findings(history):
    traces = rounds("..") + rounds("F.", Purpose.PROBE)
    run = store(history, traces)
    assert (history.known_flaky(CODE), history.clean_rounds(CODE)) == (set(), {"t": 2})
    history.finish_run(run, [Finding("t", Verdict.FLAKY)])
    assert (history.known_flaky(CODE), history.clean_rounds(CODE)) == ({"t"}, {})


@pytest.mark.parametrize(
    ("how", "held"), [({"parallel": True}, set()), ({"forked": True}, set()), ({}, {"t"})]
)
def test_an_unfinished_detection_counts_only_failures_that_need_no_control(history, how, held):
    run = store(history, rounds(".F", **how), finish=False)
    assert history.known_flaky(CODE) == held
    history.finish_run(run)
    assert history.known_flaky(CODE) == {"t"}


@pytest.mark.parametrize("verdict", [Verdict.FRAGILE, Verdict.PASSED])
def test_a_finding_beats_the_traces_of_its_own_run_only(history, verdict):
    store(history, rounds(".F"), [Finding("t", verdict)])
    assert history.known_flaky(CODE) == set()
    record(history, "F")
    assert history.known_flaky(CODE) == {"t"}


@pytest.mark.parametrize(("failing", "held"), [(5, 5), (6, 0)])
def test_an_outage_makes_nothing_flaky(history, failing, held):
    for strip in ("." * 10, ("F" * failing).ljust(10, ".")):
        executions = tuple(execution(f"t{n}", cell) for n, cell in enumerate(strip))
        workers = [Trace(part, Purpose.ORDINARY) for part in (executions[:5], executions[5:])]
        store(history, workers, kind="record")
    assert len(history.known_flaky(CODE)) == held


def test_a_run_during_which_the_code_changed_is_no_evidence(history):
    store(history, rounds("F."), [Finding("t", Verdict.FLAKY)], code_changed=True)
    assert (history.known_flaky(CODE), history.latest_findings(CODE)) == (set(), {})


def test_twenty_passes_in_a_row_on_new_source_release_a_test(history):
    record(history, "F.")
    store(history, rounds("." * 20))
    store(history, rounds("." * 20), code=replace(CODE, environment="py312"))
    store(history, rounds("." * 19), code=FIXED)
    assert history.known_flaky(FIXED) == {"t"}
    record(history, ".", FIXED)
    assert history.known_flaky(FIXED) == set()
    assert history.known_flaky(CODE) == {"t"}, "the old code is as flaky as ever"
    record(history, "F", FIXED)
    assert history.known_flaky(replace(CODE, commit="c3")) == {"t"}


def test_only_rounds_release_what_only_detection_exposed(history):
    store(history, rounds("F."), [Finding("t", Verdict.FLAKY)])
    store(history, rounds("." * 20, Purpose.ORDINARY), code=FIXED, kind="record")
    assert history.known_flaky(FIXED) == {"t"}
    store(history, rounds("." * 20), code=FIXED)
    assert history.known_flaky(FIXED) == set()


def test_clean_rounds_add_up_over_other_runs_until_a_failure(history):
    store(history, rounds("..s"))
    store(history, rounds("..."))
    record(history, ".")
    current = store(history, rounds("...."))
    assert history.clean_rounds(CODE, except_run=current) == {"t": 5}
    record(history, "F")
    assert history.clean_rounds(CODE, except_run=current) == {}


def test_the_latest_finding_is_the_newest_worth_keeping_on_this_code(history):
    newest = Finding("t", Verdict.FLAKY, cause="hash-seed")
    store(history, [], [Finding("t", Verdict.BROKEN), Finding("u", Verdict.PASSED, 20)])
    store(history, [], [newest])
    store(history, [], [Finding("t", Verdict.NOT_RUN)])
    store(history, [], [Finding("t", Verdict.FRAGILE)], code=FIXED)
    assert history.latest_findings(CODE) == {"t": newest}


def test_failing_traces_put_this_code_first_and_then_the_newest(history):
    old, new, elsewhere = rounds("FCF")
    store(history, [old, *rounds(".b~"), new])
    store(history, [elsewhere], code=FIXED)
    assert history.failing_traces(CODE, "t") == [new, old, elsewhere]
    assert history.failing_traces(FIXED, "t", limit=2) == [elsewhere, new]
    assert history.failing_traces(CODE, "unknown") == []


def test_an_execution_takes_a_few_bytes(history):
    chance = random.Random(1)
    tests = [f"tests/test_module_{n // 20}.py::test_case_{n}" for n in range(1000)]
    traces = [
        Trace(
            tuple(
                Execution(t, Outcome.PASSED, chance.random()) for t in chance.sample(tests, 1000)
            ),
            Purpose.ROUND,
        )
        for _ in range(50)
    ]
    store(history, traces)
    assert os.path.getsize(history.path) / 50_000 < 12


def test_a_trace_with_few_of_many_tests_counts_like_any_other(history):
    many = tuple(execution(f"old{number}", ".") for number in range(3000))
    store(history, [Trace(many, Purpose.ROUND)])
    few = Trace(
        (execution("new", "F"), execution("old2999", "F"), execution("new", ".")), Purpose.ORDINARY
    )
    run = store(history, [few])
    assert history.traces(run) == [few]
    assert history.known_flaky(CODE) == {"new", "old2999"}
    assert {(one.id, one.score) for one in Scoreboard(history, Filters()).top()} == {
        ("new", 1),
        ("old2999", 1),
    }
