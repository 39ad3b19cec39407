"""Rounds run side by side by default, where that is safe, and that never makes a finding."""

import itertools

import pytest
from fake_engine import FakeEngine, detect

from pytest_flakedetect.engine import system

TEST = "a.py::test_a"


def run(body, seconds=1.0):
    engine = FakeEngine({TEST: body, "a.py::test_sound": lambda process: True})
    engine.may_open_lanes, engine.test_seconds = True, seconds
    report, _ = detect(engine, rounds=8)
    return engine, report, report.findings[0]


def test_a_failure_that_only_our_lanes_bring_is_no_finding():
    engine, report, finding = run(lambda process: not process.beside)
    assert (engine.has_lanes, finding.verdict.value, finding.failures) == (True, "passed", 0)
    assert "~" in finding.strip
    assert [TEST in each and "-n 0" in each for each in report.warnings] == [True]


def test_a_rare_failure_that_happened_to_come_in_a_lane_still_counts():
    runs = itertools.count()

    def fails_in_a_lane_and_once_much_later(process):
        return next(runs) != 20 and not process.beside

    _, report, finding = run(fails_in_a_lane_and_once_much_later)
    assert (finding.verdict.value, report.warnings) == ("flaky", [])


def test_a_quick_suite_keeps_to_one_lane():
    engine, _, _ = run(lambda process: True, seconds=0.001)
    assert not engine.has_lanes


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/job", {"job/cpu.max": "100000 100000"}),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}),
    ],
)
def test_a_containers_share_of_the_cores_is_respected(tmp_path, group, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.usable_cores(str(tmp_path)) == 1


@pytest.mark.long
@pytest.mark.parametrize(("options", "interpreters"), [((), {2, 3, 4}), (("-n", "0"), {1})])
def test_waiting_tests_get_lanes_unless_told_otherwise(project, options, interpreters):
    """Each lane forks from an interpreter of its own."""
    source = "import os, time\ndef test_a(): time.sleep(3); assert 0, f'{os.getppid():_}'"
    project.write("test_a.py", source)
    result = project.detect(5, "--flake-vary=none", "--flake-provoke=none", *options, probes=True)
    assert result.verdicts == {"test_a": "broken"}
    assert len(result.entry("test_a")["errors"]) in interpreters
