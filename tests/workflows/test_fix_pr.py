"""flakedetect fix --pr, against a bare repository and a loopback server."""

import json
import os
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import pytest

from pytest_flakedetect.checkout.vcs.branches import Brancher
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, default_path
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.model import Provenance
from pytest_flakedetect.team.pull_request import verified_evidence
from pytest_flakedetect.workflows.verify.evidence import Verification, store, stored

POLLUTER = b"# coding: latin-1\r\nimport app\r\ndef test_order(): app.orders.append('\xe9')\r\n"


class Pulls(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.path, body))
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(b'{"html_url": "https://github.invalid/acme/shop/pull/1"}')

    def log_message(self, *args):
        pass


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), Pulls) as server:
        server.posts, server.status = [], 201
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def shop(project, github):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\npythonpath = .\nflake_vary = order\n")
    project.write("app.py", "orders = []\n")
    project.write("test_a.py", "import app\ndef test_victim(): assert not app.orders\n")
    (project.root / "test_b.py").write_bytes(POLLUTER)
    (project.root / "test_b.py").chmod(0o755)
    project.commit()
    project.git("init", "-q", "--bare", project.outside / "remote.git")
    project.git("remote", "add", "origin", project.outside / "remote.git")
    project.git("push", "-q", "origin", "main")
    project.env |= {
        "GITHUB_TOKEN": "made-up",
        "GITHUB_REPOSITORY": "acme/shop",
        "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
    }
    return project


def fix(project, *args):
    return project.flakedetect("fix", "test_victim", "--runs=4", "--pr", "--json", *args)


def remote(project, *args):
    return project.git("-C", project.outside / "remote.git", *args)


def branches(project):
    return remote(project, "for-each-ref", "--format=%(refname:short)").split()


def pushed_bytes(project, branch):
    project.shell(f"git -C ../project-outside/remote.git show {branch}:test_b.py > ../blob")
    return (project.root.parent / "blob").read_bytes()


def own_state(project):
    files = [(project.root / name).read_bytes() for name in (".git/index", "test_b.py")]
    return files, project.git("branch", "-v"), project.git("stash", "list")


@pytest.mark.long
def test_the_patch_is_pushed_byte_for_byte_and_a_failed_request_can_be_repeated(shop, github):
    before = own_state(shop)
    github.status = 403
    failed = fix(shop)
    assert (failed.code, failed.json()["verdict"]) == (2, "verified"), failed.out
    assert "is pushed" in failed.stderr
    github.status = 201
    result = fix(shop)
    assert result.code == 0, result.out
    assert result.json()["pull_request"].endswith("/pull/1")
    path, request = github.posts[-1]
    assert (path, request["base"]) == ("/repos/acme/shop/pulls", "main")
    assert request["body"].startswith("## flakedetect verify: verified")
    branch = request["head"]
    assert branches(shop) == [branch, "main"]
    assert remote(shop, "rev-parse", f"{branch}^") == shop.git("rev-parse", "HEAD")
    change = remote(shop, "diff", "--raw", "main", branch).split()
    assert (change[1], change[4:]) == ("100755", ["M", "test_b.py"])
    data = pushed_bytes(shop, branch)
    assert b"addfinalizer(app.orders.clear)" in data
    assert b"'\xe9'" in data
    assert b"\n" not in data.replace(b"\r\n", b"")
    assert own_state(shop) == before


def test_a_file_that_git_converts_is_committed_as_git_would(shop):
    shop.write(".gitattributes", "test_b.py text eol=crlf\n")
    shop.git("add", "--renormalize", ".")
    shop.commit()
    shop.git("push", "-q", "origin", "main")
    patched = POLLUTER + b"# restored\r\n"
    with mock.patch.dict(os.environ, shop.environment(), clear=True):
        branch = Brancher(shop.root, None).push({"test_b.py": (POLLUTER, patched)}, "fix", "Fix")
    assert pushed_bytes(shop, branch) == patched.replace(b"\r\n", b"\n")


@pytest.mark.slow
def test_a_judge_sees_only_the_diff_and_what_it_refuses_goes_nowhere(shop, github):
    seen = shop.outside / "seen"
    judge = f"--judge=(ls -A; cat) > {shlex.quote(str(seen))}; echo refuse: too clever"
    result = fix(shop, judge, "--apply")
    answer = result.json()
    assert (result.code, answer["verdict"], answer["pull_request"]) == (1, "not-proven", None)
    assert answer["reasons"] == ["the judge refused: refuse: too clever"]
    assert seen.read_bytes().decode(errors="surrogateescape") == answer["patch"]
    assert (github.posts, branches(shop)) == ([], ["main"])
    assert (shop.root / "test_b.py").read_bytes() == POLLUTER
    with History(default_path(shop.root)) as history:
        assert [evidence.verdict for _, evidence in stored(history)] == ["not-proven"]


def test_work_that_the_remote_lacks_is_refused_before_any_test_runs(shop, github):
    def refusal():
        result = fix(shop)
        assert (result.code, "reproducing" in result.out) == (2, False)
        return result.stderr

    shop.write("conftest.py", "")
    shop.write("app.py", "orders = list()\n")
    assert "'app.py', 'conftest.py'" in refusal()
    shop.commit()
    assert "is not on origin/main" in refusal()
    shop.git("checkout", "-q", "--detach")
    assert "--pr-base" in refusal()
    del shop.env["GITHUB_TOKEN"]
    assert "GITHUB_TOKEN" in refusal()
    assert (github.posts, branches(shop)) == ([], ["main"])


def test_only_the_latest_verdict_for_this_patch_and_commit_counts(tmp_path):
    patch, other = (Patch({"a.py": (b"old", new)}) for new in (b"new", b"new "))
    with History(tmp_path / "history.db") as history:

        def record(verdict):
            evidence = Verification(verdict, ["test"], None, patch.digest, ["a.py"])
            store(history, Provenance("shop", "abc", "main", "", ""), evidence)

        record("verified")
        assert verified_evidence(history, patch, "abc").patch_digest == patch.digest
        for mismatch in ((other, "abc"), (patch, "def")):
            with pytest.raises(InputError, match="no verdict"):
                verified_evidence(history, *mismatch)
        record("not-proven")
        with pytest.raises(InputError, match="is not-proven"):
            verified_evidence(history, patch, "abc")
