"""The source editor changes its own lines and no other byte."""

import codecs
import random

import pytest

from pytest_flakedetect.checkout.source.file import Source, read_source, write_source
from pytest_flakedetect.checkout.source.scopes import definitions
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine import editor
from pytest_flakedetect.quarantine.scan import Scan

UNTIL = {"until": "2027-01-08"}
MARKER = 'pytest.mark.quarantine(until="2027-01-08")'

OPENINGS = ["", "# é\n\n", '"""Doc é."""\n', "from __future__ import annotations  # x\n", "\f\n"]
IMPORTS = [
    "",
    "import pytest\n",
    "import pytest as pt; import os\n",
    "from pytest import (\n mark)\n",
]
MARKS = ["", "import pytest\npytestmark = pytest.mark.skip\n", "pytestmark = []  # none\n"]
MARKS += ["import pytest\npytestmark = [\n\tpytest.mark.skip,  # é\n]\n"]
DECORATORS = [
    "",
    "@(\n\tlambda f: f  # é\n)\n",
    "# about it\n@ (lambda f: f)\n\n",
    "@staticmethod\n",
]
HEADS = ["def test_it(\n\ta='é',\n):\n", "async def test_it():\n"]
CHARACTERS = "a \"'\\\n\r\t\x00\x1b#é€😀\u2028\udc80{}"


def random_file(rng):
    """A file's bytes, and the qualified name of the test in it."""
    encoding = rng.choice(["utf-8", "utf-8-sig", "latin-1"])
    text = "#!/bin/sh\n# coding: latin-1\n" if encoding == "latin-1" else ""
    text += rng.choice(OPENINGS) + rng.choice(IMPORTS) + rng.choice(MARKS)
    body = rng.choice(DECORATORS) + rng.choice(HEADS) + "\treturn 'é'\n"
    if in_class := rng.random() < 0.5:
        body = "class TestIt:\n" + "".join(f"\t{line}\n" for line in body.splitlines())
    text = (text + body).replace("\t", rng.choice(["\t", "  ", "    "]))
    text = text.removesuffix(rng.choice(["", "\n"])).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    return text.encode(encoding), "TestIt.test_it" if in_class else "test_it"


def statements(data):
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    return [line for line in lines if line not in (b"", b"import pytest")]


def test_add_renew_and_remove_give_back_the_original_bytes():
    for seed in range(400):
        rng = random.Random(seed)
        original, holder = random_file(rng)
        source = Source.decode(original, "test_a.py")
        reasons = ["".join(rng.choices(CHARACTERS, k=6)) for _ in range(2)]
        if on_module := rng.random() < 0.3:
            added = editor.mark_module(source, UNTIL | {"reason": reasons[0]})
        else:
            (definition,) = definitions(source, holder)
            added = editor.decorate(source, definition, UNTIL | {"reason": reasons[0]})
        (site,) = Scan(Source.decode(added.encode(), "test_a.py")).sites
        assert (site.holder, site.marker.reason) == ("" if on_module else holder, reasons[0]), seed
        renewed = editor.renew(added, site, {"reason": reasons[1], "owner": "é"})
        (site,) = Scan(renewed).sites
        assert (site.marker.reason, site.marker.owner) == (reasons[1], "é"), seed
        exec(compile(renewed.encode(), "test_a.py", "exec"), {})
        restored = editor.delete(renewed, site).encode()
        if on_module or added.text.count("import") > source.text.count("import"):
            # A new statement brings the blank lines that formatters want.
            assert statements(restored) == statements(original), seed
        else:
            assert restored == original, seed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "import pytest\n\n\n"),
        ("# Licence\n\n# About the test\n", "# Licence\n\nimport pytest\n\n\n# About the test\n"),
        ("#!/bin/sh\n# coding: utf-8\n", "#!/bin/sh\n# coding: utf-8\nimport pytest\n\n\n"),
        ("'Doc'\nimport os\n\nx = 1\n", "'Doc'\nimport os\nimport pytest\n\nx = 1\n"),
        ("if 0:\n  import pytest\n", "import pytest\n\nif 0:\n  import pytest\n"),
    ],
)
def test_import_goes_below_what_must_stay_first(before, after):
    source = Source(f"{before}def test_it(): pass", "test_a.py")
    edited = editor.decorate(source, definitions(source, "test_it")[0], UNTIL)
    assert edited.text == f"{after}@{MARKER}\ndef test_it(): pass"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("@Q  # see the wiki\ndef f(): pass", "# see the wiki\ndef f(): pass"),
        ("x = 1\npytestmark = Q", "x = 1"),
        ("pytestmark = [a, Q]", "pytestmark = [a]"),
        ("pytestmark = [Q]\npytestmark += [a]", "pytestmark = []\npytestmark += [a]"),
        (
            "@p(pytest.param(1, marks=[Q], id=0))\ndef f(): 0",
            "@p(pytest.param(1, id=0))\ndef f(): 0",
        ),
        ("@p(pytest.param(marks=(a, Q)))\ndef f(): 0", "@p(pytest.param(marks=(a,)))\ndef f(): 0"),
    ],
)
def test_delete_takes_the_marker_out_of_what_holds_it(before, after):
    source = Source(before.replace("Q", MARKER), "test_a.py")
    assert editor.delete(source, Scan(source).sites[0]).text == after


@pytest.mark.parametrize(
    "text", ["pytestmark = Q if a else b", "x = 1; pytestmark = Q", "class A:\n  pytestmark = Q"]
)
def test_delete_refuses_to_break_other_code(text):
    source = Source(text.replace("Q", MARKER), "test_a.py")
    with pytest.raises(InputError, match="Remove it by hand"):
        editor.delete(source, Scan(source).sites[0])


def test_a_quick_edit_of_the_same_size_outdates_the_bytecode(tmp_path):
    path = tmp_path / "test_a.py"
    path.write_text("x = 1\n")
    second = int(path.stat().st_mtime)
    write_source(path, Source("x = 2\n", "test_a.py"))
    assert int(path.stat().st_mtime) != second


def test_writing_keeps_a_link_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "real.py").write_text("x = 1\n")
    link = tmp_path / "link.py"
    link.symlink_to("real.py")
    write_source(link, read_source(link, "link.py").replace(4, 5, "2"))
    assert link.is_symlink()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "real.py": "x = 2\n",
        "link.py": "x = 2\n",
    }
