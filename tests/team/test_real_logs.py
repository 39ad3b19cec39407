"""Logs and reports that real pytest writes in its less usual ways, for `why --from` and imports."""

import re

import pytest
from support import Project

from pytest_flakedetect.team import logs, red_job

pytestmark = pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="needs pytest 9")

SUITE = """
    import faulthandler, os, unittest, pytest
    def test_first(): print("status: ERROR")
    def test_fine_parts(subtests):
        with subtests.test("a [b] - c", i=1): pass
    @pytest.fixture
    def leaky():
        yield
        raise OSError("teardown")
    def test_teardown(leaky): pass
    class TestParts(unittest.TestCase):
        def test_unittest(self):
            for i in range(3):
                with self.subTest(i=i): self.assertNotEqual(i, 1)
    def test_parts(subtests):
        for i in range(3):
            with subtests.test("a [b] - c", i=i):
                if i == 2: pytest.skip("not now")
                assert i != 1
    def test_crashes():
        if os.environ.get("CRASH") == "signal": faulthandler._sigsegv()
        if os.environ.get("CRASH") == "exit": os._exit(3)
    def test_last(): raise KeyError("last")
"""
NAMES = "first fine_parts teardown unittest parts crashes last".split()  # noqa: SIM905
TESTS = [f"tests/test_a.py::{'TestParts::' * (name == 'unittest')}test_{name}" for name in NAMES]
FAILED = [TESTS[n] for n in (2, 3, 4, 6)]
TIMES = "-oconsole_output_style=times"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("real") / "project")
    project.plugins = []
    project.write("tests/test_a.py", SUITE)
    return project


def clues(job, text):
    path = job.outside / "saved"
    path.write_bytes(text.encode())
    found = red_job.clues_in(red_job.read(str(path)), str(job.root), TESTS, lambda seed: TESTS)
    return {clue.test: clue for clue in found}


def orders(job, text):
    return {
        test: [each.test for each in clue.trace.executions]
        for test, clue in clues(job, text).items()
        if clue.ordered
    }


def imported(job, text):
    with job.write("../log", text).open("rb") as file:
        return logs.failures_in(logs.lines_of(file))


def up_to(*tests):
    return {test: TESTS[: TESTS.index(test) + 1] for test in tests}


def stamped(text):
    """As Buildkite saves slow output: a stamp at each line, and after each pause within one."""
    seconds = iter(range(1798155000, 1798255000))
    pauses = r"(?m)^|(?<=[ .Fu])(?=[.FEu]|PASSED|SUB| +\[)"
    return re.sub(pauses, lambda _: f"\x1b_bk;t={next(seconds)}123\x07", text)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-q",
        "-qrA",
        "-vs",
        TIMES,
        f"-q {TIMES}",
        f"-v {TIMES}",
        f"-v -rN -pxdist -n1 {TIMES}",
    ],
)
def test_subtests_teardowns_and_times_leave_the_order_whole(job, flags):
    log = job.pytest(*flags.split()).stdout
    for text in (log, stamped(log)):
        assert orders(job, text) == up_to(*FAILED)
        assert set(imported(job, text)) == set(FAILED)
        assert "assert 1 != 1" in clues(job, text)[TESTS[4]].trace.executions[-1].failure.message


def test_a_stamp_inside_a_line_dates_the_mark_after_it(job):
    line = "\x1b_bk;t=1798155000000\x07tests/test_a.py ...E..\x1b_bk;t=1798158600000\x07.F"
    found = clues(job, f"{line}\nERROR {TESTS[2]}\nFAILED {TESTS[6]}\n")
    assert found[TESTS[2]].clock_values[0] == "2026-12-24T23:30:00"
    assert found[TESTS[6]].clock_values[0] == "2026-12-25T00:30:00"


@pytest.mark.parametrize(("how", "flag"), [("signal", "-v"), ("exit", "-v"), ("signal", "-rN")])
def test_a_crash_fails_the_test_that_was_running(job, how, flag):
    log = job.shell(f"pytest {flag} 2>&1", env={"CRASH": how}).stdout
    later = f"\nBUILD FAILED\n=== test session starts ===\n{TESTS[0]} PASSED\n1 passed in 1s\n"
    for text in (log, log + later):
        assert orders(job, text)[TESTS[5]] == TESTS[:6]
        assert not {TESTS[0], TESTS[6]} & set(clues(job, text))
    if flag == "-v":
        assert ("Segmentation fault" in imported(job, log)[TESTS[5]][0]) == (how == "signal")


def test_ids_that_another_step_lists_are_no_crash(job):
    listing = job.pytest("--collect-only", "-q").stdout
    assert imported(job, listing) == imported(job, "\n".join(TESTS)) == {}


def test_a_prefix_in_a_report_hides_no_test(job):
    job.pytest("--junitxml=ci.xml", "--junit-prefix=py3.12")
    assert orders(job, job.read("ci.xml")) == dict.fromkeys(FAILED, TESTS)
