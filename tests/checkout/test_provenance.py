"""What counts as the same code."""

import os
import sys
from dataclasses import replace

import pytest

from pytest_flakedetect.checkout.vcs import worktree
from pytest_flakedetect.checkout.vcs.ci import Build, current_build
from pytest_flakedetect.checkout.vcs.git import hosted_name
from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.history import History, default_path

GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_SHA": "abc123",
    "GITHUB_HEAD_REF": "",
    "GITHUB_REF_NAME": "topic",
    "GITHUB_REPOSITORY": "acme/shop",
    "GITHUB_RUN_ID": "7",
    "GITHUB_RUN_ATTEMPT": "2",
}


@pytest.fixture
def project(project, monkeypatch):
    """The scratch project, with this process in its environment too."""
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    project.write("shop.py", "RATE = 1\n")
    return project


@pytest.fixture(params=["git", "no git"])
def either(request, project):
    if request.param == "git":
        project.commit()
    return project


def look(project, leftovers=None, **options):
    return Checkout(str(project.root), **options).provenance(leftovers or {})


def during_a_run(project, leftovers, name, text):
    checkout = Checkout(str(project.root))
    project.write(name, text)
    return checkout.aftermath(leftovers)


def stored(root):
    with History(default_path(root)) as history:
        return [run.provenance for run in history.runs()]


def test_a_clean_checkout_is_its_commit_and_the_index_is_untouched(project):
    commit = project.commit()
    os.utime(project.root / "shop.py", (1, 1))  # gives git a reason to refresh the index
    index = (project.root / ".git/index").read_bytes()
    found = look(project)
    assert (found.repo, found.commit, found.branch) == ("project", commit, "main")
    assert found.fingerprint == ""
    assert (project.root / ".git/index").read_bytes() == index


def test_every_edit_gives_new_code_and_undoing_it_the_old(either):
    either.write("test_a.py", "FOLDER = 'data'")
    seen = [look(either).code]
    for name in ("shop.py", "data/new rates.json", "data/ünï\ncode.log"):
        for text in ("", "2", "3"):
            either.write(name, text)
            seen.append(look(either).code)
    (either.root / "pytest.ini").unlink()
    assert len({*seen, look(either).code}) == len(seen) + 1
    either.write("pytest.ini", "[pytest]\n")
    assert look(either).code == seen[-1]


def test_caches_environments_and_other_histories_are_not_code(either):
    before = look(either)
    for name in (".coverage", "env/pyvenv.cfg", "env/lib/six.py", "c/CACHEDIR.TAG", "c/d/e"):
        either.write(name, "x")
    either.write("sub/__pycache__/shop.cpython-311.pyc", "x")
    with History(either.root / "shard1.bin") as history:
        history.start_run(before, "detect")
    assert look(either) == before


def test_ignored_files_count_only_if_they_are_source_or_hold_the_tests(project):
    project.write(".gitignore", "*.txt\nlocal.py\nscratch/\n")
    project.commit()
    project.write("notes.txt", "x")
    project.write("scratch/test_a.py", "x")
    assert look(project).fingerprint == ""
    assert look(project, test_paths=[str(project.root / "scratch/test_a.py")]).fingerprint != ""
    assert Checkout(str(project.root / "scratch")).provenance({}).fingerprint != ""
    project.write("local.py", "x")
    assert look(project).fingerprint != ""


def test_edits_inside_a_nested_checkout_count(project):
    project.write("vendor/lib.py", "1")
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        project.git("-C", "vendor", *step)
    project.commit()
    seen = {look(project).fingerprint}
    for text in ("2", "3"):
        project.write("vendor/lib.py", text)
        seen.add(look(project).fingerprint)
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("source", "name", "counts"),
    [
        ("", "notes.txt", False),
        ("", "reports/report.html", False),
        ("notes = 1  # see notes.txt", "tests/notes.txt", False),
        ("open('rates.json')", "coverage.json", False),
        ("open('../rates.json')", "rates.json", True),
        ("open('new rates.json')", "new rates.json", True),
        ("open(f'{name}.json')", "eur.json", True),
        ("open(name + '.json')", "eur.json", True),
        ("ROOT.glob('*.csv')", "a.csv", True),
        ("HERE.iterdir()", "tests/a.csv", True),
        ("load(ROOT / 'cases')", "cases/deep/a.csv", True),
        ("", "tests/test_a/expected.yml", True),
        ("", "cassettes/a.yaml", True),
        ("", "helper.py", True),
        ("", "speedups.c", True),
        ("", ".env.local", True),
    ],
)
def test_an_untracked_file_counts_only_if_a_test_may_read_it(either, source, name, counts):
    either.write("tests/test_a.py", source)
    if (either.root / ".git").exists():
        either.commit()
    before = look(either)
    either.write(name, "x")
    assert (look(either) != before) == counts


def test_a_file_that_runs_leave_is_not_code_until_someone_edits_it(either):
    either.write("test_a.py", "open('out/state.txt')")
    before, leftovers = look(either), {}
    for text in ("first", "second"):
        leftovers = during_a_run(either, leftovers, "out/state.txt", text).leftovers
        assert look(either, leftovers) == before
    either.write("out/state.txt", "edited")
    assert look(either, leftovers) != before
    leftovers = during_a_run(either, leftovers, "out/state.txt", "third").leftovers
    assert look(either, leftovers) != before


