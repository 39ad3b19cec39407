"""What becomes of pytest's and other plugins' options in detection, rounds and replays."""

from __future__ import annotations

import enum
from typing import NamedTuple

import pytest

RETRY_PLUGINS = ("rerunfailures", "flaky", "pytest-retry")


class Role(enum.Enum):
    """An option with none of these may bear on an outcome, so rounds and replays keep it."""

    SELECTS = enum.auto()  # rounds keep it; a replay names its own tests
    DISTRIBUTES = enum.auto()  # off in rounds and replays
    REORDERS = enum.auto()  # off in rounds and replays
    REPORTS = enum.auto()  # off in rounds: reports belong to the user's own process
    # Detection refuses these, for the reason given, and --flake-retry stays idle under them.
    REWRITES = "repeated runs would rewrite the snapshots. Update them in a plain run first"
    DEBUGS = "rounds have no terminal. Add it to a test's replay command instead"
    RUNS_NOTHING = "it runs no test. Leave one of them out"


class Other(NamedTuple):
    role: Role
    flags: str  # a final "*" stands for any ending
    off: dict[str, object]  # by attribute of `config.option`, the values that switch it off


def _switches(*names: str) -> dict[str, object]:
    return dict.fromkeys(names, False)


# fmt: off
OTHERS = (
    Other(Role.SELECTS, "-k -m --deselect --ignore --ignore-glob --pyargs --randomly-seed "
          "--continue-on-collection-errors --flake-*", {}),
    Other(Role.DISTRIBUTES, "-n -d --numprocesses --maxprocesses --dist --tx --px --rsyncdir",
          {"numprocesses": 0, "dist": "no", "distload": False, "tx": []}),
    Other(Role.REORDERS, "--lf --last-failed --lfnf --last-failed-no-failures --ff --failed-first "
          "--nf --new-first --cache-clear",
          _switches("lf", "failedfirst", "newfirst", "cacheclear", "looponfail")),
    Other(Role.REORDERS, "--sw --stepwise --sw-skip --stepwise-skip",
          _switches("stepwise", "stepwise_skip", "stepwise_reset")),
    Other(Role.REORDERS, "-x --exitfirst --maxfail --reruns --reruns-delay", {"maxfail": 0}),
    Other(Role.REPORTS, "--junitxml --junit-xml --junit-prefix --html --durations",
          dict.fromkeys(("xmlpath", "htmlpath", "report_log", "durations", "pastebin"))),
    Other(Role.REPORTS, "-q --quiet -v --verbose -r --tb --color --no-header --no-summary",
          _switches("json_report", "debug", "sugar") | {"color": "no", "code_highlight": "no"}),
    Other(Role.REPORTS, "--alluredir --clean-alluredir --teamcity --json-report --json-report-* "
          "--report-log --self-contained-html --force-sugar",
          {"allure_report_dir": None, "no_teamcity": 1}),
    Other(Role.REPORTS, "--basetemp --cov --no-cov --cov-*", {}),
    Other(Role.REWRITES, "--snapshot-update", _switches("update_snapshots", "snapshot_update")),
    Other(Role.REWRITES, "--force-regen", _switches("force_regen")),
    Other(Role.REWRITES, "--regen-all", _switches("regen_all")),
    Other(Role.DEBUGS, "--pdb", _switches("usepdb")),
    Other(Role.DEBUGS, "--trace", _switches("trace")),
    Other(Role.RUNS_NOTHING, "--setup-plan", _switches("setupplan")),
    Other(Role.RUNS_NOTHING, "--setup-only", _switches("setuponly")),
)
# fmt: on
_FLAGS = {flag for other in OTHERS for flag in other.flags.split()}


def is_kept_in_replays(flag: str) -> bool:
    families = tuple(each[:-1] for each in _FLAGS if each.endswith("*"))
    return flag not in _FLAGS and not flag.startswith(families)


def refused(config: pytest.Config) -> Other | None:
    """An option that was given, and that rules out repeated runs."""
    for other in OTHERS:
        given = any(getattr(config.option, name, False) is True for name in other.off)
        if given and isinstance(other.role.value, str):
            return other
    return None


def override(config: pytest.Config, values: dict[str, object]) -> None:
    """Set those of the options that exist."""
    for namespace in (config.option, config.known_args_namespace):
        for name, value in values.items():
            if hasattr(namespace, name):
                setattr(namespace, name, value)


def switch_off(config: pytest.Config, *roles: Role) -> None:
    """Call it before plugins configure themselves."""
    override(config, {k: v for each in OTHERS if each.role in roles for k, v in each.off.items()})
    for name in RETRY_PLUGINS if Role.REORDERS in roles else ():
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)
            config.addinivalue_line("markers", "flaky: has no effect in rounds and replays.")
