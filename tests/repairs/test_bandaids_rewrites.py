"""Patterns that match more are refused, and an honest change may take several statements."""

import pytest
from bandaid_edits import body, found, kinds, rewrite, scanned

CHECKS = [
    "assert re.search({}, f())",
    "assert re.search({}, f()) is not None",
    "assert re.compile({}).search(f())",
    "self.assertRegex(f(), {})",
    "with pytest.raises(KeyError, match={}): f()",
    "with pytest.raises(KeyError) as excinfo: f()\nexcinfo.match({})",
]
WIDER = [
    (r"r'copied \d+ files'", "'copied .* files'"),
    ("'timed out'", "'timed out|refused'"),
    ("'timed out'", "'(timed out)?'"),
    ("'^done$'", "'done'"),
    (r"r'id \d{4}$'", r"r'id \d+$'"),
    ("'took [0-4] s'", "'took [0-9] s'"),
    ("'Closed'", "'(?i)Closed'"),
    ("f'{name} has 3'", r"rf'{name} has \d'"),
    ("re.escape('a (1)')", r"r'a \(.\)'"),
]


@pytest.mark.parametrize("check", CHECKS)
def test_every_spelling_of_a_match_is_read(check):
    assert kinds(rewrite(check.format("'a'"), check.format("'a|b'"))) == {"weaker-assertion"}


@pytest.mark.parametrize(("narrow", "wide"), WIDER)
def test_a_wider_pattern_is_refused_and_a_narrower_one_is_not(narrow, wide):
    narrow, wide = CHECKS[0].format(narrow), CHECKS[0].format(wide)
    assert kinds(rewrite(narrow, wide)) == {"weaker-assertion"}
    assert found(*rewrite(wide, narrow)) == []


@pytest.mark.parametrize(
    "case",
    [
        rewrite("assert re.fullmatch('ab', f())", "assert re.match('ab', f())"),
        rewrite("assert re.match('ab', f())", "assert re.search('ab', f())"),
        rewrite("assert re.match('ab', f())", "assert re.match('ab', f(), re.I)"),
        rewrite("out.fnmatch_lines(['? files'])", "out.fnmatch_lines(['* files'])"),
        rewrite("out.fnmatch_lines(['3 files'])", "out.fnmatch_lines(['3 files*'])"),
        rewrite("assert fnmatch(f(), 'a-1.*')", "assert fnmatch(f(), 'a-*')"),
        tuple(
            body("assert LINE.match(f())", top=f"LINE = re.compile({pattern!r})")[1]
            for pattern in ("a 3", "a .")
        ),
        rewrite("assert due() == today()", "assert due() >= today()"),
        rewrite("assert due() == day()", "assert day() - 1 <= due() <= day() + 1"),
    ],
)
def test_other_ways_to_match_more_are_refused(case):
    assert kinds(case) == {"weaker-assertion"}


@pytest.mark.parametrize(
    "case",
    [
        rewrite(
            "assert due() == date.today()", "a = date.today()\nassert a <= due() <= date.today()"
        ),
        rewrite(
            "assert due() == date.today() + WEEK",
            "a = date.today()\nd = due()\nb = date.today()\n"
            "assert d >= a + WEEK\nassert d <= b + WEEK",
        ),
        rewrite(
            "today = date.today()\nassert due() == today",
            "today = date.today()\nassert today <= due() <= date.today()",
        ),
        rewrite(
            "a = stamp(1)\nb = stamp(2)\nassert a == b",
            "a = stamp(1)\nb = stamp(2)\nassert b in (a, stamp(1))",
        ),
        rewrite(
            "with pytest.raises(KeyError, match='a'): f()",
            "with pytest.raises(KeyError) as excinfo: f()\nexcinfo.match('a')",
        ),
        rewrite(
            "time.sleep(0.05)\nassert sent == [1]",
            "end = time.monotonic() + 10\nwhile sent != [1] and time.monotonic() < end:\n"
            "    time.sleep(0.01)\nassert sent == [1]",
        ),
    ],
)
def test_the_same_check_in_several_statements_gets_no_word(case):
    assert scanned(*case) == []


@pytest.mark.parametrize(
    "case",
    [
        rewrite(
            "with pytest.raises(KeyError, match='a'): f()",
            "with pytest.raises(KeyError) as e: f()\nassert 'a' in str(e.value)",
        ),
        rewrite(
            "assert f() == {'a': 1, 'b': 2}",
            "d = f()\nassert d['a'] == 1\nassert d['b'] == 2\nassert len(d) == 2",
        ),
        rewrite(
            "assert f() == ['a', 'b']",
            "x = f()\nassert len(x) == 2\nassert 'a' in x\nassert 'b' in x",
        ),
        rewrite("assert f() == ['a', 'b']", "x, y = sorted(f())\nassert x == 'a'\nassert y == 'b'"),
        rewrite(
            "assert f() == 'a,b'",
            "parts = f().split(',')\nparts.sort()\nassert parts == ['a', 'b']",
        ),
        rewrite(
            "add()\nassert count() == 1",
            "was = count()\nadd()\nnow = count()\nassert now - was == 1",
        ),
        rewrite(
            "add()\nassert len(R) == 1",
            "was = set(R)\nadd()\nnew = set(R) - was\nassert len(new) == 1",
        ),
        rewrite(
            "assert len(R) == 1\nassert R[0].text == 'a'", "(only,) = R\nassert only.text == 'a'"
        ),
        rewrite(
            "assert f() == wanted",
            "missing = set(wanted) - set(f())\nextra = set(f()) - set(wanted)\n"
            "assert not missing\nassert not extra",
        ),
        rewrite(
            "m.assert_called_once_with(1)",
            "assert m.call_count == 1\nargs, _ = m.call_args\nassert args == (1,)",
        ),
        rewrite(
            "assert f()[0].name == 'a'",
            "named = {x.id: x for x in f()}\nassert named[1].name == 'a'",
        ),
        rewrite(
            "assert f() == 'a=1&b=2'",
            "pairs = f().split('&')\nassert len(pairs) == 2\n"
            "assert 'a=1' in pairs\nassert 'b=2' in pairs",
        ),
    ],
)
def test_a_check_that_is_taken_apart_is_not_refused(case):
    assert found(*case) == []


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        (body("d = deferLater(reactor, 2, lambda: None)\nCHECK"), "sleep"),
        (
            rewrite("with loop_timeout(3): f()\nCHECK", "with loop_timeout(5): f()\nCHECK"),
            "timeout",
        ),
    ],
)
def test_pauses_and_limits_of_other_libraries(case, kind):
    assert kinds(case) == {kind}
