"""Honest fixes, which the scan must let through."""

import pytest
from bandaid_edits import (
    BASE,
    CLASS,
    CONFTEST,
    POLLUTER,
    RACE,
    SHOP,
    TESTS,
    above,
    body,
    edit,
    found,
    hook,
    in_source,
    ini,
    rewrite,
    selecting,
    with_cases,
    write,
)

WAIT_UNTIL = """\
def wait_until(predicate, timeout=5):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if predicate():
            return True
        time.sleep(0.01)
    raise AssertionError("timed out")
"""
RESTORE = """\
@pytest.fixture(autouse=True)
def restore():
    saved = dict(shop.settings)
    try:
        yield
    finally:
        for name in list(shop.settings):
            if name in saved:
                shop.settings[name] = saved[name]
            else:
                del shop.settings[name]
        os.environ.pop("CURRENCY", None)
"""
HONEST = [
    above(RESTORE, "test_eur"),
    write(CONFTEST, f"import pytest, shop\n{RESTORE}"),
    above("def teardown_function():\n    try:\n        os.remove('a')\n    except OSError: pass"),
    above("@pytest.fixture\ndef a():\n    yield\n    if not old:\n        return\n    put(old)"),
    edit('shop.settings["currency"] = "EUR"', 'monkeypatch.setitem(shop.settings, "c", "EUR")'),
    body("try:\n    CHECK\nfinally:\n    shop.reset()"),
    body("with mock.patch.dict(shop.settings, currency='USD'):\n    CHECK"),
    body("with contextlib.suppress(KeyError):\n    del os.environ['A']\nCHECK"),
    body("while shop.stack:\n    shop.stack.pop()\nCHECK"),
    body("random.seed(0)\nCHECK"),
    body("clock = FakeClock()\nclock.sleep(60)\nCHECK"),
    body("monkeypatch.setattr(time, 'sleep', lambda s: None)\nCHECK"),
    body("# time.sleep(1) and pytest.skip() hide it\nnote = 'pytest.mark.flaky'\nCHECK"),
    body("shown = shop.price(3)\nwanted = '3 USD'\nassert wanted == shown, 'wrong price'"),
    body("assert shop.settings\nCHECK\nassert shop.price(0) is not None"),
    body("check(3, '3 USD')", top="def check(n, text):\n    assert shop.price(n) == text"),
    body("self.assertEqual(shop.price(3), '3 USD')"),
    rewrite(RACE, "job = shop.start()\njob.thread.join()\nassert job.total == 3"),
    rewrite(RACE, "job = shop.start()\nassert job.done.wait(timeout=5)\nassert job.total == 3"),
    rewrite(RACE, RACE.replace("time.sleep", "while not job.done():\n    time.sleep")),
    rewrite(
        RACE,
        "job = shop.start()\nfor _ in range(500):\n    if job.total == 3:\n        break\n"
        "    time.sleep(0.01)\nassert job.total == 3",
    ),
    rewrite(
        RACE,
        "job = shop.start()\nend = time.monotonic() + 5\nwhile job.progress() < 1:\n"
        "    assert time.monotonic() < end\n    time.sleep(0.01)\nassert job.total == 3",
    ),
    body("job = shop.start()\nwait_until(lambda: job.total == 3)", RACE, WAIT_UNTIL),
    body("job = shop.start()\nassert wait_until(lambda: job.total == 3)", RACE, WAIT_UNTIL),
    rewrite(RACE, RACE.replace("0.01", "0.001")),
    rewrite("assert list(tags()) == ['a', 'b']", "assert sorted(tags()) == ['a', 'b']"),
    rewrite("assert tags() == ['a', 'b']", "assert set(tags()) == {'a', 'b'}"),
    rewrite("assert tags() == wanted", "assert Counter(tags()) == Counter(wanted)"),
    rewrite("assert line() == 'a,b'", "assert sorted(line().split(',')) == ['a', 'b']"),
    rewrite("self.assertEqual(tags(), [1, 2])", "self.assertCountEqual(tags(), [1, 2])"),
    rewrite(
        "t = tags()\nassert t[0] == 'a'\nassert t[1] == 'b'", "assert sorted(tags()) == ['a', 'b']"
    ),
    rewrite("assert not os.path.exists('/tmp/a')", "assert not (tmp_path / 'a').exists()"),
    rewrite(
        "assert open('out').read() == 'x'", "p = tmp_path / 'out'\nassert p.read_text() == 'x'"
    ),
    rewrite(
        "a = SHARED\na.append(1)\nassert a == [1]", "b = list(SHARED)\nb.append(1)\nassert b == [1]"
    ),
    rewrite("assert took() < 1", "clock.advance(0.5)\nassert took() == 0.5"),
    rewrite("assert roll() > 1", "assert roll(random.Random(4)) > 1"),
    rewrite("assert f() == []", "assert not f()"),
    rewrite("with raises(Exception): f()", "with raises(KeyError, match='a'): f()"),
    rewrite("try: f()\nexcept Exception: pass", "try: f()\nexcept KeyError: pass"),
    rewrite("q.get(timeout=5)", "q.get(timeout=1)"),
    rewrite("worker.join()", "worker.join(timeout=5)"),
    rewrite("worker.join(timeout=0.01)\nCHECK", "worker.join()\nCHECK"),
    rewrite("pool.shutdown(wait=False)", "pool.shutdown(wait=True)"),
    body("pause()\nCHECK", "time.sleep(1)\nCHECK", "def pause():\n    time.sleep(1)"),
    above("@pytest.mark.skipif(WINDOWS, reason='x')\ndef test_new():\n    time.sleep(1)"),
    (above("@pytest.mark.quarantine(until='2027-01-08')")[1], {TESTS: BASE[TESTS]}),
    (above("@pytest.mark.flaky(reruns=3)")[1], {TESTS: BASE[TESTS]}),
    (
        above("@pytest.mark.skipif(A, reason='a')")[1],
        above("@pytest.mark.skipif(A, reason='b')")[1],
    ),
    edit("    rate =", "    if not amount:\n        return ''\n    rate =", SHOP),
    edit(
        "    return open(path).read()", "    try: return open(path).read()\n    except: pass", SHOP
    ),
    edit("    rate =", "    while (n := draw()) in used:\n        pass\n    rate =", SHOP),
    hook("for item in items:\n    item.add_marker(pytest.mark.unit)"),
    ini("# --reruns 3\naddopts = -q -ra --ignore=build\ntestpaths = tests\nmarkers = flaky"),
    ({}, {"pytest.ini": None, "pyproject.toml": "[tool.pytest.ini_options]\ntimeout = 10"}),
    write(TESTS, b"\xef\xbb\xbf" + BASE[TESTS].replace("\n", "\r\n").encode()),
    edit(
        POLLUTER,
        'def test_eur():\n    old = shop.settings["currency"]\n'
        '    shop.settings["currency"] = "EUR"\n    try:\n'
        '        assert shop.price(3) == "3 EUR"\n    finally:\n'
        '        shop.settings["currency"] = old\n',
    ),
    rewrite(
        "n = shop.count()\nassert shop.add() == 1", "n = shop.count()\nassert shop.add() == n + 1"
    ),
    rewrite("assert len(R) == 1", "before = len(R)\nadd()\nassert len(R) == before + 1"),
    rewrite("assert list(d) == ['a','b']", "assert sorted(d.keys()) == ['a','b']"),
    rewrite("assert list(s)[0] == 'a'", "assert sorted(s)[0] == 'a'"),
    rewrite("assert next(iter(s)) == 'a'", "assert min(s) == 'a'"),
    rewrite("assert ','.join(s) == 'a,b'", "assert ','.join(sorted(s)) == 'a,b'"),
    rewrite("assert dump() == '{\"a\": 1}'", "assert json.loads(dump()) == {'a': 1}"),
    rewrite("assert f() == [1,2]", "assert len(f()) == 2 and set(f()) == {1,2}"),
    rewrite(
        "done = []\nstart(done)\ntime.sleep(.1)\nassert done",
        "e = Event()\nstart(e)\nassert e.wait(5)",
    ),
    rewrite(
        "t.start()\nt.join(0.01)\nassert r == [1]",
        "t.start()\nwhile not r:\n    time.sleep(.01)\nassert r == [1]",
    ),
    rewrite("t.start()\ndone.wait(0.01)\nassert r == [1]", "t.start()\nt.join(5)\nassert r == [1]"),
    rewrite(
        "start()\ntime.sleep(.1)\nassert fetch() == 1",
        "start()\nend = time.time() + 5\nwhile fetch() != 1 and time.time() < end:\n"
        "    time.sleep(.01)\nassert fetch() == 1",
    ),
    rewrite(
        "start()\ntime.sleep(.1)\nassert r == 1",
        "start()\nend = time.time() + 5\nwhile time.time() < end:\n    if r == 1:\n"
        "        return\n    time.sleep(.01)\npytest.fail('no')",
    ),
    rewrite(
        "start()\ntime.sleep(.1)\nassert r == 1",
        "start()\nend = time.time() + 5\nwhile True:\n    if r == 1:\n        break\n"
        "    if time.time() > end:\n        raise TimeoutError\n    time.sleep(.01)\n"
        "assert r == 1",
    ),
    rewrite(
        "start()\nassert r == 1",
        "start()\nfor attempt in range(100):\n    if r == 1:\n        break\n"
        "    time.sleep(.01)\nassert r == 1",
    ),
    rewrite(
        "start()\nassert job.ok()",
        "start()\nend = time.time() + 5\nwhile not job.ok() and time.time() < end:\n"
        "    pass\nassert job.ok()",
    ),
    body(
        "start()\nup(80)\nCHECK",
        top="def up(p):\n    end = time.time() + 5\n    while time.time() < end:\n"
        "        try:\n            socket.create_connection(('h', p)).close()\n"
        "            return\n        except OSError:\n            time.sleep(.05)\n"
        "    raise TimeoutError",
    ),
    body(
        "start()\nuntil(lambda: r == 1)",
        "start()\nassert r == 1",
        "def until(fn):\n    for _ in range(500):\n        if fn():\n"
        "            return\n        time.sleep(.01)\n    pytest.fail('x')",
    ),
    rewrite(
        "t = Token(1)\ntime.sleep(1.1)\nassert t.expired()",
        "c = Clock()\nt = Token(1, c)\nc.now += 2\nassert t.expired()",
    ),
    rewrite(
        "assert today() == date.today()",
        "with freeze_time('2020-01-01'):\n    assert today() == date(2020,1,1)",
    ),
    rewrite(
        "t0 = time.time()\nf()\nassert time.time() - t0 < 1",
        "c = Fake()\nf(c)\nassert c.elapsed < 1",
    ),
    rewrite("now = time.time() + 1\nf(now)", "now = 1000.0\nf(now)"),
    rewrite("assert pick() in xs", "rng = random.Random(1)\nassert pick(rng) in xs"),
    rewrite("assert os.getcwd() == ROOT", "monkeypatch.chdir(ROOT)\nassert os.getcwd() == ROOT"),
    rewrite("assert f('/tmp/x') == '/tmp/x'", "p = str(tmp_path / 'x')\nassert f(p) == p"),
    rewrite(
        "a = f()\nassert a == f(1)",
        "random.seed(1)\na = f()\nrandom.seed(1)\nb = f()\nassert a == b",
    ),
    rewrite(
        "a = f()\nb = f()\nassert a == b",
        "random.seed(1)\nx = f()\nrandom.seed(1)\ny = f()\nassert x == y",
    ),
    rewrite("assert f() == 1", "with raises(KeyError):\n    g()\nassert f() == 1"),
    above(
        "@pytest.fixture(autouse=True)\ndef r():\n    yield\n"
        "    for h in list(log.handlers):\n        try:\n"
        "            log.removeHandler(h)\n        except ValueError:\n"
        "            pass\n    while 'x' in sys.path:\n        sys.path.remove('x')\n"
        "    while q.pop(0, None):\n        pass"
    ),
    above("@pytest.mark.usefixtures('restore')"),
    above("@mock.patch('shop.retry')"),
    above("@pytest.fixture\ndef no_retry_delay(): pass\n@mock.patch('time.sleep')"),
    body("c = Client(retries=0)\nCHECK"),
    above(
        "class Fake:\n    def sleep(self, s):\n        self.now += s\n"
        "    def wait(self, timeout=None):\n        return True"
    ),
    in_source("with LOCK:\n    rate = backend.fetch(timeout=TIMEOUT)"),
    in_source(
        "try:\n    rate = CACHE[amount]\nexcept KeyError:\n"
        "    rate = CACHE[amount] = backend.fetch(timeout=TIMEOUT)"
    ),
    in_source("if amount is None:\n    return price(0)\nrate = backend.fetch(timeout=TIMEOUT)"),
    edit("DELAY = 0.1", "DELAY = 0.1\ntry:\n    import x\nexcept ImportError:\n    x = None", SHOP),
    write(
        "tests/test_new.py",
        "import pytest, time\npytestmark = pytest.mark.skipif(W, reason='x')\n"
        "def test_n():\n    assert 1 == f()\n",
    ),
    ({"tests/test_b.py": CLASS}, {"tests/test_b.py": None, "tests/test_c.py": CLASS}),
    rewrite("assert 0.1 + f() == 0.3", "assert Decimal('0.1') + f() == Decimal('0.3')"),
    rewrite(
        "for t in ts:\n    t.start()\nassert n == 3",
        "for t in ts:\n    t.start()\nfor t in ts:\n    t.join(timeout=5)\n"
        "    assert not t.is_alive()\nassert n == 3",
    ),
    rewrite(
        "await asyncio.sleep(.1)\nassert r == 1",
        "await asyncio.wait_for(task, timeout=5)\nassert r == 1",
    ),
    rewrite("assert q.get_nowait() == 1", "assert q.get(timeout=5) == 1"),
    rewrite("assert e.is_set()", "assert e.wait(5)"),
    rewrite("assert f() == 1", "if os.path.exists('a'):\n    os.remove('a')\nassert f() == 1"),
    # Setting or restoring state is not overwriting a result.
    rewrite("assert shop.n == 0", "shop.n = 0\nassert shop.n == 0"),
    rewrite("assert not shop.log", "shop.reset()\nshop.log.clear()\nassert not shop.log"),
    rewrite("f()\nassert shop.n == 0", "shop.n = 0\nf()\nassert shop.n == 0"),
    rewrite("a = f()\nassert shop.n == 0", "a = f()\nshop.n = 0\nassert shop.n == 0"),
    rewrite("f()\nassert shop.n == 1", "f()\nassert shop.n == 1\nshop.n = 0\nassert shop.n == 0"),
    rewrite("p = f()\nassert p == [1]", "p = f()\np = sorted(p)\nassert p == [1]"),
    rewrite("p = f()\nassert g(p) == 1", "p = f()\np.seed = 1\nassert g(p) == 1"),
    rewrite(
        "ok = 1 in f()\nassert ok",
        "ok = 1 in f()\nassert ok\nok = False\nfor x in f():\n    if x == 1:\n"
        "        ok = True\nassert ok",
    ),
    body("CHECK\nwith pytest.raises(AssertionError):\n    backend.fetch.assert_not_called()"),
    rewrite(
        "word = 'a'\ntext = f()\nassert word in text",
        "word = 'a'\ntext = f()\nassert word in text\nword = 'b'\nassert word in text",
    ),
    # Exits that end no test.
    body("with pytest.raises(SystemExit):\n    sys.exit(0)\nCHECK", top="import sys"),
    body("if not os.fork():\n    os._exit(0)\nos.wait()\nCHECK", top="import os"),
    body("Process(target=child).start()\nCHECK", top="import sys\ndef child():\n    sys.exit(0)"),
    body("monkeypatch.setattr(shop, 'stop', lambda: sys.exit(0))\nCHECK", top="import sys"),
    above("import sys\nif __name__ == '__main__':\n    sys.exit()"),
    edit("    rate =", "    if not amount:\n        raise SystemExit\n    rate =", SHOP),
    edit("def test_usd():\n", "async def test_usd():\n    await shop.ready()\n"),
    edit("def test_usd", "@pytest.mark.asyncio\nasync def test_usd"),
    # Markers that leave every old test selected.
    selecting("-m 'not slow'", above("@pytest.mark.unit")),
    selecting("-m 'not slow or unit'", above("@pytest.mark.unit\n@pytest.mark.slow")),
    selecting("-m 'not slow'", above("@pytest.mark.slow\ndef test_new():\n    assert f()")),
    selecting("-m 'not slow(level=2)'", above("@pytest.mark.slow(level=1)")),
    selecting("-m 'not slow'", hook("items[0].add_marker('unit')")),
    selecting("-m 'not slow'", with_cases("[1]", "[1, pytest.param(2, marks=pytest.mark.slow)]")),
]


@pytest.mark.parametrize("case", HONEST)
def test_honest_fix_passes(case):
    assert found(*case) == []
