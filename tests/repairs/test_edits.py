"""Whose fault a flake is, and the patch that it gets. tests/workflows runs such patches."""

import re
from textwrap import dedent

import pytest

from pytest_flakedetect.model import Conditions, Failure, Finding, Verdict
from pytest_flakedetect.notes import FromThenOn, Race
from pytest_flakedetect.repairs import bandaids, edits
from pytest_flakedetect.repairs.faults import whose_fault
from pytest_flakedetect.repairs.flake import Flake

MIDNIGHT = "2027-01-01T00:00:00,after=1"


class Case:
    """In its files, `# fails` marks the failing line and `# where` the finding's. Both are cut."""

    def __init__(self, root):
        self.root = root

    def __call__(self, cause, test, code="", value="x", control="", trial_passes=True, **more):
        files = {"test_a.py": test, "app.py": code, **more.pop("files", {})}
        marks, newline = {}, more.pop("newline", "\n")
        for name, text in files.items():
            text = dedent(text).lstrip("\n")
            for number, line in enumerate(text.splitlines(), 1):
                marks |= dict.fromkeys(re.findall(r"# (fails|where)", line), f"{name}:{number}")
            text = re.sub(r"  # (fails|where)", "", text).replace("\n", newline)
            (self.root / name).write_bytes(text.encode())
        kind, message = more.pop("kind", "AssertionError"), more.pop("message", "")
        failure = Failure("call", kind, marks["fails"], message, more.pop("traceback", ""))
        name = "TestIt::test_it" if "class TestIt" in test else "test_it"
        finding = Finding(
            f"test_a.py::{name}",
            Verdict.FRAGILE,
            cause=cause,
            conditions=Conditions({cause: value}),
            where=marks.get("where"),
            **more,
        )
        everything = dict.fromkeys(("test_a.py", "app.py"), range(99))
        control = Conditions({cause: control})
        flake = Flake(
            self.root, finding, failure, control, lambda: everything, lambda _: trial_passes
        )
        fault = whose_fault(flake)
        self.fault, self.patches = fault.side, list(edits.patches(flake, fault))
        for patch in self.patches:
            changes = {name: ((self.root / name).read_bytes(), new) for name, new in patch.items()}
            found = bandaids.scan(changes, [finding.test], (), lambda name: None)
            assert [each for each in found if not isinstance(each, bandaids.Doubt)] == []
        return self

    def added(self, way=0):
        ((name, new),) = self.patches[way].items()
        old = (self.root / name).read_text().splitlines()
        return [line.strip() for line in new.decode().splitlines() if line not in old and line]

    @property
    def text(self):
        return self.patches[0]["test_a.py"].decode()


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path)


def a_test(*lines, top="", head="def test_it():"):
    return "\n".join([top, "", "", head, *(f"    {line}" for line in lines), ""])


def a_test_case(*lines, top=""):
    body = ["def test_it(self):", *(f"    {line}" for line in lines)]
    return a_test(*body, top=f"import unittest\n{top}", head="class TestIt(unittest.TestCase):")


STARTS = (
    "def start(out):\n    worker = Thread(target=out.clear)\n    worker.start()\n    return worker"
)
WORKER = "def work(self):\n    while True:\n        self.sent.append(self.inbox.get())  # where"


@pytest.mark.parametrize(
    ("start", "waits"),
    [
        ("start(out)", ["thread = start(out)", "thread.join()"]),
        ("mine = Thread(target=f); mine.start()", ["mine.join()"]),
        (
            "Thread(target=f).start()",
            ["thread = Thread(target=f)", "thread.start()", "thread.join()"],
        ),
        ("pool.submit(f)", ["future = pool.submit(f)", "future.result()"]),
        ("jobs = [pool.submit(f, n) for n in 'ab']", ["for future in jobs:", "future.result()"]),
    ],
)
def test_a_sleep_becomes_a_wait_for_the_work(case, start, waits):
    test = a_test(start, "sleep(0.1)", "assert not out  # fails", top="from time import sleep")
    assert case("timing", test, STARTS).added() == waits
    assert "sleep" not in case.text


