"""The scores, from histories written by hand."""

from itertools import pairwise
from random import Random

import pytest
from histories import Past, trace

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.hints import history_hint_for
from pytest_flakedetect.model import Cause, Conditions, Finding, Purpose, Replay, Verdict
from pytest_flakedetect.plugin.options import OPTIONS
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.team.scores import Thresholds, formulas

LIMITS = Thresholds.from_settings({})


@pytest.fixture
def past(tmp_path):
    past = Past(tmp_path / "history.db")
    with past.history:
        yield past


def test_flaky_on_one_of_six_commits_is_flagged_and_a_clean_test_scores_zero(past):
    for number in range(6):
        past.run(trace({"a": ".", "clean": ".", "off": "s", "red": "F"}), commit=f"c{number}")
    past.strip("a", "F", commit="c3")
    a, red, clean = past.board().top(include_clean=True)
    assert (a.id, round(a.score, 2), a.flagged, a.status) == ("a", 0.17, True, "flaky")
    assert (clean.score, clean.flagged, clean.recommendation) == (0, False, "ok")
    assert (red.score, red.flip_rate, red.status, red.always_failing) == (0, 0, "broken", True)
    assert past.board().top() == [a, red]
    assert past.board().top(limit=1) == [a]
    assert past.board().grid(["a", "red", "off"], 3).rows[0].cells == ("flaky", "passed", "passed")


def test_rounds_that_fail_last_do_not_make_a_test_always_failing(past):
    def rounds(marks, **facts):
        past.run(*(trace({"a": mark}, Purpose.ROUND) for mark in marks), kind="detect", **facts)
        return past.board().score("a")

    assert not rounds("..FFFFFF", days_ago=1).always_failing
    broken = rounds("FFFFF", commit="c2")
    assert broken.always_failing


@pytest.mark.parametrize("in_one_trace", [False, True])
def test_three_flips_in_five_runs(past, in_one_trace):
    if in_one_trace:
        past.run(trace({"b": "..", "a": ".Fs.FF"}))
    else:
        past.strip("a", ".Fs.FF")
    detail = past.board().detail("a")
    score = detail.score
    assert (score.flip_rate, score.flips, score.runs, score.flagged) == (0.75, 3, 5, False)
    assert score.failure_rate_interval == pytest.approx((0.2307, 0.8824), abs=1e-4)
    assert [one.message for one in detail.executions] == ["boom", "boom", None, None, "boom", None]


@pytest.mark.parametrize("other", [{"fingerprint": "x"}, {"environment": "x"}, {"commit": "x"}])
def test_other_code_never_makes_a_test_flaky(past, other):
    past.strip("a", "F", **other)
    past.strip("a", ".")
    score = past.board().score("a")
    assert (score.score, score.status, score.life) == (0, "failed", None)


def test_runs_without_a_commit_count_in_the_rates_alone(past):
    past.strip("a", ".F", commit=None)
    past.run(trace({"b": "F"}), trace({"b": "."}, Purpose.RETRY), commit=None)
    a, b = map(past.board().score, "ab")
    assert (a.commits, a.flip_rate, a.status, a.retry_heavy) == (0, 1, "failed", False)
    assert (b.commits, b.runs, b.status, b.retry_heavy) == (0, 2, "flaky", True)
    assert past.board().left_out().runs_without_commit == 3


def test_one_retried_run_in_five_is_not_retry_heavy(past):
    past.run(trace({"a": "F"}), trace({"a": "F."}, Purpose.RETRY))
    past.strip("a", "...")
    assert past.board().score("a").retry_heavy
    past.run(trace({"a": "."}), trace({"a": "."}, Purpose.RETRY))  # repeated, but not retried
    assert not past.board().score("a").retry_heavy


