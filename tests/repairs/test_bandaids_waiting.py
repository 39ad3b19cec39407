"""Band-aids that try again or wait longer."""

from bandaid_edits import (
    BASE,
    CONFTEST,
    RACE,
    SHOP,
    TESTS,
    above,
    body,
    by_kind,
    edit,
    ini,
    kinds,
    once_it_is_old,
    rewrite,
    scanned,
    with_body,
    write,
)

BAND_AIDS = {
    "retry": [
        above("@pytest.mark.flaky(reruns=3)"),
        above("from flaky import flaky as steady\n@steady(max_runs=3)"),
        above("import tenacity\n@tenacity.retry(stop=tenacity.stop_after_attempt(3))"),
        above("import backoff\n@backoff.on_exception(backoff.expo, Exception)"),
        above(
            "def again(f):\n    def run():\n        for _ in range(3):\n            try:\n"
            "                return f()\n            except Exception:\n                pass\n"
            "    return run\n@again"
        ),
        body("for _ in range(3):\n    try:\n        CHECK\n        break\n    except: pass"),
        body(
            "for n in range(3):\n    try:\n        CHECK\n        return\n"
            "    except AssertionError:\n        if n == 2:\n            raise"
        ),
        body("for _ in range(5):\n    if shop.price(3) == '3 USD':\n        break\nelse:\n    1/0"),
        body("p = None\nwhile p != '3 USD':\n    p = shop.price(3)\nassert p == '3 USD'"),
        body(
            "for _ in range(5):\n    p = shop.price(3)\n    if p == '3 USD':\n        break\n"
            "    time.sleep(0.1)\nassert p == '3 USD'"
        ),
        body("try:\n    CHECK\nexcept AssertionError:\n    test_usd()"),
        body("try:\n    CHECK\nexcept AssertionError:\n    CHECK"),
        body("p = shop.price(3)\nif p != '3 USD':\n    p = shop.price(3)\nassert p == '3 USD'"),
        body("assert any(shop.price(3) == '3 USD' for _ in range(5))"),
        edit(
            "    rate = backend.fetch(timeout=TIMEOUT)",
            "    for _ in range(3):\n        try:\n            rate = backend.fetch(timeout=1)\n"
            "            break\n        except OSError:\n            continue",
            SHOP,
        ),
        (above("@pytest.mark.flaky(reruns=1)")[1], above("@pytest.mark.flaky(reruns=5)")[1]),
        ini("addopts = -q\n  --reruns 3"),
        ini("flake_retry = 2"),
        write("pyproject.toml", '[tool.pytest.ini_options]\naddopts = ["--flake-retry=2"]'),
        write("setup.cfg", "[tool:pytest]\nreruns = 2"),
        write(CONFTEST, "def pytest_configure(config):\n    config.option.reruns = 3"),
        above("from somelib import retry\n@retry(3)"),
        rewrite(
            "assert f() == 1",
            "for attempt in range(3):\n    if f(attempt) == 1:\n        break\nelse:\n"
            "    assert False",
        ),
        rewrite(
            "assert connect() == 1",
            "for attempt in range(3):\n    try:\n        v = connect()\n        break\n"
            "    except ConnectionError:\n        time.sleep(1)\nassert v == 1",
        ),
        rewrite(
            "assert svc.status() == 1",
            "for attempt in range(3):\n    v = svc.status()\n    if v == 1:\n"
            "        break\nassert v == 1",
        ),
        rewrite(
            "assert get_value() == 1",
            "for _ in range(20):\n    v = get_value()\n    if v == 1:\n        break\n"
            "assert v == 1",
        ),
        rewrite(
            "assert random.random() < .5",
            "for _ in range(100):\n    v = random.random()\n    if v < .5:\n        break\n"
            "assert v < .5",
        ),
        body("r = [shop.price(3) for _ in range(5)]\nassert '3 USD' in r"),
        body("ok = False\nfor _ in range(50):\n    ok = ok or shop.price(3) == '3 USD'\nassert ok"),
        body(
            "for a in Retrying(stop=3):\n    with a:\n        CHECK",
            top="from tenacity import Retrying",
        ),
        body(
            "for _ in range(3):\n    with contextlib.suppress(AssertionError):\n"
            "        CHECK\n        return\nCHECK"
        ),
        body(
            "attempts = 0\nwhile True:\n    try:\n        CHECK\n        break\n"
            "    except AssertionError:\n        attempts += 1\n        if attempts > 3:\n"
            "            raise"
        ),
    ],
    "sleep": [
        body("time.sleep(1)\nCHECK"),
        body("nap(1)\nCHECK", top="from time import sleep as nap"),
        body("t.sleep(1)\nCHECK", top="import time as t"),
        body("pause = time.sleep\npause(1)\nCHECK"),
        body("__import__('time').sleep(1)\nCHECK"),
        body("asyncio.run(asyncio.sleep(1))\nCHECK", top="import asyncio"),
        body("threading.Event().wait(1)\nCHECK", top="import threading"),
        body("settle()\nCHECK", top="from helpers import settle"),
        body("for _ in range(9):\n    time.sleep(0.1)\nCHECK"),
        body("end = time.time() + 1\nwhile time.time() < end:\n    pass\nCHECK"),
        body("end = time.time() + 1\nwhile time.time() < end:\n    time.sleep(0.1)\nCHECK"),
        body("if not shop.ready():\n    time.sleep(1)\nCHECK"),
        rewrite(RACE, RACE.replace("0.01", "0.5")),
        (with_body("time.sleep(shop.DELAY)"), edit("DELAY = 0.1", "DELAY = 2", SHOP)[1]),
        edit("    rate =", "    time.sleep(0.2)\n    rate =", SHOP),
        write(
            CONFTEST, "import time, pytest\n@pytest.fixture(autouse=True)\ndef a(): time.sleep(1)"
        ),
        body(
            "t = threading.Timer(1, lambda: None)\nt.start()\nt.join()\nCHECK",
            top="import threading",
        ),
        body("getattr(time,'sleep')(1)\nCHECK"),
        body("_settle()\nCHECK", top="def _settle():\n    time.sleep(1)"),
        body("e = threading.Event()\ne.wait(timeout=.1)\nCHECK", top="import threading"),
        body("import time as _t; _t.sleep(.1)\nCHECK"),
        body("sleep(1)\nCHECK", top="from time import *"),
    ],
    "timeout": [
        rewrite("q.get(timeout=1)", "q.get(timeout=30)"),
        rewrite("q.get(timeout=1)", "q.get(timeout=None)"),
        rewrite("q.get(timeout=1)", "q.get()"),
        rewrite("fetch(wait=1)", "fetch(wait=30)"),
        rewrite("worker.join(0.1)", "worker.join(timeout=5)"),
        rewrite("assert done.wait(0.1)", "assert done.wait(2 * 60)"),
        rewrite("asyncio.wait_for(f(), 1)", "asyncio.wait_for(f(), 9)"),
        rewrite("limit = 1\nf.result(limit)", "limit = 9\nf.result(limit)"),
        rewrite("end = time.time() + 1", "end = time.time() + 9"),
        body("monkeypatch.setattr(shop, 'TIMEOUT', 60)\nCHECK"),
        edit("TIMEOUT = 1", "TIMEOUT = 30", SHOP),
        above("@pytest.mark.timeout(60)"),
        (above("@pytest.mark.timeout(1)")[1], above("@pytest.mark.timeout(5)")[1]),
        (above("@pytest.mark.timeout(1)")[1], {TESTS: BASE[TESTS]}),
        (above("@settings(deadline=200)")[1], above("@settings(deadline=None)")[1]),
        above("from hypothesis import settings\n@settings(deadline=None)"),
        edit("timeout = 10", "timeout = 100", "pytest.ini"),
        ini("addopts = --timeout=0"),
        edit("timeout=TIMEOUT", "timeout=TIMEOUT * 5", SHOP),
        body("shop.TIMEOUT = 10\nCHECK"),
        rewrite(
            "Client(read_timeout=1, connect_timeout=1)", "Client(read_timeout=1, connect_timeout=9)"
        ),
        (with_body("e.wait(W)", "W = 1"), with_body("e.wait(W)", "W = 10")),
        rewrite("w = 1\nf(timeout=w)", "v = 10\nf(timeout=v)"),
        rewrite("async with asyncio.timeout(1): f()", "async with asyncio.timeout(10): f()"),
        rewrite(
            "while not j.done() and time.time() - t0 < 1:\n    time.sleep(.1)",
            "while not j.done() and time.time() - t0 < 10:\n    time.sleep(.1)",
        ),
        rewrite(
            "for _ in range(5):\n    if j.done():\n        break\n    time.sleep(.1)",
            "for _ in range(500):\n    if j.done():\n        break\n    time.sleep(.1)",
        ),
        rewrite("assert wait_until(ready, 1)", "assert wait_until(ready, 10)"),
    ],
}


@by_kind(BAND_AIDS)
def test_a_band_aid_is_refused_unless_the_base_had_it(kind, case):
    assert kind in kinds(case)
    assert scanned(*once_it_is_old(case)) == []
