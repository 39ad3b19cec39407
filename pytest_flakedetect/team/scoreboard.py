"""The terminal's view of the scores. Ids come last on a line, so that none is ever cut."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_flakedetect import text
from pytest_flakedetect.history.evidence import names_cause
from pytest_flakedetect.model import sentences
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.team.scores.results import (
    Detail,
    Durations,
    LeftOut,
    QuarantineState,
    Score,
    SeenAt,
)
from pytest_flakedetect.team.scores.states import FIXED, OPEN, State
from pytest_flakedetect.team.scores.triage import Problem

NOTES_SHOWN = PROBLEMS_SHOWN = 5
_WHOLE = 100_000
_HEADINGS = ("score", "flips", "failed", "priority", "advice", "state", "recent", "test")
_NUMBERS = 4  # the first columns, which are aligned to the right
_MARKS = {"passed": ".", "failed": "F", "skipped": "s", "left-out": "~"}


def table(listed: Sequence[tuple[Score, State]], with_repo: bool = False) -> Iterator[Line]:
    scores = [score for score, _ in listed]
    rows = [_HEADINGS, *(_cells(score, state, with_repo) for score, state in listed)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for score, (*cells, test) in zip([None, *scores], rows, strict=True):
        padded = [
            cell.rjust(widths[index]) if index < _NUMBERS else cell.ljust(widths[index])
            for index, cell in enumerate(cells)
        ]
        yield Line("  ".join([*padded, test]), "red" if score and score.flagged else None)
    if any(score.flagged for score in scores):
        yield Line("! flagged. The score is the share of commits on which a test was flaky.")
    if any(score.basis == "rounds" for score in scores):
        yield Line("* in detection rounds, which provoke failures; it has no ordinary runs.")
    if any(score.probe_findings and not score.failures for score in scores):
        yield Line("A flaky test with no failure counted was exposed by a probe: see `show`.")


def fix_first(problems: Sequence[Problem]) -> Iterator[Line]:
    to_fix = [one for one in problems if one.state != FIXED]
    if to_fix:
        yield Line("Fix first, by cause:")
    for number, one in enumerate(to_fix[:PROBLEMS_SHOWN], 1):
        yield Line(f"  {number}. {text.one_line(one.subject, _WHOLE)}")
        tests = "" if one.tests in ((), (one.subject,)) else text.count(len(one.tests), "test")
        facts = "; ".join(filter(None, (one.state, f"cause: {one.cause}", tests, cost(one))))
        lines = [facts, one.summary]
        for step in one.steps:
            if step is one.steps[0] or step.name == "Replay":
                lines.append(f"{step.name.lower()}: {step.command}")
        yield from (Line(f"     {text.one_line(line, _WHOLE)}") for line in lines)
    if more := to_fix[PROBLEMS_SHOWN:]:
        yield Line(f"  And {len(more)} more, which `flakedetect report` lists.")


def cost(problem: Problem) -> str:
    ordinary, in_rounds = problem.failures, problem.round_failures
    if ordinary:
        rounds = f", and {in_rounds} in detection rounds" if in_rounds else ""
        return f"{text.count(ordinary, 'failure')}{rounds}"
    if in_rounds:
        return f"{text.count(in_rounds, 'failure')} in detection rounds"
    return "no failure outside our experiments yet"


def _cells(score: Score, state: State, with_repo: bool) -> tuple[str, ...]:
    name = f"{score.id}  ({score.repo})" if with_repo else score.id
    return (
        f"{score.score:.2f}{'!' if score.flagged else ' '}",
        f"{score.flip_rate:.2f}",
        f"{score.failures}/{score.runs}{'*' if score.basis == 'rounds' else ''}",
        str(score.priority),
        state.advice or "-",
        "; ".join(filter(None, (state.state, state.quarantine))),
        score.strip[-10:],
        text.one_line(name, _WHOLE),
    )


def left_out(found: LeftOut) -> Iterator[Line]:
    runs = [
        f"the run of {_where(SeenAt(run.at, run.commit, run.branch))}: "
        + (
            f"an outage, in which {run.failed} of {run.failed + run.passed} tests failed"
            if run.reason == "outage"
            else "its code was edited while it ran"
        )
        for run in reversed(found.runs)
    ]
    failures = [
        f"from the rates, the first failure of {one.id} after its file changed, "
        f"at {(one.commit or '')[:7]}"
        for one in found.failures_after_edit
    ]
    for notes, noun in ((runs, "more run"), (failures, "more such failure")):
        more = [text.count(len(notes) - NOTES_SHOWN, noun)] if notes[NOTES_SHOWN:] else []
        for note in notes[:NOTES_SHOWN] + more:
            yield Line(f"Left out: {text.one_line(note, _WHOLE)}.", "yellow")
    if found.runs_without_commit:
        lacking = text.count(found.runs_without_commit, "run")
        yield Line(f"Left out: from the score, {lacking} with no commit.", "yellow")
    if found.runs_on_other_branches:
        others = f"Left out: {other_branches(found)}. --branch '*' takes them in."
        yield Line(text.one_line(others, _WHOLE), "yellow")


def other_branches(found: LeftOut) -> str:
    names = f" ({text.some(found.other_branches)})" if found.other_branches else ""
    runs = text.count(found.runs_on_other_branches, "run")
    return f"{runs} that this branch does not build on{names}"


def closeup(detail: Detail, state: State) -> Iterator[Line]:
    yield Line(text.one_line(detail.score.id, _WHOLE), "red" if detail.score.flagged else None)
    for label, value in (*_answers(state), *_figures(detail.score), *_facts(detail)):
        if value:
            yield Line(f"  {label:<14}{text.one_line(value, _WHOLE)}")
    if state.patch:
        yield Line("Patch:")
        yield from (Line(f"  {text.one_line(line, _WHOLE)}") for line in state.patch.splitlines())
    if detail.messages:
        yield Line("Commonest failures:")
    for message in detail.messages:
        hint = f"   (hint: {message.hint})" if message.hint else ""
        yield Line(f"  {message.count:>4}x {text.one_line(message.pattern) or 'no message'}{hint}")
        if (latest := message.message.strip().partition("\n")[0]) != message.pattern:
            yield Line(f"        latest: {text.one_line(latest)}")
    yield from left_out(detail.left_out)


def quarantine_age(state: QuarantineState) -> str:
    if state.since is None:
        return "not committed yet"
    return f"since {state.since}, " + (
        f"renewed {text.count(state.renewals, 'time')}" if state.renewals else "never renewed"
    )


def durations(times: Durations) -> str:
    values = (times.mean, times.stdev, times.least, times.most)
    words = (f"{each:.3f}s" if each < 10 else f"{each:.0f}s" for each in values)
    return "mean {}, deviation {}, {} to {}".format(*words)


def _answers(state: State) -> Iterator[tuple[str, str | None]]:
    yield "state", f"{state.state}: {state.summary}"
    yield "your changes", state.change_note
    yield "marker", state.quarantine and f"{state.quarantine}: {state.quarantine_note}"
    if state.diagnosis:
        is_past = names_cause(state.diagnosis.cause) and not (
            state.is_explained and state.state in OPEN
        )
        yield "earlier cause" if is_past else "cause", wording.cause_sentence(state.diagnosis)
        yield "repair", wording.advice(state.diagnosis)
        yield from (("note", note) for note in sentences(state.diagnosis.notes))
    yield "advice", state.advice or "none: too few executions"
    for number, step in enumerate(state.steps):
        yield step.name.lower() if number else "next", step.command


def _figures(score: Score) -> Iterator[tuple[str, str | None]]:
    if score.commits:
        commits = f"flaky on {score.flaky_commits} of {text.count(score.commits, 'commit')}"
        yield "score", f"{score.score:.2f}, {commits}{', flagged' if score.flagged else ''}"
    if score.runs:
        low, high = score.failure_rate_interval
        runs = text.count(score.runs, "detection round" if score.basis == "rounds" else "execution")
        rate = f"{score.failure_rate:.1%}, {score.failures} of {runs}"
        # A clean test's state has its one-sided bound already.
        interval = "" if score.status == "clean" else f" (95% interval {low:.1%} to {high:.1%})"
        yield "failure rate", rate + interval
        yield "flip rate", f"{score.flip_rate:.2f}, {text.count(score.flips, 'flip')}"
    if score.rounds and score.basis != "rounds":
        yield "detection", f"failed {score.round_failures} of {text.count(score.rounds, 'round')}"
    if score.probe_findings:
        runs = text.count(score.probe_findings, "run")
        yield "probes", f"only a probe made it fail in {runs}; the rates leave probes out"
    yield "retries", "it often needs one" if score.retry_heavy else None
    yield "priority", f"{score.priority}, {score.urgency}"


def _facts(detail: Detail) -> Iterator[tuple[str, str | None]]:
    strip = "".join(_MARKS[one.outcome] for one in reversed(detail.executions))
    yield "recent", strip and f"{strip}   (newest last)"
    if times := detail.durations:
        yield "duration", f"{durations(times)}, over the last {times.samples}"
    for label, sighting in (
        ("last pass", detail.last_pass),
        ("last failure", detail.last_failure),
        ("first flaky", detail.first_flaky),
        ("resolved", detail.resolved),
    ):
        yield label, _where(sighting) if sighting else None
    if detail.owner:
        yield "owner", f"{detail.owner.name} ({detail.owner.source})"
    if state := detail.quarantine:
        until = f"until {state.until}" if state.until else "with no readable date"
        yield "quarantine", f"{until}, {quarantine_age(state)} ({state.path}:{state.line})"
    if detail.standing:
        yield "release", detail.standing.message


def _where(sighting: SeenAt) -> str:
    commit = f" at {sighting.commit[:7]}" if sighting.commit else ""
    branch = f" on {sighting.branch}" if sighting.branch else ""
    return f"{sighting.at:%Y-%m-%d %H:%M} UTC{commit}{branch}"
