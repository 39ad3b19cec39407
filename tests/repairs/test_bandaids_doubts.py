"""What is surely weaker is refused, what is doubtful is a warning, and the rest passes unsaid."""

import pytest
from bandaid_edits import (
    BASE,
    CHECK,
    TESTS,
    VICTIM,
    above,
    body,
    by_kind,
    edit,
    kinds,
    rewrite,
    scanned,
    two,
    with_cases,
)

from pytest_flakedetect.repairs.bandaids import Doubt

IN_CLASS = "import shop\nclass Test{}:\n    def test_usd(self):\n        {}\n        " + CHECK
LOOP = "while True:\n    reply = send()\n    if {}:\n        continue\n    break\nCHECK"
LIMITS = "LIMIT = {}\ndef check(n):\n    assert n < LIMIT\n"
USES_LIMITS = {TESTS: "from limits import check\ndef test_usd():\n    check(f())\n"}

DOUBTS = {
    "weaker-assertion": [
        rewrite("assert f() == 1", "assert f() == 2"),
        rewrite("assert len(log) == 1", "assert len([r for r in log if r.name == 'shop']) == 1"),
        rewrite("assert out() == 'bye'\nassert code() == 0", "assert code() == 2"),
        rewrite("assert f() == approx(t, abs=0.01)", "assert t <= f() <= time.time()"),
        rewrite("assert f() == wanted", "assert all(each in f() for each in wanted)"),
        rewrite("assert q == [1] * 5", "for _ in range(5):\n    assert q.get() == 1"),
        (
            with_cases("[1, 2]", "[1]")[0],
            {TESTS: with_cases("[1, 2]", "[1]")[1][TESTS] + "def test_two():\n    assert f(2)\n"},
        ),
        rewrite("assert first() < second()", "assert first() <= second()"),
    ],
    "skip": [
        above("@pytest.mark.slow"),
        above("@pytest.mark.broken"),
        above("from marks import requires_gpu\n@requires_gpu"),
        rewrite("assert f(a)", "for a in all_of():\n    if a.is_ours:\n        assert f(a)"),
        rewrite(
            "assert_eq(a, b)",
            "if old:\n    assert_eq(a.sort(), b.sort())\nelse:\n    assert_eq(a, b)",
        ),
    ],
    "sleep": [
        body("pilot.pause(0.4)\nCHECK"),
        body("def work():\n    time.sleep(1)\nrun(work)\nCHECK"),
        body("async def act(pilot):\n    await pilot.pause()\nrun(act)\nCHECK"),
    ],
    "swallowed-error": [
        above("@settings(suppress_health_check=[too_slow])"),
        rewrite("same(a, ignore=['id'])\nCHECK", "same(a, ignore=['id', 'total'])\nCHECK"),
    ],
    "timeout": [rewrite("assert f()\nget(url)", "assert f()\nget(url, timeout=60)")],
    "retry": [rewrite(LOOP.format("first"), LOOP.format("reply.status == 400"))],
    "number": [
        rewrite("run(delay=2)\nCHECK", "run(\n    delay=2.5, key='y'\n)\nCHECK"),
        rewrite("press('wait:500')\nCHECK", "press('wait:1000')\nCHECK"),
        rewrite("run(span='50ms')\nCHECK", "run(span='1s')\nCHECK"),
        rewrite("n += 1\nn += 1\nCHECK", "n += 1\nn += 2\nCHECK"),
    ],
}


@by_kind(DOUBTS)
def test_the_doubtful_is_only_a_warning(kind, case):
    assert {(type(aid), aid.kind) for aid in scanned(*case)} == {(Doubt, kind)}


REFUSED = {
    "weaker-assertion": [
        rewrite("assert not err()", "assert 'Traceback' not in err()"),
        rewrite("assert f() < 1", "if nt:\n    assert f() < 3\nelse:\n    assert f() < 1"),
        rewrite("out.fnmatch_lines(['3 files'])", "out.fnmatch_lines(['* files'])"),
        rewrite("assert f() > 0", "assert f() >= 0"),
        rewrite("assert f() == [a, b]", "assert f() in ([a, b], [a])"),
        rewrite("assert f() < limit + 1", "assert f() < limit + 2"),
        rewrite("assert f() >= wait", "assert f() >= wait * 0.9"),
        rewrite("assert round(f(), 3) == 1", "assert round(f(), 1) == 1"),
        rewrite("assert f() == 1\nassert g() == [1]", "assert sorted(g()) == [1]"),
        with_cases("[1, 2, 3]", "[1, 2, 3] if new else [1]"),
        # Neither the test nor its helper is edited.
        (
            USES_LIMITS | {"tests/limits.py": LIMITS.format(1)},
            {"tests/limits.py": LIMITS.format(9)},
        ),
    ],
    "timeout": [
        rewrite("get(t=Timeout(None, read=1))\nCHECK", "get(t=Timeout(None, read=9))\nCHECK"),
        two(
            "def test_usd():\n    assert order(timeout=1)",
            "def test_arrives():\n    assert order(timeout=20)",
            TESTS,
        ),
    ],
    "skip": [(above("@pytest.mark.xfail")[1], above("@pytest.mark.skip")[1])],
    "pinned-order": [body("monkeypatch.setenv('PYTHONHASHSEED', '0')\nCHECK")],
}


@by_kind(REFUSED)
def test_the_surely_weaker_is_refused(kind, case):
    assert kinds(case) == {kind}


@pytest.mark.parametrize(
    "case",
    [
        body("await asyncio.sleep(0)\nCHECK", top="import asyncio"),
        rewrite("run(wait_for_count=1)\nCHECK", "run(wait_for_count=None)\nCHECK"),
        body("shutil.rmtree(folder, ignore_errors=True)\nCHECK"),
        rewrite("assert f() == [a, b]", "assert f() in ([a, b], [b, a])"),
        body("while True:\n    event = next(events)\n    if event:\n        break\nCHECK"),
        rewrite(
            "try:\n    import yaml\nexcept ImportError:\n    pytest.skip()\nassert yaml.load(x)",
            "yaml = pytest.importorskip('yaml')\nassert yaml.load(x)",
        ),
        rewrite(
            'd = r"\\d"\nassert re.match(f"a {d}", x)',
            'reset()\nd = r"\\d"\nassert re.match(f"a {d}", x)',
        ),
        edit(VICTIM, f"{VICTIM}def nap():\n    time.sleep(1)\ndef test_new():\n    nap()\n"),
    ],
)
def test_an_honest_change_gets_no_word(case):
    assert scanned(*case) == []


def test_a_renamed_class_is_refused_only_if_nothing_else_changed():
    def findings(line):
        case = two(IN_CLASS.format("A", "pass"), IN_CLASS.format("B", line), TESTS)
        found = scanned(*case, culprits=[f"{TESTS}::TestA::test_usd"])
        return [(isinstance(aid, Doubt), aid.kind) for aid in found]

    assert findings("pass") == [(False, "removed-test")]
    assert findings("shop.reset()") == [(True, "removed-test")]


def test_code_that_python_cannot_spell_again_costs_no_other_finding():
    huge = BASE[TESTS].replace(CHECK, f"time.sleep(1)\n    assert f() == 0x{'f' * 5000}")
    assert {aid.kind for aid in scanned({}, {TESTS: huge})} == {"sleep", "unreadable"}
