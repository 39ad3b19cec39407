"""What is known of a failure that happened elsewhere, or earlier."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.judge import Sighting, sightings
from pytest_flakedetect.model import Failure, Finding, Note, Trace
from pytest_flakedetect.notes import JobDiffers, JobTold, JobUntold, NoRandomly

_MOMENT = re.compile(
    r"datetime\((\d{4}), (\d+), (\d+), (\d+), (\d+)(?:, (\d+))?"
    r"|(\d{4})-(\d\d)-(\d\d)[T ](\d\d):(\d\d):(\d\d)"
)
_MOST_MOMENTS = 3


def _masked(text: str) -> str:
    return re.sub(r"0x[0-9a-f]+|\d+", "0", text)


@dataclass(frozen=True)
class Clue:
    test: str
    trace: Trace  # in which the test failed
    moments: tuple[datetime, ...] = ()  # at which it ran, in the zone of that machine
    beside: tuple[str, ...] = ()  # what other workers ran meanwhile
    ordered: bool = True  # the trace is just what its process ran
    maybe_parallel: bool = False  # a JUnit report does not say

    @classmethod
    def of_report(cls, test: str, trace: Trace, began: datetime | None) -> Clue:
        """A report dates only its start."""
        place = _first_failure(test, trace).place
        later = timedelta(seconds=sum(each.seconds for each in trace.executions[:place]))
        moments = (began + later, began) if began else ()
        return cls(test, trace, moments, ordered=not trace.parallel, maybe_parallel=True)

    @property
    def _failure(self) -> Failure:
        failure = _first_failure(self.test, self.trace).execution.failure
        return failure or Failure("call", "Failed", "", "")

    @property
    def clock_values(self) -> list[str]:
        """The same wall time here, and the same instant. A message often shows the time too."""
        moments = [moment.replace(microsecond=0) for moment in self.moments]
        values = [moment.replace(tzinfo=None) for moment in moments]
        values += [each for each in moments if each.utcoffset() != each.astimezone().utcoffset()]
        shown = list(dict.fromkeys(_moments_in(self._failure.message + self._failure.traceback)))
        return list(dict.fromkeys(each.isoformat() for each in values + shown[:_MOST_MOMENTS]))

    def is_like(self, failures: Sequence[Failure]) -> bool:
        """Whether one of these is on its line or has its words, as far as those are known."""
        theirs = self._failure
        text = "\n".join((theirs.location + ":", theirs.message, theirs.traceback))
        text = text.replace("\\", "/")
        words = _masked(theirs.message.partition("\n")[0].removesuffix("..."))
        return any(
            f"{each.location}:" in text or words in _masked(each.message) for each in failures
        )

    def notes_on(self, finding: Finding, shuffles: bool) -> list[Note]:
        """What the red run told and lacked. `shuffles` says that pytest-randomly is here."""
        seeds, message = self.trace.conditions, self._failure.message
        facts = {
            "order": self.ordered and str(_first_failure(self.test, self.trace).place),
            HASH_SEED: seeds.get(HASH_SEED),
            RANDOM_SEED: seeds.get(RANDOM_SEED),
            "time": next(iter(self.clock_values), None),
        }
        notes: list[Note] = []
        if any(facts.values()):
            notes.append(JobTold(*(value or "" for value in facts.values())))
        if seeds.get(RANDOM_SEED) and not shuffles:
            notes.append(NoRandomly())
        wanted = [name for name in facts if shuffles or name != RANDOM_SEED]
        if untold := tuple(name for name in wanted if not facts[name]):
            notes.append(JobUntold(untold))
        if not self.is_like(finding.failed_attempts):
            again = bool(finding.failed_attempts)
            notes.append(JobDiffers(again, message.partition("\n")[0][:200]))
        return notes


def _first_failure(test: str, trace: Trace) -> Sighting:
    return next(each for each in sightings([trace], test) if each.execution.outcome.is_failure)


def _moments_in(text: str) -> Iterator[datetime]:
    for match in _MOMENT.finditer(text):
        year, month, day, hour, minute, *second = map(int, filter(None, match.groups()))
        with contextlib.suppress(ValueError):
            if 1970 < year < 2200:
                yield datetime(year, month, day, hour, minute, sum(second))  # noqa: DTZ001
