"""The provenance of a run, and what the run then did to the working tree."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from pytest_flakedetect.checkout.vcs.ci import current_build
from pytest_flakedetect.checkout.vcs.environment import digest_of, environment_digest
from pytest_flakedetect.checkout.vcs.git import NoCheckout
from pytest_flakedetect.checkout.vcs.naming import project_name, repo_name
from pytest_flakedetect.checkout.vcs.outputs import ANY_CONTENT, UNCHANGED, Leftovers, is_source
from pytest_flakedetect.checkout.vcs.worktree import MAX_FILES, Snapshot, Worktree
from pytest_flakedetect.model import Provenance, new_uid


class Aftermath(NamedTuple):
    edited: list[str]  # source files that changed during the run, or "HEAD"
    leftovers: dict[str, tuple[str, str]]


class Checkout:
    """The code as it is at construction, which must come before any test runs."""

    def __init__(
        self,
        root: str,
        *,
        label: str = "",
        outputs: Iterable[str] = (),
        test_paths: Iterable[str] = (),
    ) -> None:
        """`outputs` are the files and folders that this run is told to write."""
        self.tree = tree = Worktree(root, test_paths)
        self._before = tree.snapshot()
        self._outputs = {*map(tree.relative, outputs), *self._before.redirects}
        self._label = label
        # Two projects in one repository may use the same test ids.
        self._project = project_name(root)
        self._environment = environment_digest(label, tree.relative(root))
        self._unique = new_uid()
        self.build = current_build()
        self.commit = self._before.commit or self.build.commit
        self.name = repo_name(tree)
        self.repo = self.name.name
        self.warnings = self._warnings()

    def _warnings(self) -> list[str]:
        tree, warnings = self.tree, []
        if trouble := tree.git_trouble:
            advice = "Run in a git checkout" if isinstance(trouble, NoCheckout) else "Mend that"
            warnings.append(
                f"No git information ({trouble}), so the project's files alone identify "
                f"its code. {advice} to follow tests across commits."
            )
        if not self._before.complete:
            warnings.append(
                f"Over {MAX_FILES:,} files under {tree.top} are not committed, so this run is "
                "compared with no other. Commit or git-ignore them, or set --rootdir."
            )
        return warnings

    def provenance(self, leftovers: Leftovers, repo: str | None = None) -> Provenance:
        """`leftovers` come from the `aftermath` of earlier runs."""
        changes = sorted(
            (path, counted)
            for path, digest in self._inputs(self._before, leftovers).items()
            if (counted := _counts_as(leftovers, path, digest)) != UNCHANGED
        )
        fingerprint = digest_of(changes) if changes else ""
        return Provenance(
            repo=repo or self.repo,
            commit=self.commit,
            branch=self._before.branch or self.build.branch,
            fingerprint=fingerprint if self._before.complete else self._unique,
            environment=self._environment,
            environment_label=self._label,
            ci_run=self.build.run,
            pipeline=self.build.pipeline,
            project=self._project,
        )

    def aftermath(self, leftovers: Leftovers) -> Aftermath:
        """Look at the tree again, and bring `leftovers` up to date."""
        now = self.tree.snapshot()
        updated = {
            path: digests
            for path, digests in leftovers.items()
            if os.path.lexists(os.path.join(self.tree.top, path))
        }
        updated |= {p: (ANY_CONTENT, UNCHANGED) for p in self._outputs if not p.startswith("../")}
        if not (self._before.complete and now.complete):
            return Aftermath([], updated)
        if now.commit != self._before.commit:
            return Aftermath(["HEAD"], updated)

        before, after = self._inputs(self._before, leftovers), self._inputs(now, leftovers)
        edited = []
        for path in sorted(before.keys() | after.keys()):
            old, new = before.get(path, UNCHANGED), after.get(path, UNCHANGED)
            created = old == UNCHANGED and path not in now.tracked
            left_as, counts_as = leftovers.get(path, (None, None))
            if is_source(path):
                edited += [path] if new != old and not created else []
            elif new == old:
                if left_as == counts_as:  # it changed in one run and not the next: a person did it
                    updated.pop(path, None)
            elif new == UNCHANGED or "__snapshots__" in path:
                updated.pop(path, None)
            elif created:
                updated[path] = (new, UNCHANGED)
            elif left_as == old:
                updated[path] = (new, leftovers[path][1])
            else:
                # One change could be a person's. It counts, but the next run's change will not.
                updated[path] = (new, new)
        return Aftermath(edited, updated)

    def code_files(self) -> set[str]:
        """The source files, and the data files that git tracks."""
        before = self._before
        untracked = before.digests.keys() - before.tracked
        return {
            path
            for path in self.tree.files(before) - self._outputs
            if is_source(path) or (path not in untracked and not path.endswith(".pyc"))
        }

    def changed_files(self) -> set[str]:
        """The files whose content is no longer what it was."""
        before, now = self._before.digests, self.tree.snapshot().digests
        return {path for path, _ in before.items() ^ now.items()}

    def may_be_read(self, path: str) -> bool:
        return self.tree.mentions(self._before).may_be_read(path)

    def _inputs(self, snapshot: Snapshot, leftovers: Leftovers) -> dict[str, str]:
        """The snapshot without what this or an earlier run was told to write."""
        told = self._outputs | {
            p for p, (left_as, _) in leftovers.items() if left_as == ANY_CONTENT
        }
        folders = tuple(f"{path}/" for path in told)
        return {
            path: digest
            for path, digest in snapshot.digests.items()
            if path not in told and (path in snapshot.tracked or not path.startswith(folders))
        }


def _counts_as(leftovers: Leftovers, path: str, digest: str) -> str:
    left_as, counts_as = leftovers.get(path, (digest, digest))
    return counts_as if digest == left_as else digest
