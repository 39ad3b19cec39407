import os
import re
import signal
import uuid

import pytest
from support import Project

# A shell's background job ignores SIGINT, and so would each process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(params=["fork", "spawn"])
def isolation(request):
    """The option for each runner: both pass one contract."""
    return f"--flake-isolation={request.param}"


@pytest.fixture(scope="session")
def postgres_database():
    """One for each xdist worker, since all histories in a database take turns to write."""
    url = os.environ.get("TEST_DATABASE_URL")  # never DATABASE_URL, which may hold real data
    if not url:
        pytest.skip("TEST_DATABASE_URL is not set; .ci/postgres starts a cluster")
    import psycopg

    name = f"histories_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    yield re.sub(r"(?<=://)([^/?]*)[^?]*", rf"\1/{name}", url, count=1)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres(postgres_database):
    """The URL of a new, empty schema."""
    import psycopg

    url, schema = postgres_database, f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        options = f"application_name={schema}&options=-csearch_path%3D{schema}"
        yield f"{url}{'&' if '?' in url else '?'}{options}"
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Where an empty history is, as `History` and --db take it."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "team.db")
