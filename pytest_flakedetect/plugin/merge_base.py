"""What git and the history say of the merge base, and how to start pytest on a copy of it."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import pytest

from pytest_flakedetect.checkout.vcs import dependencies
from pytest_flakedetect.checkout.vcs.changes import Changes, FileChange
from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.history import History, HistoryError
from pytest_flakedetect.history.database import decoding
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.workspace import CopyFailed, Launch, Workspace
from pytest_flakedetect.model import TROUBLED, Finding, Verdict
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.plugin import changed
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.search.changes.risk import Risk
from pytest_flakedetect.workflows.only_new import Base


@contextlib.contextmanager
def merge_base(
    session: pytest.Session,
    invocation: Invocation,
    lab: Lab,
    history: RunHistory,
    risk: Risk | None,
) -> Iterator[Base]:
    """`risk` is what --flake-changed has measured. The copies are removed at the end."""
    config = session.config
    with contextlib.ExitStack() as cleanup:
        copies = _Copies(config, invocation, lab, cleanup)
        change = partial(copies.lab, None)
        known = _known_on(changed.base_branch(config, history), history)
        try:
            changes = Changes(str(config.rootpath))
            ref = changes.base_ref(setting(config, "flake_base"), history.target_branch)
            commit = changes.merge_base(ref)
            files = changes.since(commit)
        except GitError as error:
            yield Base("", change, change, cannot_run=str(error), known=known)
            return
        top = Path(changes.top)
        if risk is None:
            risk = Risk(files, session.items, config.rootpath, top)
            risk.add_users_of_sources(None)
            risk.add_readers((), None)
        unmet = dependencies.unmet(_manifests(files, commit, top), top)
        dropped = [_from(config.rootpath, each.path) for each in files if not each.path.exists()]
        yield Base(
            commit[:7] if commit.startswith(ref) else f"{commit[:7]} on {ref}",
            partial(copies.lab, commit),
            change,
            cannot_run=f"its dependencies differ: it needs {unmet}" if unmet else "",
            has_changes=bool(files),
            edits_python=any(each.path.suffix == ".py" for each in files),
            reached=risk.reached,
            dropped_files=dropped,
            findings=_findings_at(commit, history),
            known=known,
        )


def _from(folder: Path, path: Path) -> str:
    return relative_path(path, os.path.realpath(folder)).replace(os.sep, "/")


def _manifests(files: Sequence[FileChange], commit: str, top: Path) -> Iterator[tuple[str, str]]:
    for each in files:
        if dependencies.is_manifest(name := _from(top, each.path)):
            with contextlib.suppress(GitError, OSError):  # one that was added or deleted
                before = Git().run(str(top), "cat-file", "blob", f"{commit}:{name}")
                yield before, each.path.read_text(encoding="utf-8", errors="replace")


def _findings_at(commit: str, history: RunHistory) -> dict[str, Finding]:
    with contextlib.suppress(HistoryError), History(history.path) as stored, decoding(stored.path):
        return stored.latest_findings(replace(history.provenance, commit=commit, fingerprint=""))
    return {}


def _known_on(branch: str | None, history: RunHistory) -> dict[str, Verdict]:
    """What is held as flaky there, and what its last detection found."""
    if branch is None:
        return {}
    known, here = dict.fromkeys(history.known_flaky(branch), Verdict.FLAKY), history.provenance
    with contextlib.suppress(HistoryError), History(history.path) as stored, decoding(stored.path):
        for run in reversed(stored.runs("detect")):
            there = run.provenance
            is_ours = there.repo == here.repo and there.project in (None, here.project)
            if is_ours and there.branch == branch and run.finished_at and not there.fingerprint:
                found = stored.findings(run.uid)
                return known | {f.test: f.verdict for f in found if f.verdict in TROUBLED}
    return known


class _Copies:
    def __init__(
        self, config: pytest.Config, invocation: Invocation, lab: Lab, cleanup: contextlib.ExitStack
    ) -> None:
        self._config = config
        self._invocation = copy.copy(invocation)
        self._lab = lab
        self._cleanup = cleanup

    @cached_property
    def _workspace(self) -> Workspace:
        config, invocation = self._config, self._invocation
        if not Path(invocation.folder).resolve().is_relative_to(Git().top(invocation.root)):
            invocation.folder = invocation.root
        launch = Launch(Path(invocation.folder), invocation.environment, invocation.sys_path)
        workspace = Workspace(config.rootpath, progress=self._lab.progress, launch=launch)
        return self._cleanup.enter_context(workspace)

    @contextlib.contextmanager
    def lab(self, commit: str | None, asked: Sequence[str]) -> Iterator[Lab]:
        """On a copy of that commit, or else of the checkout."""
        workspace = self._workspace
        tree = workspace.commit_tree(commit) if commit else workspace.working_tree()
        if not (tree / workspace.prefix).is_dir():
            raise CopyFailed(f"it has no folder {workspace.prefix}")
        with workspace.sandbox(tree, without=self._lab.engine.made_files) as sandbox:
            arguments = self._arguments(sandbox.top / workspace.prefix)
            with workspace.lab_in(sandbox, asked, arguments) as lab:
                yield lab

    def _arguments(self, root: Path) -> list[str]:
        """The user's, but with no test deselected: it may have had another name or marker."""
        config, given, invocation = self._config, self._config.option, self._invocation
        words = invocation.args_for(() if given.pyargs else self._paths(root))
        words += ["--pyargs", *config.args] if given.pyargs else []
        here = config.invocation_params.dir
        for path in given.ignore or ():
            words.append(f"--ignore={relative_path(here / path, invocation.folder)}")
        words += [f"--ignore-glob={glob}" for glob in given.ignore_glob or ()]
        words += ["-k", "", "-m", "", *["--no-cov"] * hasattr(given, "no_cov")]
        words += [f"--flake-seed={self._lab.plan.seed}", "--flake-no-probes"]
        return words + [
            f"--flake-{name}={setting(config, f'flake_{name}')}"
            for name in ("timeout", "isolation")
        ]

    def _paths(self, root: Path) -> tuple[str, ...]:
        """Those that the user gave, or for one that the copy lacks, the folder around it."""
        config, paths = self._config, []
        for argument in config.args if config.args_source is pytest.Config.ArgsSource.ARGS else ():
            path = Path(
                relative_path(config.invocation_params.dir / file_of(argument), config.rootpath)
            )
            paths.append(next((p for p in (path, *path.parents) if (root / p).exists()), Path()))
        return tuple({str(p): None for p in paths if not any(up in paths for up in p.parents)})