def test_a_data_file_changed_during_one_run_is_an_edit_and_during_each_an_output(either):
    either.write("test_a.py", "open('data.txt')")
    either.write("data.txt", "red")
    before = look(either)
    leftovers = during_a_run(either, {}, "data.txt", "green").leftovers
    edited = look(either, leftovers)
    assert edited != before
    leftovers = during_a_run(either, leftovers, "data.txt", "again").leftovers
    assert look(either, leftovers) == edited


@pytest.mark.parametrize(("name", "edited"), [("shop.py", ["shop.py"]), ("conftest.py", [])])
def test_source_written_during_a_run_is_never_taken_for_its_output(either, name, edited):
    before = look(either)
    aftermath = during_a_run(either, {}, name, "RATE = 2")
    assert aftermath.edited == edited
    assert look(either, aftermath.leftovers) != before


def test_too_many_files_make_a_run_comparable_with_none(project, monkeypatch):
    monkeypatch.setattr(worktree, "MAX_FILES", 1)
    assert look(project).code != look(project).code
    assert "compared with no other" in Checkout(str(project.root)).warnings[-1]


def test_the_environment_follows_the_label_and_package_versions(project, monkeypatch):
    monkeypatch.syspath_prepend(project.outside)
    seen = {look(project).environment, look(project, label="postgres").environment}
    (project.outside / "six-1.0.dist-info").mkdir()
    seen.add(look(project).environment)
    (project.outside / "six-1.0.dist-info").rename(project.outside / "six-1.1.dist-info")
    seen.add(look(project).environment)
    assert len(seen) == 4


def test_ci_variables_fill_in_what_git_cannot_say(project, monkeypatch):
    for name, value in GITHUB.items():
        monkeypatch.setenv(name, value)
    found = look(project)
    assert (found.repo, found.commit, found.branch) == ("acme/shop", "abc123", "topic")
    assert found.ci_run == "7/2"
    commit = project.commit()
    assert (look(project).commit, look(project).branch) == (commit, "main")
    project.git("checkout", "-q", "--detach")
    assert look(project).branch == "topic"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("GITHUB_SHA=a", Build()),
        (
            "GITHUB_ACTIONS=true GITHUB_HEAD_REF=b GITHUB_REF_NAME=1/merge GITHUB_BASE_REF=c",
            Build(None, "b", "c"),
        ),
        (
            "GITLAB_CI=true CI_COMMIT_SHA=a CI_COMMIT_REF_NAME=b "
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME=c",
            Build("a", "b", "c"),
        ),
        (
            "TF_BUILD=True BUILD_SOURCEVERSION=a BUILD_SOURCEBRANCH=refs/heads/x/b "
            "SYSTEM_PULLREQUEST_TARGETBRANCH=refs/heads/c",
            Build("a", "x/b", "c"),
        ),
        ("CIRCLECI=true CIRCLE_SHA1=a CIRCLE_BRANCH=b", Build("a", "b")),
        ("JENKINS_URL=j GIT_COMMIT=a GIT_BRANCH=origin/b CHANGE_TARGET=c", Build("a", "b", "c")),
        ("BUILDKITE=true BUILDKITE_COMMIT=HEAD BUILDKITE_BRANCH=b", Build(None, "b")),
    ],
)
def test_each_ci_system_is_read(variables, expected):
    assert current_build(dict(pair.split("=") for pair in variables.split())) == expected


@pytest.mark.parametrize(
    "url",
    [
        "https://user:s3cr/et@example.invalid/acme/shop.git",
        "https://example.invalid/acme/shop/?token=secret",
        "git@example.invalid:acme/shop.git",
        "ssh://git@example.invalid:2222/acme/shop",
    ],
)
def test_every_spelling_of_a_remote_gives_one_name_without_credentials(project, url):
    project.commit()
    project.git("remote", "add", "origin", url)
    assert look(project).repo == "acme/shop"


@pytest.mark.parametrize("path", ["/srv/a:b/shop.git", "file:///srv/shop", "C:\\src\\shop", "../x"])
def test_a_local_remote_has_no_hosted_name(path):
    assert hosted_name(path) is None


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="follows a shell pipeline through /proc")
def test_runs_add_up_whatever_they_and_plain_runs_write(either):
    either.write(
        "test_a.py",
        """
        from pathlib import Path
        from script import count

        def test_leaves_a_file(pytestconfig):
            if pytestconfig.option.flake_record:
                Path(f"left-{count('runs')}.txt").write_text("x")
        """,
    )
    for line in (
        "pytest --flake-record -q --junitxml=a.out > one.txt 2>&1",
        "pytest --junitxml=b.out --cov=. --cov-report=xml --cov-report=json > two.txt",
        "pytest --flake-record -q --cov=. --cov-report=lcov:c.out --cov-report=html | tee three",
        "pytest --flake-record -q --basetemp=scratch",
    ):
        result = either.shell(line)
        assert result.code == 0, result.out
    first, second, third = stored(either.root)
    assert first == second == third


def test_a_moved_checkout_keeps_its_history(either):
    either.write("test_a.py", "def test_a(): pass")
    either.pytest("--flake-record")
    either.root = either.root.rename(either.root.with_name("moved"))
    either.pytest("--flake-record", "--flake-env=other")
    first, second = stored(either.root)
    assert second.environment != first.environment
    assert second == replace(first, environment=second.environment, environment_label="other")
