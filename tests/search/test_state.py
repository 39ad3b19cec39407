"""Leaked state is named only once undoing it has cured the victim, and with its line."""

import pytest

from pytest_flakedetect.reports.json_report import _state_holder

PRELUDE = """\
import importlib, os, contextvars as cv
from contextvars import copy_context as context
from unittest import mock
import pytest
import app, limits
from limits import Overload
@pytest.fixture(scope="session")
def order(): return {"count": 2}

"""
APP = """
    import contextvars, itertools, types
    lazy = types.ModuleType("app.lazy")
    noise, numbers = [], itertools.count()
    pending = contextvars.ContextVar("pending", default=0)
    def counting():
        calls = 0
        def count():
            nonlocal calls
            calls += 1
            return calls
        return count
    count = counting()
"""
# State: what the polluter takes, its leaking line, and what the victim checks.
CASES = {
    "order['count']": ("order", "order['count'] = 0", "order['count']"),
    "app.pending": ("", "app.pending.set(1)", "not app.pending.get()"),
    "ContextVar('made')": ("", "cv.ContextVar('made').set('x')", "'x' not in context().values()"),
    "app.lazy.loaded": ("", "app.lazy.loaded = 1", "not hasattr(app.lazy, 'loaded')"),
    "app.count.<closure>.calls": ("", "app.count()", "app.count() == 1"),
    "limits.Overload": ("", "importlib.reload(limits)", "Overload is limits.Overload"),
    "os.getlogin": ("", "mock.patch('os.getlogin').start()", "'Mock' not in repr(os.getlogin)"),
    # No Python object shows how far the iterator has got.
    None: ("", "next(app.numbers)", "not next(app.numbers)"),
}


@pytest.mark.long
def test_only_the_state_that_matters_is_named_and_with_its_line(project):
    project.write("app.py", APP)
    project.write("limits.py", "class Overload(Exception): pass\nMOST = []\n")
    lines = PRELUDE.splitlines()
    for number, (fixture, _, check) in enumerate(CASES.values()):
        lines.append(f"def test_victim_{number}({fixture}): assert {check}")
    expected = []
    for number, (state, (fixture, leak, _)) in enumerate(CASES.items()):
        lines += [f"def test_polluter_{number}({fixture}):", "    import fractions", f"    {leak}"]
        expected.append(([state], f"test_a.py:{len(lines)}") if state else ([], None))
        lines.append("    app.noise.append(1)")
    project.write("test_a.py", "\n".join(lines))
    result = project.detect(2, "--flake-vary=order", "--flake-ci=github", diagnose=True)
    entries = [result.entry(f"test_victim_{number}") for number in range(len(CASES))]
    assert [(entry["changes"], entry["where"]) for entry in entries] == expected
    assert "os.getlogin was started, and never stopped" in result.out
    assert f"file=test_a.py,line={expected[0][1].partition(':')[2]}," in result.out


def test_the_report_keeps_a_key_where_its_holder_is_deep_in_a_librarys_insides():
    option = "pandas._config.config._global_config['display']['max_rows']"
    names = (option, "shop._settings['currency']")
    assert [_state_holder(name) for name in names] == [option, "shop._settings"]


def test_an_unclosed_file_is_charged_to_the_test_that_opened_it(project):
    project.write(
        "test_a.py",
        """
        import gc
        gc.disable()
        def test_bystander(): gc.collect()
        def test_tidy(tmp_path): open(tmp_path / "a", "w").close()
        def test_opener(tmp_path):
            cycle = [open(tmp_path / "a", "w")]
            cycle.append(cycle)
        """,
    )
    result = project.detect(2, "-W", "error", "--flake-vary=order", diagnose=True)
    assert set(result.verdicts.values()) == {"passed"}
    (leak,) = result.report["shared_failures"]
    assert (leak["culprits"], leak["where"]) == (["test_a.py::test_opener"], "test_a.py:6")
    assert (result.code, "quarantine" in result.out) == (1, False)
