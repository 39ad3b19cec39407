"""Secrets reach neither a report nor a history, and those in an old history stay there."""

import contextlib
import json
import sqlite3
import zlib

import pytest
from serving import KEY, serving

from pytest_flakedetect.history.packing import pack_json, unpack_json
from pytest_flakedetect.history.red_runs import sealed

TOKEN, PASSWORD = "Vt61bKq9Zs40xHn7Ud25mWc8Ef3gRj6yAp1o", "Gy72rNe5Tq"
DSN = f"postgresql://app:{PASSWORD}@127.0.0.1/x"
OPTIONS = (f"--api-token={TOKEN}", "--dsn", DSN)
VARIABLES = {"FLAKEDETECT_SECRET_API_TOKEN": TOKEN, "FLAKEDETECT_SECRET_DSN": DSN}
QUICK = "--flake-vary=order"
CONFTEST = """
    import pytest
    def pytest_addoption(parser):
        parser.addoption("--api-token")
        parser.addoption("--dsn")
        parser.addoption("-T", dest="deploy_token")
        parser.addini("api_token", "")
    @pytest.fixture
    def token(pytestconfig):
        given = pytestconfig.option
        return given.api_token or given.deploy_token or pytestconfig.getini("api_token")
"""
POLLUTED = """
    MODE = {"live": False}
    def test_starts_offline(token, pytestconfig):
        dsn = pytestconfig.option.dsn or ""
        print("logging in with", token, dsn.partition("@")[0][17:])
        assert (token if MODE["live"] else "") == ""
        assert len(token) == 36
    def test_goes_live():
        MODE["live"] = True
"""


