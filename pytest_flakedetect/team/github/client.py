"""One repository on GitHub's REST API."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

from pytest_flakedetect.checkout.vcs.git import Git, hosted_name
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.team.http import Patience, Service

DEFAULT_URL = "https://api.github.com"
PAGE_SIZE = 100
_SECONDS_BETWEEN_WRITES = 1.0
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


def token_in(environ: Mapping[str, str] = os.environ) -> str | None:
    return environ.get("GITHUB_TOKEN", "").strip() or environ.get("GH_TOKEN", "").strip() or None


def find_repo(named: str | None = None, environ: Mapping[str, str] = os.environ) -> str | None:
    """The repository named, else GITHUB_REPOSITORY, else that of the origin remote."""
    return named or environ.get("GITHUB_REPOSITORY") or hosted_name(Git().origin(".") or "")


class GitHub:
    """Paths are under /repos/OWNER/NAME, and errors are `ServiceError`s."""

    def __init__(self, repo: str, token: str, url: str, patience: Patience | None = None) -> None:
        if not re.fullmatch(r"\w[\w.-]*/(?!\.\.?$)[\w.-]+", repo, re.ASCII):
            raise InputError(f"{repo!r} is no GitHub repository. Name one as --repo OWNER/NAME.")
        self.repo = repo
        self._wrote = False
        self.service = Service(
            "GitHub",
            url,
            credentials={"Authorization": f"Bearer {token}"},
            secrets=[token],
            headers=_HEADERS,
            advice={
                401: "The token is wrong or has expired: put a valid one in GITHUB_TOKEN.",
                403: f"Give the token that permission on {repo}.",
                404: f"Check the name, and that the token has access to {repo}.",
                410: "That is gone, or turned off in the repository's settings.",
            },
            patience=patience,
        )

    @classmethod
    def from_environment(
        cls,
        repo: str | None = None,
        *,
        patience: Patience | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> GitHub:
        if (token := token_in(environ)) is None:
            raise InputError("GitHub needs a token. Put one in GITHUB_TOKEN or GH_TOKEN.")
        if (repo := find_repo(repo, environ)) is None:
            raise InputError(
                "No origin remote names a GitHub repository. "
                f"Set GITHUB_REPOSITORY, or pass --repo OWNER/NAME.{Git().refusal('.')}"
            )
        return cls(repo, token, environ.get("GITHUB_API_URL") or DEFAULT_URL, patience)

    def __enter__(self) -> GitHub:
        return self

    def __exit__(self, *exception: object) -> None:
        self.service.close()

    def get(self, path: str = "", /, **params: Any) -> Any:
        return self.service.json(self.service.get(self._under(path), params))

    def pages(self, path: str, /, **params: Any) -> Iterator[Any]:
        for response in self.service.pages(self._under(path), {"per_page": PAGE_SIZE, **params}):
            yield self.service.json(response)

    def items(self, path: str, key: str | None = None, /, **params: Any) -> Iterator[Any]:
        """The items of every page: of the list under `key`, or of a bare list."""
        for page in self.pages(path, **params):
            yield from page[key] if key else page

    def post(self, path: str, json: Any) -> Any:
        """Raises `Uncertain`, and does not repeat it, if a failed call may have taken effect."""
        self._pace_writes()
        return self.service.json(self.service.post(self._under(path), json))

    def patch(self, path: str, json: Any) -> None:
        self._pace_writes()
        self.service.patch(self._under(path), json)

    def _pace_writes(self) -> None:
        if self._wrote:
            self.service.patience.sleep(_SECONDS_BETWEEN_WRITES)
        self._wrote = True

    def download(self, path: str, file: IO[bytes], max_bytes: int) -> None:
        self.service.download(self._under(path), file, max_bytes)

    def _under(self, path: str) -> str:
        return f"/repos/{self.repo}/{path.lstrip('/')}".rstrip("/")
