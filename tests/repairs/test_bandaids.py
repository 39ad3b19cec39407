"""What the band-aid scan reads, and where it points."""

import pytest
from bandaid_edits import (
    BASE,
    POLLUTER,
    SHOP,
    TESTS,
    VICTIM,
    above,
    body,
    edit,
    found,
    ini,
    scanned,
    with_body,
)

from pytest_flakedetect.repairs.bandaids import Doubt


@pytest.mark.parametrize(
    ("case", "path", "text"),
    [
        (above("@pytest.mark.skip", "test_eur"), TESTS, "@pytest.mark.skip"),
        (body("x = 1\ntime.sleep(1)\nCHECK"), TESTS, "time.sleep(1)"),
        (body("x = 1\nassert shop.price(3)"), TESTS, "assert shop.price(3)"),
        (edit("TIMEOUT = 1", "TIMEOUT = 30", SHOP), SHOP, "TIMEOUT = 30"),
        (ini("addopts = -q\n  --reruns 3"), "pytest.ini", "--reruns 3"),
    ],
)
def test_the_edited_line_is_named_once(case, path, text):
    (aid,) = found(*case)
    assert (aid.file, case[1][path].splitlines()[aid.line - 1].strip()) == (path, text)


def test_a_swap_alone_is_refused_without_a_known_polluter():
    swap = edit(f"{POLLUTER}\n{VICTIM}", f"{VICTIM}\n{POLLUTER}")
    assert [aid.kind for aid in found(*swap, culprits=())] == ["pinned-order"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("head", "encoding"), [("# coding: latin-1", "latin-1"), ("", "utf-8-sig")]
)
def test_a_file_is_read_as_python_reads_it(head, encoding, newline):
    text = f"{head}\n" + with_body("x = 'é'\ntime.sleep(1)\nCHECK")[TESTS]
    (aid,) = scanned({}, {TESTS: text.replace("\n", newline).encode(encoding)})
    assert (aid.kind, text.splitlines()[aid.line - 1].strip()) == ("sleep", "time.sleep(1)")


@pytest.mark.parametrize(
    ("path", "data"),
    [
        (TESTS, with_body("x = = 1\nCHECK")[TESTS]),
        (TESTS, BASE[TESTS].encode("utf-16")),
        (TESTS, BASE[TESTS].encode() + b"x = '\xe9'"),
        (TESTS, "# coding: nonsense\n" + BASE[TESTS]),
        (TESTS, "x = " + "(" * 500),
        ("pytest.ini", "timeout = 99"),
        ("pyproject.toml", "[tool.pytest"),
    ],
    ids=["syntax", "utf-16", "stray byte", "codec", "deep", "ini", "toml"],
)
def test_a_file_that_cannot_be_read_gives_only_a_warning(path, data):
    (aid,) = scanned({}, {path: data})
    assert (type(aid), aid.kind, aid.file) == (Doubt, "unreadable", path)


def test_a_very_deep_expression_is_no_obstacle():
    deep = " + ".join(["n"] * 900)
    assert [aid.kind for aid in found(*body(f"time.sleep({deep})\nCHECK"))] == ["sleep"]
