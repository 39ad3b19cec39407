"""Keep one comment on a pull request up to date."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.comment_text import body_of
from pytest_flakedetect.team.github.results import Results
from pytest_flakedetect.team.http import ServiceError, Uncertain


class Commented(NamedTuple):
    action: str  # "created", "updated", "unchanged", "none" or "summary"
    url: str | None = None


def marker(subject: str) -> str:
    """An invisible line by which a later run knows what we wrote."""
    digest = hashlib.sha256(subject.encode(errors="replace")).hexdigest()[:16]
    return f"<!-- flakedetect {digest} -->\n"


def comment(
    github: GitHub,
    number: int,
    results: Results,
    patches: Mapping[str, str],
    name: str = "",
    job: str = "",
) -> Commented:
    """A pull request that needs no attention gets no comment, unless it has one already.

    Each `name` and `job` has its own, or a clean job would call another's finding fixed.
    """
    mark, path = marker(f"comment {job} {name}"), f"/issues/{number}/comments"
    with github.service.expecting_its_format():
        earlier = _ours(github, path, mark)
        if earlier is None and not results.needs_attention:
            return Commented("none")
        body = mark + github.service.redact(body_of(results, patches, name, earlier is not None))
        if earlier is not None:
            if earlier["body"].strip() == body.strip():
                return Commented("unchanged", earlier.get("html_url"))
            github.patch(f"/issues/comments/{earlier['id']:d}", {"body": body})
            return Commented("updated", earlier.get("html_url"))
        try:
            made = github.post(path, {"body": body})
        except Uncertain:
            if (made := _ours(github, path, mark)) is None:
                raise
        return Commented("created", made.get("html_url"))


def _ours(github: GitHub, path: str, mark: str) -> dict[str, Any] | None:
    """Anyone can copy the marker, and our token could then overwrite that person's comment."""
    marked = (c for c in github.items(path) if (c["body"] or "").startswith(mark.strip()))
    return next((each for each in marked if _is_by_us(github, each)), None)


def _is_by_us(github: GitHub, comment: dict[str, Any]) -> bool:
    author = (comment.get("user") or {}).get("login", "")
    if not author or author.endswith("[bot]"):
        return True
    try:
        return bool(author == github.service.json(github.service.get("/user"))["login"])
    except ServiceError as error:
        if error.status in (403, 404):  # a workflow's token is no user's
            return False
        raise
