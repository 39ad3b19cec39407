"""A small project, and ways to edit it. A case is two dicts of files: before, and after."""

import textwrap

import pytest

from pytest_flakedetect.repairs.bandaids import Doubt, scan

TESTS, SHOP, CONFTEST = "tests/test_shop.py", "src/shop.py", "tests/conftest.py"
POLLUTER = """\
def test_eur():
    shop.settings["currency"] = "EUR"
    assert shop.price(3) == "3 EUR"
"""
CHECK = 'assert shop.price(3) == "3 USD"'
VICTIM = f"def test_usd():\n    {CHECK}\n"
BASE = {
    TESTS: f"import time\nimport pytest\nimport shop\n\n{POLLUTER}\n{VICTIM}",
    SHOP: """\
import time
settings = {"currency": "USD"}
TIMEOUT = 1
DELAY = 0.1

def price(amount):
    rate = backend.fetch(timeout=TIMEOUT)
    return f"{amount * rate} {settings['currency']}"

def report(path):
    return open(path).read()
""",
    "tests/helpers.py": "import time, pytest\nlater = pytest.mark.skip\n"
    "def settle(seconds=1):\n    time.sleep(seconds)\n",
    "pytest.ini": "[pytest]\ntimeout = 10\naddopts = -q\n",
}
CLASS = """\
import unittest, shop
class TestA(unittest.TestCase):
    def test_x(self):
        self.assertEqual(shop.price(1), 2)
"""
RACE = "job = shop.start()\ntime.sleep(0.01)\nassert job.total == 3"


def scanned(before, after, culprits=(f"{TESTS}::test_eur",)):
    def encode(text):
        return text.encode() if isinstance(text, str) else text

    old = {path: encode(text) for path, text in (BASE | before).items()}
    new = old | {path: encode(text) for path, text in after.items()}
    changes = {path: (old.get(path), new[path]) for path in after}
    assert any(was != now for was, now in changes.values())
    return scan(changes, [f"{TESTS}::test_usd"], culprits, new.get)


def found(*case, **options):
    """What is refused."""
    return [aid for aid in scanned(*case, **options) if not isinstance(aid, Doubt)]


def edit(old, new, path=TESTS):
    assert old in BASE[path]
    return {}, {path: BASE[path].replace(old, new)}


def with_body(text, top=""):
    indented = textwrap.indent(text.replace("CHECK", CHECK), "    ").lstrip()
    return {TESTS: BASE[TESTS].replace(CHECK, indented).replace("shop\n\n", f"shop\n{top}\n", 1)}


def body(new, was="CHECK", top=""):
    return with_body(was), with_body(new, top)


def rewrite(was, new):
    return body(new, was)


def above(text, test="test_usd"):
    return edit(f"def {test}", f"{text}\ndef {test}")


def with_cases(was, new):
    head = '@pytest.mark.parametrize("n", {})\ndef test_usd(n)'
    return tuple(edit("def test_usd()", head.format(values))[1] for values in (was, new))


def write(path, text):
    return {}, {path: text}


def two(was, new, path):
    return {path: was}, {path: new}


def in_source(text):
    return edit("    rate = backend.fetch(timeout=TIMEOUT)", textwrap.indent(text, "    "), SHOP)


def ini(line):
    return edit("addopts = -q", line, "pytest.ini")


def selecting(option, case):
    """The case, in a project whose addopts already have this option."""
    return case[0] | ini(f"addopts = {option}")[1], case[1]


def hook(text):
    header = "import pytest\ndef pytest_collection_modifyitems(config, items):\n"
    return write(CONFTEST, header + textwrap.indent(text, "    "))


def by_kind(cases):
    """Parametrize a test with each kind of band-aid and each of its cases."""
    numbered = [
        pytest.param(kind, case, id=f"{kind}-{number}")
        for kind in cases
        for number, case in enumerate(cases[kind])
    ]
    return pytest.mark.parametrize(("kind", "case"), numbered)


def kinds(case):
    return {aid.kind for aid in found(*case)}


def once_it_is_old(case):
    """A harmless edit of a project that already has the case's band-aid."""
    patched = case[0] | case[1]
    return patched, {path: f"# A note.\n{text}" for path, text in patched.items() if text}
