"""Every setting, declared once for pytest and for the command."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.factor_names import PROVOKED

AUTO = "auto"
REPORT_FILES = ("flake_json", "flake_markdown")  # the settings that name a report to write


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise ValueError(f"give a whole number, {least} or more")
        return int(text)

    return parse


def _rounds(text: str) -> int | str:
    try:
        return AUTO if text.strip().lower() == AUTO else _whole(1)(text)
    except ValueError as error:
        raise ValueError(f"{error}, or {AUTO}") from None


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ValueError("give a number of seconds above 0")


def _lag(text: str) -> float:
    try:
        if abs(float(text)) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ValueError("give a number of seconds")


def _share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ValueError("give a number from 0 to 1")


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"give one of {', '.join(choices)}")
        return text

    return parse


def _some_of(*choices: str) -> Callable[[str], frozenset[str]]:
    def parse(text: str) -> frozenset[str]:
        words = frozenset(text.replace(",", " ").split())
        if words != {"none"} and not words <= set(choices):
            raise ValueError(f"give any of {', '.join(choices)} with commas between, or none")
        return words - {"none"}

    return parse


def _shard(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise ValueError("give K/M with K from 1 to M, such as 2/3")
    return int(number), int(count)


def _switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("give true or false")
    return word in ("true", "yes", "on", "1")


def _path(text: str) -> str:
    if not text:
        raise ValueError("it must not be empty")
    return text


class Option(NamedTuple):
    name: str  # as in the ini file; the flag has dashes
    metavar: str | None  # None for a switch
    parse: Callable[[str], Any]
    default: str | None
    help: str
    flag: bool = True
    ini: bool = True
    env: str | None = None

    @property
    def flag_name(self) -> str:
        return "--" + self.name.replace("_", "-")

    def value(self, given: object, source: str) -> Any:
        """`given` is text, or any value of TOML's. `source` names where it was given."""
        try:
            return None if given is None else self.parse(self._text(given))
        except ValueError as error:
            raise InputError(f"{source}={given!r} is not valid: {error}.") from None

    def _text(self, given: object) -> str:
        values = given if isinstance(given, list) else [given]
        takes_any_text = self.parse in (_path, str)
        if takes_any_text and (len(values) != 1 or isinstance(values[0], bool | list | dict)):
            raise ValueError("give one string")
        return ",".join(map(str, values))


