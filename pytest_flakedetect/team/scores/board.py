"""The queries that the command, the dashboard and the servers share."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, details
from pytest_flakedetect.history.evidence import Scope
from pytest_flakedetect.history.old_secrets import learn_secrets
from pytest_flakedetect.history.scope import only_scope
from pytest_flakedetect.history.timeline import FAIL, PASS, Timeline
from pytest_flakedetect.model import Finding
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.team.scores import closeup, results, scoring, trend
from pytest_flakedetect.team.scores.formulas import DAY, Thresholds, share
from pytest_flakedetect.team.scores.markers import lies_under
from pytest_flakedetect.team.scores.records import FLAKY, Layout, Record
from pytest_flakedetect.team.scores.repairs import Repairs
from pytest_flakedetect.team.scores.results import Detail, LeftOut, Score, SeenAt, moment
from pytest_flakedetect.team.scores.workspace import LocalProject


class Filters(NamedTuple):
    days: int | None = None
    branch: str | None = None  # None is the checkout's, with what it builds on
    repo: str | None = None  # needed only where the history has several


EVERY_BRANCH = "*"  # which git allows in no branch's name
ALL_RUNS, DEFAULT_THRESHOLDS = Filters(), Thresholds.from_settings({})


class Scoreboard:
    """One project's record as it was when this was made. Make a new one to see new runs.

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
        scope: Scope | None = None,
        whole: Scoreboard | None = None,
    ) -> None:
        self.history, self.filters, self.thresholds = history, filters, thresholds
        self.workspace = workspace or LocalProject(None)
        self.scope = scope or only_scope(history, filters.repo, self.workspace.root)
        self.repo = self.scope.name
        self.now = time.time() if now is None else now
        self.since = None if filters.days is None else self.now - filters.days * DAY
        learn_secrets(history.database)
        scope = replace(self.scope, lineage=None) if filters.branch else self.scope
        branch = None if filters.branch == EVERY_BRANCH else filters.branch
        self.timeline = Timeline(history, scope.repo, self.since, branch, scope=scope)
        self.whole: Scoreboard = self  # the same, with no limit in time
        if self.since is not None:
            self.whole = whole or self.narrowed(filters._replace(days=None))
            self.timeline.findings = self.whole.timeline.findings  # a cause does not age
        self._layout = Layout(self.timeline)
        self._records: dict[int, Record] = {}
        self._scores: dict[int, Score] = {}

    def narrowed(self, filters: Filters) -> Scoreboard:
        """The same project, over another period or branch."""
        is_alike = filters.days and filters.branch == self.filters.branch
        return Scoreboard(
            self.history,
            filters,
            self.thresholds,
            workspace=self.workspace,
            now=self.now,
            scope=self.scope,
            whole=self.whole if is_alike else None,
        )

    @cached_property
    def repairs(self) -> Repairs:
        if self.whole is not self:
            return self.whole.repairs
        return Repairs(self.history, self.timeline, self.workspace)

    @property
    def tests(self) -> list[str]:
        """Every id that the repository has ever had, whatever the filters."""
        return self.timeline.tests

    @property
    def runs(self) -> int:
        return len({row.run.id for row in self.timeline.rows})

    def count_tests(self) -> int:
        """Those that have passed or failed."""
        return len(self._layout.tests_with(FAIL | PASS))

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
        if name in self.timeline.numbers:
            return name
        # The ids of other branches and projects come second, or they would make a name ambiguous.
        ours = [test for test in self.tests if name in test and self.has_news_of(test)]
        return find_test(name, ours or self.timeline.numbers, "in the history")

    def has_news_of(self, test: str) -> bool:
        """Whether a run that the filters let through has run or diagnosed it."""
        if (number := self.timeline.numbers.get(test)) is None:
            return False
        found = self.timeline.findings.get(number, ())
        is_diagnosed = any(one.run.at >= (self.since or 0) for one in found)
        return is_diagnosed or any(self.timeline.column(number))

    def failed_tests(self) -> list[str]:
        return [record.id for record in self._load(self._layout.tests_with(FAIL))]

    def score(self, name: str) -> Score:
        return self._score(self.record(name))

    def diagnosis(self, name: str) -> Finding | None:
        _, finding = self.timeline.finding(self.record(name).number) or (None, None)
        return finding

    def executions(self, name: str, limit: int = 20) -> list[results.PastExecution]:
        """Newest first, with skips and what was left out."""
        return closeup.executions(self.history, self.record(name), limit)

    def standing(self, name: str) -> results.Standing:
        """Whether the test, if quarantined, could be released."""
        record = self.whole.record(name)
        fix = self.repairs.holding(record.id)
        if fix and record.id in fix.evidence.tests:
            return results.Standing("earned-release", "has earned release: a fix was verified")
        return closeup.standing(self.history, record, self.whole.score(record.id))

    def marker_standing(self, marker: Marker) -> results.Standing:
        """The same for all the tests under a marker: the one furthest from release decides."""
        found = []
        for name in marker.tests:
            tests = [name] if name in self.timeline.numbers else self._tests_under(name)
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
        record = self.record(name)
        score = self._score(record)
        recent = closeup.executions(self.history, record, limit)
        return Detail(
            score,
            executions=tuple(recent),
            messages=tuple(closeup.messages(self.history, record)),
            durations=closeup.durations(recent),
            last_pass=self._sighting(record.last(PASS)),
            last_failure=self._sighting(record.last(FAIL)),
            first_flaky=self._sighting(next(iter(record.flakes), None)),
            resolved=self._sighting(scoring.resolved_row(record)),
            diagnosis=self.diagnosis(record.id),
            owner=self.workspace.owner(record.id),
            quarantine=self.workspace.quarantine(record.id),
            standing=self.standing(record.id) if score.quarantined else None,
            left_out=self.left_out([record.id]),
        )

    def trend(self, days: int = trend.TREND_DAYS) -> results.Trend:
        found = trend.flaky_per_day(self._layout, self._flaky_records(), self.now, days)
        change = None
        if last := details.last_report(self.history, self.scope.repo, self._filters_as_text):
            before, now = set(last[1]), set(self.unresolved())
            added, gone = tuple(sorted(now - before)), tuple(sorted(before - now))
            change = results.SinceLastReport(moment(last[0]), len(before), len(now), added, gone)
        return results.Trend(tuple(found), change)

    def unresolved(self) -> list[str]:
        """The tests that flaked, and have not earned release since."""
        return sorted(filter(self.has_news_of, self.whole.timeline.held_as_flaky()))

    def note_report(self) -> None:
        """Make now what the next trend's `change` compares with. The only query that writes."""
        if self.tests:
            report = (self._filters_as_text, self.now, self.unresolved())
            details.note_report(self.history, self.scope.repo, *report)

    def grid(self, names: Iterable[str], commits: int = 40) -> results.Grid:
        """These tests on the latest commits."""
        start = max(0, len(self._layout.commits) - commits)
        words = {PASS: "passed", FAIL: "failed", PASS | FAIL: "failed"}
        rows = []
        for test in map(self.find, names):
            cells = self._layout.commit_cells(self.timeline.numbers[test])[start:]
            shown = tuple("flaky" if cell & FLAKY else words.get(cell) for cell in cells)
            rows.append(results.GridRow(test, shown))
        first_rows = list(self._layout.commits.values())[start:]
        return results.Grid(tuple(filter(None, map(self._sighting, first_rows))), tuple(rows))

    def left_out(self, names: Iterable[str] | None = None) -> LeftOut:
        """The runs that do not count, and the failures of these tests, or of all, that do not."""
        rows, numbers = self.timeline.rows, self.timeline.numbers
        if names is None:
            tests = self._layout.tests_with(FAIL)
        else:
            tests = [numbers[self.find(name)] for name in names]
        elsewhere = self.timeline.on_other_branches
        return LeftOut(
            tuple(
                results.LeftOutRun(moment(run.at), run.commit, run.branch, reason, passed, failed)
                for run, reason, passed, failed in self.timeline.dropped
            ),
            tuple(
                results.LeftOutFailure(record.id, moment(rows[row].run.at), rows[row].run.commit)
                for record in self._load(tests)
                for row in record.after_edit
            ),
            len({row.run.id for row in rows if not row.run.commit}),
            len(elsewhere),
            tuple(sorted({run.branch for run in elsewhere if run.branch})),
        )

    @property
    def _filters_as_text(self) -> str:
        """A report is compared with the last one of its own period, branch and project."""
        lineage, branch = self.timeline.scope.lineage, self.filters.branch
        if lineage and lineage.own is not None:
            branch = f"{lineage.branch} and its base"
        project = [self.repo] if self.repo != self.scope.repo else []
        return json.dumps([self.filters.days, branch, *project])

    def _tests_under(self, name: str) -> list[str]:
        return [test for test in self.tests if lies_under(test, name)]

    def _flaky_records(self) -> list[Record]:
        tests = self._layout.tests_with(FLAKY)
        return [self._records.get(test) or Record(self._layout, test) for test in tests]

    def _score(self, record: Record) -> Score:
        if record.number not in self._scores:
            quarantined = self.workspace.markers.of(record.id) is not None
            terms = (self.repo, self.thresholds, self.now, quarantined)
            self._scores[record.number] = scoring.score_of(record, *terms)
        return self._scores[record.number]

    def _sighting(self, row: int | None) -> SeenAt | None:
        if row is None:
            return None
        run = self.timeline.rows[row].run
        return SeenAt(moment(run.at), run.commit, run.branch)

    def record(self, name: str) -> Record:
        return self._load([self.timeline.numbers[self.find(name)]])[0]

    def _load(self, tests: Sequence[int]) -> list[Record]:
        """Git is asked about all of them at once."""
        new = {test: Record(self._layout, test) for test in tests if test not in self._records}
        doubts = [
            (record, list(record.possible_edits()))
            for record in new.values()
            if FAIL in record.rated and self.workspace.file_of(record.id)
        ]
        edited = self.workspace.edited(
            [(record.id, old, commit) for record, rows in doubts for _, old, commit in rows]
        )
        for record, rows in doubts:
            record.excuse([row for row, old, commit in rows if (record.id, old, commit) in edited])
        self._records.update(new)
        return [self._records[test] for test in tests]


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
