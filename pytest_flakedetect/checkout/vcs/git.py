"""Start git, and read its answers."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.errors import InputError

OLDEST_GIT = "2.20"
_BAD_USAGE = 129
_TIMEOUT_SECONDS = 60
# Hooks export these for the folder in which they start, which need not be ours.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10}


class GitError(InputError):
    """git is missing, or refused."""


class NoCheckout(GitError):
    """There is no git, or no repository. Unlike a refusal, that is often as it should be."""


class Status(NamedTuple):
    """Paths are relative to the top of the checkout, and a folder's ends in a slash."""

    commit: str | None
    branch: str | None
    changed: list[str]
    untracked: list[str]
    ignored: list[str]


class Git:
    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        # A copy, because tests may leave the real environment changed.
        self._environ = {k: v for k, v in os.environ.items() if k not in _HOOK_VARIABLES}
        self._environ["GIT_OPTIONAL_LOCKS"] = "0"  # or `status` would rewrite the index
        self._environ.update(variables or {})

    def run(self, folder: str, *args: str, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                ["git", "-C", folder, *args],
                input=os.fsencode(stdin),
                capture_output=True,
                env=self._environ,
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise GitError(f"git {args[0]} took over {_TIMEOUT_SECONDS} seconds") from error
        except OSError as error:
            raise NoCheckout(f"git cannot be started: {error.strerror}") from error
        if done.returncode:
            raise _refusal(args[0], done.returncode, done.stderr.decode(errors="replace"))
        return os.fsdecode(done.stdout)

    def top(self, folder: str) -> str:
        return os.path.realpath(self.run(folder, "rev-parse", "--show-toplevel").rstrip("\r\n"))

    def refusal(self, folder: str) -> str:
        """A sentence to follow another, if git will not work in the checkout that is there."""
        try:
            self.top(folder)
        except GitError as error:
            return "" if isinstance(error, NoCheckout) else f" git refuses the checkout: {error}."
        return ""

    def commit_of(self, folder: str, ref: str) -> str | None:
        words = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        try:
            return self.run(folder, *words).strip()
        except GitError:
            return None

    def origin(self, folder: str) -> str | None:
        try:
            return self.run(folder, "config", "--get", "remote.origin.url").strip() or None
        except GitError:
            return None

    def status(self, top: str) -> Status:
        output = self.run(
            top,
            *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
            *("--untracked-files=all", "--ignored=matching", "--ignore-submodules=none"),
        )
        headers: dict[str, str] = {}
        changed: list[str] = []
        others: dict[str, list[str]] = {"?": [], "!": []}
        for line in output.split("\0"):
            kind = line[:1]
            if kind == "#":
                name, _, value = line[2:].partition(" ")
                headers[name] = value
            elif kind in others:
                others[kind].append(line[2:])
            elif kind in _FIELDS_BEFORE_PATH:
                changed.append(line.split(" ", _FIELDS_BEFORE_PATH[kind])[-1])
        commit, branch = headers.get("branch.oid"), headers.get("branch.head")
        return Status(
            None if commit == "(initial)" else commit,
            None if branch == "(detached)" else branch,
            changed,
            untracked=others["?"],
            ignored=others["!"],
        )


def _refusal(command: str, code: int, stderr: str) -> GitError:
    """All that git said, since its remedy comes last. As one sentence, without a full stop."""
    first, *rest = stderr.strip().removeprefix("fatal: ").splitlines() or [f"git {command} failed"]
    if first.lower().startswith("not a git repository (or any "):
        return NoCheckout("not a git repository")
    if code == _BAD_USAGE:
        return GitError(f"{first}. Use git {OLDEST_GIT} or newer")
    # git indents the commands that it advises.
    more = [f"`{line.strip()}`" if line[0] == "\t" else line for line in rest if line.strip()]
    said = f"{first.rstrip('.')}. {' '.join(more)}" if more else first
    return GitError(text.one_line(said, 1500).rstrip("."))


def hosted_name(url: str) -> str | None:
    """A remote's path, such as "owner/name", whatever its protocol. None for a local one."""
    match = re.match(r"(?!file:)(?:[\w+.-]+://(?:.*@)?[^/]*/|[^/\\]{2,}:(?!//))([^?#]+)", url)
    if match is None:
        return None
    path = match[1].strip("/").removesuffix(".git")
    # Azure Repos spells one repository "org/project/_git/name" and "v3/org/project/name".
    return path.replace("/_git/", "/").removeprefix("v3/")
