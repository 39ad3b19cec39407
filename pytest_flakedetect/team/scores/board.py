"""The queries that the command, the dashboard and the servers share."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, details
from pytest_flakedetect.history.evidence import DIAGNOSING_KINDS
from pytest_flakedetect.history.old_secrets import learn_secrets
from pytest_flakedetect.history.timeline import FAIL, PASS, RunFacts, Timeline
from pytest_flakedetect.model import Finding
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.team.scores import closeup, results, scoring, trend
from pytest_flakedetect.team.scores.formulas import DAY, Thresholds, share
from pytest_flakedetect.team.scores.records import FLAKY, Layout, Record
from pytest_flakedetect.team.scores.results import Detail, LeftOut, Score, SeenAt, moment
from pytest_flakedetect.team.scores.workspace import LocalProject, lies_under


class Filters(NamedTuple):
    days: int | None = None
    branch: str | None = None
    repo: str | None = None  # needed only where the history has several


ALL_RUNS, DEFAULT_THRESHOLDS = Filters(), Thresholds.from_settings({})


class Scoreboard:
    """One repository's record as it was when this was made. Make a new one to see new runs.

    The history must stay open. Without a `workspace` there are no owners or quarantines, and no
    failure is put down to an edit. A `name` is an id or a unique part of one; any other raises
    `InputError` with near matches.
    """

    def __init__(
        self,
        history: History,
        filters: Filters = ALL_RUNS,
        thresholds: Thresholds = DEFAULT_THRESHOLDS,
        *,
        workspace: LocalProject | None = None,
        now: float | None = None,
    ) -> None:
        self.repo = _only(chosen_repos(history, filters.repo))
        self.filters, self.thresholds = filters, thresholds
        self.now = time.time() if now is None else now
        since = None if filters.days is None else self.now - filters.days * DAY
        self._history = history
        learn_secrets(history.database)
        self._workspace = workspace or LocalProject(None)
        self._timeline = Timeline(history, self.repo, since, filters.branch)
        self._layout = Layout(self._timeline)
        self._records: dict[int, Record] = {}

    @property
    def tests(self) -> list[str]:
        """Every id that the repository has ever had, whatever the filters."""
        return self._timeline.tests

    @property
    def runs(self) -> int:
        return len({row.run.id for row in self._timeline.rows})

    def top(self, *, include_clean: bool = False, limit: int | None = None) -> list[Score]:
        """Worst first: by score, then by flip rate. A test with no evidence is never listed."""
        layout = self._layout
        tests = layout.tests_with(FAIL | PASS if include_clean else FAIL)
        points = {test: share(*layout.commit_counts(test)) for test in tests}
        tests.sort(key=points.__getitem__, reverse=True)
        cut = len(tests)
        # Only those that can still make the list are worked out in full.
        if limit and limit < cut and (least := points[tests[limit - 1]]):
            cut = sum(points[test] >= least for test in tests)
        scores = map(self._score, self._load(tests[:cut]))
        return ranked(one for one in scores if include_clean or one.status != "clean")[:limit]

    def find(self, name: str) -> str:
        return find_test(name, self._timeline.numbers, "in the history")

    def score(self, name: str) -> Score:
        return self._score(self._record(name))

    def diagnosis(self, name: str) -> Finding | None:
        _, finding = self._timeline.finding(self._record(name).number) or (None, None)
        return finding

    def failing_runs(self, name: str) -> list[RunFacts]:
        """With the one that last provoked a failure, which is in no rate."""
        record = self._record(name)
        runs = [self._timeline.rows[row].run for row in record.failures]
        diagnosing, _ = self._timeline.finding(record.number) or (None, None)
        return runs + (
            [diagnosing] if diagnosing and diagnosing.kind not in DIAGNOSING_KINDS else []
        )

    def executions(self, name: str, limit: int = 20) -> list[results.PastExecution]:
        """Newest first, with skips and what was left out."""
        return closeup.executions(self._history, self._record(name), limit)

    def standing(self, name: str) -> results.Standing:
        """Whether the test, if quarantined, could be released."""
        record = self._record(name)
        return closeup.standing(self._history, record, self._score(record))

    def marker_standing(self, marker: Marker) -> results.Standing:
        """The same for all the tests under a marker: the one furthest from release decides."""
        found = []
        for name in marker.tests:
            tests = [name] if name in self._timeline.numbers else self._tests_under(name)
            found += [(test, self.standing(test)) for test in tests] or [(name, closeup.UNSEEN)]
        if not found:
            return closeup.UNSEEN
        test, worst = min(found, key=lambda pair: closeup.STANDINGS.index(pair[1].state))
        if len(found) == 1:
            return worst
        if worst.state == "earned-release":
            return results.Standing(worst.state, f"all {len(found)} tests have earned release")
        return results.Standing(worst.state, f"{test}: {worst.message}")

    def detail(self, name: str, limit: int = 50) -> Detail:
        """`limit` is the number of recent executions, over which the durations are taken too."""
        record = self._record(name)
        score = self._score(record)
        recent = closeup.executions(self._history, record, limit)
        return Detail(
            score,
            executions=tuple(recent),
            messages=tuple(closeup.messages(self._history, record)),
            durations=closeup.durations(recent),
            last_pass=self._sighting(record.last(PASS)),
            last_failure=self._sighting(record.last(FAIL)),
            first_flaky=self._sighting(next(iter(record.flakes), None)),
            resolved=self._sighting(scoring.resolved_row(record)),
            diagnosis=self.diagnosis(record.id),
            owner=self._workspace.owner(record.id),
            quarantine=self._workspace.quarantine(record.id),
            standing=closeup.standing(self._history, record, score) if score.quarantined else None,
            left_out=self.left_out([record.id]),
        )

    def trend(self, days: int = trend.TREND_DAYS) -> results.Trend:
        found = trend.flaky_per_day(self._layout, self._flaky_records(), self.now, days)
        change = None
        if last := details.last_report(self._history, self.repo, self._scope):
            before, now = set(last[1]), set(self.unresolved())
            added, gone = tuple(sorted(now - before)), tuple(sorted(before - now))
            change = results.SinceLastReport(moment(last[0]), len(before), len(now), added, gone)
        return results.Trend(tuple(found), change)

    def unresolved(self) -> list[str]:
        """The tests that flaked, and have not earned release since."""
        return [one.id for one in self._flaky_records() if scoring.resolved_row(one) is None]

    def note_report(self) -> None:
        """Make now what the next trend's `change` compares with. The only query that writes."""
        if self.tests:
            details.note_report(self._history, self.repo, self._scope, self.now, self.unresolved())

    def grid(self, names: Iterable[str], commits: int = 40) -> results.Grid:
        """These tests on the latest commits."""
        start = max(0, len(self._layout.commits) - commits)
        words = {PASS: "passed", FAIL: "failed", PASS | FAIL: "failed"}
        rows = []
        for test in map(self.find, names):
            cells = self._layout.commit_cells(self._timeline.numbers[test])[start:]
            shown = tuple("flaky" if cell & FLAKY else words.get(cell) for cell in cells)
            rows.append(results.GridRow(test, shown))
        first_rows = list(self._layout.commits.values())[start:]
        return results.Grid(tuple(filter(None, map(self._sighting, first_rows))), tuple(rows))

    def left_out(self, names: Iterable[str] | None = None) -> LeftOut:
        """The runs that do not count, and the failures of these tests, or of all, that do not."""
        rows, numbers = self._timeline.rows, self._timeline.numbers
        if names is None:
            tests = self._layout.tests_with(FAIL)
        else:
            tests = [numbers[self.find(name)] for name in names]
        return LeftOut(
            tuple(
                results.LeftOutRun(moment(run.at), run.commit, run.branch, reason, passed, failed)
                for run, reason, passed, failed in self._timeline.dropped
            ),
            tuple(
                results.LeftOutFailure(record.id, moment(rows[row].run.at), rows[row].run.commit)
                for record in self._load(tests)
                for row in record.after_edit
            ),
            len({row.run.id for row in rows if not row.run.commit}),
        )

    @property
    def _scope(self) -> str:
        return json.dumps([self.filters.days, self.filters.branch])

    def _tests_under(self, name: str) -> list[str]:
        return [test for test in self.tests if lies_under(test, name)]

    def _flaky_records(self) -> list[Record]:
        tests = self._layout.tests_with(FLAKY)
        return [self._records.get(test) or Record(self._layout, test) for test in tests]

    def _score(self, record: Record) -> Score:
        quarantined = self._workspace.marker(record.id) is not None
        return scoring.score_of(record, self.repo, self.thresholds, self.now, quarantined)

    def _sighting(self, row: int | None) -> SeenAt | None:
        if row is None:
            return None
        run = self._timeline.rows[row].run
        return SeenAt(moment(run.at), run.commit, run.branch)

    def _record(self, name: str) -> Record:
        return self._load([self._timeline.numbers[self.find(name)]])[0]

    def _load(self, tests: Sequence[int]) -> list[Record]:
        """Git is asked about all of them at once."""
        new = {test: Record(self._layout, test) for test in tests if test not in self._records}
        doubts = [
            (record, list(record.possible_edits()))
            for record in new.values()
            if FAIL in record.rated and self._workspace.file_of(record.id)
        ]
        edited = self._workspace.edited(
            [(record.id, old, commit) for record, rows in doubts for _, old, commit in rows]
        )
        for record, rows in doubts:
            record.excuse([row for row, old, commit in rows if (record.id, old, commit) in edited])
        self._records.update(new)
        return [self._records[test] for test in tests]


def scoreboards(
    history: History,
    filters: Filters = ALL_RUNS,
    thresholds: Thresholds = DEFAULT_THRESHOLDS,
    *,
    workspace: LocalProject | None = None,
    now: float | None = None,
) -> list[Scoreboard]:
    """One for each repository that the filters let through; none for an empty history."""
    return [
        Scoreboard(history, filters._replace(repo=repo), thresholds, workspace=workspace, now=now)
        for repo in chosen_repos(history, filters.repo)
    ]


def ranked(scores: Iterable[Score]) -> list[Score]:
    return sorted(
        scores, key=lambda s: (-s.score, -s.flip_rate, s.status != "flaky", -s.failure_rate, s.id)
    )


def chosen_repos(history: History, repo: str | None) -> list[str]:
    known = history.repos()
    if repo is None or not known:
        return known
    if repo not in known:
        raise InputError(f"The history has no repository {repo!r}. It has: {', '.join(known)}.")
    return [repo]


def _only(repos: list[str]) -> str:
    if len(repos) > 1:
        names = ", ".join(repos)
        raise InputError(f"The history has several repositories. Name one of: {names} (--repo).")
    return repos[0] if repos else ""