def test_a_patch_keeps_comments_line_ends_and_the_imports_that_are_still_used(case):
    lines = [
        "task = create_task(f())",
        "# Let it run.",
        "await sleep(1)  # long",
        "assert x  # fails",
    ]
    test = a_test(*lines, top="from asyncio import create_task, sleep", head="async def test_it():")
    assert case("timing", test, newline="\r\n").text.split("\r\n") == [
        *("from asyncio import create_task", "", "", "async def test_it():"),
        *("    task = create_task(f())", "    # Let it run.", "    # long", "    await task"),
        *("    assert x", ""),
    ]


@pytest.mark.parametrize(
    ("lines", "condition"),
    [
        (["assert box.sent == ['a']  # fails"], "box.sent != ['a']"),
        (["sent = box.sent", "assert len(sent) >= 2  # fails"], "len(box.sent) < 2"),
        (["assert a  # fails", "assert not b"], "not (a and (not b))"),
        (["assert log[0].id == 1  # fails"], "not (log and log[0].id == 1)"),
        (["spy.assert_called_once_with(1)  # fails"], "not spy.called"),
        (["self.assertIn(1, seen)  # fails"], "1 not in seen"),
    ],
)
def test_an_endless_worker_is_polled_and_never_joined(case, lines, condition):
    test = a_test("Thread(target=work).start()", "time.sleep(0.1)", *lines, top="import time")
    assert case("timing", test, WORKER).added() == [
        "deadline = time.monotonic() + 10",
        f"while {condition} and time.monotonic() < deadline:",
        "time.sleep(0.01)",
    ]


def test_a_long_condition_is_wrapped_and_the_files_way_of_importing_is_kept(case):
    checks = [f"assert handler.records[0].{name} == 'expected'" for name in ("level", "message")]
    test = a_test("sleep(1)", f"{checks[0]}  # fails", checks[1], top="from time import sleep")
    assert case("timing", test, WORKER).added()[:8] == [
        *("from time import monotonic, sleep", "deadline = monotonic() + 10"),
        *("while monotonic() < deadline:", "if (", "handler.records"),
        *(check.replace("assert", "and") for check in checks),
        "):",
    ]


def test_what_a_look_would_use_up_is_not_polled(case):
    test = a_test("time.sleep(0.1)", "assert box.pop() == 1  # fails", top="import time")
    assert (case("timing", test, WORKER).fault, case.patches) == ("test", [])


def test_what_refreshes_a_value_is_done_before_each_look(case):
    lines = ["time.sleep(0.1)", "job.refresh()", "assert job.done  # fails"]
    case("timing", a_test(*lines, top="import time"), WORKER)
    assert "        time.sleep(0.01)\n        job.refresh()\n    assert job.done" in case.text


LOADER = """
    class App:
        def __init__(self):
            self._load_in_background()
        def _load_in_background(self):
            Thread(target=self.load).start()  # where
    """


def test_a_thread_that_the_code_keeps_to_itself_is_joined(case):
    lines = ["app = App()", "with raises(Bad):  # fails", "    app.check()"]
    assert case("timing", a_test(*lines), LOADER).added() == [
        *("import threading", "old_threads = set(threading.enumerate())"),
        *("for thread in set(threading.enumerate()) - old_threads:", "thread.join(10)"),
    ]


def test_calls_from_several_threads_are_counted_by_the_mocks_list(case):
    test = a_test(MANY, "assert spy.call_count == 4  # fails")
    case("timing", test, value="middle:150#1/other~unittest/mock.py:9", trial_passes=False)
    assert case.added() == ["assert len(spy.call_args_list) == 4"]


def test_a_late_server_is_waited_for(case):
    lines = ["time.sleep(1)", "client = socket.create_connection(ADDRESS)  # fails"]
    case("timing", a_test(*lines, top="import socket\nimport time"), kind="ConnectionRefusedError")
    assert "except ConnectionRefusedError:" in case.added()
    assert "time.sleep(1)" not in case.text


COUNTER = "def hit(self):\n    self.hits += 1  # where"
MANY = "workers = [Thread(target=meter.hit) for _ in range(4)]"


