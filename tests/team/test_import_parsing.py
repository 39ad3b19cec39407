"""Each dialect's rules, and files as they really arrive."""

import io
import json
import random
import zipfile
from datetime import datetime, timezone
from xml.sax.saxutils import quoteattr

import pytest

from pytest_flakedetect.model import Outcome
from pytest_flakedetect.team.importers import limits, sources
from pytest_flakedetect.team.importers.sources import Reader, Refused
from pytest_flakedetect.team.importers.values import moment_of, seconds_of

LETTERS = {Outcome.PASSED: ".", Outcome.FAILED: "F", Outcome.SKIPPED: "s", Outcome.XFAILED: "x"}
FAILURE = '<failure message="no"/>'


def case(name, body="", classname="C", more=""):
    return f'<testcase classname="{classname}" name="{name}" {more}>{body}</testcase>'


def suite(*cases, name="S", more=""):
    return f'<testsuite name="{name}" {more}>{"".join(cases)}</testsuite>'


def root(*suites, more=""):
    return f"<testsuites {more}>{''.join(suites)}</testsuites>"


def go(*events, **common):
    """Each event is "action", "action Test" or "output Test text"; "-" is no test."""
    lines = []
    for event in events:
        fields = dict(zip(("Action", "Test", "Output"), event.split(" ", 2), strict=False))
        fields = {name: value for name, value in fields.items() if value != "-"}
        lines.append(json.dumps({"Package": "p"} | common | fields) + "\n")
    return "".join(lines)


def read(data, **options):
    """For each report, its executions or the cause of its refusal."""
    stream = io.BytesIO(data.encode() if isinstance(data, str) else data)
    return [
        found.cause if isinstance(found, Refused) else list(found.executions())
        for found in Reader(**options).read_stream(stream, "report")
    ]


def strips(data, **options):
    (executions,) = read(data, **options)
    assert isinstance(executions, list), executions
    found = {}
    for each in executions:
        found[each.test] = found.get(each.test, "") + LETTERS[each.outcome]
    return found


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    ("body", "more", "expected"),
    [
        ("<system-out>fine</system-out>", "", "."),
        ("<skipped/><failure/><error/>", "", "F"),
        ("<skipped/>", "", "s"),
        ('<skipped type="pytest.xfail"/>', "", "x"),
        ("", 'status="notrun"', "s"),
        ("", 'status="disabled"', "s"),
        ("", 'status="fail"', "F"),
        ("", 'status="run"', "."),
        ("<flakyFailure/><flakyError/>", "", "FF."),
        ("<rerunFailure/><error/><rerunError/>", "", "FFF"),
        ('<failure type="flaky failure"/><flakyFailure/>', "", "F."),
        ("<failure/><failure/>", 'flaky="true"', "FF."),
        ("<system-out/>", 'flaky="true"', "."),
        ("<failure/>", 'flaky="false"', "F"),
        ('<skipped type="todo"/><failure/>', "", "x"),
        ('<skipped type="todo"/>', "", "s"),
    ],
)
def test_one_case(body, more, expected):
    assert strips(suite(case("t", body, more=more))) == {"C::t": expected}


def test_placeholders_for_a_broken_build_fail():
    cases = case("[build failed]"), case("TestMain", classname="")
    jest = case("a.js", classname="Test suite failed to run")
    assert list(strips(suite(*cases, jest, case("TestMain"))).values()) == ["F", "F", "F", "."]


def test_cases_count_at_any_depth_whatever_the_header_says():
    inner = suite(case("a", classname=""), name="inner", more='tests="9" failures="9"')
    report = root(suite(case("b", classname=""), inner, case("c")), more='xmlns="urn:x"')
    assert strips(report) == {"S::b": ".", "inner::a": ".", "C::c": "."}
    assert strips(root()) == {}


