"""Unsorted and tied rows, on SQLite and PostgreSQL, with each driver and through each ORM."""

import sqlite3
from contextlib import closing

import pytest
from test_provoking import explained, provoke

from pytest_flakedetect.factors.row_order.sql import with_last_key

ROWS = "insert into t values (1, 0, 'a'), (2, 0, 'b'), (3, 1, 'c')"


@pytest.fixture
def run(database):
    """Runs a query on a table in which two rows tie by `rank`."""
    if "://" in database:
        import psycopg

        connection = psycopg.connect(database)
    else:
        connection = sqlite3.connect(database)
    with closing(connection):
        connection.execute("create table t (id integer primary key, rank integer, name text)")
        connection.execute(ROWS)
        yield lambda sql: [row[0] for row in connection.execute(sql)]


def test_only_an_order_that_the_query_leaves_open_is_turned(run):
    turned = {
        "select id from t": [3, 2, 1],
        "SELECT id FROM t LIMIT 1; ": [3],
        "select id from t where name <> 'order by' -- limit 1": [3, 2, 1],
        "select id from t order by rank": [2, 1, 3],
        'select id from t order by "t"."rank" desc limit 2 offset 1': [2, 1],
        "select id, rank + 1 as next from t order by next": [2, 1, 3],
        "select id, rank from t order by 2": [2, 1, 3],
        "select id from t order by rank, id": [1, 2, 3],
        "with low as (select * from t where rank = 0) select id from low": [2, 1],
        "select count(*) from t": [3],
    }
    assert {sql: run(with_last_key(sql, True, False)) for sql in turned} == turned
    for sql in (*turned, "select distinct rank from t"):
        assert run(with_last_key(sql, False, False)) == run(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "select 1",
        "insert into t select * from t",
        "with gone as (delete from t returning id) select id from gone",
        "select id from t for update",
        "select id from t order by rank fetch first 1 row with ties",
        "select id from t union all select id from u",
        "select id from (select id from t order by id) as sorted",
        "select * from generate_series(1, 3)",
        "select * from our_function(%(limit)s)",
        "select tag from t, unnest(t.tags) as tag",
        "select distinct rank from t order by rank",
        "select relname from pg_catalog.pg_class",
        "select id from t; select id from u",
    ],
)
def test_what_is_in_doubt_is_left_alone(sql):
    assert with_last_key(sql, True, False) is None


QUERIES = f"""
    def rows(run, sql): return [row[0] for row in run(sql)]
    def fill(run):
        run("create temporary table t (id integer primary key, rank integer, name text)")
        run("{ROWS}")
        return run
    def test_unsorted():
        assert rows(fill(connect()), "select id from t") == [1, 2, 3]
    def test_tied():
        assert rows(fill(connect()), "select id from t order by rank limit 1") == [1]
    def test_sorted():
        assert rows(fill(connect()), "select id from t order by rank, id") == [1, 2, 3]
    def test_as_a_set():
        assert set(rows(fill(connect()), "select id from t")) == {{1, 2, 3}}
    """
CONNECTS = {
    "sqlite3": "import sqlite3; return sqlite3.connect(':memory:').execute",
    "psycopg": "import psycopg; return psycopg.connect(URL).execute",
    "psycopg2": "import psycopg2.extras as e, psycopg2; "
    "c = psycopg2.connect(URL).cursor(cursor_factory=e.DictCursor); "
    "return lambda sql: c.execute(sql) or (c.description and c.fetchall())",
    "sqlalchemy+sqlite": "import sqlalchemy as s; "
    "return s.create_engine('sqlite://').connect().exec_driver_sql",
    "sqlalchemy+psycopg2": "import sqlalchemy as s; "
    "return s.create_engine(URL.replace(':', '+psycopg2:', 1)).connect().exec_driver_sql",
}


@pytest.mark.parametrize(
    "driver",
    ["sqlite3", *(pytest.param(name, marks=pytest.mark.long) for name in list(CONNECTS)[1:])],
)
def test_unsorted_and_tied_rows_are_found_with_each_driver(project, request, driver):
    url = request.getfixturevalue("postgres") if "psycopg" in driver else ""
    source = f"{QUERIES}URL = {url!r}\n    def connect(): {CONNECTS[driver]}"
    result = provoke(project, "row-order", source, rounds=10 if url else 1)
    cause = ("row-order", "test_a.py:15" if driver == "psycopg2" else "test_a.py:1")
    assert explained(project, result) == {"test_unsorted": cause, "test_tied": cause}


@pytest.mark.long
def test_djangos_ties_are_found_and_its_types_are_kept(project, database):
    settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    if "://" in database:
        from psycopg.conninfo import conninfo_to_dict

        given = conninfo_to_dict(database)
        settings = {key.upper(): given.get(key, "") for key in ("host", "port", "user", "password")}
        settings |= {"ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"]}
    project.plugins.append("django")
    project.write("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .")
    project.write(
        "settings.py", f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {settings}}}"
    )
    project.write(
        "shop/models.py",
        """
        from django.db import models
        class Order(models.Model):
            day = models.DateField(default="2031-01-01", db_index=True)
        """,
    )
    project.write("shop/__init__.py", "")
    source = """
        import pytest
        from shop.models import Order
        @pytest.fixture
        def orders(db): return [Order.objects.create() for _ in range(3)]
        def test_tied(orders):
            assert Order.objects.order_by("day").first() == orders[0]
        def test_unsorted(orders):
            assert list(Order.objects.all()) == orders
        def test_sorted(orders):
            last = Order.objects.order_by("day", "-id").first()
            assert (last, last.day.year) == (orders[-1], 2031)
        """
    assert explained(project, provoke(project, "row-order", source, rounds=10)) == {
        "test_tied": ("row-order", "test_a.py:6"),
        "test_unsorted": ("row-order", "test_a.py:8"),
    }
