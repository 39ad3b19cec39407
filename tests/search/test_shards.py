"""Many machines: shards, merging, joint verdicts, and xdist's gateways."""

import itertools
import random
import sys

import in_process
import pytest
from histories import Past, trace

from pytest_flakedetect.factors import CAUSES
from pytest_flakedetect.history import History
from pytest_flakedetect.history.merge import merge
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import (
    Execution,
    Finding,
    Outcome,
    Provenance,
    Purpose,
    Trace,
    Verdict,
)
from pytest_flakedetect.team.scores import Scoreboard

project = in_process.project

SUITE = """
    import os, random, pytest
    ran = []
    def test_victim(): assert not ran
    def test_draws(): assert random.random() < 0.5
    def test_hash(): assert int(os.environ["PYTHONHASHSEED"]) % 2
    def test_broken(): assert False
    @pytest.mark.skip
    def test_skipped(): pass
    def test_polluter(): ran.append(1)
"""


def summary(report):
    keys = ("verdict", "runs", "failures", "outcomes")
    return {test["id"]: [test[key] for key in keys] for test in report["tests"]}


@pytest.mark.long
def test_three_shards_merged_twice_give_the_verdicts_of_one_run(project):
    project.write("test_a.py", SUITE)
    project.commit()
    whole = project.detect(6, "--flake-db=../whole.db")
    shards = [f"../{number}.db" for number in (1, 2, 3)]
    for number, path in enumerate(shards, 1):
        project.detect(6, f"--flake-shard={number}/3", f"--flake-db={path}")

    assert project.flakedetect("verdicts").code == 2
    project.flakedetect("merge", *shards[::2])
    partial = project.flakedetect("verdicts", "--fail-on=never")
    assert (partial.code, "shard 2/3 is missing" in partial.out) == (1, True)

    assert project.flakedetect("merge", *shards, "--json").json()["runs"] == 1
    assert project.flakedetect("merge", *shards[::-1], "--json").json()["executions"] == 0
    joint = project.flakedetect("verdicts", "--json")
    assert summary(joint.json()) == summary(whole.report)
    assert (joint.code, joint.json()["exit_reasons"]) == (1, ["flaky", "broken"])
    for test in joint.json()["tests"]:
        assert test["verdict"] != "flaky" or project.shell(test["replay"]).code == 1
    assert project.flakedetect("verdicts", "--fail-on=never").code == 0
    project.write("test_a.py", SUITE + "    # edited\n")
    assert "no rounds of the current code" in project.flakedetect("verdicts").stderr


def test_shards_derive_their_seed_from_the_commit(project):
    project.write("test_a.py", "def test_a(): pass")
    flags = ["--flake-detect=1", "--flake-no-probes"]
    assert "same --flake-seed" in project.pytest(*flags, "--flake-shard=1/2").stderr
    project.commit()
    assert [project.pytest(*flags, f"--flake-shard={k}/2").code for k in (1, 2)] == [0, 0]
    joint = project.flakedetect("verdicts", "--json")
    assert (joint.code, joint.json()["complete"], joint.json()["tests"][0]["runs"]) == (0, True, 1)


def test_a_bad_history_is_named_and_the_others_are_merged(project):
    past = Past(project.root / "good.db")
    with past.history:
        past.strip("t", ".")
    project.write("bad.db", "garbage " * 100)
    result = project.flakedetect("merge", "gone.db", "bad.db", "good.db")
    assert (result.code, "Added 1 run" in result.stdout) == (2, True)
    assert "gone.db" in result.stderr
    assert "bad.db" in result.stderr


