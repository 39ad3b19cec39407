"""Django's test database is migrated once, and every session gets a copy of its own."""

import os
import uuid

import pytest

MIGRATION = """
from django.db import migrations
import script

class Migration(migrations.Migration):
    operations = [
        migrations.RunSQL(["create table gift (name text)", "insert into gift values ('card')"]),
        migrations.RunPython(lambda *_: script.count("migrate")),
    ]
"""
TESTS = """
import os, signal, pytest, script
from django.db import connection

@pytest.mark.django_db(transaction=True)
def test_commits():
    with connection.cursor() as cursor:
        cursor.execute("insert into gift values ('tea')")
        cursor.execute("select name from gift order by name")
        assert cursor.fetchall() == [("card",), ("tea",)]
    if script.count("run") == 2 and "MAIN" in os.environ:
        os.kill(int(os.environ["MAIN"]), signal.SIGKILL)
"""


def write_app(project, database):
    project.plugins.append("django")
    project.write("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .\n")
    project.write(
        "settings.py", f"INSTALLED_APPS = ['store']\nDATABASES = {{'default': {database}}}"
    )
    project.write("store/__init__.py", "")
    project.write("store/migrations/__init__.py", "")
    project.write("store/migrations/0001_initial.py", MIGRATION)
    project.write("test_a.py", TESTS)


@pytest.fixture
def server(project):
    """Makes the project use PostgreSQL, and gives a function that lists its new databases."""
    if "TEST_DATABASE_URL" not in os.environ:
        pytest.skip("TEST_DATABASE_URL is not set")
    psycopg = pytest.importorskip("psycopg")
    owner = f"app_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(os.environ["TEST_DATABASE_URL"], autocommit=True) as admin:
        admin.execute(f"create role {owner} login createdb password 'x'")
        address = {"HOST": admin.info.host, "PORT": admin.info.port, "PASSWORD": "x"}
        engine = {"ENGINE": "django.db.backends.postgresql", "NAME": owner, "USER": owner}
        write_app(project, engine | address)

        def databases():
            query = "select datname from pg_database where pg_get_userbyid(datdba) = %s"
            return [name for (name,) in admin.execute(query, [owner])]

        yield databases
        for name in databases():
            admin.execute(f'drop database "{name}" with (force)')
        admin.execute(f"drop role {owner}")


def test_sqlite_is_migrated_once_and_the_users_database_is_left_alone(project):
    write_app(project, {"ENGINE": "django.db.backends.sqlite3", "NAME": "dev.sqlite3"})
    result = project.detect(3, "--flake-vary=order")
    assert (result.code, project.counter("migrate"), project.counter("run")) == (0, 1, 3)
    assert not (project.root / "dev.sqlite3").exists()


def test_postgres_is_migrated_once_and_a_killed_runs_copy_is_dropped(project, server):
    project.shell("MAIN=$$ exec pytest --flake-detect=3 --flake-vary=order")
    assert [name for name in server() if "flakedetect" in name]
    result = project.detect(3, "--flake-vary=order")
    assert (result.code, project.counter("migrate"), server()) == (0, 2, [])


def test_where_no_copy_can_be_made_each_round_migrates_and_the_run_says_why(project, server):
    project.write(
        "conftest.py",
        """
        import pytest
        from django.db.backends.utils import CursorWrapper
        execute = CursorWrapper.execute
        def refuse(cursor, sql, *args):
            assert "flakedetect" not in sql, "over quota"
            return execute(cursor, sql, *args)
        CursorWrapper.execute = refuse
        """,
    )
    result = project.detect(2, "--flake-vary=order")
    assert (result.code, project.counter("migrate"), server()) == (0, 2, [])
    assert "no copy could be made: over quota" in result.out


@pytest.mark.long
def test_a_migration_whose_work_no_copy_holds_is_no_false_alarm(project):
    write_app(project, {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"})
    project.write(
        "test_a.py",
        """
        import sys, pytest
        @pytest.mark.django_db
        def test_a(): assert "store.migrations.0001_initial" in sys.modules
        """,
    )
    assert project.detect(2, "--flake-vary=order").verdicts == {"test_a": "passed"}


def use_two_aliases(project):
    with (project.root / "settings.py").open("a") as settings:
        settings.write("\nDATABASES['other'] = {**DATABASES['default']}")
        settings.write("\nDATABASES['other']['NAME'] += '_other'")
    # As a data migration does that forgets `using`: each alias's run writes to the default one.
    write = "lambda *_: connection.cursor().execute(\"insert into gift values ('pen')\")"
    operations = f"migrations.RunPython({write}),\n        migrations.RunPython("
    migration = MIGRATION.replace("migrations.RunPython(", operations)
    project.write(
        "store/migrations/0001_initial.py", f"from django.db import connection{migration}"
    )
    project.write(
        "test_a.py",
        """
        import pytest
        from django.db import connections
        @pytest.mark.django_db(databases=["default", "other"])
        @pytest.mark.parametrize(("alias", "rows"), [("default", 3), ("other", 1)])
        def test_rows(alias, rows):
            with connections[alias].cursor() as cursor:
                cursor.execute("select count(*) from gift")
                assert cursor.fetchone() == (rows,)
        """,
    )


def test_sqlite_copies_hold_what_a_later_alias_wrote_to_an_earlier_one(project):
    write_app(project, {"ENGINE": "django.db.backends.sqlite3", "NAME": "dev"})
    use_two_aliases(project)
    result = project.detect(3, "--flake-vary=order")
    assert (result.code, project.counter("migrate")) == (0, 2)


def test_postgres_copies_hold_what_a_later_alias_wrote_to_an_earlier_one(project, server):
    use_two_aliases(project)
    result = project.detect(3, "--flake-vary=order")
    assert (result.code, project.counter("migrate"), server()) == (0, 2, [])


def test_every_round_has_the_settings_that_a_migration_gave_the_database(project, server):
    alter = "do $$ begin execute format('alter database %I set work_mem = 777', current_database())"
    project.write(
        "store/migrations/0001_initial.py",
        MIGRATION.replace("RunSQL([", f'RunSQL(["{alter}; end $$", '),
    )
    project.write(
        "test_a.py",
        """
        import pytest, script
        from django.db import connection
        def work_mem():
            with connection.cursor() as cursor:
                cursor.execute("show work_mem")
                return cursor.fetchone()[0]
        @pytest.mark.django_db(transaction=True)
        def test_a():
            script.count("run")
            assert work_mem() != "777kB"  # the connection that migrated is still open
            connection.close()
            assert work_mem() == "777kB"
        """,
    )
    result = project.detect(3, "--flake-vary=order")
    assert (result.code, project.counter("run"), server()) == (0, 3, [])


def test_a_database_that_cannot_be_copied_is_not_asked_for_its_name(project):
    """Like MySQL's, this backend has to connect to tell its `display_name`."""
    write_app(project, {"ENGINE": "backend", "NAME": "dev.sqlite3"})
    project.write("backend/__init__.py", "")
    project.write(
        "backend/base.py",
        """
        from django.db.backends.sqlite3 import base
        class DatabaseWrapper(base.DatabaseWrapper):
            vendor = "mysql"
            @property
            def display_name(self):
                with self.temporary_connection():
                    return "MySQL"
        """,
    )
    result = project.detect(2, "--flake-vary=order")
    assert (result.code, "database cannot be copied" in result.out) == (0, True)
    assert not (project.root / "dev.sqlite3").exists()
