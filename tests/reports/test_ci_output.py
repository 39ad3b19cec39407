"""Annotations, summaries and Markdown: in the right place, inert, and within their limits."""

import random
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pytest_flakedetect.model import Failure, Finding, Replay, Report, Verdict
from pytest_flakedetect.notes import Quoted
from pytest_flakedetect.reports import ci
from pytest_flakedetect.reports.markdown import to_markdown
from pytest_flakedetect.reports.markdown_text import cell, code, fenced

PARSER = MarkdownIt("commonmark").enable("table")
ODD = "ODD ` ``` | \\| @ODD <b>ODD</b> [ODD](x) 5%0A,;]\r\n::error::ODD\n##vso[a]ODD \x1b\udc80"
SUITE = """
    import pytest, script

    def test_coin():
        assert script.count("coin") % 2, "one\\n::error::two ##vso[task.complete]"

    @pytest.mark.quarantine(until="2030-01-01")
    def test_overdue():
        pass
"""


def flaky(test, message="boom", location="test_a.py:7"):
    failure = Failure("call", "AssertionError", location, message)
    return Finding(
        test,
        Verdict.FLAKY,
        4,
        2,
        replay=Replay(quoted=f"pytest {test}"),
        failed_attempts=(failure,),
    )


def report_of(findings, **fields):
    return Report("9f2c1ab0", 7, 4, True, findings, **fields)


def published(report, system, root, **environ):
    lines = []
    environ = {"AGENT_TEMPDIRECTORY": root} | environ
    ci.publish(report, system, root, lines.append, {k: str(v) for k, v in environ.items()})
    return lines


def tokens(markdown):
    return [each for token in PARSER.parse(markdown) for each in token.children or [token]]


def test_any_text_survives_as_code():
    chance = random.Random(1)
    for _ in range(500):
        words = "a".join(chance.choices(["", "`", "```", " ", "|", "\\", "<b>", "*", "~~~"], k=2))
        words += "".join(chance.choices("`| \\a", k=3))
        assert [t.content for t in tokens(code(words)) if t.type == "code_inline"] == [words]
        block = f"{words}\n```\n{words}\n"
        assert [(t.type, t.content) for t in tokens(fenced(block))] == [("fence", block)]
        row = tokens(f"| a | b |\n| - | - |\n| {cell(words)} | end |")
        shown = [t.content.replace("\\", "") for t in row if t.content]
        assert shown == ["a", "b", words.replace("\\", ""), "end"]


def test_users_text_appears_only_as_code():
    report = report_of(
        [flaky(ODD, ODD, ODD), Finding(ODD + "q", Verdict.PASSED, 4, quarantined=True)],
        chosen={ODD: ODD},
        unmapped_files=[ODD],
        flaky_before={ODD},
        notes=[Quoted(ODD)],
        warnings=[ODD],
    )
    markdown = to_markdown(report)
    kinds = [token.type for token in tokens(markdown) if "ODD" in token.content]
    assert sorted(kinds) == ["code_inline"] * 7 + ["fence"] * 4
    assert ("failed 2 of 4" in markdown, "flaky before this change" in markdown) == (True, True)
    assert "Changed files that map to no test" in markdown


def test_a_note_with_a_list_keeps_its_lines():
    markdown = to_markdown(
        report_of([], notes=[Quoted(each) for each in ("untried:\n  a\n  b", "next")])
    )
    blocks = [token.content for token in MarkdownIt().parse(markdown) if token.type == "fence"]
    assert (blocks, "- `untried:`" in markdown) == (["  a\n  b\n"], True)


def test_the_size_limit_cuts_whole_entries_and_keeps_the_failing_ones():
    findings = [flaky(f"test_a.py::test_é{number}") for number in range(50)]
    report = report_of(findings, failing={findings[-1].test}, exit_reasons=["flaky"])
    whole = to_markdown(report)
    assert to_markdown(report, len(whole.encode())) == whole
    for limit in range(500, len(whole.encode()), 97):
        cut = to_markdown(report, limit)
        shown = cut.count("**FLAKY**")
        assert len(cut.encode()) <= limit
        assert cut.count("```") == 2 * shown
        assert "test_é49" in cut
        assert cut.endswith(f"size limit: {50 - shown} of the entries.*\n")


