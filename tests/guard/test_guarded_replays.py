"""What may and may not happen under a false date. A replay is the quickest way to set one."""

import os
import subprocess
import sys
import tempfile

import pytest
from guarding import (
    A_YEAR_ON,
    lasting_server,
    make_database,
    needs_kernel,
    rows_of,
    state_of,
    without_the_kernel,
    write_clean_up,
)

WITHHELD = 4
BY_PYTHON = {
    "remove": "os.remove(KEPT / 'file')",
    "overwrite": "(KEPT / 'file').write_text('gone')",
    "append": "open(KEPT / 'file', 'a').write('more')",
    "create": "(KEPT / 'new').touch()",
    "move-away": "os.rename(KEPT / 'file', tmp_path / 'file')",
    "truncate": "os.truncate(KEPT / 'file', 0)",
    "mode": "os.chmod(KEPT / 'file', 0)",
    "times": "os.utime(KEPT / 'file', (0, 0))",
    "tree": "shutil.rmtree(KEPT)",
    "link": "os.symlink(KEPT, tmp_path / 'link'); os.remove(tmp_path / 'link/file')",
    "hard-link": "os.link(KEPT / 'file', tmp_path / 'x'); (tmp_path / 'x').write_text('gone')",
    "by-descriptor": "os.remove('file', dir_fd=os.open(KEPT, os.O_RDONLY))",
    "rows": "sqlite3.connect(KEPT / 'db', isolation_level=None).execute('DELETE FROM rows')",
    "child": "subprocess.run(['rm', '-r', KEPT])",
    "compiled": "import ctypes.util; ctypes.CDLL('libc.so.6').unlink(bytes(KEPT / 'file'))",
}
HARMLESS = {
    "temporary": "tempfile.mkdtemp(); shutil.rmtree(tmp_path); open(os.devnull, 'w')",
    "no-change": "os.makedirs('.', exist_ok=True); pathlib.Path('absent').unlink(missing_ok=True)",
    "memory": "sqlite3.connect(':memory:').execute('CREATE TABLE t (n)')",
    "own-server": "s = socket.create_server(('', 0)); "
    "socket.create_connection(('localhost', s.getsockname()[1]))",
}
HARMLESS_TO_THE_KERNEL = {
    "pool": "import multiprocessing as m; assert m.Pool(1).map(abs, [-1]) == [1]",
    "child": "p = subprocess.Popen(['sleep', '60']); p.terminate(); assert p.wait() == -15",
    "childs-server": "p = subprocess.Popen([sys.executable, '-uc', 'import socket; "
    "s = socket.create_server((str(), 0)); print(s.getsockname()[1]); s.accept()'], stdout=-1); "
    "socket.create_connection(('127.0.0.1', int(p.stdout.readline())))",
    "links": "os.symlink('/', tmp_path / 'a'); shutil.copytree(tmp_path, f'{tmp_path}2', True)",
}


@pytest.fixture(params=[pytest.param("kernel", marks=needs_kernel), "python"])
def guard(request, project):
    if request.param == "python":
        without_the_kernel(project)


@pytest.fixture
def kept(project, tmp_path):
    (folder := tmp_path / "kept").mkdir()
    (folder / "file").write_text("mine")
    make_database(folder / "db")
    return folder


def replay(project, *args):
    return project.pytest("--flake-replay=1", A_YEAR_ON, "test_a.py", *args)


@pytest.mark.parametrize("how", BY_PYTHON)
def test_nothing_outside_the_project_changes(project, guard, kept, how):
    write_clean_up(project, BY_PYTHON[how].replace("KEPT", f"pathlib.Path({str(kept)!r})"))
    before = state_of(kept)
    result = replay(project)
    assert (result.code, state_of(kept)) == (WITHHELD, before)
    assert "--flake-disposable=" in result.out
    assert "failed" not in result.out


@pytest.mark.parametrize("how", HARMLESS)
def test_what_is_harmless_goes_on(project, guard, how):
    write_clean_up(project, HARMLESS[how])
    result = replay(project)
    assert (result.code, "refused" in result.out) == (0, False), result.out
    assert [n for n in os.listdir(project.env["TMPDIR"]) if not n.startswith("pytest-of-")] == []


@needs_kernel
@pytest.mark.parametrize("how", HARMLESS_TO_THE_KERNEL)
def test_harmless_children_go_on_where_the_kernel_guards(project, how):
    write_clean_up(project, HARMLESS_TO_THE_KERNEL[how])
    # Where a socket's path would be too long, Python 3.14's pools use /tmp, which is not ours.
    with tempfile.TemporaryDirectory() as project.env["TMPDIR"]:
        result = replay(project)
    assert (result.code, "refused" in result.out) == (0, False), result.out


def test_a_test_that_writes_into_the_project_shows_its_own_failure_in_a_copy(project, guard):
    draft = project.write("draft.txt", "mine")
    write_clean_up(project, "os.remove('draft.txt'); assert os.path.exists('draft.txt'), 'lost'")
    result = replay(project, "--junitxml=report.xml")
    assert (result.code, draft.read_text()) == (1, "mine")
    assert "AssertionError: lost" in project.read("report.xml")


def test_what_the_user_calls_disposable_may_change(project, guard, kept):
    write_clean_up(project, BY_PYTHON["rows"].replace("KEPT", f"pathlib.Path({str(kept)!r})"))
    project.write("pytest.ini", "[pytest]\nflake_disposable =\n  elsewhere\n  ../kept/db\n")
    assert (replay(project).code, rows_of(kept / "db")) == (0, [])


def test_a_server_that_was_there_before_hears_nothing_unless_it_is_disposable(project, guard):
    with lasting_server() as (port, heard):
        talk = f"s = socket.create_connection(('localhost', {port})); s.send(b'purge'); s.recv(2)"
        write_clean_up(project, talk)
        refused = replay(project)
        assert (refused.code, heard) == (WITHHELD, [])
        assert f"--flake-disposable=localhost:{port}" in refused.out
        assert replay(project, f"--flake-disposable=127.0.0.1:{port}").code == 0
        assert replay(project, "--flake-disposable=ALL").code == 0
        assert heard == [b"purge"] * 2


def test_a_process_that_the_test_did_not_start_gets_no_signal(project, guard):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        write_clean_up(project, f"os.kill({other.pid}, 9)")
        assert replay(project).code == WITHHELD
        other.communicate(b"\n")
    assert other.returncode == 0


def test_coverage_is_still_written(project, guard):
    write_clean_up(project, "pass")
    assert replay(project, "--cov=.", "--cov-report=xml").code == 0
    assert "test_a.py" in project.read("coverage.xml")


@pytest.mark.parametrize(
    ("given", "words"),
    [("", "is empty"), ("db:99999", "port"), ("postgresql://app:hunter2@db/x", "takes no URL")],
)
def test_a_bad_declaration_is_explained(project, given, words):
    write_clean_up(project, "pass")
    result = project.pytest("--flake-detect=1", f"--flake-disposable={given}")
    assert (result.code, words in result.out, "hunter2" in result.out) == (4, True, False)
