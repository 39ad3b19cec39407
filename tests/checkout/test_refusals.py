"""When git refuses, the user learns why, and what git advises."""

import os

import in_process

project = in_process.project

# git's own switch for what happens in a container job.
FOREIGN = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}


def test_gits_remedy_for_a_foreign_checkout_is_passed_on(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write("a.xml", "<testsuite/>")
    project.commit()
    remedy = f"git config --global --add safe.directory {project.root}`"
    for result in (
        project.pytest("--flake-record", env=FOREIGN),
        project.pytest("--flake-detect=2", "--flake-changed", env=FOREIGN),
        project.flakedetect("import", "a.xml", "--commit=HEAD", env=FOREIGN),
        project.flakedetect("import", "a.xml", env=FOREIGN),
        project.flakedetect("github", "import", env=FOREIGN | {"GH_TOKEN": "unused"}),
    ):
        assert remedy in result.out
        assert "Run in a git checkout" not in result.out


def test_a_git_that_lacks_an_option_is_called_too_old(project):
    project.write("test_a.py", "def test_a(): pass")
    complaint = "error: unknown option no-renames\\nusage: git status\\n    -v, --verbose"
    git = project.write("../old/git", f"#!/bin/sh\nprintf '{complaint}' >&2; exit 129")
    git.chmod(0o755)
    env = {"PATH": f"{git.parent}{os.pathsep}{project.env['PATH']}"}
    out = project.pytest("--flake-record", env=env).out
    assert "unknown option no-renames. Use git 2.20 or newer" in out
    assert "--verbose" not in out