# fmt: off
OPTIONS = {option.name: option for option in (
    Option("flake_detect", "N", _rounds, None,
           "Run the selected tests in N rounds, and report the flaky ones. With auto, all get "
           "4 rounds and the likeliest to be flaky get 20.", ini=False),
    Option("flake_seed", "S", _whole(0), None,
           "The number from which all orders and seeds derive. Default: a new one."),
    Option("flake_vary", "WHAT", _some_of("order", "hash", "random"), "order,hash,random",
           "What differs between rounds."),
    Option("flake_fail_on", "VERDICT", _one_of("never", "broken", "flaky", "fragile"), None,
           "The mildest verdict that fails the session: never, broken, flaky (default) or "
           "fragile."),
    Option("flake_min_runs", "N", _whole(0), "1",
           "A test with fewer runs and no failure is not-run, which fails the session."),
    Option("flake_timeout", "SECONDS", _seconds, "900",
           "An execution that takes longer has its stacks dumped, is stopped, and counts as "
           "failed."),
    Option("flake_budget", "SECONDS", _seconds, None,
           "Stop starting work after this long, and report what was reached."),
    Option("flake_isolation", "HOW", _one_of("auto", "spawn", "fork"), "auto",
           "How rounds get their process: auto, spawn or fork."),
    Option("flake_no_probes", None, _switch, "false", "Skip the probes."),
    Option("flake_probe_budget", "SECONDS", _seconds, None,
           "Plan every probe, and stop after this long. Default: no clock, "
           "but a share that costs at most what the rounds did."),
    Option("flake_provoke", "LIST", _some_of(*PROVOKED), ",".join(PROVOKED),
           "Which conditions the probes set, or none."),
    Option("flake_no_diagnose", None, _switch, "false", "Skip the search for causes."),
    Option("flake_diagnose_budget", "SECONDS", _seconds, None,
           "Limit the search for causes. Default: no clock, but a number of trials."),
    Option("flake_django_order", None, _switch, "true",
           "Shuffle only inside pytest-django's groups of tests.", flag=False),
    Option("flake_changed", None, _switch, "false",
           "Give the N rounds only to tests at risk from what changed since --flake-base."),
    Option("flake_base", "REF", _path, None,
           "What --flake-changed and --flake-only-new compare with. Default: the pull request's "
           "target, else the default branch."),
    Option("flake_no_whole_suite", None, _switch, "false",
           "With --flake-changed: drop the two whole-suite rounds."),
    Option("flake_only_new", None, _switch, "false",
           "Run each finding at the merge base too, and fail only for those that are new."),
    Option("flake_shard", "K/M", _shard, None,
           "Run machine K's share of the rounds, of M machines.", ini=False),
    Option("flake_retry", "N", _whole(0), "0",
           "In an ordinary run, retry each failure up to N times in a fresh process."),
    Option("flake_replay", "SEED", _whole(0), None,
           "Run exactly the ids given, in the order given, in this process.", ini=False),
    Option("flake_ids", "FILE", _path, None,
           "With --flake-replay: take the ids from this file.", ini=False),
    Option("flake_lag", "SECONDS", _lag, "0",
           "With --flake-beside: how much later that test begins. Below 0, how much earlier.",
           ini=False),
    Option("flake_from", "FILE", _path, None,
           "Explain the failures in a pytest log or JUnit report. `flakedetect why --from` runs "
           "this.", ini=False),
    Option("flake_why", "TEST", _path, None,
           "Find one test's failure and its cause. `flakedetect why` runs this.", ini=False),
    Option("flake_record", None, _switch, "false",
           "Store the outcomes of an ordinary run in the history."),
    Option("flake_db", "PATH", _path, None,
           "The history. Default: .flakedetect/history.db under the rootdir.",
           env="FLAKEDETECT_DB"),
    Option("flake_env", "LABEL", str, "",
           "A label for this environment. Results under different labels are never compared."),
    Option("flake_json", "PATH", _path, None, "Write the report as JSON."),
    Option("flake_markdown", "PATH", _path, None, "Write the report as Markdown."),
    Option("flake_ci", "SYSTEM", _one_of("auto", "github", "azure", "none"), "auto",
           "Whose annotations and summary to write: auto, github, azure or none."),
    Option("flake_expired", "WHAT", _one_of("fail", "warn"), "fail",
           "What a failed quarantine date check does: fail or warn."),
    Option("flake_quarantine_max_days", "DAYS", _whole(0), "14",
           "How far ahead a quarantine may end. 0 sets no limit.", flag=False),
    Option("flake_quarantine_require", "FIELDS", _some_of("owner", "issue", "reason"), "none",
           "What every quarantine marker must name: any of owner, issue and reason.", flag=False),
    # Only the `flakedetect` command reads these, as `scores.Thresholds`.
    Option("flake_flag_score", "SHARE", _share, "0.1",
           "The score from which a test is flagged.", flag=False),
    Option("flake_flag_commits", "N", _whole(0), "5",
           "The commits with evidence that a flag takes.", flag=False),
    Option("flake_recommend_runs", "N", _whole(0), "5",
           "The executions that a recommendation takes.", flag=False),
    Option("flake_quarantine_failure_rate", "SHARE", _share, "0.3",
           "The recent failure rate from which quarantine is recommended.", flag=False),
    Option("flake_quarantine_flip_rate", "SHARE", _share, "0.3",
           "The recent flip rate above which quarantine is recommended.", flag=False),
    Option("flake_monitor_failure_rate", "SHARE", _share, "0.1",
           "The recent failure rate from which a test is to be monitored.", flag=False),
    Option("flake_investigate_flip_rate", "SHARE", _share, "0.2",
           "The recent flip rate above which a monitored test is to be investigated.", flag=False),
    Option("flake_investigate_flip_rate_alone", "SHARE", _share, "0.4",
           "The recent flip rate above which any test is to be investigated.", flag=False),
    Option("flake_retry_heavy_rate", "SHARE", _share, "0.2",
           "The share of retried runs above which a test is retry-heavy.", flag=False),
    Option("flake_priority_now", "N", _whole(0), "70",
           "The priority above which a test is to be fixed now.", flag=False),
    Option("flake_priority_sprint", "N", _whole(0), "40",
           "The priority from which a test is to be fixed this sprint.", flag=False),
)}
# fmt: on
MARKERS = {
    "keep_order": "flake detection keeps this class's or module's tests in order.",
    "known_flaky": "added to tests that the history holds as flaky, for use with -m.",
    "flake_exempt(*factors, reason)": "the test depends on these factors on purpose.",
}
# Given once for each value, and so outside the table.
REPEATED = {
    "--flake-import": (
        "FILE",
        "With --flake-replay: also import this test file, and run none of its tests.",
    ),
    "--flake-beside": ("ID", "With --flake-replay: meanwhile, run this test in a second worker."),
    "--flake-with": ("NAME=VALUE", "With --flake-replay: set one condition."),
    "--flake-disposable": (
        "WHAT",
        "A path, a HOST:PORT or a socket's folder that experiments may change; `all` in a "
        "throw-away container. The setting takes one a line, or a list in TOML.",
    ),
}
DISPOSABLE = "flake_disposable"  # the only one of those that is an ini setting too


def from_ini(name: str, ini: Mapping[str, object]) -> Any:
    option = OPTIONS[name]
    return option.value(ini.get(name, option.default), name)


def disposable_entries(given: object) -> list[str]:
    """What the value of `flake_disposable` names. A path may hold commas and spaces."""
    lines = given.splitlines() if isinstance(given, str) else given
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise InputError(
            f"{DISPOSABLE}={given!r} is not valid: give a string or a list of strings."
        )
    return [line.strip() for line in lines if line.strip()]
