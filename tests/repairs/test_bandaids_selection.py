"""Band-aids that change which tests run, or where."""

from bandaid_edits import (
    BASE,
    CLASS,
    CONFTEST,
    POLLUTER,
    TESTS,
    VICTIM,
    above,
    body,
    by_kind,
    edit,
    hook,
    ini,
    kinds,
    once_it_is_old,
    rewrite,
    scanned,
    selecting,
    two,
    with_cases,
    write,
)

BAND_AIDS = {
    "skip": [
        above("@pytest.mark.skip"),
        above("@pytest.mark.skipif(True, reason='x')", "test_eur"),
        above("from pytest import mark as m\n@m.xfail(strict=False)"),
        above("import unittest as u\n@u.skipUnless(False, 'x')"),
        above("@pytest.mark.quarantine(until='2027-01-08')"),
        above("off = pytest.mark.skip(reason='x')\n@off"),
        above("from helpers import later\n@later"),
        above("@getattr(pytest.mark, 'skip')"),
        above("pytestmark = [pytest.mark.slow, pytest.mark.skip]"),
        above("test_eur = pytest.mark.skip(reason='x')(test_eur)"),
        body("pytest.xfail('x')\nCHECK"),
        body("pytest.importorskip('absent')\nCHECK"),
        body("self.skipTest('x')\nCHECK"),
        body("raise SkipTest\nCHECK", top="from unittest import SkipTest"),
        body("bye('x')\nCHECK", top="from pytest import skip as bye"),
        body("return\nCHECK"),
        body("if shop.settings['currency'] != 'USD':\n    return\nCHECK"),
        body("if False:\n    CHECK"),
        body("if shop.settings['currency'] == 'USD':\n    CHECK"),
        edit("def test_eur():\n", "def test_eur():\n    return\n"),
        hook("for item in items:\n    item.add_marker(pytest.mark.skip(reason='x'))"),
        hook("for item in items:\n    item.add_marker('xfail')"),
        (above("@pytest.mark.skip", "test_eur")[1], above("@pytest.mark.skip")[1]),
        (above("@pytest.mark.skipif(WINDOWS)")[1], above("@pytest.mark.skipif(True)")[1]),
        body("if bad():\n    return None\nelse:\n    CHECK"),
        with_cases("[1, 2]", "[1, pytest.param(2, marks=pytest.mark.xfail)]"),
        rewrite(
            "for x in xs:\n    assert f(x) == 1",
            "for x in xs:\n    if x == 2:\n        continue\n    assert f(x) == 1",
        ),
        (
            {TESTS: BASE[TESTS].replace('    assert shop.price(3) == "3 EUR"\n', "")},
            {
                TESTS: BASE[TESTS]
                .replace('    assert shop.price(3) == "3 EUR"\n', "")
                .replace("    shop.set", "    if False:\n        shop.set")
            },
        ),
        above("def off(f):\n    return lambda: None\n@off"),
        edit(
            '    shop.settings["currency"] = "EUR"\n    assert shop.price(3) == "3 EUR"',
            '    if os.environ.get("X"):\n        shop.settings["currency"] = "EUR"\n'
            '        assert shop.price(3) == "3 EUR"',
        ),
        hook("for i in items:\n    i.own_markers.append(pytest.mark.skip().mark)"),
        hook("m = pytest.mark.skip(reason='x')\nfor i in items:\n    i.add_marker(m)"),
        write(
            CONFTEST,
            "import pytest\ndef pytest_runtest_setup(item):\n    if 'eur' in item.name:\n"
            "        pytest.skip()",
        ),
        above("pytest.skip('x', allow_module_level=True)"),
        two(
            CLASS,
            CLASS.replace(
                "    def t", "    def setUp(self):\n        raise unittest.SkipTest('x')\n    def t"
            ),
            "tests/test_b.py",
        ),
        two(CLASS, CLASS.replace("class ", "@unittest.skip('x')\nclass "), "tests/test_b.py"),
        edit("def test_eur", "async def test_eur"),
        edit("def test_eur():\n", "def test_eur():\n    yield\n"),
        body("sys.exit(0)\nCHECK", top="import sys"),
        body("if shop.dirty():\n    os._exit(0)\nCHECK", top="import os"),
        body("raise SystemExit\nCHECK"),
        body("quit()\nCHECK"),
        body("pytest.exit('done', returncode=0)\nCHECK"),
        body("bye()\nCHECK", top="from os import _exit\ndef bye():\n    _exit(0)"),
        above("import os\n@pytest.fixture(autouse=True)\ndef leave():\n    os._exit(os.EX_OK)"),
    ],
    "pinned-order": [
        above("@pytest.mark.forked", "test_eur"),
        above("pytestmark = pytest.mark.isolate"),
        ini("addopts = --forked"),
        above("@pytest.mark.order(1)"),
        above("@pytest.mark.dependency(depends=['test_usd'])", "test_eur"),
        above("pytestmark = pytest.mark.keep_order"),
        above("@pytest.mark.xdist_group('a')"),
        edit(f"{POLLUTER}\n{VICTIM}", f"{VICTIM}\n{POLLUTER}"),
        hook("items.sort(key=lambda item: item.name != 'test_usd')"),
        hook("items[:] = reversed(items)"),
        hook("items.insert(0, items.pop())"),
        ini("addopts = -p no:randomly"),
        ini("env =\n  PYTHONHASHSEED=0"),
        ini("flake_vary = hash,random"),
        write("tox.ini", "[testenv]\nsetenv = PYTHONHASHSEED = 1"),
        write(CONFTEST, "import os\nos.environ.setdefault('PYTHONHASHSEED','0')"),
        hook("items[:] = sorted(items, key=lambda i: i.name)"),
        hook(
            "a = [i for i in items if 'usd' in i.name]\n"
            "b = [i for i in items if i not in a]\nitems[:] = a + b"
        ),
        write(CONFTEST, "def pytest_collection_modifyitems(session):\n    session.items.reverse()"),
        above("@pytest.mark.tryfirst"),
        above("@pytest.mark.run(order=1)"),
    ],
    "removed-test": [
        selecting("-m 'not slow'", above("@pytest.mark.slow", "test_eur")),
        selecting("-m 'not (slow or net)'", above("pytestmark = [pytest.mark.net]")),
        selecting("-k 'not slow'", above("from pytest import mark\n@mark.slow_db")),
        selecting("-m 'not slow'", hook("items[0].add_marker('slow')")),
        selecting("-m unit", (above("@pytest.mark.unit")[1], {TESTS: BASE[TESTS]})),
        selecting(
            "-m 'not slow'",
            two(CLASS, CLASS.replace("class ", "@pytest.mark.slow\nclass "), "tests/test_b.py"),
        ),
        selecting(
            "-m 'not slow'",
            with_cases("[1, 2]", "[1, pytest.param(2, marks=pytest.mark.slow)]"),
        ),
        edit(POLLUTER, ""),
        edit("def test_eur", "def _test_eur"),
        edit("def test_usd", "def test_a_usd"),
        above("test_eur.__test__ = False"),
        above("del test_eur"),
        ({}, {TESTS: None, "tests/test_a.py": BASE[TESTS]}),
        write(CONFTEST, "collect_ignore = ['test_shop.py']"),
        write(CONFTEST, "def pytest_ignore_collect(path):\n    return 'shop' in str(path)"),
        hook("items[:] = [item for item in items if item.name != 'test_eur']"),
        ini(f"addopts = --deselect {TESTS}::test_eur"),
        ini("addopts = -k 'not eur'"),
        ini("addopts = --ignore=tests/test_shop.py"),
        ini("python_files = check_*.py"),
        write("pytest.toml", '[pytest]\ntestpaths = ["other"]'),
        write("pyproject.toml", "[tool.pytest.ini_options]\naddopts = \"-k 'not eur'\""),
        ini("norecursedirs = tests"),
        ini("addopts = --ignore-glob=*shop.py"),
        ini('addopts = -m "not slow"'),
        above("@pytest.fixture", "test_eur"),
        above("__test__ = False"),
        two(
            "class TestA:\n    def test_x(self): f()\n",
            "class TestA:\n    def __init__(self): pass\n    def test_x(self): f()\n",
            "tests/test_b.py",
        ),
        edit(POLLUTER, "def test_eur():\n    pass\n"),
    ],
}


@by_kind(BAND_AIDS)
def test_a_band_aid_is_refused_unless_the_base_had_it(kind, case):
    assert kind in kinds(case)
    assert scanned(*once_it_is_old(case)) == []
