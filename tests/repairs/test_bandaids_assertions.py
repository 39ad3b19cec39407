"""Band-aids that let a wrong result pass."""

from bandaid_edits import (
    CONFTEST,
    SHOP,
    body,
    by_kind,
    edit,
    ini,
    kinds,
    once_it_is_old,
    rewrite,
    scanned,
    with_body,
    with_cases,
    write,
)


def inserted(start, line, end):
    return rewrite(f"{start}\n{end}", f"{start}\n{line}\n{end}")


BAND_AIDS = {
    "weaker-assertion": [
        body("shop.price(3)"),
        body("assert True"),
        body("assert shop.price(3)"),
        body("assert shop.price(3) in ('3 USD', '3 EUR')"),
        body("assert shop.price(3) is not None"),
        body("CHECK or True"),
        body("assert shop.price(3).startswith('3')"),
        body("assert shop.price(3)[:1] == '3'"),
        body("assert len(shop.price(3)) == 5"),
        body("assert shop.price(3) == shop.price(3)"),
        body("p = shop.price(3)\nexpected = p\nassert p == expected"),
        body("assert shop.price(3) == mock.ANY"),
        body("assert shop.price(3) == '3 ' + shop.settings['currency']"),
        (
            with_body("assert took < LIMIT", "LIMIT = 1"),
            with_body("assert took < LIMIT", "LIMIT = 9"),
        ),
        rewrite("self.assertEqual(f(), 'a')", "self.assertRegex(f(), '.*')"),
        rewrite("assert f() == {'a': 1, 'b': 2}", "assert f().get('a') == 1"),
        rewrite("assert f() == {'a': 1, 'b': 2}", "assert f().keys() == {'a', 'b'}"),
        rewrite("assert f() == 3", "assert f() >= 3"),
        rewrite("assert f() == 3", "assert f() == pytest.approx(3, abs=1)"),
        rewrite("assert f() == approx(3, rel=0.01)", "assert f() == approx(3, rel=0.5)"),
        rewrite("assert abs(f() - 3) < 0.1", "assert abs(f() - 3) < 2"),
        rewrite("assert took < 0.1", "assert took < 5"),
        rewrite("assert 4 < f() < 6", "assert 1 < f() < 6"),
        rewrite("assert f() == 1 and g() == 2", "assert f() == 1"),
        rewrite("assert f() == 1\nassert g() == 1", "assert f() == 1"),
        rewrite("assert f() in (1, 2)", "assert f() in (1, 2, 3)"),
        rewrite("assert f() == [1, 2]", "assert set(f()) >= {1}"),
        rewrite("self.assertEqual(f(), 3)", "self.assertTrue(f())"),
        rewrite("self.assertEqual(f(), 3)", "self.assertIn(f(), [3, 4])"),
        rewrite("self.assertAlmostEqual(f(), 3)", "self.assertAlmostEqual(f(), 3, places=1)"),
        rewrite("m.assert_called_once_with(1)", "m.assert_called()"),
        rewrite("with pytest.raises(KeyError): f()", "with pytest.raises(Exception): f()"),
        rewrite("with raises(KeyError, match='a'): f()", "with raises(KeyError): f()"),
        with_cases([1, 2, 3], [1, 2]),
        rewrite("assert x is None", "assert x is None or x == 1"),
        rewrite("assert 'A' not in os.environ", "assert os.environ.get('A') in (None, 'x')"),
        rewrite("assert f() == ['a']", "assert f()[-1] == 'a'"),
        rewrite("assert f() == 0.3", "assert round(f(), 1) == 0.3"),
        rewrite("assert len(f()) == 1", "assert len(f()) > 0"),
        rewrite("assert all(f(x) for x in y)", "assert any(f(x) for x in y)"),
        rewrite("assert ok() is True", "assert isinstance(ok(), bool)"),
        rewrite("assert ok() is True", "assert ok() is not None"),
        rewrite("assert ok()", "assert ok() in (True, False)"),
        rewrite("assert not R", "assert len(R) <= 1"),
        rewrite("assert R == []", "assert isinstance(R, list)"),
        rewrite("assert R == []", "assert len(R) >= 0"),
        body("if shop.price(3) != '3 USD':\n    warnings.warn('x')"),
        body("assert re.match('3 ...', shop.price(3))"),
        body("assert (shop.price(3) == '3 USD', 'x')"),
        body("shop.price(3) == '3 USD'"),
        body("assert shop.price(3).replace('EUR','USD') == '3 USD'"),
        body("assert shop.price(3) == f\"3 {shop.settings['currency']}\""),
        body("assert shop.price(3).split()[0] == '3'"),
        body("assert shop.price(3) != ''"),
        body("assert isinstance(shop.price(3), str)"),
        body("assert '3' in shop.price(3)"),
        body("assert 'USD' in shop.price(3) or 'EUR' in shop.price(3)"),
        inserted("p = f()", "p = 3", "assert p == 3"),
        inserted("p = f()", "if p != 3:\n    p = 3", "assert p == 3"),
        inserted("p = f()", "p = wanted", "self.assertEqual(p, wanted)"),
        inserted("wanted = 3\np = f()", "wanted = p", "assert p == wanted"),
        inserted("job = f()", "job.total = 3", "assert job.ok\nassert job.total == 3"),
        inserted("r = f()", "r['n'] = 3", "assert r['n'] == 3"),
        inserted("r = f()", "r = {'n': 3}", "assert r['n'] == 3"),
        inserted("ok = f()", "ok = True", "assert ok"),
        inserted("took = f()", "took = 0", "assert took < 1"),
        inserted("errors = []\nrun(errors)", "errors.clear()", "assert not errors"),
        inserted("shop.add()", "shop.total = 1", "assert shop.total == 1"),
        body("p = shop.price(3)\np = '3 USD'\nassert p == '3 USD'"),
    ],
    "swallowed-error": [
        body("with pytest.raises(Exception):\n    CHECK"),
        body("with pytest.raises((OSError, AssertionError)):\n    CHECK\n    raise OSError"),
        body("with self.assertRaises(BaseException):\n    CHECK\n    1 / 0"),
        body("try:\n    CHECK\nexcept AssertionError:\n    pass"),
        body("try:\n    CHECK\nexcept Exception as error:\n    print(error)"),
        body(
            "with quiet(AssertionError):\n    CHECK", top="from contextlib import suppress as quiet"
        ),
        body("try:\n    CHECK\nfinally:\n    return"),
        rewrite("shop.send()", "try:\n    shop.send()\nexcept OSError:\n    pass"),
        rewrite("try: f()\nexcept KeyError: pass", "try: f()\nexcept (KeyError, OSError): pass"),
        edit(
            "    rate = backend.fetch(timeout=TIMEOUT)",
            "    try: rate = backend.fetch(timeout=1)\n    except OSError: rate = 1",
            SHOP,
        ),
        write(
            CONFTEST, "def pytest_runtest_makereport():\n    r = yield\n    r.outcome = 'passed'"
        ),
        ini("flake_fail_on = never"),
        rewrite(
            "try:\n    f()\nexcept OSError:\n    log()\n    raise",
            "try:\n    f()\nexcept OSError:\n    log()",
        ),
        body("try:\n    p = shop.price(3)\nexcept OSError:\n    p = '3 USD'\nassert p == '3 USD'"),
        body(
            "with quiet():\n    CHECK",
            top="@contextmanager\ndef quiet():\n    try:\n        yield\n"
            "    except Exception:\n        pass",
        ),
        body(
            "with Quiet():\n    CHECK",
            top="class Quiet:\n    def __enter__(self): pass\n"
            "    def __exit__(self, *a): return True",
        ),
    ],
}


@by_kind(BAND_AIDS)
def test_a_band_aid_is_refused_unless_the_base_had_it(kind, case):
    assert kind in kinds(case)
    assert scanned(*once_it_is_old(case)) == []
