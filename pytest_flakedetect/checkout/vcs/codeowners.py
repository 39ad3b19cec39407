"""CODEOWNERS, which GitHub and GitLab look for in other places and read by other rules."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

_GITHUB_FILES = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")
_GITLAB_FILES = ("CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_SECTION = re.compile(r"\s*\^?\[(?P<name>[^\]]+)\](?:\[\d*\])?(?P<owners>\s.*)?")
_WORD = re.compile(r"(?:\\.|\S)+")


def read_rules(top: str, origin: str | None) -> Callable[[str], list[str]]:
    """What gives the owners of a path from `top`, whose remote has the URL `origin`."""
    github, gitlab = _first(top, _GITHUB_FILES), _first(top, _GITLAB_FILES)
    host = re.match(r"(?:[\w+]+://)?(?:[^/]*@)?([^/:]*)", (origin or "").lower())
    if github and host and "github" in host[1]:
        on_gitlab = False
    else:
        # A company's own server may have any name.
        on_gitlab = bool(
            (host and "gitlab" in host[1])
            or not github
            or os.environ.get("GITLAB_CI")
            or os.path.exists(os.path.join(top, ".gitlab-ci.yml"))
            or any(_SECTION.fullmatch(line) or line.startswith("!") for line in gitlab)
        )
    return partial(_gitlab_owners, gitlab) if on_gitlab else partial(_github_owners, github)


def _first(top: str, names: tuple[str, ...]) -> list[str]:
    for name in names:
        with suppress(OSError):
            return Path(top, name).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return []


def _github_owners(lines: list[str], path: str) -> list[str]:
    """Those on the last line that matches. A line that names nobody takes them away."""
    for line in reversed(lines):
        pattern, *owners = _WORD.findall(re.sub(r"(^|\s)#.*", "", line)) or [""]
        anywhere = "" if "/" in pattern.rstrip("/") else "**/"
        # Unlike in .gitignore, `docs/*` does not reach into subfolders.
        below = "/.*" if pattern.endswith("/") else "" if pattern.endswith("/*") else "(?:/.*)?"
        if pattern and re.fullmatch(_regex(anywhere + pattern.strip("/")) + below, path):
            return owners
    return []


def _gitlab_owners(lines: list[str], path: str) -> list[str]:
    """Those of each section's last line that matches, unless any of its lines excludes the path."""
    found: dict[str, list[str]] = {}
    excluded = set()
    section, defaults = "", list[str]()
    for line in lines:
        if heading := _SECTION.fullmatch(line):
            section, defaults = heading["name"].lower(), _names(heading["owners"] or "")
        elif (word := _WORD.search(line)) and not word[0].startswith("#"):
            pattern = word[0].removeprefix("!")
            glob = pattern[1:] if pattern.startswith("/") else f"**/{pattern}"
            below = ".+" if pattern.endswith("/") else ""
            if not re.fullmatch(_regex(re.sub(r"\*\*(?!/)", "*", glob)) + below, path):
                continue
            if word[0].startswith("!"):
                excluded.add(section)
            else:
                found[section] = _names(line[word.end() :]) or defaults
    kept = (owners for section, owners in found.items() if section not in excluded)
    return list(dict.fromkeys(name for owners in kept for name in owners))


def _names(words: str) -> list[str]:
    """GitLab has no comments at the end of a line: it takes every name there too."""
    return [word for word in words.split() if "@" in word]


def _regex(glob: str) -> str:
    tokens = re.findall(r"\*\*/|\*\*|\\.|.", glob)
    return "".join(_WILDCARDS.get(token) or re.escape(token[-1]) for token in tokens)
