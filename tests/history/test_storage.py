"""One set of promises for SQLite and PostgreSQL."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import in_process
import pytest
import test_history
from histories import Past, trace
from test_history import CODE, execution, record

from pytest_flakedetect.history import History, HistoryError, HistoryLocked, names, schema
from pytest_flakedetect.history.importing import Batch, store_results
from pytest_flakedetect.history.merge import merge
from pytest_flakedetect.history.prune import prune
from pytest_flakedetect.team.scores import Scoreboard

project = in_process.project

PASSWORD = "hunter2secret"


@pytest.fixture
def history(database):
    with History(database) as history:
        yield history


class TestOnPostgres:
    """The tests of test_history.py, which runs them on SQLite, but for the size of the file."""

    @pytest.fixture
    def history(self, postgres):
        with History(postgres) as history:
            history.path = postgres  # with credentials, for the tests that open it again
            yield history


for name, promise in vars(test_history).items():
    if name.startswith("test_") and name != "test_an_execution_takes_a_few_bytes":
        setattr(TestOnPostgres, name, staticmethod(promise))


def batch(*tests):
    return Batch.of([execution(test, ".") for test in tests])


def test_an_import_is_stored_whole_or_not_at_all_and_once(history):
    def interrupted():
        yield batch("a")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store_results(history, interrupted(), CODE, "key")
    assert history.runs() == []
    assert store_results(history, [batch("b", "100% ?")], CODE, "key").passed == 2
    assert store_results(history, [batch("b", "100% ?")], CODE, "key").already_there
    assert history.known_tests("shop") == {"b", "100% ?"}


def test_names_beyond_memory_may_be_long(history, monkeypatch):
    monkeypatch.setattr(names, "NAMES_IN_MEMORY", 1)
    tests = ["a", "b", "".join(str(n * n) for n in range(3000))]
    for key in "12":
        store_results(history, [batch(*tests)], CODE, key)
    assert history.known_tests("shop") == set(tests)


def test_writers_that_start_together_lose_nothing(database, history):
    def write(number):
        with History(database) as own:
            own.wait_for_locks(60)
            for turn in range(5):
                store_results(own, [batch(f"t{number}-{turn}", "both")], CODE, f"{number}-{turn}")
                store_results(own, [batch("same")], CODE, f"same-{turn}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    stored = [e.test for r in history.runs() for t in history.traces(r.uid) for e in t.executions]
    assert (len(set(stored)), stored.count("both"), stored.count("same")) == (22, 20, 5)


def test_a_writer_that_waits_too_long_is_told_so(database, history):
    record(history, ".")
    with History(database) as other:
        other.wait_for_locks(0.01)
        with history.database.writing(), pytest.raises(HistoryLocked):
            record(other, "F")
        other.wait_for_locks(60)
        record(other, "F")
    assert history.known_flaky(CODE) == {"t"}


def test_an_older_schema_is_upgraded_and_a_newer_one_refused(database, history, monkeypatch):
    record(history, ".F")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ("CREATE TABLE more (a BLOB)",)))
        assert history.known_flaky(CODE) == {"t"}
        record(history, ".")
    with pytest.raises(HistoryError, match="Upgrade pytest-flakedetect"):
        history.runs()


def test_histories_merge_in_both_directions(history, tmp_path):
    with History(tmp_path / "from.db") as source, History(tmp_path / "to.db") as target:
        record(source, ".F")
        record(source, ".", replace(CODE, repo="Other"))
        assert [merge(source, history).runs, merge(source, history).runs] == [3, 0]
        merge(history, target)
        assert target.runs() == source.runs()
        assert history.repos() == ["Other", "shop"]


def test_runs_with_one_time_keep_their_order_in_a_merge(history, tmp_path):
    past = Past(tmp_path / "from.db")
    with past.history as source:
        past.strip("t", "." * 9 + "F" * 9)
        merge(source, history)
    assert Scoreboard(history).score("t").strip == "." * 9 + "F" * 9


def test_the_query_commands_take_either_database(project, database):
    assert project.flakedetect("top", "--json", "--db", database).json() == []
    past = Past(database)
    with past.history:
        past.run(trace({"t": "F"}), days_ago=100)
        past.strip("t", ".F.FF")
    named = {"FLAKEDETECT_DB": database}
    assert project.flakedetect("prune", "--json", env=named).json()["removed"] == 1
    assert project.flakedetect("show", "t", "--json", env=named).json()["flip_rate"] == 0.75
    assert project.flakedetect("top", "--json", env={"DATABASE_URL": database}).json() == []


def test_another_programs_tables_are_left_alone(postgres):
    import psycopg

    with psycopg.connect(postgres, autocommit=True) as theirs, History(postgres) as history:
        theirs.execute("CREATE TABLE runs (miles INTEGER)")
        assert history.runs() == []
        with pytest.raises(HistoryError, match="another program's tables"):
            record(history, ".")
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        assert theirs.execute(tables).fetchall() == [("runs",)]


def test_pruning_vacuums_only_the_historys_own_tables(postgres):
    import psycopg

    with psycopg.connect(postgres, autocommit=True) as theirs, History(postgres) as history:
        record(history, ".")
        theirs.execute("CREATE TABLE orders (total INTEGER) WITH (autovacuum_enabled = false)")
        assert prune(history, before=1e10).removed == 1
        # A table's size is -1 until its first vacuum.
        size = "SELECT reltuples FROM pg_class WHERE oid = %s::regclass"
        sizes = [theirs.execute(size, [table]).fetchone() for table in ("traces", "orders")]
        assert sizes == [(0,), (-1,)]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:{password}@{address}/db", "cannot be used"),
        ("postgres://{address}/db?password={password}", "cannot be used"),
        ("postgresql://me:a@{password}@{address}/db", "percent-encoded"),
        ("postgresql://me:{password}/a@{address}/db", "percent-encoded"),
        ("postgresql://me:%zz{password}@{address}/db", "percent-encoded"),
        ("mysql://me:{password}@{address}/db", "mysql:// is neither"),
    ],
)
def test_no_error_shows_a_password(url, cause):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = url.format(password=PASSWORD, address=f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(HistoryError, match=cause) as caught:
            History(url).runs()
    assert PASSWORD not in str(caught.value)


def test_pytest_given_a_url_warns_and_keeps_its_results_locally(project):
    project.write("test_a.py", "import script\ndef test_a(): assert script.count('a') > 1")
    url = f"postgresql://me:{PASSWORD}@/db?host={project.outside}"
    result = project.pytest("--flake-retry=1", f"--flake-db={url}")
    assert result.code == 0
    assert "flakedetect push" in result.out
    assert PASSWORD not in result.out
    assert PASSWORD.encode() not in (project.root / ".flakedetect/history.db").read_bytes()
    assert not list(project.root.glob("postgres*"))
    assert project.flakedetect("top", "--json").json()[0]["id"] == "test_a.py::test_a"