@pytest.mark.parametrize(
    ("system", "start", "escaped"),
    [
        ("github", "::error file=a%2C;]%25.py,line=3,title=FLAKY ODD", "5%250A"),
        ("azure", "##vso[task.logissue type=error;sourcepath=a,%3B%5D%AZP25.py;", "5%AZP250A"),
    ],
)
def test_users_text_never_becomes_a_command(tmp_path, system, start, escaped):
    report = report_of([flaky(ODD, ODD)], failing={ODD}, locations={ODD: ("a,;]%.py", 3)})
    line = published(report, system, tmp_path)[0]
    assert line.startswith(start)
    assert escaped in line
    assert line.isprintable()
    assert "##vso[" not in line[1:]


def test_each_level_keeps_to_ten_annotations_and_counts_the_rest(tmp_path):
    findings = [flaky(f"test_a.py::test_{number}") for number in range(25)]
    report = report_of(findings, failing={finding.test for finding in findings[:15]})
    lines = published(report, "github", tmp_path)
    assert [line.split()[0] for line in lines] == ["::error"] * 10 + ["::warning"] * 10
    assert "6 more errors" in lines[9]
    assert "test_24" in lines[19]


def test_the_place_is_the_test_else_the_failure_else_the_file(tmp_path):
    (tmp_path / "test_a.py").touch()
    findings = [flaky("test_a.py::a"), flaky("test_a.py::b"), flaky("test_a.py::c", location="?")]
    findings.append(flaky("outside"))
    locations = {"test_a.py::a": ("test_a.py", 2), "outside": ("../other.py", 2)}
    lines = published(report_of(findings, locations=locations), "github", tmp_path)
    assert [line.removeprefix("::warning ").partition("title")[0] for line in lines] == [
        *("file=test_a.py,line=2,", "file=test_a.py,line=7,", "file=test_a.py,", "")
    ]


def test_the_step_summary_counts_what_the_file_already_holds(tmp_path):
    path, earlier = tmp_path / "summary.md", b"x" * (1024 * 1024 - 1_000)
    report = report_of([flaky(f"test_a.py::test_{number}") for number in range(50)])
    path.write_bytes(earlier)
    published(report, "github", tmp_path, GITHUB_STEP_SUMMARY=path)
    first = path.read_bytes()
    assert first.startswith(earlier + b"\n\n## flakedetect: 50 flaky")
    assert len(first) <= 1024 * 1024
    assert not report.warnings

    path.write_bytes(earlier + b"x" * 990)
    published(report, "github", tmp_path, GITHUB_STEP_SUMMARY=path)
    assert b"flakedetect" not in path.read_bytes()
    assert "1 MiB" in report.warnings[0]


def test_nothing_is_said_outside_ci_or_when_switched_off(tmp_path):
    report = report_of([flaky("test_a.py::test_a")])
    assert published(report, "auto", tmp_path) == []
    assert published(report, "none", tmp_path, GITHUB_ACTIONS="true") == []


def test_github_gets_paths_from_the_top_of_the_checkout(project):
    project.write("api/pytest.ini", "[pytest]\n")
    project.write("api/test_a.py", SUITE)
    project.commit()
    summary = project.outside / "summary.md"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    env["FLAKEDETECT_TODAY"] = "2030-01-05"
    result = project.detect(
        4, "--flake-vary=order", "--flake-markdown=out/report.md", env=env, cwd="api"
    )
    expired, coin = [line for line in result.out.splitlines() if line.lstrip().startswith("::")]
    assert result.code == 1
    assert expired.startswith("::error file=api/test_a.py,line=6,title=EXPIRED")
    assert coin.startswith("::error file=api/test_a.py,line=")
    assert "FLAKY test_a.py::test_coin%0Afailed 2 of 4" in coin
    assert summary.read_text() == project.read("api/out/report.md")
    assert "**FLAKY** `test_a.py::test_coin`: failed 2 of 4" in summary.read_text()
    assert "4 days overdue" in summary.read_text()


def test_azure_hears_from_a_quiet_run_and_an_unwritable_file_is_a_warning(project):
    project.write("test_a.py", SUITE)
    env = {"TF_BUILD": "True", "FLAKEDETECT_TODAY": "2029-12-25"}
    flags = ["-qq", "--no-summary", "--flake-fail-on=never", "--flake-markdown=test_a.py/r.md"]
    result = project.detect(4, "--flake-vary=order", *flags, env=env)
    issue, upload = [line for line in result.out.splitlines() if "##vso[" in line]
    assert result.code == 0
    assert issue.startswith("##vso[task.logissue type=warning;sourcepath=test_a.py;linenumber=")
    assert "1 flaky" in Path(upload.removeprefix("##vso[task.uploadsummary]")).read_text()
    assert "warning: cannot write" in result.out
