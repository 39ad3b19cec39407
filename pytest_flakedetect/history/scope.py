"""An answer belongs to one project and one branch. This finds which a checkout means."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from pytest_flakedetect.checkout.vcs.lineage import USUAL_TRUNKS, Lineage, lineage_of
from pytest_flakedetect.checkout.vcs.naming import project_name, repo_name
from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.checkout.vcs.top import top_of
from pytest_flakedetect.checkout.vcs.worktree import Worktree
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history.evidence import Scope, Source
from pytest_flakedetect.history.store import History
from pytest_flakedetect.paths import is_inside


def scopes(history: History, name: str | None = None, root: Path | None = None) -> list[Scope]:
    """Those that `name` leaves open, as seen from the project at `root`. None for no history.

    A name is a repository's, or REPO:FOLDER for one of several pytest roots in it.
    """
    repos = history.repos()
    ours = _stored_name(history, root) if root and repos else None
    found: list[Scope] = []
    for repo in repos:
        if name is None or name == repo or name.startswith(f"{repo}:"):
            here = root if repo == ours else None
            found += _chosen(history, repo, here, name)
    if name and repos and not found:
        known = ", ".join(scope.name for scope in scopes(history))
        raise InputError(f"The history has no repository {name!r}. It has: {known}.")
    return found


def only_scope(history: History, name: str | None = None, root: Path | None = None) -> Scope:
    found = scopes(history, name, root)
    if found[1:]:
        names = ", ".join(scope.name for scope in found)
        raise InputError(
            f"The history has several repositories or projects. Name one of: {names} (--repo)."
        )
    return found[0] if found else Scope("", "")


def checkout_scope(history: History, repo: str, root: Path) -> Scope:
    """The project at `root`, on the branch that is checked out."""

    @cache
    def source() -> Source:
        code = Checkout(str(root), outputs=[history.path]).provenance(history.leftovers(repo))
        return code.commit, code.fingerprint

    folder, known = project_name(root), history.projects(repo)
    lineage = lineage_of(str(root), history.commits(repo))
    if folder is None:
        return Scope(repo, repo, None, lineage, source)
    # A history inside the project has moved with it, so a folder that is gone is its old place.
    moved = is_inside(history.path, str(root))
    old = [each for each in known if moved and not (top_of(root) / each).exists()]
    folders = (folder, *old)
    name = repo if set(known) <= set(folders) else f"{repo}:{folder}"
    return Scope(repo, name, folders, lineage, source)


def on_trunk(history: History, scope: Scope) -> Scope:
    """For a reader with no checkout: the main branch, if the history has one."""
    branches = history.branches(scope.repo, scope.projects)
    trunk = next((name for name in branches if name in USUAL_TRUNKS), None)
    if trunk is None:
        return scope
    commits = frozenset(history.commits(scope.repo, trunk))
    return replace(scope, lineage=Lineage(trunk, frozenset([trunk]), commits))


def _stored_name(history: History, root: Path) -> str:
    tree = Worktree(str(root))
    head = None if tree.git_trouble else tree.git.commit_of(tree.top, "HEAD")
    return repo_name(tree).as_stored(history.repos, head, is_inside(history.path, str(root)))


def _chosen(history: History, repo: str, root: Path | None, name: str | None) -> Iterator[Scope]:
    folders = history.projects(repo)
    here = checkout_scope(history, repo, root) if root else Scope(repo, repo)
    each = {f: replace(here, name=f"{repo}:{f}", projects=(f,)) for f in folders}
    if name not in (None, repo):
        yield from (scope for scope in each.values() if scope.name == name)
        return
    if here.projects:
        # In a folder that has no runs of its own, the projects beneath it are meant.
        folder = here.projects[0]
        beneath = [f for f in folders if folder == "." or f.startswith(f"{folder}/")]
        if not beneath or set(here.projects) & set(folders):
            yield here
            return
        each = {f: each[f] for f in beneath}
    if folders[1:]:
        yield from each.values()
    else:
        yield replace(here, name=repo, projects=tuple(folders) or None)
