"""Each test's state, and the causes behind them, from the history and the checkout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from pytest_flakedetect import text
from pytest_flakedetect.history.evidence import DIAGNOSING_KINDS, names_cause
from pytest_flakedetect.history.packing import unpack_finding
from pytest_flakedetect.history.timeline import FAIL, PASS
from pytest_flakedetect.model import Cause, Finding
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.quarantine.policy import Policy, assess
from pytest_flakedetect.reports import wording
from pytest_flakedetect.team.scores import states, steps
from pytest_flakedetect.team.scores.board import Scoreboard
from pytest_flakedetect.team.scores.faults import HARMFUL, FailingFixture, fault_of, race_in
from pytest_flakedetect.team.scores.records import Record
from pytest_flakedetect.team.scores.results import Score, moment
from pytest_flakedetect.team.scores.states import Facts, State, Step

# The last author takes a git process a file, so only so many files get one.
_AUTHORS_ASKED = 300
_PASSES_THAT_TELL = 5
_OF_THE_MARKER = ("Quarantine", "Renew", "Release", "Recheck", "Check")


@dataclass(frozen=True)
class Problem:
    """One thing to fix. Field names are the JSON names."""

    cause: str  # as in a finding, or "fixture"
    subject: str  # the polluter, fixture or line, or else the first test
    summary: str
    state: str
    tests: tuple[str, ...]  # the costliest first
    failures: int  # in ordinary runs
    round_failures: int
    steps: tuple[Step, ...]  # the first is the one to run next

    def rank(self) -> tuple[int, ...]:
        """By the failures that it has cost. What only awaits clean rounds comes last."""
        return self.state == states.FIXED, -self.failures, -self.round_failures, -len(self.tests)


class Triage:
    """A state rests on the whole history, so a period narrows the figures and changes no state."""

    def __init__(self, board: Scoreboard) -> None:
        self.board = board
        self.policy = board.workspace.policy or Policy(moment(board.now).date())
        self._whole, self._workspace = board.whole, board.workspace
        self._repairs = board.repairs
        self._own_state = cache(self._work_out)
        self._standing = cache(self._whole.marker_standing)
        self._files_asked: set[str] = set()

    def state(self, name: str) -> State:
        """A test that harms others takes its state from them, unless it has trouble of its own."""
        own = self._own_state(self._whole.find(name))
        victims = [self._own_state(test) for test in self._victims.get(own.id, ())]
        victims = [v for v in victims if v.is_explained and v.state in (*states.OPEN, states.FIXED)]
        if not victims or own.state == states.REMOVED:
            return own
        harmed = [one for one in victims if one.state != states.FIXED]
        own = replace(own, victims=tuple(one.id for one in harmed))
        if own.state in (*states.OPEN, states.FIXED) or own.failing_now:
            return replace(own, summary=f"{own.summary} {states.harm(harmed)}") if harmed else own
        first = (harmed or victims)[0]
        if first.state in (states.FIXED, states.NOT_APPLIED):
            state, advice = first.state, "apply" if harmed else "confirm"
            summary = f"{states.harm(harmed or victims, is_over=not harmed)} {first.summary}"
        else:
            state, advice, summary = states.POLLUTER, "fix", states.harm(harmed)
        moves = tuple(step for step in first.steps if step.name not in _OF_THE_MARKER)
        return replace(
            own, state=state, summary=summary, advice=advice, steps=moves, patch=first.patch
        )

    @cached_property
    def noted(self) -> list[str]:
        """The tests that may be in trouble though no failure of theirs counts, as a fragile one."""
        stopped = (test for fixture in self.fixtures for test in fixture.tests)
        judged = (test for fix in self._repairs.all for test in fix.evidence.tests)
        named = dict.fromkeys([*self._repairs.diagnoses, *self._victims, *stopped, *judged])
        return [test for test in named if self.board.has_news_of(test)]

    @cached_property
    def fixtures(self) -> list[FailingFixture]:
        return self._workspace.fixtures(self._whole.history, self._whole.timeline)

    @cached_property
    def problems(self) -> list[Problem]:
        """The costliest first."""
        groups: dict[tuple[object, ...], list[State]] = defaultdict(list)
        suspects = [*self._whole.failed_tests(), *self._repairs.diagnoses]
        for test in filter(self.board.has_news_of, dict.fromkeys(suspects)):
            one = self._own_state(test)
            if one.state in (*states.OPEN, states.FIXED):
                fault = fault_of(finding) if (finding := _explanation(one)) else (test,)
                groups[(one.state == states.FIXED, *fault)].append(one)
        found = [*map(self._problem, groups.values()), *map(_fixture_problem, self.fixtures)]
        return sorted(found, key=Problem.rank)

    def source_lines(self, test: str) -> dict[str, str]:
        """The lines that its diagnosis names, as they were when a run named them."""
        timeline, lines = self._whole.timeline, {}
        wanted = set(_places(self._repairs.diagnoses.get(test)))
        for run, _, _, body in timeline.findings[timeline.numbers[test]][-5:] if wanted else ():
            if run.kind in DIAGNOSING_KINDS:  # it saw the base, and is stored under the change
                continue
            is_here = timeline.is_checked_out(run)
            for place in wanted.intersection(_places(unpack_finding(test, body))):
                commit = None if is_here else run.commit
                if is_here or (run.commit and not run.fingerprint):
                    lines[place] = self._workspace.line_at(place, commit)
        return {place: line for place, line in lines.items() if line}

    def _problem(self, members: list[State]) -> Problem:
        costs = {one.id: _cost(self.board.score(one.id)) for one in members}
        members.sort(key=lambda one: costs[one.id], reverse=True)
        lead, finding = members[0], _explanation(members[0])
        if finding:
            race = race_in(finding)
            line = race.second if race else finding.where
            harms = finding.cause in HARMFUL and " then ".join(finding.culprits[:4])
            subject = harms or (line if members[1:] and _share_line(members) else None) or lead.id
            cause, summary = str(finding.cause), str(wording.cause_sentence(finding))
        else:
            cause = "broken" if lead.state in states.RED else Cause.UNKNOWN
            subject, summary = lead.id, lead.summary
        moves = tuple(s for s in lead.steps if not members[1:] or s.name not in _OF_THE_MARKER)
        failures, in_rounds = map(sum, zip(*costs.values(), strict=True))
        tests = tuple(one.id for one in members)
        return Problem(cause, subject, summary, lead.state, tests, failures, in_rounds, moves)

    @cached_property
    def _victims(self) -> Mapping[str, list[str]]:
        victims = defaultdict(list)
        for test, finding in self._repairs.diagnoses.items():
            for culprit in finding.culprits if finding.cause in HARMFUL else ():
                if culprit != test:
                    victims[culprit].append(test)
        return victims

    @cached_property
    def missing_files(self) -> set[str]:
        if self.board.filters.branch:  # another branch has other files
            return set()
        culprits = (name for one in self._repairs.diagnoses.values() for name in one.culprits)
        return self._workspace.missing([*self._whole.tests, *culprits])

    def _work_out(self, test: str) -> State:
        facts = self._facts(record := self._whole.record(test))
        now, marker = states.describe(facts), facts.quarantine
        if now.state != states.NO_FAILURE and len(self._files_asked) < _AUTHORS_ASKED:
            self._files_asked.add(file_of(test))
        is_troubled = now.state in states.OPEN or facts.failing_streak
        return State(
            test,
            now.state,
            now.summary,
            steps.advice(facts, now),
            states.QUARANTINE_LABELS[marker.status] if marker else None,
            states.quarantine_sentence(marker) if marker else None,
            self._workspace.owner(test, ask_git=file_of(test) in self._files_asked),
            facts.diagnosis,
            steps.known_cause(facts, now) is not None,
            steps.steps(facts, now),
            (now.fix and now.fix.patch) or None,
            bool(facts.failing_streak) and now.state not in (states.REMOVED, states.FIXED),
            (),
            *(self._blame(record, facts) if is_troubled else (None, None)),
        )

    def _facts(self, record: Record) -> Facts:
        test, timeline = record.id, self._whole.timeline
        run, finding = timeline.finding(record.number) or (None, None)
        marker, missing = self._workspace.markers.of(test), self.missing_files
        return Facts(
            score=self._whole.score(test),
            is_held=bool(record.failures or finding) and timeline.is_held(record.number),
            first_flake=moment(timeline.rows[record.flakes[0]].run.at) if record.flakes else None,
            failing_streak=record.failing_streak(),
            diagnosis=finding,
            diagnosed_at=run and moment(run.at),
            fixes=self._repairs.of(test),
            holding=self._repairs.holding(test),
            fixture=next((one for one in self.fixtures if test in one.tests), None),
            is_gone=file_of(test) in missing,
            can_replay=missing.isdisjoint(map(file_of, finding.culprits if finding else ())),
            can_verify=self._workspace.has_commits,
            root=self._workspace.way_there,
            quarantine=assess(marker, self.policy) if marker else None,
            marker_holder=self._workspace.holder(marker) if marker else None,
            standing=self._standing(marker) if marker else None,
        )

    def _blame(self, record: Record, facts: Facts) -> tuple[bool | None, str | None]:
        """Whether its trouble is older than the work at hand, and what speaks against that work."""
        timeline = self._whole.timeline
        if (lineage := timeline.scope.lineage) is None:
            return None, None
        base, found = self._base_rows, timeline.findings.get(record.number, [])
        passes = sum(record.real[n] == PASS for n in base)
        if facts.failing_streak and record.last(FAIL) not in base:
            same_code = [record.real[n] for n in timeline.same_code[record.last(FAIL) or 0]]
            if PASS not in same_code and (same_code.count(FAIL) > 1 or not facts.is_held):
                tally = f"With your changes it failed {text.count(same_code.count(FAIL), 'time')}"
                if passes:
                    return False, f"{tally} and never passed. Without them it passed {passes}."
        old_causes = {one.cause for one in found if not lineage.has_change(one.run)}
        if old_causes or base.intersection(record.flakes if facts.is_held else record.failures):
            is_new = facts.diagnosis and self._is_new_cause(record, facts.diagnosis)
            return True, "Its present cause was found only with your changes." if is_new else None
        # Plain runs never meet what only detection exposes, and a few passes may be luck.
        if all(timeline.rows[n].detection for n in record.failures):
            passes = sum(record.rounds[n] == PASS for n in base)
        if passes >= _PASSES_THAT_TELL:
            without = text.count(passes, "time")
            return False, f"It has failed only with your changes. Without them it passed {without}."
        return None, None

    @cached_property
    def _base_rows(self) -> set[int]:
        """The rows of runs that had neither the branch's changes nor uncommitted ones."""
        rows, lineage = self._whole.timeline.rows, self._whole.scope.lineage
        return {n for n, row in enumerate(rows) if not (lineage and lineage.has_change(row.run))}

    def _is_new_cause(self, record: Record, finding: Finding) -> bool:
        timeline, lineage = self._whole.timeline, self._whole.scope.lineage
        return names_cause(finding.cause) and fault_of(finding) not in (
            fault_of(unpack_finding(record.id, one.body))
            for one in timeline.findings[record.number]
            if not (lineage and lineage.has_change(one.run))
        )


def _explanation(one: State) -> Finding | None:
    return one.diagnosis if one.is_explained else None


def _places(finding: Finding | None) -> Iterator[str]:
    if finding and finding.where:
        yield finding.where
    if race := finding and race_in(finding):
        yield from (race.first, race.second)


def _share_line(members: Sequence[State]) -> bool:
    return len({one.diagnosis and one.diagnosis.where for one in members}) == 1


def _cost(score: Score) -> tuple[int, int]:
    return score.failures if score.basis == "ordinary" else 0, score.round_failures


def _fixture_problem(fixture: FailingFixture) -> Problem:
    moves = (
        (Step("Replay", "It may take several tries.", fixture.replay),) if fixture.replay else ()
    )
    summary = ": ".join(filter(None, (fixture.summary, fixture.failure)))
    failures = fixture.failures * max(1, len(fixture.tests))
    return Problem(
        "fixture", fixture.name, summary, states.STOPPED, fixture.tests, 0, failures, moves
    )