def test_a_repeat_is_a_retry_only_where_it_can_be_one():
    failed, passed = case("t", FAILURE), case("t")
    assert strips(suite(failed, case("u"), passed))["C::t"] == "F."
    assert strips(suite(passed, failed, name="C")) == {"C::t": ".F"}
    assert strips(suite(passed, failed)) == {"C::t": ".", "C::t #2": "F"}
    assert strips(suite(failed, passed, name="Mocha Tests")) == {"C::t": "F", "C::t #2": "."}
    assert strips(root(suite(failed), suite(passed, name="T"))) == {"C::t": "F", "C::t [T]": "."}


def test_namesakes_under_different_parents_are_different_tests():
    def nested(classname):
        return [
            suite(suite(case("t", body, classname), name="test", more='disabled="0"'), name=parent)
            for parent, body in (("add", FAILURE), ("remove", ""))
        ]

    assert strips(root(*nested("C"))) == {"C::t": "F", "C::t [remove]": "."}
    top_level = case("t", FAILURE, "test"), case("t", "", "test")
    for step in (1, -1):
        node = strips(root(*nested("test")[::step], *top_level))
        assert node == {"add::test::t": "F", "remove::test::t": ".", "t": "F", "t #2": "."}


def test_browsers_and_jest_files_keep_their_ids_in_any_order():
    browsers = [
        suite(case("t", body, "a.spec.ts"), name="a.spec.ts", more=f'hostname="{project}"')
        for project, body in (("phone", FAILURE), ("desktop", ""))
    ]
    files = [suite(case("t", FAILURE), name="a"), suite(case("t"), name="b")]
    for step in (1, -1):
        playwright = strips(root(*browsers[::step], more='id="" name=""'))
        assert playwright == {"a.spec.ts::t [phone]": "F", "a.spec.ts::t [desktop]": "."}
        jest = strips(root(*files[::step], more='name="jest tests"'))
        assert jest == {"a::C::t": "F", "b::C::t": "."}


def test_pytest_reruns_and_teardown_errors():
    teardown = '<error message="failed on teardown with x"/>'
    cases = [case("a"), case("b"), case("a"), case("b", FAILURE)]
    report = suite(*cases, case("c", FAILURE), case("c", teardown), name="pytest")
    assert strips(report) == {"C::a": "F.", "C::b": "FF", "C::c": "F"}
    assert strips(report, pytest_reruns=False) == {"C::a": ".", "C::b": "F", "C::c": "F"}


def test_dotted_names_become_node_ids(tmp_path):
    (tmp_path / "v1.2").mkdir()
    (tmp_path / "v1.2/test_a.py").touch()
    cases = [
        case("t[a.b]", classname="v1.2.test_a.TestOuter.TestInner"),
        case("v1.2.test_a", "<error/>", classname=""),
        case("t", classname="gone.test_b"),
        case("t", classname="gone.test_c.TestC", more='file="gone\\test_c.py"'),
    ]
    assert list(strips(suite(*cases, name="pytest"), root=tmp_path)) == [
        "v1.2/test_a.py::TestOuter::TestInner::t[a.b]",
        "v1.2/test_a.py",
        "gone.test_b::t",
        "gone/test_c.py::TestC::t",
    ]


def test_go_events():
    report = go("start", "run A", "run A/x", "attr A", "output A/x a_test.go:3: wrong\n")
    report += "not JSON\n" + go("run A", "pass A", "pass", Package="other")
    report += go("fail A/x", "fail A", "run A", "pass A", "run B", "skip B", "run Hangs", "fail")
    report += go("build-fail", Package=None) + go("start", "fail", Package="unbuilt")
    report += go("run BenchmarkA", "pass", Package="timed")
    expected = {"other::A": ".", "p::A/x": "F", "p::A": "F.", "p::B": "s", "p::Hangs": "F"}
    assert strips(report) == strips(report.replace("}\n", "},\r\n")) == expected
    failure = read(report)[0][1].failure
    assert (failure.message, failure.kind) == ("a_test.go:3: wrong", "Failed")


