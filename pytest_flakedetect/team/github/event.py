"""What a workflow run is for, by GitHub's variables and its event file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_flakedetect.errors import InputError


class Event(NamedTuple):
    branch: str  # that a change aims at, or that the night looks after
    is_change: bool
    pull_request: int | None = None
    from_fork: bool = False

    @classmethod
    def in_environment(cls, environ: Mapping[str, str]) -> Event:
        name = environ.get("GITHUB_EVENT_NAME")
        if name == "pull_request_target":
            raise InputError(
                "pull_request_target would run a stranger's tests with a token that can write. "
                "Use pull_request."
            )
        try:
            return cls._of(
                name, json.loads(Path(environ["GITHUB_EVENT_PATH"]).read_bytes()), environ
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"Cannot read the workflow's event ({type(error).__name__}: {error}). This command "
                "runs in GitHub Actions; elsewhere use `flakedetect sync` and pytest."
            ) from error

    @classmethod
    def _of(cls, name: str | None, event: dict[str, Any], environ: Mapping[str, str]) -> Event:
        if request := event.get("pull_request"):
            base = environ.get("GITHUB_BASE_REF") or request["base"]["ref"]
            # A deleted fork has no repository.
            source = (request["head"].get("repo") or {}).get("full_name", "")
            from_fork = source.lower() != environ["GITHUB_REPOSITORY"].lower()
            return cls(base, True, int(request.get("number") or event["number"]), from_fork)
        if queued := event.get("merge_group"):
            return cls(queued["base_ref"].removeprefix("refs/heads/"), True)
        here = environ["GITHUB_REF_NAME"]
        default = here if name == "schedule" else event["repository"]["default_branch"]
        return cls(default, is_change=here != default)
