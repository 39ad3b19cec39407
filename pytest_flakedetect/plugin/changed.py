"""What git and the history say about where the risk lies."""

from __future__ import annotations

from pathlib import Path

import pytest

from pytest_flakedetect.checkout.vcs.changes import Changes
from pytest_flakedetect.checkout.vcs.ci import current_build
from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.search.changes.risk import Risk


def seed_of_commit(config: pytest.Config) -> int:
    """The one number that every shard can work out for itself."""
    try:
        commit = Changes(str(config.rootpath)).commit_of("HEAD")
    except GitError:
        commit = None
    commit = commit or current_build().commit
    if commit is None:
        raise pytest.UsageError(
            "--flake-shard found no commit to derive a seed from. Give every shard the same "
            f"--flake-seed.{Git().refusal(str(config.rootpath))}"
        )
    return int.from_bytes(commit.encode(), "big") % 99_991


def risk_since_base(session: pytest.Session, history: RunHistory) -> tuple[Risk | None, str]:
    """The tests at risk, or None if nothing changed; and the name of the base."""
    config = session.config
    try:
        changes = Changes(str(config.rootpath))
        ref = changes.base_ref(setting(config, "flake_base"), history.target_branch)
        files = changes.since(changes.merge_base(ref))
    except GitError as error:
        raise pytest.UsageError(f"--flake-changed: {error}") from None
    risk = Risk(files, session.items, config.rootpath, Path(changes.top)) if files else None
    return risk, ref


def base_branch(config: pytest.Config, history: RunHistory) -> str | None:
    try:
        changes = Changes(str(config.rootpath))
        ref = changes.base_ref(setting(config, "flake_base"), history.target_branch)
        return changes.branch_name(ref) or changes.branch_name(changes.default_branch() or ref)
    except GitError:
        given: str | None = setting(config, "flake_base")
        return (given or "").removeprefix("origin/") or history.target_branch


def flaky_on_base(config: pytest.Config, history: RunHistory) -> set[str]:
    branch = base_branch(config, history)
    return history.known_flaky(branch) if branch else set()


def riskiest(session: pytest.Session, history: RunHistory) -> set[str]:
    """For a budget: tests that are held as flaky, edited on this branch, or new to the history."""
    tests = {item.nodeid for item in session.items}
    risky = history.known_flaky()
    if known := history.known_tests():
        risky |= tests - known
    try:
        risk, _ = risk_since_base(session, history)
    except pytest.UsageError:
        risk = None
    return tests & risky.union(risk.reasons if risk else ())
