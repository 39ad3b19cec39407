"""What the page's script needs to list a test, to find it, and to head its detail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pytest_flakedetect import text
from pytest_flakedetect.model import sentences
from pytest_flakedetect.reports import wording
from pytest_flakedetect.team.dashboard.content import Dashboard
from pytest_flakedetect.team.scores.results import Owner, Score
from pytest_flakedetect.team.scores.states import NO_FAILURE, NO_RUNS, State


def rows_of(dashboard: Dashboard) -> list[dict[str, Any]]:
    unresolved = set(dashboard.unresolved)
    words: dict[str, list[str]] = defaultdict(list)
    for test, word in _words_on_the_page(dashboard):
        words[test] += [word] if word else []
    return [
        _row(score, state, score.id in unresolved, " ".join(dict.fromkeys(words[score.id])))
        for score, state in zip(dashboard.tests, dashboard.states, strict=True)
    ]


def _words_on_the_page(dashboard: Dashboard) -> Iterator[tuple[str, str | None]]:
    """What the page says of each test outside the table, less the sentences that all share."""
    for one in dashboard.states:
        if found := one.diagnosis:
            settings = (f"{name}={value}" for name, value in found.conditions.items())
            said = [wording.cause_sentence(found), wording.advice(found), found.where, *settings]
            said += [*found.state, *sentences(found.notes, mechanics=False)]
            said += map(wording.headline, found.failed_attempts[:1])
            said += dashboard.source_lines.get(one.id, {}).values()
            yield from ((one.id, word) for word in said)
    for cause in dashboard.causes:
        yield from ((test, f"{cause.cause} {cause.subject}") for test in cause.tests)
    for detail in dashboard.details:
        for message in detail.messages:
            said = [message.pattern, message.message[:300], message.hint, message.location]
            yield from ((detail.score.id, word) for word in said)
        if marker := detail.quarantine:
            standing = detail.standing.state.replace("-", " ") if detail.standing else None
            said = [marker.reason, marker.issue, str(marker.until or ""), standing]
            yield from ((detail.score.id, word) for word in said)
    for fix in dashboard.fixes:
        said = [fix.evidence.verdict, *fix.evidence.files[:10]]
        said += [one.detail for one in fix.evidence.band_aids]
        yield from ((test, word) for test in fix.evidence.tests for word in said)


def _row(score: Score, state: State, is_unresolved: bool, words: str) -> dict[str, Any]:
    row = {
        "id": score.id,
        "state": state.state,
        "summary": state.summary,
        "quarantine": state.quarantine,
        "troubled": state.state not in (NO_FAILURE, NO_RUNS),
        "failing": state.failing_now,
        "unresolved": is_unresolved,
        "flagged": score.flagged,
        "score": round(score.score, 4),
        "commits": [score.flaky_commits, score.commits],
        "flipRate": round(score.flip_rate, 4),
        "flips": score.flips,
        "failureRate": round(score.failure_rate, 5),
        "interval": [round(end, 5) for end in score.failure_rate_interval],
        "runs": [score.failures, score.runs],
        "inRounds": score.basis == "rounds",
        "priority": score.priority,
        "urgency": score.urgency,
        "advice": state.advice,
        "strip": score.strip,
        "cause": score.cause,
        "owner": state.owner and state.owner.name,
        "owners": state.owner and list(map(text.printable, _owners(state.owner))),
        "words": words or None,
    }
    return {
        name: text.printable(value) if isinstance(value, str) else value
        for name, value in row.items()
        if value is not None
    }


def _owners(owner: Owner) -> list[str]:
    # CODEOWNERS may name several, but an author's name has spaces too.
    return owner.name.split() if owner.source == "CODEOWNERS" else [owner.name]
