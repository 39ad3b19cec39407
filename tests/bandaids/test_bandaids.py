"""What the band-aid scan reads, and where it points."""

import pytest
from bandaid_edits import (
    POLLUTER,
    SHOP,
    TESTS,
    VICTIM,
    above,
    body,
    edit,
    found,
    ini,
    with_body,
)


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


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-8-sig"])
def test_any_encoding_and_a_syntax_error_are_still_scanned(encoding):
    text = "# coding: latin-1\n" + with_body("x = = 'é'\ntime.sleep(1)\nCHECK")[TESTS]
    assert [aid.kind for aid in found({}, {TESTS: text.encode(encoding)})] == ["sleep"]


def test_a_very_deep_expression_is_no_obstacle():
    deep = " + ".join(["n"] * 900)
    assert [aid.kind for aid in found(*body(f"time.sleep({deep})\nCHECK"))] == ["sleep"]
