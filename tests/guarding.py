"""What the guard's tests share."""

import contextlib
import socket
import sqlite3
import sys
import threading
import time

import pytest

A_YEAR_ON = f"--flake-with=clock={time.gmtime().tm_year + 2}-06-15T12:00:00"
needs_kernel = pytest.mark.skipif(sys.platform != "linux", reason="only Linux guards system calls")
# A sound test whose clean-up does nothing today, and runs ACTION on any later day.
CLEANS_UP = """
import contextlib, os, pathlib, shutil, socket, sqlite3, subprocess, sys, tempfile, time

def test_cleans_up(tmp_path):
    if time.time() > float(os.environ["TOMORROW"]):
        {action}
"""


def write_clean_up(project, action):
    project.env["TOMORROW"] = str(time.time() + 86_400)
    project.write("test_a.py", CLEANS_UP.format(action=action))


def without_the_kernel(project):
    """As on a machine for which we have no filter."""
    (project.outside / "sitecustomize.py").write_text(
        "import os\nreal = os.uname()\nos.uname = lambda: os.uname_result((*real[:4], 'other'))\n"
    )


def make_database(path):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE rows (value UNIQUE)")
        database.execute("INSERT INTO rows VALUES ('kept')")


def rows_of(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return [value for (value,) in database.execute("SELECT value FROM rows")]


def state_of(folder):
    """All that a change to a file or folder in it would show in."""
    entries = [folder, *folder.rglob("*")]
    return {
        path: (path.lstat()[:6], path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in entries
    }


@contextlib.contextmanager
def lasting_server():
    """Gives its port, and the list of all that it has been sent."""
    heard = []

    def serve():
        with contextlib.suppress(OSError):  # it is shut down
            while True:
                with listener.accept()[0] as client:
                    heard.append(client.recv(100))
                    client.sendall(b"ok")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield listener.getsockname()[1], heard
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