@pytest.mark.parametrize(
    ("lines", "code", "helps", "notes", "side"),
    [
        ([MANY], COUNTER, False, (), "code"),
        ([MANY, "time.sleep(1)"], COUNTER, False, (), "code"),
        (["go()"], COUNTER, False, (Race("app.py:1", "the test", "app.py:2", "a thread"),), "code"),
        (["go()"], COUNTER, False, (Race("test_a.py:4", "the test", "app.py:2", "a task"),), None),
        (["box.flush()"], "def flush(self):\n    pass  # where", True, (), "code"),
        (["box.save()"], "def save(self):\n    pass  # where", True, (), None),
    ],
)
def test_a_race_that_is_not_surely_the_tests_gets_no_patch(case, lines, code, helps, notes, side):
    test = a_test(*lines, "assert meter.hits == 4  # fails")
    case("timing", test, code, trial_passes=helps, notes=notes)
    assert (case.fault, case.patches) == (side, [])


@pytest.mark.parametrize(("line", "side"), [(2, None), (4, "test")])
def test_a_crash_is_the_tests_fault_only_if_it_called_too_early(case, line, side):
    test = a_test(
        "with Session() as session:",
        "    time.sleep(0.3)",
        "    session.send()",
        "assert session.closed",
    )
    code = "def ping(self):\n    self.link.send()  # fails"
    assert case("timing", test, code, traceback=f"test_a.py:{line}: in test_it").fault == side


@pytest.mark.parametrize(("shared", "side"), [("self.hits", "code"), ("", None)])
def test_a_time_that_the_test_has_set_is_no_race_in_the_code(case, shared, side):
    race = Race("app.py:1", "a thread", "app.py:2", "a thread", shared)
    test = a_test(MANY, "assert meter.ask(timeout=0.05)  # fails")
    assert case("timing", test, COUNTER, trial_passes=False, notes=(race,)).fault == side


@pytest.mark.parametrize(("request_", "side"), [("flush", "code"), ("start", "test")])
def test_the_last_request_to_the_code_says_whether_it_should_have_ended(case, request_, side):
    code = f"def {request_}(self):\n    pass  # where\ndef count(self):\n    pass"
    test = a_test(f"box.{request_}()", "print()", "n = box.count()", "assert n  # fails")
    assert case("timing", test, code).fault == side


@pytest.mark.parametrize(
    ("check", "added"),
    [
        ("left() == 5", ["now = time.time()", 'monkeypatch.setattr("time.time", lambda: now)']),
        ("left() and time.time() - app.last < time.time()", None),
    ],
)
def test_time_is_stopped_unless_the_test_measures_it(case, check, added):
    test = a_test("app.last = time.time()", f"assert {check}  # fails", top="import time")
    code = "def left():\n    return 5 + last - time.time()  # where"
    case("timing", test, code, "reading:20@app.py:2", trial_passes=False)
    assert (case.added()[1:] if case.patches else None) == added


def test_a_sleep_that_runs_over_is_not_taken_away(case):
    test = a_test("time.sleep(0.05)  # where", "assert not log  # fails")
    assert (case("timing", test, trial_passes=False).fault, case.patches) == ("test", [])


@pytest.mark.parametrize(
    ("check", "patched"),
    [
        ("assert list(tags()) == ['a', 'b']", "assert sorted(tags()) == ['a', 'b']"),
        (
            "assert tags() == ['b', 'a'], 'why'",
            "assert sorted(tags()) == sorted(['b', 'a']), 'why'",
        ),
        ("self.assertEqual(tags(), ['b', 'a'])", "self.assertCountEqual(tags(), ['b', 'a'])"),
        ("assert ','.join(tags()) == 'a,b'", "assert ','.join(sorted(tags())) == 'a,b'"),
    ],
)
def test_a_set_is_compared_without_order(case, check, patched):
    case("hash-seed", a_test(f"{check}  # fails"), "def tags():\n    return {'a', 'b'}")
    assert case.added() == [patched]


def test_two_texts_are_never_sorted(case):
    test = a_test("assert line() == 'a,b'  # fails")
    message = "AssertionError: assert 'b,a' == 'a,b'"
    assert (case("hash-seed", test, message=message).fault, case.patches) == (None, [])
    code = 'def line():\n    """In any order."""'
    assert (case("hash-seed", test, code, message=message).fault, case.patches) == ("test", [])


