"""One pytest run's dealings with git and the history, none of which may cost it a result."""

from __future__ import annotations

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_flakedetect.checkout.vcs.edits import EditWatch, marks
from pytest_flakedetect.checkout.vcs.outputs import Leftovers
from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.history import (
    History,
    HistoryError,
    HistoryLocked,
    default_path,
    is_url,
    red_runs,
)
from pytest_flakedetect.history.scope import checkout_scope
from pytest_flakedetect.history.timeline import Timeline
from pytest_flakedetect.lab.surroundings import Memory
from pytest_flakedetect.model import Finding, Provenance, Purpose, Trace, new_uid
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.paths import is_inside, relative_path
from pytest_flakedetect.plugin.options import PARSER, path_setting, setting
from pytest_flakedetect.settings import REPORT_FILES
from pytest_flakedetect.text import inert

T = TypeVar("T")

# Options of pytest and its common plugins that name something to write.
_OUTPUT_OPTIONS = ("xmlpath", "basetemp", "log_file", "debug", "report_log", "htmlpath")
_OVERWRITING = ("--log-file", "--debug")
_SHOWN = pytest.StashKey[set[str]]()


class RunHistory(Memory):
    """Trouble becomes a line in `warnings`, and reads then give empty answers.

    Make it before any test runs, and close it once the reports are written, so that it can
    tell the code from what the run left. Any one thread at a time may use it.
    """

    def __init__(self, config: pytest.Config) -> None:
        names_server = is_url(setting(config, "flake_db"))
        chosen = None if names_server else path_setting(config, "flake_db")
        self.path = chosen or default_path(config.rootpath)
        self._root = str(config.rootpath)
        self._history = History(self.path, own_folder=chosen is None)
        self._checkout = Checkout(
            self._root,
            label=setting(config, "flake_env"),
            outputs=[self.path, f"{self.path}-journal", *_outputs(config)],
            test_paths=_test_paths(config),
        )
        self.warnings = list(self._checkout.warnings)
        if names_server:
            self._warn(
                f"The history is given as a URL, but pytest uses only files, so it uses "
                f"{self.path}. Send that to the team's server with: flakedetect push --url URL"
            )
        self._options = _options_to_remember(config)
        self._run: str | None = None
        self._unwritten: deque[Callable[[], object]] = deque()
        self._written: list[Callable[[], object]] = []
        self._lock_warning: str | None = None
        self._writable = True
        self._watch: EditWatch | None = None
        self._rewritten: list[str] = []
        self._rounds: set[str] = set()
        self._whole_pass: Counter[str] = Counter()
        self._rest_of_pass: Counter[str] = Counter()

    def watch_for_edits(
        self, tests: Iterable[str] = (), slots: int = 1, began: float | None = None
    ) -> None:
        """Call it before any test runs. `tests` are those that rounds will repeat."""
        self._watch = EditWatch(self._checkout, began)
        # Rounds in several slots overlap, so it takes one more to be sure of a whole one.
        self._whole_pass = Counter(dict.fromkeys(tests, 1 if slots == 1 else slots + 1))
        self._rest_of_pass = self._whole_pass.copy()

    @property
    def run_uid(self) -> str | None:
        return self._run

    @cached_property
    def provenance(self) -> Provenance:
        return self._checkout.provenance(self._leftovers, self._repo)

    @property
    def target_branch(self) -> str | None:
        """The branch that a pull request aims at, where CI says."""
        return self._checkout.build.target_branch

    def start_run(self, kind: str, details: dict[str, Any]) -> None:
        self._run = new_uid()
        start = partial(self._history.start_run, uid=self._run, started_at=time.time())
        self._write(partial(start, self.provenance, kind, dict(details)))

    def add_trace(self, trace: Trace) -> None:
        self._write(partial(self._history.add_traces, self._started_run(), trace))
        if self._watch and trace.purpose is Purpose.ROUND and trace.uid not in self._rounds:
            self._rounds.add(trace.uid)
            self._rest_of_pass -= Counter({each.test for each in trace.executions})
            if not self._rest_of_pass:
                self._rest_of_pass = self._whole_pass.copy()
                self._watch.note_pass()

    def remove_trace(self, uid: str) -> None:
        self._write(partial(self._history.remove_trace, uid))

    def finish_run(
        self, findings: Sequence[Finding], details: dict[str, Any] | None = None
    ) -> None:
        edited = self._code_changed()
        run, kept = self._started_run(), list(findings)

        def finish() -> None:  # only by now does the file exist
            options = {red_runs.OPTIONS: red_runs.sealed(self.path, self._options)}
            self._history.finish_run(run, kept, (details or {}) | options, code_changed=edited)

        self._write(finish)

    def leave_unfinished(self) -> None:
        if self._code_changed():
            self._write(partial(self._history.set_aside, self._started_run()))

    def _code_changed(self) -> bool:
        edited = self._checkout.aftermath(self._leftovers).edited
        if self._watch and not edited:
            edited, self._rewritten = self._watch.edits(self._leftovers)
        if edited:
            self._warn(
                f"{edited[0]} changed while the tests ran, so this run is no evidence that any "
                "test is flaky, and the history sets it aside. Run again with the code left alone."
            )
        return bool(edited)

    def earlier_clean_runs(self) -> dict[str, int]:
        return self._read(partial(self._history.clean_rounds, self.provenance, self._run), {})

    def known_flaky(self, branch: str | None = None) -> set[str]:
        """By the runs of one branch, or else by those that bear on the checkout."""
        history, code = self._history, self.provenance

        def on_this_branch() -> set[str]:
            scope = checkout_scope(history, code.repo, Path(self._root))
            scope = replace(scope, source=lambda: (code.commit, code.fingerprint))
            return Timeline(history, code.repo, None, None, scope=scope).held_as_flaky()

        query = partial(history.known_flaky, code, branch) if branch else on_this_branch
        return self._read(query, set())

    def known_tests(self) -> set[str]:
        return self._read(partial(self._history.known_tests, self.provenance.repo), set())

    def latest_findings(self) -> dict[str, Finding]:
        return self._read(partial(self._history.latest_findings, self.provenance), {})

    def probes_done(self) -> set[str]:
        return self._read(partial(self._history.probes_done, self.provenance), set())

    def failing_traces(self, test: str, limit: int = 5) -> list[Trace]:
        return self._read(partial(self._history.failing_traces, self.provenance, test, limit), [])

    def red_run(self, trace: Trace) -> red_runs.RedRun | None:
        return self._read(partial(red_runs.run_of, self._history, trace.uid), None)

    def close(self) -> None:
        if self._run is not None and self._writable:
            old = self._leftovers
            new = marks(self._checkout.aftermath(old).leftovers, self._rewritten)
            changes = {
                path: new.get(path) for path in {*old, *new} if old.get(path) != new.get(path)
            }
            if changes:
                self._unwritten.append(partial(self._history.update_leftovers, self._repo, changes))
            self._flush()
        self._run = None
        self._read(self._history.close, None)

    @cached_property
    def _repo(self) -> str:
        return self._checkout.name.as_stored(
            lambda commit: self._read(partial(self._history.repos, commit), []),
            self._checkout.commit,
            own_history=is_inside(self.path, self._root),
        )

    @cached_property
    def _leftovers(self) -> Leftovers:
        return self._read(partial(self._history.leftovers, self._repo), {})

    def _started_run(self) -> str:
        if self._run is None:
            raise RuntimeError("call start_run first")
        return self._run

    def _read(self, query: Callable[[], T], empty: T) -> T:
        try:
            return query()
        except HistoryError as error:
            self._note(error)
            return empty

    def _write(self, change: Callable[[], object]) -> None:
        if self._writable:
            self._unwritten.append(change)
            self._flush()

    def _flush(self) -> None:
        """Write what is waiting, in order. Behind a lock it keeps waiting for the next call."""
        try:
            if self._history.database.was_removed:
                self._start_again()
            while self._unwritten:
                self._unwritten[0]()
                self._written.append(self._unwritten.popleft())
        except HistoryError as error:
            if self._history.database.was_removed:  # in the middle of a write
                self._flush()
                return
            self._note(error)
            if not isinstance(error, HistoryLocked):
                # A run with a gap must stay unfinished: the lost write may be a correction.
                self._writable = False
                self._unwritten.clear()
        else:
            if self._lock_warning in self.warnings:
                self.warnings.remove(self._lock_warning)

    def _start_again(self) -> None:
        self._history.close()
        self._unwritten.extendleft(reversed(self._written))
        self._written.clear()
        self._warn(
            f"The history {self.path} was removed while the tests ran, as `git clean -x` does. "
            "This run is stored anew. To keep earlier ones, put FLAKEDETECT_DB elsewhere."
        )

    def _note(self, error: HistoryError) -> None:
        if isinstance(error, HistoryLocked):
            self._history.wait_for_locks(0.05)
            self._lock_warning = str(error)
        self._warn(str(error))

    def _warn(self, line: str) -> None:
        if line not in self.warnings:
            self.warnings.append(line)