@pytest.mark.parametrize("seed", range(10))
def test_go_packages_may_interleave_in_any_way(seed):
    chance, endings = random.Random(seed), {".": "pass", "F": "fail", "s": "skip"}
    expected, packages = {}, []
    for package in "pqr":
        events = ["start"]
        for test in chance.choices(["A", "A/x", "B"], k=6):
            mark = chance.choice(".Fs")
            expected[f"{package}::{test}"] = expected.get(f"{package}::{test}", "") + mark
            events += [f"run {test}", f"output {test} words", f"{endings[mark]} {test}"]
        packages.append(go(*events, "fail", Package=package).splitlines(keepends=True))
    turns = [lines for lines in packages for _ in lines]
    chance.shuffle(turns)
    assert strips("".join(lines.pop(0) for lines in turns)) == expected


def test_go_replays_add_nothing():
    events = "run A", "pass A", "output - ok  \tp\t(cached)\n", "pass"
    assert strips(go(*events)) == {}
    assert strips(go(*events, Time="2026-01-01T00:00:00Z")) == {"p::A": "."}


def test_other_spellings_of_numbers_and_dates():
    for text in ("1,234.5", "1.234,5", "1 234,5", "1234.5s", "1234500ms", "0:20:34.5", "1.2345E3"):
        assert seconds_of(text) == pytest.approx(1234.5), text
    assert {seconds_of(text) for text in (None, "", "NaN", "-1", "1e999", "soon")} == {0}
    moment = datetime(2026, 3, 14, 15, 9, 26, tzinfo=timezone.utc).timestamp()
    for text in (
        *("2026-03-14T15:09:26", "2026-03-14 17:09:26.000000000+0200", "20260314T150926Z"),
        *("Sat, 14 Mar 2026 15:09:26 GMT", "3/14/2026 3:09:26 PM", "14.03.2026 10:09:26 -05:00"),
        *("Sat Mar 14 15:09:26 UTC 2026", "2026-03-14 16:09:26 GMT+01:00"),
    ):
        assert moment_of(text) == moment, text
    assert moment_of("0001-01-01T00:00:00Z") is moment_of("1970-01-01T00:00:00") is None
    assert moment_of("2026-03-04") == moment_of("4 March 2026") == moment_of("20260304T000000")


@pytest.mark.parametrize(
    "written",
    [
        *("2026-03-14 12:00:00 CET", "2026-03-14 12:00:00 PST", "2026-03-14T25:61:00"),
        *("01/02/2026", "14/03/26", "12:00:00", "March 2026", "1773500966", "1773500966000"),
        *("2026-03-14T12:00:00+99:00", "9" * 40, "1e999", "soon"),
    ],
)
def test_a_date_that_would_have_to_be_guessed_is_not(written):
    stream = io.BytesIO(suite(case("t"), more=f'timestamp="{written}"').encode())
    (report,) = Reader().read_stream(stream, "report")
    assert (report.started_at, report.unread_date) == (None, written)


def test_a_byte_of_another_encoding_is_remarked_on_only_in_a_name():
    for body, name, remarks in (("<system-out>é</system-out>", "t", 0), ("", "é", 1)):
        stream = io.BytesIO(suite(case(name, body)).encode("cp1252"))
        for report in Reader().read_stream(stream, "report"):
            assert (len(list(report.executions())), report.remarks["garbled"]) == (1, remarks)


def random_report(chance):
    cases, expected = [], []
    for n in range(chance.randrange(1, 30)):
        name = f"{n}" + "".join(chance.choices("aé<&\"' #;?ü", k=5))
        body, outcome = chance.choice([("", "."), ("<skipped/>", "s"), ("<error>RED</error>", "F")])
        cases.append(f'<testcase classname="C" name={quoteattr(name)}>{body}\n</testcase>\n')
        expected.append((f"C::{name}", outcome))
    return root(suite(*cases[::2]), suite(suite(*cases[1::2]))), dict(expected)


