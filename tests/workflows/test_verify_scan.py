"""flakedetect verify --scan-only and --allow, on real git repositories."""

import pytest

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import apply_file

TESTS = """\
import script, time
script.count("imports")

def test_total():
    assert total() == 3

def test_name():
    assert name() == "a"
"""
SLOWED = TESTS.replace("    assert", "    time.sleep(1)\n    assert")


@pytest.fixture
def repo(project):
    project.write("pytest.ini", "[pytest]\n")
    project.write("tests/test_a.py", TESTS)
    project.commit()
    return project


def scan(repo, *args, **options):
    return repo.flakedetect("verify", "--scan-only", *args, **options)


def places(findings):
    return [(each["kind"], each["file"], each["line"]) for each in findings]


def test_one_finding_is_accepted_and_no_code_is_run(repo):
    repo.write("tests/test_a.py", SLOWED)
    result = scan(repo, "test_total", "--json", "--allow=test_a.py:5", cwd="tests")
    evidence = result.json()
    assert (result.code, evidence["verdict"]) == (1, "band-aid")
    assert evidence["tests"] == ["tests/test_a.py::test_total"]
    assert places(evidence["allowed"]) == [("sleep", "tests/test_a.py", 5)]
    assert places(evidence["band_aids"]) == [("sleep", "tests/test_a.py", 9)]
    assert "--allow tests/test_a.py:9" in result.stderr
    assert repo.counter("imports") == 0
    assert repo.git("status", "--porcelain", "--ignored").strip() == "M tests/test_a.py"


def test_what_was_accepted_or_is_doubtful_reaches_the_reviewer(repo):
    repo.write("tests/test_a.py", SLOWED.replace('"a"', '"b"'))
    repo.write("tests/test_b.py", "def test_b(:\n")
    markdown = repo.outside / "evidence.md"
    allow = [f"--allow=tests/test_a.py:{line}" for line in (5, 9, 77)]
    result = scan(repo, *allow, "--markdown", markdown)
    assert result.code == 0, result.out
    assert "no-band-aid: 2 changed files" in result.stdout
    assert "WARNING unreadable at tests/test_b.py:1" in result.stdout
    assert "--allow tests/test_a.py:77 accepts nothing" in result.stderr
    head, accepted, doubtful = markdown.read_text().split("###")
    assert "No test was run" in head
    assert "Allowed by hand" in accepted
    assert "sleep at tests/test_a.py:9" in accepted
    assert "weaker-assertion at tests/test_a.py:10" in doubtful


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--scan-only", "--allow=tests/test_a.py"], "FILE:LINE"),
        (["--scan-only", "test_absent"], "No test in the source matches"),
        ([], "Name the flaky TESTS"),
    ],
)
def test_bad_input_is_explained(repo, args, words):
    result = repo.flakedetect("verify", *args)
    assert (result.code, words in result.stderr) == (2, True), result.out


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ('\n    until="2027-01-08",\n    reason="flaky",\n', 0),
        ('until="2026-12-31"', 1),
        ('until="2030-01-01"', 1),
        ('reason="flaky"', 1),
    ],
)
def test_only_a_valid_dated_quarantine_passes_the_hook(repo, arguments, code):
    marker = f"import pytest\n@pytest.mark.quarantine({arguments})\ndef test_total"
    repo.write("tests/test_a.py", TESTS.replace("def test_total", marker))
    result = scan(repo, "--base=HEAD", env={"FLAKEDETECT_TODAY": "2027-01-01"})
    assert (result.code, "is no fix" in result.out) == (code, not code)


DIFF = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 'é'\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
def test_a_patch_is_read_as_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.py").write_bytes(b"x = 1\n")
    (tmp_path / "fix.patch").write_bytes(DIFF.encode(encoding))
    apply_file(tmp_path / "fix.patch", tmp_path)
    written = "x = 'é'\n".encode("latin-1" if encoding == "latin-1" else "utf-8")
    assert (tmp_path / "a.py").read_bytes() == written


def test_a_patch_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "fix.patch").write_bytes(DIFF.encode("utf-16")[:-1])
    with pytest.raises(InputError, match="Cannot read the patch"):
        apply_file(tmp_path / "fix.patch", tmp_path)
