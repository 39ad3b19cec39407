"""What the editor writes into a formatted file leaves it formatted."""

import itertools
import shutil
import subprocess

import pytest
from support import BIN

from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.checkout.source.scopes import definitions
from pytest_flakedetect.quarantine import editor, layout
from pytest_flakedetect.quarantine.scan import Scan

OPENINGS = ["", "# Licence\n\n\n", '"""Doc."""\n\n\n', "import os\n\n\n", "x = 1\n\n\n"]
OPENINGS += ['"""Doc."""\n\nx = 1\n\n\n', "# About it\n", "import pytest\n\nx = pytest\n\n\n"]
OPENINGS += ["import pytest\n\npytestmark = [pytest.mark.skip]\n\n\n"]
OPENINGS += ["import pytest\n\npytestmark = pytest.mark.skip\n\n\n"]
TESTS = {
    "test_it": "def test_it():\n    pass\n",
    "TestIt.test_it": "class TestIt:\n    @staticmethod\n    def test_it():\n        pass\n",
}
TERMS = [
    {},
    {"raises": ("OSError", "GatewayError"), "reason": 'says "no"', "owner": "@shop/payments"},
    {"raises": tuple(f"AVeryLongNameOfAnError{n}" for n in range(4)), "reason": "it's"},
    {"reason": "日本語" * 7},
]
SETTINGS = ["", "line-length = 60\n", "line-length = 120\n[format]\nquote-style = 'single'\n"]


def versions(text, holder, terms, style):
    """After it is marked, renewed with a longer reason, and released."""
    source, terms = Source(text, "test_a.py"), {"until": "2027-01-08"} | terms
    if holder:
        marked = editor.decorate(source, definitions(source, holder)[0], terms, style)
    else:
        marked = editor.mark_module(source, terms, style)
    yield (marked := layout.fitted(source, marked, style))
    renewed = editor.renew(marked, Scan(marked).sites[0], {"issue": "PAY-1234 " * 3}, style)
    yield (renewed := layout.fitted(marked, renewed, style))
    yield editor.release(renewed, Scan(renewed).sites)


@pytest.mark.parametrize("settings", SETTINGS)
def test_ruff_format_has_nothing_to_change(tmp_path, settings):
    if not (ruff := shutil.which("ruff", path=BIN)):
        pytest.skip("ruff is not installed")
    (tmp_path / "ruff.toml").write_text(settings)
    style = layout.style_of(tmp_path / "test_a.py")
    cases = itertools.product(OPENINGS, TESTS.items(), TERMS, [True, False])
    for number, (opening, (holder, test), terms, on_test) in enumerate(cases):
        for step, each in enumerate(versions(opening + test, on_test and holder, terms, style)):
            (tmp_path / f"test_{number}_{step}.py").write_bytes(each.encode())
        assert not on_test or each.text == opening + test
    command = [ruff, "format", "--diff", "--no-cache"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("", 0)
