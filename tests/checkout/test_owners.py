"""CODEOWNERS, as GitHub and GitLab each read it."""

import pytest

from pytest_flakedetect.checkout.vcs.owners import Authorship

GITHUB = "* @all\n*.py @py @two # why\ndocs/* @docs\n/tests/pay/ @pay\n**/slow @slow\nmy\\ dir/\n"
GITLAB = """\
*.py @py
tests/unit/ @unit
!vendor/

[QA team][2] @qa @lead
/tests/
/tests/pay/ @pay # and @also
!/tests/old/
/tests/old/kept.py @late

^[Docs]
/docs @only-a-file
/docs/**.md @shallow

[qa TEAM] @second
*.go
"""


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    monkeypatch.delenv("GITLAB_CI", raising=False)


def owners(project, *paths):
    authorship = Authorship(str(project.root))
    return {path: authorship.code_owners(path) for path in paths}


def test_githubs_rules(project):
    project.write(".github/CODEOWNERS", GITHUB)
    expected = {
        "x.go": "@all",
        "a/b.py": "@py @two",
        "docs/x.md": "@docs",
        "docs/deep/x.md": "@all",
        "tests/pay/deep/x.py": "@pay",
        "lib/tests/pay/x.go": "@all",
        "a/b/slow/x.py": "@slow",
        "my dir/x.py": None,
    }
    assert owners(project, *expected) == expected


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_gitlabs_rules(project, start):
    (project.root / "CODEOWNERS").write_bytes((start + GITLAB).replace("\n", "\r\n").encode())
    expected = {
        "a.py": "@py",
        "lib/tests/unit/a.py": "@unit",
        "tests/unit/a.py": "@unit @qa @lead",
        "tests/pay/a.py": "@py @pay @also",
        "tests/old/kept.py": "@py",
        "tests/pay/a.go": "@second",
        "lib/vendor/a.py": None,
        "docs/a.md": "@shallow",
        "docs/deep/a.md": None,
    }
    assert owners(project, *expected) == expected


def test_the_host_decides_which_file_counts_and_how(project):
    project.write(".github/CODEOWNERS", "* @mirror")
    project.write("CODEOWNERS", "tests/unit/ @unit")
    project.commit()
    project.git("remote", "add", "origin", "git@gitlab.example.invalid:acme/shop.git")
    path = "lib/tests/unit/a.py"
    assert owners(project, path) == {path: "@unit"}
    project.git("remote", "set-url", "origin", "https://git.example.invalid/acme/gitlab.git")
    assert owners(project, path) == {path: "@mirror"}
    project.write(".gitlab-ci.yml", "")
    assert owners(project, path) == {path: "@unit"}
    project.git("remote", "set-url", "origin", "https://github.example.invalid/acme/shop.git")
    assert owners(project, path) == {path: "@mirror"}
