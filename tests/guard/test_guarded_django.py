"""Django's test database is disposable, and the real one beside it is not."""

import os
import uuid

import pytest
from guarding import A_YEAR_ON, needs_kernel

pytestmark = needs_kernel
TEST = """
import pytest
from django.db import connection

@pytest.mark.django_db(transaction=True)
def test_writes():
    connection.cursor().execute("CREATE TABLE written (n integer)")
"""


@pytest.fixture(params=["postgresql", "sqlite3"])
def app(request, project, tmp_path):
    database = {"ENGINE": f"django.db.backends.{request.param}"}
    if request.param == "sqlite3":
        database |= {"NAME": str(tmp_path / "real.db"), "TEST": {"NAME": str(tmp_path / "t.db")}}
    else:
        import psycopg

        request.getfixturevalue("postgres_database")  # it skips where there is no server
        with psycopg.connect(os.environ["TEST_DATABASE_URL"]) as admin:
            info = admin.info
            database |= {"HOST": info.host, "PORT": info.port, "USER": info.user}
            database |= {"NAME": "template1", "TEST": {"NAME": f"test_{uuid.uuid4().hex}"}}
    project.plugins.append("django")
    project.write("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .\n")
    project.write("settings.py", f"DATABASES = {{'default': {database}}}")
    project.write("test_a.py", TEST)


def test_the_test_database_may_change(project, app):
    result = project.pytest("--flake-replay=1", A_YEAR_ON, "test_a.py")
    assert (result.code, "refused" in result.out) == (0, False), result.out


def test_a_project_that_tests_on_its_real_database_is_withheld(project, app):
    project.write(
        "conftest.py", "import pytest\n@pytest.fixture(scope='session')\ndef django_db_setup(): ..."
    )
    project.write("test_a.py", TEST.replace("CREATE TABLE", "CREATE TEMPORARY TABLE"))
    result = project.pytest("--flake-replay=1", A_YEAR_ON, "test_a.py")
    assert (result.code, "the replay is withheld" in result.out) == (4, True), result.out