def test_what_is_no_evidence(past):
    tests = [f"t{number}" for number in range(10)]
    past.run(trace(dict.fromkeys(tests, ".")))
    past.run(trace(dict.fromkeys(tests[:6], "F")), trace(dict.fromkeys(tests[6:], ".")))
    past.strip("t0", "F", code_changed=True)
    past.strip("t0", "F", kind="log")
    past.strip("t0", "~")
    past.run(trace({"t0": "F"}, Purpose.PROBE), kind="detect")
    past.run(trace({"t0": "F"}, Purpose.ROUND, forked=True), kind="detect", finished_at=None)
    past.run(trace({"t0": "F"}, Purpose.ROUND), findings=[Finding("t0", Verdict.FRAGILE)])
    board = past.board()
    assert board.top() == []
    assert [(run.reason, run.failed) for run in board.left_out().runs] == [
        ("outage", 6),
        ("code-changed", 1),
    ]
    past.run(trace({"t0": "F" * 10}))
    past.run(trace(dict.fromkeys(tests[:5], "F") | dict.fromkeys(tests[5:], ".")))
    assert [score.failures for score in past.board().top()] == [1, 1, 1, 1, 11]


def test_rounds_prove_flakiness_and_do_not_inflate_an_ordinary_rate(past):
    polluted = Finding("a", Verdict.FLAKY, cause=Cause.POLLUTED, replay=Replay(quoted="pytest p a"))
    by_probe = Finding("b", Verdict.FLAKY, cause="hash-seed")
    rounds = [trace({"a": mark, "b": "."}, Purpose.ROUND) for mark in ".F.F"]
    past.run(*rounds, kind="detect", findings=[polluted, by_probe])
    a, b = past.board().top()
    assert (a.basis, a.runs, a.failure_rate) == ("rounds", 4, 0.5)
    assert (b.score, b.runs, b.failures, b.cause) == (1, 4, 0, "hash-seed")
    past.run(kind="detect", findings=[Finding("a", Verdict.FLAKY, cause=Cause.UNKNOWN)])
    past.strip("a", "...")
    a = past.board().score("a")
    assert (a.basis, a.runs, a.failure_rate, a.round_failures) == ("ordinary", 3, 0, 2)
    assert (a.score, a.cause, a.replay.quoted) == (1, "polluted", "pytest p a")


@pytest.mark.parametrize("seed", range(3))
def test_scores_agree_with_a_plain_count(past, seed):
    chance, seen = Random(seed), []
    for _ in range(60):
        commit, branch = f"c{chance.randrange(12)}", chance.choice(["main", "x", None])
        workers = [
            {test: chance.choice("...Fs") for test in chance.sample("abcd", 2)} for _ in "12"
        ]
        past.run(*map(trace, workers), commit=commit, branch=branch)
        seen += [(t, m, commit, branch) for w in workers for t, m in w.items() if m != "s"]

    def flip_rate(results):
        strips = [[r[1] for r in results if r[3] == branch] for branch in ("main", "x", None)]
        changes = [one != other for strip in strips for one, other in pairwise(strip)]
        return sum(changes) / len(changes)

    scores = past.board().top()
    assert len(scores) == 4
    for score in scores:
        own = [result for result in seen if result[0] == score.id]
        passed, failed = ({r[2] for r in own if r[1] == mark} for mark in ".F")
        assert score.score == len(passed & failed) / len(passed | failed)
        assert (score.flip_rate, score.recent_flip_rate) == (flip_rate(own), flip_rate(own[-20:]))
        assert (score.runs, score.strip) == (len(own), "".join(r[1] for r in own[-20:]))


@pytest.mark.parametrize(
    ("failing", "flipping", "runs", "advice"),
    [
        (0.3, 0.31, 4, None),
        (0.3, 0.31, 5, "quarantine"),
        (0.3, 0.3, 5, "investigate"),
        (0.1, 0.21, 5, "investigate"),
        (0.0, 0.41, 5, "investigate"),
        (0.1, 0.2, 5, "monitor"),
        (0.09, 0.4, 5, "ok"),
    ],
)
def test_recommendation(failing, flipping, runs, advice):
    assert formulas.recommendation(failing, flipping, runs, LIMITS) == advice


def test_priority_windows_and_filters(past):
    past.strip("a", "FFFF", days_ago=40, commit="old", branch="old", pipeline="nightly")
    past.strip("a", ".F" * 3, days_ago=15, pipeline="pull")
    past.strip("a", "....", days_ago=2)
    score = past.board().score("a")
    assert score.recent_failure_rate == 0.3
    assert score.priority == round(100 * (0.4 * 0.3 + 0.2 * (0.2 + 0.5 + 10 / 30 / 10))) == 27
    urgencies = [formulas.urgency(points, LIMITS) for points in (39, 40, 70, 71)]
    assert urgencies == ["backlog", "this sprint", "this sprint", "now"]
    assert past.board(days=3).score("a").runs == past.board(branch="old").score("a").failures == 4
    past.strip("a", ".", repo="other")
    assert past.board(repo="other").score("a").runs == 1
    with pytest.raises(InputError, match="Name one of: other, shop"):
        past.board()


