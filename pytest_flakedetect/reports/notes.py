"""The words for notes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pytest_flakedetect.model import Note, Remark
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.text import count, listing, one_line, some

# Our own mechanics, on which a user cannot act. The terminal shows them under -v.
MECHANICS = (Remark.HASH_SEEDS, Remark.NO_FORK, Remark.REMEMBERED)
_PROBES = {
    "alone": ": alone",
    "own-file": ": with only its own file collected",
    "clean-disk": ": without the files that the rounds left",
    "conditions": ": under other seeds",
}


def _probe(kind: str, before: tuple[str, ...]) -> str:
    return f": right after {some(before)}" if before else _PROBES.get(kind, "")


def _rounds(parallel: bool) -> str:
    return "failed in parallel rounds" if parallel else "failed in a round"


def _told(before: str, hash_seed: str, random_seed: str, moment: str) -> str:
    facts = [
        before and f"its order ({count(int(before), 'test')} before it)",
        hash_seed and f"PYTHONHASHSEED={hash_seed}",
        random_seed and f"--randomly-seed={random_seed}",
        moment and f"the time {moment}",
    ]
    return f"taken from the red run: {', '.join(filter(None, facts))}"


_UNTOLD = {
    "order": "the order in its process (keep the log of pytest -v)",
    "hash-seed": "the hash seed (set PYTHONHASHSEED to a number, and print it)",
    "random-seed": "pytest-randomly's seed (keep the log, without -q)",
    "time": "the time (add --junitxml, or save the log with timestamps)",
}


def _untold(names: tuple[str, ...]) -> str:
    return f"the red run did not tell {', nor '.join(_UNTOLD[name] for name in names)}"


def _differs(failed_here: bool, message: str) -> str:
    what = "this is not the red run's failure" if failed_here else "its failure did not recur"
    return f"{what}: {message}" if message else what


_DOING = {
    "file": "would change {}",
    "database": "would use the database {}",
    "server": "would use the server at {}",
    "process": "would signal {}",
    "unseen": "would use {}, which cannot be guarded on this system",
}


def in_the_way(kind: str, name: str) -> str:
    """What a test would do, and how to allow it."""
    if kind in ("process", "unseen") or name.startswith("@"):
        advice = "In a throw-away container, give --flake-disposable=all"
    else:
        advice = f"If that is disposable, give {shell_line([f'--flake-disposable={name}'])}"
    return f"{_DOING[kind].format(one_line(name))}. {advice}"


_WORDS: dict[Remark, str | Callable[..., str]] = {
    Remark.TEXT: "{}",
    Remark.FAILED_IN_PROBE: lambda *how: f"failed in a probe{_probe(*how)}",
    Remark.PASSED_IN_PROBE: lambda *how: f"passed in a probe{_probe(*how)}",
    Remark.NOT_REPEATED: lambda parallel: f"{_rounds(parallel)}; a replay did not repeat it",
    Remark.NOT_CHECKED: lambda parallel: (
        f"{_rounds(parallel)}; the run ended before that was checked"
    ),
    Remark.RATE: "the replay failed in {} of {} trials",
    Remark.NEEDS_IMPORTS: lambda files: f"it shows only when {', '.join(files)} is imported too",
    Remark.NEEDS_FILES: lambda own=False: (
        "the replay fails while those files exist"
        + ("; on a clean checkout, run it twice" if own else "")
    ),
    Remark.SUSPECT_FILES: lambda files: (
        f"a lead, which no trial has proved: earlier runs left {some(files)}"
    ),
    Remark.CACHE: "{} is a functools cache",
    Remark.NEVER_STOPPED: "{} was started, and never stopped",
    Remark.STILL_RUNNING: "{} is still running",
    Remark.RELOADED: "{} was reloaded, so what was imported from it before is out of date",
    Remark.FIRST_IMPORT: "{} was first imported there, and keeps what it saw then",
    Remark.STATE_LEADS: lambda names: (
        f"a lead, which no trial has proved: it leaves {some(names)} changed"
    ),
    Remark.LEAVES_GARBAGE: "{}: the garbage collector reports it in whichever test is running, "
    "so close it in the test that opened it",
    Remark.HINT: "hint, from the message alone: {}",
    Remark.MARGIN: "a delay of {} ms is enough",
    Remark.FROM_THEN_ON: "that is the first such day, and it goes on failing after it",
    Remark.EVERY_DAY: "it fails at that time on other days too",
    Remark.CUT_SHORT: "the search was cut short; the replay is the smallest so far ({} tests)",
    Remark.UNSETTLED: "it failed again in trials, but no experiment settled why",
    Remark.NEVER_AGAIN: "it did not fail again in its order, or in {} trials alone",
    Remark.REMEMBERED: "diagnosed by an earlier run on the same code",
    Remark.FLAKY_BEFORE: "flaky before this change",
    Remark.SHARED_SET_UP: lambda tests: (
        f"this shared fixture's set-up fails, which has stopped {count(tests, 'test')}"
    ),
    Remark.SHARED_TEARDOWN: "this shared fixture's teardown fails, after whichever test "
    "uses it last",
    Remark.STRAY: "something that a test leaked fails later, during whichever test is running",
    Remark.RETRIES_FAILED: lambda n: f"no pass in {n} {'retry' if n == 1 else 'retries'}",
    Remark.RETRY_POLLUTED: "pollution, not chance: it passed {} times alone, and failed all {} "
    "replays after what was imported and run before it",
    Remark.RETRY_FAILS_ALONE: "passed on retry {}; it can fail alone too, so the order is "
    "not to blame",
    Remark.RETRY_PASSED: "passed on retry {}, and in a replay of the order in which it failed",
    Remark.RETRY_NO_RESULT: "the failure stands, because no retry gave a result: {}",
    Remark.RETRY_UNSETTLED: "passed on retry {}, but pollution could not be ruled out: {}",
    Remark.RETRY_LEFTOVERS: lambda files: (
        f"the failure stands: a retry passes only with what the failed run left, {some(files)}"
    ),
    Remark.FAILS_BY_OPTION: "it fails the run because of --flake-fail-on",
    Remark.ASK_WHY: lambda *words: f"find the cause: {shell_line(['flakedetect', 'why', *words])}",
    Remark.RERUN_MARKER: lambda surely: (
        f"@pytest.mark.flaky {'has been' if surely else 'may be'} hiding this: plain runs show no "
        "failure that a rerun passes"
    ),
    Remark.BOTH_USE: lambda names: f"a lead, which no trial has proved: both use {some(names)}",
    Remark.JOB_TOLD: _told,
    Remark.JOB_UNTOLD: _untold,
    Remark.JOB_DIFFERS: _differs,
    Remark.NO_RANDOMLY: "the red run used pytest-randomly, so install it to get the same draws",
    Remark.NOT_COLLECTED: lambda tests: (
        f"these failed there too, but pytest does not collect them here:{listing(tests)}"
    ),
    Remark.UNMARKABLE: "no decorator reaches this test: to quarantine it, add the marker from "
    "pytest_collection_modifyitems",
    Remark.NO_CHANGES: "no changes since {}, so there is nothing to run",
    Remark.NO_RISK: "the changes since {} put no test at risk",
    Remark.IDLE_SHARD: "there are more shards than rounds, so this one has nothing to run",
    Remark.MISSING_ROUNDS: "planned rounds are missing, so some tests have fewer runs",
    Remark.FIXED_EXAMPLES: lambda n: (
        f"Hypothesis examples could not vary in {count(n, 'test')} (derandomize)"
    ),
    Remark.HASH_SEEDS: lambda n: f"tried {count(n, 'hash seed')}",
    Remark.NO_FORK: "each round gets a fresh interpreter (spawn), because {}",
    Remark.EARLY_FORK: "each round collects the tests anew, which is slower, because {}",
    Remark.LITTLE_MEMORY: "memory is limited to {} MB and a collected suite takes {} MB, so only "
    "{} at a time was kept ready, which is slower",
    Remark.MIGRATES_EACH_TIME: "each round runs the migrations, which is slow, because {}",
    Remark.SLOW_START: "each round has to start Python anew, which is slow, because {}",
    Remark.RISKY_FORK: "forking as asked, although {}",
    Remark.PROBE_SHARE: "ran the likeliest {} of {} experiments; the next run on this code "
    "goes on from there",
    Remark.PROBES_CUT: lambda done, planned, interrupted: (
        f"the interrupt stopped the experiments after {done} of {planned}"
        if interrupted
        else f"the time limit stopped the experiments after {done} of {planned}; raise it to try "
        "the rest"
    ),
    Remark.NOT_TRIED: "{} was not tried, because {}",
    Remark.GIVEN_UP: lambda tests: (
        "these did not end in an experiment and were given up, so their verdicts stand. "
        f"With --flake-timeout=20 or less, such a hang counts as a failure:{listing(tests)}"
    ),
    Remark.WITHHELD: lambda kind, name, tests: (
        f"withheld false dates, zones and seed sweeps from {some(tests, 1)}, which "
        + in_the_way(kind, name)
    ),
    Remark.RATIONED: lambda kind, name, tests: (
        f"withheld further experiments from {some(tests, 1)}, which {in_the_way(kind, name)}"
    ),
    Remark.UNCHECKED_LEADS: lambda tests: (
        "these surprised a probe, but the run ended before that was checked, "
        f"so their verdicts stand. Ask `flakedetect why TEST`:{listing(tests)}"
    ),
    Remark.DIAGNOSIS_CUT: lambda cut, tests, interrupted: (
        f"the interrupt stopped the search for causes for {cut} of {tests} tests. Run again to "
        "resume, or ask `flakedetect why TEST`"
        if interrupted
        else f"the search for causes reached its limit for {cut} of {tests} tests. Run again to "
        "resume, give --flake-diagnose-budget, or ask `flakedetect why TEST`"
    ),
    Remark.NOT_RETRIED: "nothing was retried: {}",
    Remark.RETRIES_CUT: "--flake-budget ran out during the retries",
}


def sentence(note: Note) -> str:
    words = _WORDS[note.remark]
    return words.format(*note.values) if isinstance(words, str) else words(*note.values)


def sentences(notes: Iterable[Note], mechanics: bool = True) -> list[str]:
    return [sentence(note) for note in notes if mechanics or note.remark not in MECHANICS]