@pytest.mark.parametrize("seed", range(15))
def test_any_encoding_and_chunking_gives_the_clean_result(seed, monkeypatch):
    chance = random.Random(seed)
    report, expected = random_report(chance)
    assert strips(report) == expected
    clean = read(report)
    monkeypatch.setattr(sources, "CHUNK_BYTES", 100)
    monkeypatch.setattr(
        "pytest_flakedetect.team.importers.decoding.CHUNK_BYTES", chance.randint(1, 40)
    )
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        escape = chance.choice(["\x1b", "&#27;", "&#x1B;", "#x1B"])
        text = report.replace("RED", f"{escape}[31mR\0E&#8;D{escape}[0m").replace("\n", "\r\n")
        declared = chance.choice(["UTF-8", "UTF-16", "nonsense"])
        declared = "ISO-8859-1" if encoding == "cp1252" else declared
        banner = chance.choice(["", "Picked up <options> & more\n", "<!-- <testsuite> -->"])
        text = f'{banner}<?xml version="1.0" encoding="{declared}"?><!DOCTYPE a>{text}\nDone.'
        assert read(text.encode(encoding)) == clean, encoding


@pytest.mark.parametrize("seed", range(5))
def test_a_cut_file_is_refused_and_damage_never_crashes(seed):
    chance = random.Random(seed)
    xml = random_report(chance)[0].encode()
    events = go("start", "run A", "pass A", "run B", "fail B", "fail").strip().encode()
    for data in (xml, events, zipped({"a.xml": xml})):
        for _ in range(40):
            (cause,) = read(data[: chance.randrange(40, len(data))])
            assert cause.startswith("truncated")
            damaged = bytearray(data)
            damaged[chance.randrange(len(data))] = chance.randrange(256)
            assert read(damaged)


def test_reports_joined_in_one_stream_all_count():
    joined = "".join(f'<?xml version="1.0"?>\n{suite(case(name))}\n' for name in "ab")
    assert strips(joined) == {"C::a": ".", "C::b": "."}


def commit(sha):
    return f'<properties><property name="commit_sha" value="{sha}"/></properties>'


REFUSALS = {
    "the file is empty": "",
    "its root is <coverage>": '<?xml version="1.0"?><coverage/>',
    "not a test report": b"\x89PNG\r\n\x1a\n\0\0",
    "malformed XML at line 3": "banner\n<testsuite>\n<testcase></testsuite>",
    "entities": '<!DOCTYPE a [<!ENTITY b "<testsuite/>">]><testsuite>&b;</testsuite>',
    "declares XML entities": suite() + '<!DOCTYPE a [<!ENTITY b "c">]>' + suite(),
    "nested deeper": "<testsuite>" * 100_000,
    "deeper than the limit of 100": suite(case("t", "<a>" * 200 + "</a>" * 200)),
    "100,000 elements": suite(case("t", "<a/>" * 100_001)),
    "inside <group>": suite(f"<group>{case('t')}</group>"),
    "two commits": root(suite(commit("a")), suite(commit("b"))),
    "zip bomb": zipped({"a.xml": bytes(17 * limits.MEGABYTE)}),
    "archives are nested": zipped({"a.zip": zipped({"b.zip": zipped({"c.xml": suite()})})}),
    "not packed with deflate": zipped({"a.xml": suite()}, zipfile.ZIP_BZIP2),
    "holds no report": zipped({"a.png": ""}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause):
    (refusal,) = read(REFUSALS[cause])
    assert cause in refusal


@pytest.mark.parametrize("limit", ["REPORT_BYTES", "PIECE_BYTES", "ARCHIVE_BYTES"])
def test_size_limits(limit, monkeypatch):
    archive = zipped({"a.xml": suite(case("t", f"<system-out>{'x' * 500_000}</system-out>"))})
    assert strips(archive) == {"C::t": "."}
    monkeypatch.setattr(limits, limit, 200_000)
    assert "the limit of" in read(archive)[0]


def test_repeats_are_recognised_across_the_batches_of_a_large_report(monkeypatch):
    monkeypatch.setattr("pytest_flakedetect.team.importers.namesakes.REMEMBERED_NAMES", 2_000)
    filler = [case(f"n{n}") for n in range(3_000)]
    mocha = strips(suite(case("t", FAILURE), *filler, case("t"), name="Mocha Tests"))
    assert (mocha["C::t"], mocha["C::t #2"]) == ("F", ".")
    twice = [case(f"n{n // 2}") for n in range(1, 24_000)]
    assert list(strips(suite(*twice, name="pytest")).values()) == ["."] + ["F."] * 11_999
