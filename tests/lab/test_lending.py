"""A lab on a copy of the project, whose engine is in another process."""

import os
import time

import pytest

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.lab.workspace import CopyFailed, Workspace
from pytest_flakedetect.redaction import redact

TEST = "test_a.py::test_a"


@pytest.fixture
def lab_on(project, monkeypatch):
    for name, value in project.environment().items():
        monkeypatch.setenv(name, value)
    project.write("test_a.py", "def test_a(): pass")
    with Workspace(project.root) as workspace:

        def lab_on(conftest):
            project.write("conftest.py", conftest)
            return workspace.lab(workspace.working_tree(), [TEST])

        yield lab_on


def test_a_project_that_forbids_sockets_can_be_run(lab_on):
    conftest = """
        import socket
        def forbidden(*arguments, **keywords): raise RuntimeError("no sockets here")
        socket.socket.__init__ = forbidden
        """
    with lab_on(conftest) as lab:
        result = lab.run(Job((TEST,), lab.plan.conditions(0)))
    assert (list(result.ends), result.failures) == ([TEST], {})


def test_the_projects_zone_holds_for_as_long_as_the_lab_and_its_secrets_for_good(lab_on):
    before = (os.environ.get("TZ"), time.timezone)
    conftest = "import os\nos.environ.update(TZ='Asia/Tokyo', SHOP_TOKEN='only' + '4theshop77')"
    with lab_on(conftest):
        assert time.timezone == -9 * 3600
    assert (os.environ.get("TZ"), time.timezone) == before
    assert "only4theshop77" not in redact("clients['only4theshop77']")


def test_a_process_that_ends_while_it_starts_is_named_with_its_output(lab_on):
    with (
        pytest.raises(CopyFailed, match="no such setting"),
        lab_on("raise KeyError('no such setting')"),
    ):
        pass
