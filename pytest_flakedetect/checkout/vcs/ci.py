"""What CI systems say about a build, in their environment variables."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple


class Build(NamedTuple):
    commit: str | None = None
    branch: str | None = None
    target_branch: str | None = None  # of a pull request
    repo: str | None = None  # "owner/name", or a URL
    run: str | None = None
    pipeline: str | None = None


# By the variable that gives a system away. Of "A B", the first that is set wins; "A+B" joins both.
_SYSTEMS = {
    "GITHUB_ACTIONS": Build(
        commit="GITHUB_SHA",
        branch="GITHUB_HEAD_REF GITHUB_REF_NAME",
        target_branch="GITHUB_BASE_REF",
        repo="GITHUB_REPOSITORY",
        run="GITHUB_RUN_ID+GITHUB_JOB+GITHUB_RUN_ATTEMPT",
        pipeline="GITHUB_WORKFLOW",
    ),
    "GITLAB_CI": Build(
        commit="CI_COMMIT_SHA",
        branch="CI_COMMIT_REF_NAME",
        target_branch="CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
        repo="CI_PROJECT_PATH",
        run="CI_PIPELINE_ID+CI_JOB_ID",
        pipeline="CI_PIPELINE_NAME CI_JOB_NAME",
    ),
    "TF_BUILD": Build(
        commit="BUILD_SOURCEVERSION",
        branch="SYSTEM_PULLREQUEST_SOURCEBRANCH BUILD_SOURCEBRANCH",
        target_branch="SYSTEM_PULLREQUEST_TARGETBRANCH",
        repo="BUILD_REPOSITORY_URI",
        run="BUILD_BUILDID+SYSTEM_JOBID+SYSTEM_JOBATTEMPT",
        pipeline="BUILD_DEFINITIONNAME",
    ),
    "CIRCLECI": Build(
        commit="CIRCLE_SHA1",
        branch="CIRCLE_BRANCH",
        repo="CIRCLE_REPOSITORY_URL CIRCLE_PROJECT_USERNAME+CIRCLE_PROJECT_REPONAME",
        run="CIRCLE_WORKFLOW_ID+CIRCLE_BUILD_NUM",
        pipeline="CIRCLE_JOB",
    ),
    "JENKINS_URL": Build(
        commit="GIT_COMMIT",
        branch="CHANGE_BRANCH BRANCH_NAME GIT_BRANCH",
        target_branch="CHANGE_TARGET",
        repo="GIT_URL",
        run="BUILD_TAG JOB_NAME+BUILD_NUMBER",
        pipeline="JOB_NAME",
    ),
    "BUILDKITE": Build(
        commit="BUILDKITE_COMMIT",
        branch="BUILDKITE_BRANCH",
        target_branch="BUILDKITE_PULL_REQUEST_BASE_BRANCH",
        repo="BUILDKITE_REPO",
        run="BUILDKITE_BUILD_ID+BUILDKITE_JOB_ID",
        pipeline="BUILDKITE_PIPELINE_SLUG",
    ),
}


def current_build(environ: Mapping[str, str] = os.environ) -> Build:
    """The build that this process is part of. Outside CI every field is None."""
    for sign, variables in _SYSTEMS.items():
        if environ.get(sign, "").lower() not in ("", "false", "0"):
            build = Build(*(_read(environ, names) for names in variables))
            return build._replace(
                commit=None if build.commit == "HEAD" else build.commit,  # Buildkite may say so
                branch=_bare(build.branch),
                target_branch=_bare(build.target_branch),
            )
    return Build()


def _read(environ: Mapping[str, str], choices: str | None) -> str | None:
    for choice in (choices or "").split():
        if value := "/".join(filter(None, map(environ.get, choice.split("+")))):
            return value
    return None


def _bare(branch: str | None) -> str | None:
    return branch and re.sub(r"^(refs/heads/|(refs/remotes/)?origin/)", "", branch)