def contents(path):
    """Every value in a history, unpacked."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        tables = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        values = [v for name in tables for row in db.execute(f"SELECT * FROM {name}") for v in row]
    return repr([zlib.decompress(v) if isinstance(v, bytes) else v for v in values])


def assert_clean(*texts):
    for secret in (TOKEN[:6], TOKEN[15:25], TOKEN[-6:], PASSWORD):
        for text in texts:
            assert secret not in text


@pytest.fixture
def shop(project):
    project.write("conftest.py", CONFTEST)
    project.write("test_mode.py", POLLUTED)
    project.commit()
    project.db = project.root / ".flakedetect/history.db"
    return project


def test_options_become_variables_in_replays_and_remembered_options(shop):
    files = [shop.outside / name for name in ("out.md", "out.xml", "out.html")]
    reports = (f"--flake-markdown={files[0]}", f"--junitxml={files[1]}")
    result = shop.detect(2, QUICK, "-l", *OPTIONS, *reports, diagnose=True)
    entry = result.entry("test_starts_offline")
    assert (entry["verdict"], entry["cause"]) == ("flaky", "polluted")
    assert "logging in with *** ***" in result.out
    shop.flakedetect("report", "--html", files[2])
    written = (file.read_text() for file in files)
    assert_clean(result.out, json.dumps(result.report), contents(shop.db), *written)

    replayed = shop.shell(entry["replay"], env=VARIABLES)
    assert "1 failed, 1 passed" in replayed.out
    assert f"logging in with {TOKEN} {PASSWORD}" in replayed.out
    assert "FLAKEDETECT_SECRET_API_TOKEN: set this variable" in shop.shell(entry["replay"]).stderr

    for command in ("why", "verify", "fix"):
        unset = shop.flakedetect(command, "test_starts_offline")
        assert unset.code == 2
        assert "FLAKEDETECT_SECRET_API_TOKEN is not set" in unset.stderr
    only_dsn = {"FLAKEDETECT_SECRET_DSN": DSN}
    why = shop.flakedetect("why", "starts_offline", "--json", "--api-token", TOKEN, env=only_dsn)
    assert why.json()["cause"] == "polluted"
    assert "FLAKEDETECT_SECRET_DSN" in why.json()["replay"]
    assert_clean(why.out, contents(shop.db))


@pytest.mark.parametrize("way", ["PYTEST_ADDOPTS", "addopts", "-o", "-T", "@file"])
def test_an_option_is_secret_wherever_it_was_given(shop, way):
    option = f"--api-token {TOKEN}"
    shop.write("args", f"--api-token={TOKEN}")
    shop.write("pytest.ini", f"[pytest]\naddopts = {option if way == 'addopts' else ''}")
    env = {way: f"-p flakedetect {option}"} if way == "PYTEST_ADDOPTS" else {}
    args = {"-o": ["-o", f"api_token={TOKEN}"], "-T": ["-T", TOKEN], "@file": ["@args"]}
    result = shop.detect(2, QUICK, *args.get(way, ()), env=env)
    assert result.verdicts["test_starts_offline"] == "flaky"
    assert_clean(result.out, json.dumps(result.report), contents(shop.db))


def test_a_retry_prints_a_why_line_that_works(shop):
    shop.write(
        "test_mode.py",
        """
        from script import count
        def test_once(token):
            assert count("once") > 1, token
        """,
    )
    result = shop.pytest("--flake-retry=1", *OPTIONS)
    (line,) = [line for line in result.out.splitlines() if "find the cause: " in line]
    assert_clean(result.out, contents(shop.db))
    command = line.partition("cause: ")[2].replace("flakedetect why", "echo")
    assert shop.shell(command, env=VARIABLES).stdout.split()[1:] == list(OPTIONS)


@pytest.mark.parametrize("verbosity", ["-q", "-v", "-vv"])
def test_no_value_of_a_printed_environment_is_kept(project, verbosity):
    project.write(
        "test_env.py",
        """
        import os
        BEFORE = dict(os.environ)
        def test_environ(): assert "REGION" in os.environ
        def test_dict(): assert "REGION" in dict(os.environ)
        def test_copy(): assert os.environ.copy() == {}
        def test_mapping(): assert os.environ == {}
        def test_items(): assert list(os.environ.items()) == []
        def test_changed(): assert dict(os.environ) == BEFORE
        def test_local():
            env = {**os.environ, "DEBUG": "1"}
            assert not env
        def test_printed():
            for name, value in os.environ.items(): print(f"{name}={value}")
            assert False
        def test_one(): assert os.environ["STRIPE_KEY"] == "other"
        def test_of_a_fixture(monkeypatch):
            monkeypatch.setenv("SERVICE_URL", "redis://:hiDD" + "en77@cache")
            raise ValueError(os.environ["SERVICE_URL"][9:17])
        """,
    )
    long = {f"A_{n}": f"hiDDen{n}-" * 30 for n in range(150)}
    project.env = long | project.env | {"STRIPE_KEY": TOKEN}
    result = project.detect(1, verbosity, "-l", "--junitxml=out.xml")
    assert set(result.verdicts.values()) == {"broken"}
    assert "assert 'REGION' in environ({...})" in result.out
    kept = result.out + json.dumps(result.report) + project.read("out.xml")
    kept += contents(project.root / ".flakedetect/history.db")
    assert_clean(kept)
    assert "DDen" not in kept


def as_an_earlier_release_wrote(path, schema):
    said = f"ValueError: refused {TOKEN} and {PASSWORD}"
    failure = {"phase": "call", "kind": "ValueError", "location": "a.py:1", "message": said}
    ids = "test_mode.py::test_goes_live test_mode.py::test_starts_offline"
    line = f"PYTHONHASHSEED=1 pytest {ids} {' '.join(OPTIONS)}"
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE failures SET message = ?, traceback = ?", (said, pack_json(said)))
        for test, body in db.execute("SELECT test, body FROM findings").fetchall():
            fields = unpack_json(body) | {"failed_attempts": [failure | {"traceback": said}]}
            if schema == 1:
                note = f"find the cause: flakedetect why test_mode.py {' '.join(OPTIONS)}"
                fields |= {"replay": line, "notes": [note]}
            else:
                fields["replay"]["options"] = OPTIONS
                fields["notes"] = [["ASK_WHY", "test_mode.py", *OPTIONS]]
            db.execute("UPDATE findings SET body = ? WHERE test = ?", (pack_json(fields), test))
        (details,) = db.execute("SELECT details FROM runs").fetchone()
        options = sealed(str(path), [OPTIONS[:1], OPTIONS[1:]]) if schema == 2 else None
        details = json.loads(details) | {"own_options": options}
        db.execute("UPDATE runs SET details = ?", (json.dumps(details),))
        db.execute("ALTER TABLE runs DROP COLUMN project")
        db.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize("schema", [1, 2])
def test_what_an_earlier_release_stored_is_not_shown_merged_or_pushed(shop, schema):
    shop.detect(2, QUICK, *OPTIONS, diagnose=True)
    as_an_earlier_release_wrote(shop.db, schema)
    shown = shop.flakedetect("show", "test_starts_offline", "--json")
    assert "refused *** and ***" in shown.out
    assert "1 failed, 1 passed" in shop.shell(shown.json()["replay"], env=VARIABLES).out
    page, merged, team = (shop.outside / name for name in ("page.html", "merged.db", "team.db"))
    commands = [["top"], ["explain"], ["verdicts"], ["report", "--json", "--html", page]]
    commands += [["merge", shop.db, "--db", merged]]
    commands += [["why", "test_starts_offline"]] if schema == 2 else []
    assert_clean(shown.out, *(shop.flakedetect(*each).out for each in commands))
    with serving(shop, str(team)) as server:
        pushed = shop.flakedetect("push", "--url", server.url, env={"INGEST_API_KEY": KEY})
    assert "Sent 1 finding" in pushed.out
    for text in (page.read_text(), contents(merged), contents(team)):
        assert "refused *** and ***" in text
        assert_clean(text)


def test_imported_reports_are_redacted_before_they_are_cut(project):
    trace = f"{'x' * 3_975} {DSN} {'x' * 9_000}"
    project.write(
        "junit.xml",
        f"""<testsuite name="s"><testcase classname="c" name="t">
        <failure message="refused {PASSWORD}">{trace}</failure></testcase></testsuite>""",
    )
    events = [{"Action": "run"}, {"Action": "output", "Output": DSN}, {"Action": "fail"}]
    project.write("go.json", "\n".join(json.dumps(e | {"Test": "TestA"}) for e in events))
    project.commit()
    assert project.flakedetect("import", "junit.xml", "go.json", "--commit=HEAD").code == 0
    stored = contents(project.root / ".flakedetect/history.db")
    assert "refused ***" in stored
    assert PASSWORD[:4] not in stored


def test_a_logs_command_tells_which_values_are_secret(shop):
    shop.write(
        "ci.log",
        f"""
        + pytest --api-token={TOKEN[::-1]}
        FAILED test_mode.py::test_goes_live - ValueError: refused {TOKEN[::-1]}
        """,
    )
    why = shop.flakedetect("why", "--from", "ci.log", "--", "--flake-no-probes", QUICK, *OPTIONS)
    assert "test_goes_live" in why.out
    assert TOKEN[::-1][:6] not in why.out + contents(shop.db)


def test_replays_keep_what_is_disposable(shop):
    (shop.root / "sub").mkdir()
    given = [f"--flake-disposable={what}" for what in ("../data", "db:5432", "/srv/x", "all")]
    result = shop.detect(2, QUICK, "..", *OPTIONS, *given, cwd="sub", diagnose=True)
    kept = " ".join(["--flake-disposable=data", *given[1:]])
    assert result.entry("test_starts_offline")["replay"].endswith(kept)
    why = shop.flakedetect("why", "starts_offline", "--json", "-q", cwd="sub", env=VARIABLES)
    assert kept in why.stderr


def test_a_property_a_crash_and_a_state_are_redacted(shop):
    shop.write(
        "test_mode.py",
        """
        import os
        POOL = {}
        def test_no_pool(): assert not POOL
        def test_connects(record_property, token, pytestconfig):
            record_property("login", token)
            POOL[pytestconfig.option.dsn] = 1
        def test_dies(token, capfd):
            with capfd.disabled():
                print("dying with", token, flush=True)
            os._exit(3)
        """,
    )
    result = shop.detect(2, QUICK, *OPTIONS, "--junitxml=out.xml", diagnose=True)
    assert "dying with ***" in result.out
    assert 'name="login" value="***"' in shop.read("out.xml")
    assert result.entry("test_no_pool")["state"] == ["test_mode.POOL"]
    assert_clean(result.out, json.dumps(result.report), shop.read("out.xml"), contents(shop.db))


def test_an_error_from_a_rounds_start_is_redacted(shop):
    refusal = """
    import sys
    def pytest_configure(config):
        if config.pluginmanager.has_plugin("flakedetect-round"):
            sys.exit(f"cannot log in with {config.option.api_token}")
    """
    shop.write("conftest.py", CONFTEST + refusal)
    result = shop.detect(2, QUICK, *OPTIONS)
    assert "cannot log in with ***" in result.out
    assert_clean(result.out, json.dumps(result.report))