@pytest.mark.parametrize(("rounds", "count"), [(1, 3), (20, 3), (7, 7), (120, 4)])
def test_every_round_belongs_to_one_shard(rounds, count):
    shares = [Plan(rounds, 1, shard=(k + 1, count)).own_rounds() for k in range(count)]
    assert sorted(itertools.chain(*shares)) == list(range(rounds))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_merging_in_any_order_any_number_of_times_gives_one_history(tmp_path, seed):
    rng = random.Random(seed)
    histories = [History(tmp_path / f"{number}.db") for number in range(3)]
    expected = {}
    for history in histories * 2:
        run = history.start_run(Provenance("repo", "commit", "main", "", ""), "detect")
        names = rng.sample("abcdef", 3)
        executions = tuple(Execution(name, rng.choice(list(Outcome)), 0.5) for name in names)
        expected[run] = [Trace(executions, Purpose.ROUND, round=0)]
        if rng.random() < 0.5:  # copied while it was still going
            merge(history, rng.choice(histories))
        history.add_traces(run, *expected[run])
        if rng.random() < 0.5:
            history.finish_run(run)
    for _ in range(6):
        merge(*rng.choices(histories, k=2))
    with History(tmp_path / "joint.db") as joint:
        for history in rng.sample(histories, 3) * 2:
            merge(history, joint)
        assert {run.uid: joint.traces(run.uid) for run in joint.runs()} == expected
    for history in histories:
        history.close()


@pytest.mark.parametrize("seed", range(3))
def test_merged_shards_score_as_one_history_does_in_either_order(tmp_path, seed):
    rng = random.Random(seed)
    whole, *shards = (Past(tmp_path / f"{number}.db") for number in range(4))
    for number, days_ago in enumerate(rng.sample(range(30), 12)):
        marks = [{test: rng.choice("..Fs") for test in rng.sample("abcde", 3)} for _ in "12"]
        verdict = rng.choice([Verdict.FLAKY, Verdict.FRAGILE])
        findings = [Finding(rng.choice("abcde"), verdict, cause=rng.choice(CAUSES))]
        facts = {"days_ago": days_ago, "commit": f"c{days_ago // 8}", "findings": findings}
        for past in (whole, shards[number % 3]):
            past.now = whole.now
            past.run(*map(trace, marks), **facts)
    expected = whole.board().top(include_clean=True)
    assert expected
    for step in (1, -1):
        with History(tmp_path / f"joint{step}.db") as joint:
            added = [sum(merge(s.history, joint).runs for s in shards[::step]) for _ in range(2)]
            assert added == [12, 0]
            assert Scoreboard(joint, now=whole.now).top(include_clean=True) == expected
    for past in (whole, *shards):
        past.history.close()


ON_GATEWAY = """
    import os
    ran = []
    def test_victim(): assert not ran
    def test_polluter(worker_id):
        ran.append(1)
        assert os.environ["WHERE"] == "gateway" and worker_id.startswith("gw")
"""


def test_rounds_run_on_popen_gateways(project):
    project.write("test_a.py", ON_GATEWAY)
    result = project.detect(4, "--tx", "2*popen//env:WHERE=gateway", "--flake-vary=order")
    assert result.verdicts == {"test_victim": "flaky", "test_polluter": "passed"}
    assert result.entry("test_victim")["failures"] == 2


SERVER = """
import socket
from execnet.script import socketserver
from execnet.gateway_base import get_execmodel
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
socketserver.debug = 0
socketserver.execmodel = get_execmodel("thread")
socketserver.startserver(listener, loop=False)
"""


@pytest.mark.slow
def test_rounds_run_on_a_socket_gateway_and_a_dead_one_is_explained(project):
    project.write("test_a.py", ON_GATEWAY)
    remote = {"env": {"WHERE": "gateway"}, "cwd": project.outside}
    with project.start(sys.executable, "-c", SERVER, **remote) as server:
        spec = f"socket=127.0.0.1:{int(server.stdout.readline())}"
        try:
            result = project.detect(2, "--tx", spec, "--flake-vary=order", diagnose=True)
        finally:
            server.kill()
    assert result.entry("test_victim")["culprits"] == ["test_a.py::test_polluter"]
    dead = project.detect(1, "--tx", "popen//python=/nonexistent/python")
    assert (dead.code, "cannot run rounds" in dead.stderr) == (4, True)
