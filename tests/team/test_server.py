"""`flakedetect serve`, over real HTTP."""

import json
import re
import shutil
import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import in_process
import pytest
import yaml
from serving import KEY, body, result, serving
from support import Project

from pytest_flakedetect.cli.serve import serve
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, ingesting
from pytest_flakedetect.team.scores import Scoreboard
from pytest_flakedetect.team.server import listening, protocol

project = in_process.project

TOP = Path(__file__).parents[2]
FIVE = [result(mark, second) for second, mark in enumerate(".F.FF")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Shared, so each test has repositories of its own."""
    project = Project(tmp_path_factory.mktemp("server") / "project")
    with serving(project, str(project.outside / "team.db")) as server:
        yield server


def store(history, request):
    return ingesting.ingest(history, *protocol.parse(json.dumps(request).encode()))


def test_five_results_make_three_flips_however_they_arrive(project, database):
    ways = {
        "together": [FIVE],
        "backwards": [FIVE[::-1]],
        "singly": [[FIVE[n]] for n in (3, 0, 4, 1, 2)],
        "interleaved": [FIVE[::2], FIVE[1::2]],
        "one-moment": [[result(mark) for mark in ".F.FF"]],
    }
    with serving(project, database) as server:
        for repo, requests in ways.items():
            for is_new in (True, False):
                for tests in requests:
                    answer = server.post(body(*tests, repo=repo))
                    expected = {"recorded": len(tests) * is_new}
                    assert (answer.status_code, answer.json()) == (201, expected)
        for repo in ways:
            shown = server.show(repo)
            assert (shown["strip"], shown["flips"], shown["flip_rate"]) == (".F.FF", 3, 0.75)
            assert (shown["status"], shown["retry_heavy"]) == ("flaky", False)
        assert server.get("/api/repos").json() == sorted(ways)


def test_what_was_acknowledged_to_many_clients_outlives_a_kill_once(project, database):
    requests = [body(result(".", n), result("F", n, f"own{n}")) for n in range(8)]
    with serving(project, database) as server, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(server.post, requests * 2))
        server.kill()
    assert sum(answer.json()["recorded"] for answer in answers) == 16
    with serving(project, database) as server:
        assert server.post(requests[0]).json() == {"recorded": 0}
        runs = [one["runs"] for one in server.get("/api/top", all="true").json()]
        assert sorted(runs) == [1] * 8 + [8]


def test_a_write_that_fails_halfway_stores_nothing(database, monkeypatch):
    real, calls = ingesting.write_columns, []

    def fail_the_third(*values):
        calls.append(real(*values))
        if len(calls) == 3:
            raise MemoryError

    monkeypatch.setattr(ingesting, "write_columns", fail_the_third)
    with History(database) as history:
        with pytest.raises(MemoryError):
            store(history, body(*FIVE))
        assert history.runs() == []
        assert store(history, body(*FIVE)) == 5


@pytest.mark.parametrize("purpose", ["ordinary", "retry", "round"])
def test_many_repeats_and_long_pauses_keep_their_order_and_dates(database, purpose):
    with History(database) as history:
        store(history, body(*(result(".F"[n % 2], n, purpose=purpose) for n in range(300))))
        late = result(".", test="late", ran_at="2026-02-02T01:00:00.123456789+01:00")
        store(history, body(result(test="early"), late))
        board = Scoreboard(history)
        assert (board.score("t").runs, board.score("t").flips) == (300, 299)
        assert history.runs()[-1].started_at == pytest.approx(1769990400.123457, abs=1e-5)


def test_the_server_outlives_its_connections_to_postgres(project, postgres):
    import psycopg

    with serving(project, postgres) as server, psycopg.connect(postgres) as admin:
        assert server.post(body(result())).status_code == 201
        assert server.http.get("/health").status_code == 200
        ended = admin.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
            " WHERE application_name = current_setting('application_name')"
            " AND pid <> pg_backend_pid()"
        )
        assert len(ended.fetchall()) >= 2
        assert server.http.get("/health").status_code == 200
        assert server.post(body(result("F", 1))).json() == {"recorded": 1}


def test_an_unusable_history_is_503_and_no_log_shows_the_key(project):
    path = project.outside / "team.db"
    with serving(project, str(path)) as server, closing(sqlite3.connect(path)) as meddler:
        (version,) = meddler.execute("PRAGMA user_version").fetchone()
        meddler.execute("PRAGMA user_version = 99")
        answers = [server.post(body(result())), server.http.get("/health"), server.get("/")]
        assert [answer.status_code for answer in answers] == [503] * 3
        assert str(path) not in answers[1].text
        meddler.execute(f"PRAGMA user_version = {version}")
        assert server.post(body(result(), repo="a\n::error::b")).json() == {"recorded": 1}
        assert server.http.get("/", params={"key": KEY}).status_code == 401
        assert server.post(body(result()), headers={"X-API-Key": f"{KEY}x"}).status_code == 401
        log = server.kill()
    assert "schema 99" in log
    assert KEY not in log
    assert "\n::error" not in log


WRONG = {
    "repo": [None, "", " ", 1, "a\0", "\ud800", "x" * 501],
    "branch": [None, "", ["main"]],
    "commit_sha": [None, "", True],
    "ci_run_id": [None, "", True, 7.5, 10**501],
    "tests": [None, [], {}, "t"],
    "fingerprint": [0, "\0"],
    "environment": [{}],
    "test_name": [None, "", 1, "a\0", "\udc80"],
    "status": [None, "error", "PASSED", [], 1],
    "duration_ms": [None, True, "5", -1, float("nan"), float("inf"), 10**400],
    "ran_at": [None, "", 1769860800, "2026-01-31", "2026-02-30T00:00:00Z", "0001-01-01T00:00:00Z"],
    "failure_message": [1],
    "purpose": ["probe"],
}


@pytest.mark.parametrize("field", WRONG)
def test_a_bad_field_is_named_and_nothing_is_stored(server, field):
    in_test = field in (*result(), "failure_message", "purpose")
    for value in WRONG[field]:
        wrong = {field: value}
        request = body(result(), result() | (wrong if in_test else {}), repo="bad")
        answer = server.post(content=json.dumps(request | ({} if in_test else wrong)))
        name = f"tests[1].{field}" if in_test else field
        assert (answer.status_code, answer.json()["field"]) == (400, name), value
        assert answer.json()["error"].startswith(name)
    assert "bad" not in server.get("/api/repos").json()


def test_a_numeric_run_id_is_the_same_as_its_digits(server):
    answers = [server.post(body(result(), repo="numeric", ci_run_id=run)) for run in (41, "41")]
    assert [answer.json() for answer in answers] == [{"recorded": 1}, {"recorded": 0}]
    assert server.show("numeric")["executions"][0]["ci_run"] == "41"


def test_a_body_that_is_no_json_object_is_400(server):
    for content in (b"", b"{", b"[]", b"null", b'"\xff"', b"[" * 200_000, b"1" * 5000):
        answer = server.post(content=content)
        assert (answer.status_code, answer.json()["field"]) == (400, "body")


@pytest.mark.parametrize(("key", "status"), [("wrong", b"401"), (KEY, b"413")])
def test_a_refusal_does_not_wait_for_the_body(server, key, status):
    head = f"POST /ingest HTTP/1.1\r\nHost: a\r\nX-API-Key: {key}\r\nContent-Length: {10**9}"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(100).split()[1] == status


def test_the_size_limit_holds_for_a_chunked_body(server):
    full = json.dumps(body(result(), repo="full")).encode().ljust(protocol.MAX_BODY_BYTES)
    assert server.post(content=iter([full, b" "])).status_code == 413
    assert server.post(content=iter([full])).json() == {"recorded": 1}


def test_all_but_the_health_check_is_behind_the_key(server):
    wrong = [{}, {"X-API-Key": b"\xff"}, {"Authorization": "Basic !"}, {"X-API-Key": KEY[:-1]}]
    for headers in wrong:
        assert server.post(body(result()), headers=headers).status_code == 401
        for path in ("/", "/api/repos", "/api/top", "/api/show", "/api/report?days=x"):
            assert server.http.get(path, headers=headers).status_code == 401
    assert server.post(body(result()), headers={}, auth=("me", KEY)).status_code == 401
    assert server.http.get("/docs").status_code == 404
    assert server.http.get("/health").json() == {"status": "ok"}


def test_repositories_and_code_never_mix(server):
    odd = "boom \0 \ud800"
    server.post(body(result("."), repo="one"))
    server.post(body(result("F", 1), repo="one", fingerprint="edited"))
    server.post(content=json.dumps(body(result("F", failure_message=odd), repo="two")))
    assert [server.show(repo)["status"] for repo in ("one", "two")] == ["failed", "broken"]
    assert server.show("two")["executions"][0]["message"] == odd
    assert server.get("/", repo="two").status_code == 200
    assert server.get("/api/report", repo="two").json()["repo"] == "two"
    assert "several repositories" in server.get("/api/top").json()["error"]
    assert server.get("/api/top", repo="three").status_code == 404
    assert server.get("/api/show", repo="one", test="missing").status_code == 404
    assert server.get("/api/top", repo="one", days="0").json()["field"] == "days"


def test_a_bad_finding_is_named_and_a_later_releases_is_kept(server):
    def post(key=KEY, **fields):
        findings = [{"test_name": "t", "verdict": "flaky", "cause": "file-order"} | fields]
        request = body(repo="found", request_id="r", ran_at=result()["ran_at"], findings=findings)
        return server.http.post("/findings", json=request, headers={"X-API-Key": key})

    assert post(key="wrong").status_code == 401
    for name, value in (
        *(("verdict", "passed"), ("cause", "fate"), ("culprits", [1]), ("replay", {})),
        *(("conditions", {"file-order": "?"}), ("notes", ["a"]), ("errors", [{"message": 1}])),
    ):
        answer = post(**{name: value})
        assert answer.status_code == 400
        assert answer.json()["field"].startswith(f"findings[0].{name}")
    assert "found" not in server.get("/api/repos").json()
    notes = [{"text": "new words", "remark": name, "values": []} for name in ("NEW", "RATE")]
    assert post(notes=notes, conditions={"moon": "full"}).json() == {"recorded": 1}
    assert post().json() == {"recorded": 0}
    assert server.show("found")["diagnosis"]["notes"] == ["new words"] * 2
    assert "file order" in server.get("/", repo="found").text


def test_it_refuses_to_start_and_says_why(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        usable = {"INGEST_API_KEY": KEY, "HTTP_ADDR": "127.0.0.1:0"}
        causes = {
            "INGEST_API_KEY is not set": {"INGEST_API_KEY": " "},
            "Cannot listen": {"HTTP_ADDR": f"127.0.0.1:{taken.getsockname()[1]}"},
            "not a postgresql:// URL": {"DATABASE_URL": f"password={KEY}"},
            "cannot be used": {"DATABASE_URL": f"postgres://a:{KEY}@/db?host={project.outside}"},
        }
        for cause, env in causes.items():
            refused = project.flakedetect("serve", env=usable | env)
            assert (refused.code, cause in refused.out, KEY in refused.out) == (2, True, False)
    assert not (project.root / ".flakedetect").exists()


def test_addresses():
    (default,) = (option.default for option in serve.params if option.name == "addr")
    assert listening.parse_address(default) == ("127.0.0.1", 8080)
    assert listening.parse_address(":80") == ("0.0.0.0", 80)
    assert listening.parse_address("[::1]:80") == ("::1", 80)
    for wrong in ("80", "host", "host:65536", "http://host:80"):
        with pytest.raises(InputError, match="HOST:PORT"):
            listening.parse_address(wrong)


def test_the_image_copies_files_that_exist_and_are_not_ignored():
    folder = TOP / "examples/server"
    build = yaml.safe_load((folder / "compose.yaml").read_text())["services"]["server"]["build"]
    assert (folder / build["context"]).resolve() == TOP.resolve()
    copies = re.findall(r"^COPY (.+) \S+$", (TOP / build["dockerfile"]).read_text(), re.M)
    allowed = (folder / "Dockerfile.dockerignore").read_text().split()
    assert copies
    for name in " ".join(copies).split():
        assert (TOP / name).exists()
        assert f"!{name}" in allowed


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")
def test_the_compose_file_is_valid_and_needs_its_secrets():
    command = [shutil.which("docker-compose"), "-f", TOP / "examples/server/compose.yaml", "config"]
    secrets = {"INGEST_API_KEY": "a", "POSTGRES_PASSWORD": "b"}
    assert subprocess.run(command, env=secrets, capture_output=True).returncode == 0
    assert subprocess.run(command, env={}, capture_output=True).returncode != 0