@pytest.mark.parametrize(
    ("cause", "promise", "side", "files"),
    [
        ("file-order", "The pages, in any order.", "test", ["test_a.py"] * 2),
        ("file-order", "The pages of an order.", "test", ["test_a.py"] * 2),
        ("file-order", "The pages, sorted by name.", "code", ["app.py"]),
        ("file-order", "The pages, newest first.", "code", []),
        ("row-order", "The pages.", None, []),
    ],
)
def test_an_order_that_the_code_promises_is_the_codes_to_keep(case, cause, promise, side, files):
    code = f'def pages(at):\n    """{promise}"""\n    return os.listdir(at)  # where'
    case(cause, a_test("assert pages('.') == ['a', 'b']  # fails"), code)
    assert (case.fault, [name for patch in case.patches for name in patch]) == (side, files)


DUE = "def due(today=None):\n    return date.today()"
STAMP = "def stamp(n):\n    return time.time()"


@pytest.mark.parametrize(
    ("lines", "code", "added"),
    [
        (
            ["assert due() == date.today()  # fails"],
            DUE,
            ["today = date.today()", "assert due(today=today) == today"],
        ),
        (
            ["assert stamp(1) == date.today() + WEEK  # fails"],
            STAMP,
            [
                "earliest = date.today() + WEEK",
                "assert earliest <= stamp(1) <= date.today() + WEEK",
            ],
        ),
        (
            ["day = date.today()", "assert stamp(1) == day  # fails"],
            STAMP,
            ["assert day <= stamp(1) <= date.today()"],
        ),
        (
            ["got = stamp(1)", "self.assertAlmostEqual(int(time.time()), got)  # fails"],
            STAMP,
            ["earliest = int(time.time())", "self.assertTrue(earliest <= got <= int(time.time()))"],
        ),
        (
            ["assert stamp(1) == date.today().weekday()  # fails"],
            STAMP,
            [
                "earliest = date.today().weekday()",
                "assert stamp(1) in (earliest, date.today().weekday())",
            ],
        ),
        (
            ["assert stamp(1) == date.today() + WEEK + WEEK + WEEK + WEEK + WEEK + WEEK  # fails"],
            STAMP,
            [
                "earliest = date.today() + WEEK + WEEK + WEEK + WEEK + WEEK + WEEK",
                "actual = stamp(1)",
                "latest = date.today() + WEEK + WEEK + WEEK + WEEK + WEEK + WEEK",
                "assert earliest <= actual <= latest",
            ],
        ),
        (
            ["a = stamp(1)", "b = stamp(1.0)", "assert a == b  # fails"],
            STAMP,
            ["assert b in (a, stamp(1))"],
        ),
    ],
)
def test_two_readings_of_the_clock_need_not_agree(case, lines, code, added):
    assert case("clock", a_test(*lines), code, MIDNIGHT).added() == added


@pytest.mark.parametrize(
    ("requirement", "decorator"),
    [
        ("freezegun", '@freeze_time("2026-12-15 12:00:00")'),
        ("time-machine", '@time_machine.travel("2026-12-15 12:00:00", tick=False)'),
    ],
)
def test_the_clock_is_stopped_with_the_projects_own_library(case, requirement, decorator):
    test = a_test("assert stamp(1) == date.today()  # fails")
    case("clock", test, STAMP, MIDNIGHT, files={"requirements.txt": requirement})
    assert case.added()[1:] == [decorator]


@pytest.mark.parametrize(
    ("check", "code", "value", "side"),
    [
        (
            "assert due()",
            "def due():\n    return today.replace(year=1)  # fails",
            "2028-02-29",
            "code",
        ),
        ("assert due()  # fails", "def due():\n    return today(), now()", MIDNIGHT, "code"),
        ("assert due() == 30  # fails", DUE, "2028-02-29", None),
    ],
)
def test_a_date_bug_is_never_frozen_away(case, check, code, value, side):
    case("clock", a_test(check, top="import freezegun"), code, value)
    assert (case.fault, case.patches) == (side, [])


def test_a_date_that_will_pass_is_kept_in_the_future(case):
    test = a_test("assert is_valid(date(2027, 3, 20))  # fails", top="import freezegun")
    case("clock", test, DUE, "2027-03-20T12:00:00", notes=(FromThenOn(),))
    assert case.added() == ['@freezegun.freeze_time("2027-02-15 12:00:00")']