def test_life_of_a_flake(past):
    lives = []
    for marks, commit in (".F", "c1"), ("." * 20, "c1"), ("." * 20, "c2"), ("F", "c2"):
        past.strip("a", marks, commit=commit)
        lives.append(past.board().score("a").life)
    assert lives == ["new", "new", "resolved", "relapsed"]


def test_a_lucky_streak_is_no_fix_to_relapse_from(past):
    for number, passes in enumerate([12, 15, 21, 14]):
        past.strip("a", "." * passes + "F", commit=f"c{number}")
    past.strip("a", "." * 21, commit="c4")
    past.strip("a", ".F", commit="c5")
    assert past.board().score("a").life == "new"


def test_release_takes_rounds_and_the_seeds_that_failed(past):
    def rounds(marks, commit, seed):
        seeds = Conditions({"hash-seed": 1, "random-seed": seed})
        traces = (trace({"f::a": m}, Purpose.ROUND, conditions=seeds) for m in marks)
        past.run(*traces, kind="detect", commit=commit)
        return past.board().marker_standing(Marker("f", 1, tests=("f::a",)))

    assert rounds(".F", "c1", 5).state == "waiting"
    past.strip("g::a", "." * 20, commit="c2")
    past.strip("f::a", "." * 20, commit="c2")
    assert "in rounds" in rounds("s" * 20, "c2", 5).message
    assert rounds("." * 20, "c2", 6).message.endswith("Run: flakedetect why f::a")
    assert rounds(".", "c2", 5).state == "earned-release"
    past.strip("f::skipped", "s" * 20)
    assert past.board().marker_standing(Marker("f", 1, tests=("f",))).state == "no-evidence"
    assert rounds("F" * 5, "c3", 5).state == "always-failing"


def test_trend_labels_a_jump_only_across_unrelated_tests(past):
    def flake(tests, days_ago):
        for mark in ".F":
            past.run(trace(dict.fromkeys(tests, mark)), days_ago=days_ago, commit=f"c{days_ago}")

    flake(["a.py::t"], 3)
    assert past.board().trend().change is None
    past.board().note_report()
    flake([f"b.py::t{n}" for n in range(6)], 2)
    for days_ago in range(4, 9):
        past.strip("a.py::t", ".", days_ago=days_ago)
    flake([f"c{n}.py::t" for n in range(6)], 1)
    past.strip("a.py::t", "." * 20, commit="fix")
    trend = past.board().trend()
    assert len(trend.days) == 90
    last_days = [(day.flaky, day.jump) for day in trend.days[-4:]]
    assert last_days == [(1, False), (6, False), (6, True), (0, False)]
    assert (trend.change.before, trend.change.now, trend.change.gone) == (1, 12, ("a.py::t",))


def test_messages_are_grouped_once_normalised(past):
    texts = [f"timed out after {n}.5s at 0x7f{n}a on 10.0.0.{n}:80, job 3fa85f6{n}" for n in "123"]
    for seconds, message in enumerate(["rare", "Too many open files", *texts, "DATA RACE"], 1):
        past.run(trace({"a": "F"}, message=message, seconds=seconds))
    detail = past.board().detail("a")
    assert [(one.pattern, one.count, one.hint) for one in detail.messages] == [
        ("timed out after <n>s at <address> on <address>, job <id>", 3, "timeout"),
        ("DATA RACE", 1, "race"),
        ("Too many open files", 1, "resources"),
    ]
    assert (detail.durations.mean, round(detail.durations.stdev, 2)) == (3.5, 1.87)
    hints = map(history_hint_for, ["Connection refused", "user already exists", "assert 1 == 2"])
    assert list(hints) == ["network", "shared state", None]


def test_pytest_declares_each_threshold_with_its_default():
    defaults = {name: option.default for name, option in OPTIONS.items()}
    assert all(f"flake_{name}" in defaults for name in Thresholds._fields)
    assert Thresholds.from_settings(defaults) == LIMITS
