"""What a finding may say besides its cause. Histories store each note's kind and fields."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_flakedetect.model import Note
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.text import count, some

_LEAD = "a lead, which no trial has proved"
_PROBES = {
    "alone": ": alone",
    "own-file": ": with only its own file collected",
    "clean-disk": ": without the files that the rounds left",
    "conditions": ": under other seeds",
}
_MISSING_FACTS = {
    "order": "the order in its process (keep the log of pytest -v)",
    "hash-seed": "the hash seed (set PYTHONHASHSEED to a number, and print it)",
    "random-seed": "pytest-randomly's seed (keep the log, without -q)",
    "time": "the time (add --junitxml, or save the log with timestamps)",
}


@dataclass(frozen=True)
class Quoted(Note):
    """Words that another program wrote, such as a client of the server."""

    words = "{text}"
    text: str


@dataclass(frozen=True)
class SeenInProbe(Note):
    probe: str = ""  # its kind
    before: tuple[str, ...] = ()  # the tests that ran first

    @property
    def how(self) -> str:
        return f": right after {some(self.before)}" if self.before else _PROBES.get(self.probe, "")


@dataclass(frozen=True)
class FailedInProbe(SeenInProbe):
    words = "failed in a probe{note.how}"


@dataclass(frozen=True)
class PassedInProbe(SeenInProbe):
    words = "passed in a probe{note.how}"


@dataclass(frozen=True)
class NotRepeated(Note):
    words = "failed in {note.rounds}; a replay did not repeat it"
    parallel: bool

    @property
    def rounds(self) -> str:
        return "parallel rounds" if self.parallel else "a round"


@dataclass(frozen=True)
class NotChecked(NotRepeated):
    words = "failed in {note.rounds}; the run ended before that was checked"


@dataclass(frozen=True)
class Rate(Note):
    words = "the replay failed in {failures} of {trials} trials"
    failures: int
    trials: int


@dataclass(frozen=True)
class NeedsImports(Note):
    files: tuple[str, ...]

    def __str__(self) -> str:
        return f"it shows only when {', '.join(self.files)} is imported too"


@dataclass(frozen=True)
class NeedsFiles(Note):
    made_by_the_test: bool = False

    def __str__(self) -> str:
        advice = "; on a clean checkout, run it twice" if self.made_by_the_test else ""
        return f"the replay fails while those files exist{advice}"


@dataclass(frozen=True)
class SuspectFiles(Note):
    files: tuple[str, ...]

    def __str__(self) -> str:
        return f"{_LEAD}: earlier runs left {some(self.files)}"


@dataclass(frozen=True)
class Cache(Note):
    words = "{name} is a functools cache"
    name: str


@dataclass(frozen=True)
class NeverStopped(Note):
    words = "{name} was started, and never stopped"
    name: str


@dataclass(frozen=True)
class StillRunning(Note):
    words = "{name} is still running"
    name: str


@dataclass(frozen=True)
class Reloaded(Note):
    words = "{name} was reloaded, so what was imported from it before is out of date"
    name: str


@dataclass(frozen=True)
class FirstImport(Note):
    words = "{name} was first imported there, and keeps what it saw then"
    name: str


@dataclass(frozen=True)
class StateLeads(Note):
    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"{_LEAD}: it leaves {some(self.names)} changed"


@dataclass(frozen=True)
class LeavesGarbage(Note):
    words = (
        "{name}: the garbage collector reports it in whichever test is running, so close it in "
        "the test that opened it"
    )
    name: str


@dataclass(frozen=True)
class Hint(Note):
    words = "hint, from the message alone: {text}"
    text: str


@dataclass(frozen=True)
class Margin(Note):
    words = "a delay of {milliseconds} ms is enough"
    milliseconds: int


# What runs no line of the project's is named by the line that set it going.
_EVENTS = {
    "a timer": "the timer set at {} is due",
    "a child process": "the child process started at {} is ready",
    "a new thread": "the thread or job started at {} runs",
    "a callback": "the callback added at {} runs",
}


@dataclass(frozen=True)
class Race(Note):
    """Two lines, as "file:line", in the order that fails the test."""

    words = "{note.order}, and nothing orders them"
    first: str
    first_by: str  # "the test", "a thread", "a task", or one of `_EVENTS`
    second: str  # the one that was held back
    second_by: str
    shared: str = ""  # what both lines touch, as the first spells it

    @property
    def order(self) -> str:
        alike = self.first_by == self.second_by and self.first_by.startswith("a ")
        second_by = self.second_by.replace("a ", "another ", 1) if alike else self.second_by
        does = f"uses `{self.shared}` at" if self.shared else "runs"
        first = _EVENTS.get(self.first_by, f"{self.first_by} {does} {{}}")
        second = _EVENTS.get(second_by, f"{second_by} {'does at' if self.shared else 'runs'} {{}}")
        return f"{first.replace('{}', self.first)} before {second.replace('{}', self.second)}"


@dataclass(frozen=True)
class OnlyWithoutGil(Note):
    words = "no call lies between those lines, so only a free-threaded Python switches there"


@dataclass(frozen=True)
class FromThenOn(Note):
    words = "that is the first such day, and it goes on failing after it"


@dataclass(frozen=True)
class EveryDay(Note):
    words = "it fails at that time on other days too"


@dataclass(frozen=True)
class EveryWeek(Note):
    words = "it fails on that day of other weeks too"


@dataclass(frozen=True)
class CutShort(Note):
    words = "the search was cut short; the replay is the smallest so far ({tests} tests)"
    tests: int


@dataclass(frozen=True)
class Unsettled(Note):
    words = "it failed again in trials, but no experiment settled why"


@dataclass(frozen=True)
class NeverAgain(Note):
    words = "it did not fail again in its order, or in {trials} trials alone"
    trials: int


@dataclass(frozen=True)
class Remembered(Note):
    is_mechanics = True
    words = "diagnosed by an earlier run on the same code"


@dataclass(frozen=True)
class FlakyBefore(Note):
    words = "flaky before this change"


@dataclass(frozen=True)
class SharedSetUp(Note):
    tests: int

    def __str__(self) -> str:
        return f"this shared fixture's set-up fails, which has stopped {count(self.tests, 'test')}"


@dataclass(frozen=True)
class SharedTeardown(Note):
    words = "this shared fixture's teardown fails, after whichever test uses it last"


@dataclass(frozen=True)
class Stray(Note):
    words = "something that a test leaked fails later, during whichever test is running"


@dataclass(frozen=True)
class RetriesFailed(Note):
    retries: int

    def __str__(self) -> str:
        return f"no pass in {self.retries} {'retry' if self.retries == 1 else 'retries'}"


@dataclass(frozen=True)
class RetryPolluted(Note):
    words = (
        "pollution, not chance: it passed {passes} times alone, and failed all {replays} "
        "replays after what was imported and run before it"
    )
    passes: int
    replays: int


@dataclass(frozen=True)
class RetryFailsAlone(Note):
    words = "passed on retry {retry}; it can fail alone too, so the order is not to blame"
    retry: int


@dataclass(frozen=True)
class RetryPassed(Note):
    words = "passed on retry {retry}, and in a replay of the order in which it failed"
    retry: int


@dataclass(frozen=True)
class RetryNoResult(Note):
    words = "the failure stands, because no retry gave a result: {reason}"
    reason: str


@dataclass(frozen=True)
class RetryUnsettled(Note):
    words = "passed on retry {retry}, but pollution could not be ruled out: {reason}"
    retry: int
    reason: str


@dataclass(frozen=True)
class RetryLeftovers(Note):
    files: tuple[str, ...]

    def __str__(self) -> str:
        left = some(self.files)
        return f"the failure stands: a retry passes only with what the failed run left, {left}"


@dataclass(frozen=True)
class FailsByOption(Note):
    words = "it fails the run because of --flake-fail-on"


@dataclass(frozen=True)
class AskWhy(Note):
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return f"find the cause: {shell_line(['flakedetect', 'why', *self.arguments])}"


@dataclass(frozen=True)
class RerunMarker(Note):
    surely: bool

    def __str__(self) -> str:
        return (
            f"@pytest.mark.flaky {'has been' if self.surely else 'may be'} hiding this: plain runs "
            "show no failure that a rerun passes"
        )


@dataclass(frozen=True)
class BothUse(Note):
    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"{_LEAD}: both use {some(self.names)}"


@dataclass(frozen=True)
class JobTold(Note):
    """The facts in a red run's log or report. Those that it lacks are empty."""

    tests_before: str
    hash_seed: str
    random_seed: str
    moment: str

    def __str__(self) -> str:
        before = self.tests_before
        facts = [
            before and f"its order ({count(int(before), 'test')} before it)",
            self.hash_seed and f"PYTHONHASHSEED={self.hash_seed}",
            self.random_seed and f"--randomly-seed={self.random_seed}",
            self.moment and f"the time {self.moment}",
        ]
        return f"taken from the red run: {', '.join(filter(None, facts))}"


@dataclass(frozen=True)
class JobUntold(Note):
    facts: tuple[str, ...]

    def __str__(self) -> str:
        return f"the red run did not tell {', nor '.join(_MISSING_FACTS[f] for f in self.facts)}"


@dataclass(frozen=True)
class JobDiffers(Note):
    failed_here: bool
    message: str

    def __str__(self) -> str:
        what = "its failure did not recur"
        if self.failed_here:
            what = "this is not the red run's failure"
        return f"{what}: {self.message}" if self.message else what


@dataclass(frozen=True)
class NoRandomly(Note):
    words = "the red run used pytest-randomly, so install it to get the same draws"


@dataclass(frozen=True)
class Unmarkable(Note):
    words = (
        "no decorator reaches this test: to quarantine it, add the marker from "
        "pytest_collection_modifyitems"
    )


@dataclass(frozen=True)
class NotTried(Note):
    words = "{what} was not tried, because {reason}"
    what: str
    reason: str


KINDS: dict[str, type[Note]] = {
    each.kind(): each
    for each in list(globals().values())
    if isinstance(each, type) and issubclass(each, Note)
}