def show_warnings(config: pytest.Config, warnings: Iterable[str]) -> None:
    """Print each line once a run. Python's own warnings would be raised under `-W error`."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    shown = config.stash.setdefault(_SHOWN, set())
    for line in warnings:
        if terminal is not None and line not in shown:
            shown.add(line)
            terminal.write_line(inert(f"flakedetect: warning: {line}"), yellow=True)


def _options_to_remember(config: pytest.Config) -> list[list[str]]:
    if (parser := config.stash.get(PARSER, None)) is None:
        return []
    root = str(config.rootpath)
    lasting = Invocation(config, parser).lasting(root)
    options = [words for words in lasting if words[0].partition("=")[0] not in _OVERWRITING]
    # pytest learns a deep conftest.py's options only from a path that leads there.
    for hook in config.hook.pytest_addoption.get_hookimpls() if options else ():
        folder, file = os.path.split(hook.plugin_name)
        if file == "conftest.py" and config.args_source is pytest.Config.ArgsSource.ARGS:
            folder = relative_path(folder, root)
            found_anyway = folder == "." or (folder.startswith("test") and os.sep not in folder)
            options[:0] = [] if found_anyway else [[folder]]
    return options


def _outputs(config: pytest.Config) -> list[str]:
    named = [getattr(config.option, name, None) for name in _OUTPUT_OPTIONS]
    coverage = getattr(config.option, "cov_report", None)
    if isinstance(coverage, dict):
        named += [path for kind, path in coverage.items() if kind not in ("html", "annotate")]
    ours = [path_setting(config, name) for name in REPORT_FILES]
    return [path for path in ours if path] + [
        os.path.join(config.invocation_params.dir, os.path.expanduser(os.path.expandvars(path)))
        for path in named
        if path and isinstance(path, str | os.PathLike)
    ]


def _test_paths(config: pytest.Config) -> list[str]:
    names = {file_of(argument) for argument in config.args}
    paths = (os.path.join(config.invocation_params.dir, name) for name in names)
    return [path for path in paths if os.path.exists(path)]