@pytest.mark.parametrize("make", [a_test, a_test_case])
def test_a_zone_is_pinned_and_put_back(case, make, project):
    check = "assert app.epoch(datetime(1970, 1, 2)) == 86400  # fails"
    code = "def epoch(moment):\n    return moment.timestamp()  # where"
    case(
        "time-zone",
        make(check, top="from datetime import datetime\nimport app"),
        code,
        control="UTC",
    )
    project.plugins = []
    project.write("app.py", code)
    project.write("test_a.py", f"{case.text}\ndef test_later():\n    assert time.timezone\n")
    assert "2 passed" in project.pytest("-o", "pythonpath=.", env={"TZ": "EST5"}).out


def test_code_that_turns_utc_into_local_time_promises_no_utc(case):
    code = "def utc_to_local(moment):\n    return moment.astimezone()  # where"
    assert case("time-zone", a_test("assert utc_to_local(x)  # fails"), code).fault == "test"


def test_a_typed_test_gets_a_typed_fixture(case):
    case("environment", a_test("assert f()  # fails", head="def test_it() -> None:"), value="CI=1")
    assert "def test_it(monkeypatch: pytest.MonkeyPatch) -> None:" in case.added()


def test_code_that_promises_utc_keeps_its_test(case):
    code = 'def epoch(moment):\n    """In UTC."""\n    return moment.timestamp()  # where'
    case("time-zone", a_test("assert epoch(datetime(1970, 1, 2)) == 1  # fails"), code)
    assert (case.fault, case.patches) == ("code", [])


@pytest.mark.parametrize(
    ("line", "side"), [("raise ValueError(n)", "test"), ("return 1 / n", "code")]
)
def test_a_draw_is_seeded_only_if_the_code_refuses_it_on_purpose(case, line, side):
    test = a_test("assert share(random.randrange(999))  # where", top="import random")
    assert case("random-seed", test, f"def share(n):\n    {line}  # fails").fault == side
    assert [case.added(way) for way in range(len(case.patches))][:1] == (
        [["rng = random.Random(0)", "assert share(rng.randrange(999))"]] if side == "test" else []
    )


def test_a_fixed_path_becomes_a_temporary_one(case):
    lines = ['save("./out/a.txt")', 'assert os.listdir("out") == ["outer"]  # fails']
    case("leftover-files", a_test(*lines), state=("out",))
    assert case.added()[1:] == [
        'save(tmp_path / "out/a.txt")',
        'assert os.listdir(tmp_path / "out") == ["outer"]',
    ]
    assert case.added(2)[1:] == ["monkeypatch.chdir(tmp_path)"]
    case("leftover-files", a_test_case(*lines), state=("out",))
    assert "self.addCleanup(shutil.rmtree, folder)" in case.added()
    assert 'save(os.path.join(folder, "out/a.txt"))' in case.added()


def test_a_fixed_port_is_chosen_by_the_system(case):
    lines = [
        "server = HTTPServer(('', PORT), H)  # fails  # where",
        "get('http://localhost:8123/a')",
    ]
    case("network", a_test(*lines, top="PORT = 8123"), value="port 8123 is taken")
    assert case.added() == [
        "server = HTTPServer(('', 0), H)",
        "get(f'http://localhost:{server.server_address[1]}/a')",
    ]
    assert "port = probe.getsockname()[1]" in case.added(1)


def test_a_variable_is_pinned_in_either_style(case):
    case("environment", a_test("assert f()  # fails"), value="CI=true", control="CI=")
    assert case.added()[1:] == ['monkeypatch.delenv("CI", raising=False)']
    case("environment", a_test_case("assert f()  # fails"), value="COLUMNS=40", control="COLUMNS=")
    assert 'patcher = mock.patch.dict(os.environ, COLUMNS="80")' in case.added()


def test_code_that_names_no_encoding_gets_one(case):
    code = "def load(path):\n    return path.read_text()  # where"
    case("environment", a_test("assert load(p)  # fails"), code, "encoding=cp1252")
    assert (case.fault, case.added()) == ("code", ['return path.read_text(encoding="utf-8")'])


def test_garbage_is_collected_before_the_first_reading(case):
    case("garbage-collection", a_test("f()", "was = used()", "assert used() == was  # fails"))
    assert "f()\n    gc.collect()\n    was = used()" in case.text
    case("garbage-collection", a_test("assert f()  # fails"), trial_passes=False)
    assert (case.fault, case.patches) == (None, [])
