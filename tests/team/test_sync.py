"""`flakedetect sync`, against bare repositories on disk."""

import json
import random

import pytest
from histories import Past, trace
from in_process import InProcess
from support import BIN

from pytest_flakedetect.history import History, thinning
from pytest_flakedetect.model import (
    Execution,
    Failure,
    Finding,
    Outcome,
    Provenance,
    Purpose,
    Trace,
    Verdict,
)
from pytest_flakedetect.team import sync

REF = "refs/flakedetect/history"


class Team:
    def __init__(self, folder):
        self.folder, self.remote = folder, folder / "shop.git"
        self.first = InProcess(folder / "first")
        self.first.commit("one")
        self.first.commit("two")
        self.first.git("clone", "-q", "--bare", ".", self.remote)
        self.first.git("remote", "add", "origin", self.remote)

    def clone(self, name, *options):
        clone = InProcess(self.folder / name)
        (clone.root / "pytest.ini").unlink()
        clone.git("clone", "-q", *options, self.remote.as_uri(), ".")
        return clone

    def git(self, *args):
        return self.first.git("--git-dir", self.remote, *args)

    def everything(self):
        return self.git("cat-file", "--batch-all-objects", "--batch=%(objecttype)")

    def size(self):
        sizes = self.git("cat-file", "--batch-all-objects", "--batch-check=%(objectsize:disk)")
        return sum(map(int, sizes.split()))

    def append(self, text):
        def git(*args, input):
            return self.first.run("git", "--git-dir", self.remote, *args, input=input.encode())

        blob = git("hash-object", "-w", "--stdin", input=text).stdout.strip()
        tree = git("mktree", input=f"100644 blob {blob}\truns.json\n").stdout.strip()
        self.git("update-ref", REF, self.git("commit-tree", tree, "-p", REF, "-m", "more"))

    def hook(self, script):
        path = self.remote / "hooks/pre-receive"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)


@pytest.fixture
def team(tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "_LONGEST_PAUSE_SECONDS", 0)
    return Team(tmp_path)


def past(clone):
    return Past(clone.root / ".flakedetect/history.db")


def synced(clone, *args):
    result = clone.flakedetect("sync", "--json", *args)
    assert result.code == 0, result.out
    return result.json()


def runs(clone):
    with History(clone.root / ".flakedetect/history.db") as history:
        return history.runs()


def test_a_clone_gets_the_runs_and_findings_and_nothing_counts_twice(team):
    failing = trace({"b": ".", "a[\udc80\n]": "F"}, Purpose.ROUND, round=3, forked=True)
    finding = Finding("a[\udc80\n]", Verdict.FLAKY, 2, 1, cause="polluted", culprits=("b",))
    probes = [trace({"b": mark}, Purpose.PROBE) for mark in ".F"]
    past(team.first).run(failing, *probes, kind="detect", findings=[finding])
    past(team.first).run(trace({"c": "."}), trace({"c": "."}, Purpose.PROBE), finished_at=None)
    assert team.first.flakedetect("sync").stdout == "Received 0 runs from origin, and sent 2.\n"

    other = team.clone("other")
    assert synced(other)["received"] == 2
    assert runs(other) == runs(team.first)
    history, uid = past(other).history, runs(other)[0].uid
    assert history.traces(uid) == [failing, probes[1]]
    assert history.findings(uid) == [finding]
    tip = team.git("rev-parse", REF)
    for clone in (other, team.first):
        assert (synced(clone)["received"], synced(clone)["sent"]) == (0, 0)
    assert team.git("rev-parse", REF) == tip


@pytest.mark.slow
def test_twenty_jobs_at_once_lose_nothing(team):
    jobs = [team.clone(f"job{n}") for n in range(20)]
    for n, job in enumerate(jobs):
        past(job).run(trace({"shared": ".", f"own{n}": "F"}))
    processes = [job.start(BIN / "flakedetect", "sync") for job in jobs]
    assert [process.communicate()[1] for process in processes] == [b""] * 20
    assert synced(team.first, "--read-only")["received"] == 20
    history = past(team.first).history
    ran = [e.test for run in history.runs() for t in history.traces(run.uid) for e in t.executions]
    assert sorted(ran) == sorted(["shared"] * 20 + [f"own{n}" for n in range(20)])


def test_a_shallow_detached_checkout_stays_as_it_was(team):
    past(team.first).strip("a", ".F")
    synced(team.first)
    clone = team.clone("shallow", "--depth=1")
    clone.git("checkout", "-q", "--detach")
    clone.git("fetch", "-q")
    clone.git("config", "commit.gpgSign", "true")
    clone.write(".git/hooks/pre-push", "#!/bin/sh\nexit 1\n").chmod(0o755)
    clone.write("staged.py", "")
    clone.git("add", "staged.py")
    past(clone).strip("b", ".")

    def state():
        files = [(clone.root / ".git" / name).read_bytes() for name in ("index", "HEAD", "shallow")]
        refs = clone.git("for-each-ref", "refs/heads", "refs/remotes", "refs/tags")
        return files, refs, clone.read(".git/FETCH_HEAD"), team.git("branch", "-v")

    before = state()
    done = synced(clone)
    assert (done["received"], done["sent"], state()) == (2, 1, before)


def test_the_next_night_learns_which_probes_are_done(team):
    history = past(team.first).history
    origin = Provenance("shop", "c1", "main", "", "e", project="api")
    history.finish_run(history.start_run(origin, "detect"), details={"probes_done": ["0a1b"]})
    synced(team.first)
    synced(other := team.clone("other"))
    assert past(other).history.probes_done(origin) == {"0a1b"}


def test_read_only_sends_nothing(team):
    past(team.first).strip("a", ".")
    assert synced(team.first, "--read-only")["complete"]
    assert team.git("for-each-ref", REF) == ""


def test_a_remote_that_is_gone_or_refuses_only_warns(team):
    past(team.first).strip("a", ".")
    synced(team.first)
    other = team.clone("other")
    past(other).strip("b", ".")
    team.hook("echo this token only reads; exit 1")
    done = synced(other)
    assert (done["received"], done["sent"], done["complete"]) == (1, 0, False)
    assert "this token only reads" in done["warnings"][0]

    other.git("remote", "set-url", "origin", team.folder / "gone.git")
    result = other.flakedetect("sync")
    assert (result.code, len(runs(other))) == (0, 2)
    assert "warning: cannot sync with origin" in result.stderr
    result = other.flakedetect("sync", "--remote=--upload-pack=x")
    assert (result.code, "name another with --remote: origin" in result.stderr) == (2, True)


def changed(file, path, value):
    data = part = json.loads(file)
    data["runs"][0]["run"]["uid"] = "another"
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return json.dumps(data)


DAMAGE = {
    "cut": lambda file: file[:-9],
    "lines": lambda file: f"{file}\n{file}",
    "newer": lambda file: changed(file, ["version"], [1, 99]),
    "time": lambda file: changed(file, ["runs", 0, "run", "finished_at"], "noon"),
    "test": lambda file: changed(file, ["runs", 0, "traces", 0, "executions", "steps"], [99]),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_or_newer_remote_changes_nothing(team, kind):
    past(team.first).strip("a", ".")
    synced(team.first)
    team.append(DAMAGE[kind](team.git("show", f"{REF}:runs.json")))
    other = team.clone("other")
    past(other).strip("b", ".")
    before = runs(other), team.git("rev-parse", REF)
    result = other.flakedetect("sync")
    assert result.code == 2
    assert ("was written by a newer" if kind == "newer" else "is damaged") in result.out
    assert (runs(other), team.git("rev-parse", REF)) == before


def test_a_ref_that_is_not_ours_is_left_alone(team):
    team.git("update-ref", REF, "main")
    past(team.first).strip("a", ".")
    assert team.first.flakedetect("sync").code == 2
    assert team.git("rev-parse", REF) == team.git("rev-parse", "main")


def test_options_from_a_remote_are_dropped(team):
    past(team.first).strip("a", ".")
    synced(team.first)
    file = team.git("show", f"{REF}:runs.json")
    options = {"own_options": {"words": [["-p", "other"]], "seal": ""}}
    team.append(changed(file, ["runs", 0, "run", "details"], options))
    synced(team.first)
    assert [run.details for run in runs(team.first)] == [{}, {}]


def test_no_secret_and_no_output_reaches_the_remote(team):
    project, token = team.first, "Vt61bKq9Zs40xHn7Ud25mWc8"
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--api-token')")
    project.write(
        "test_a.py",
        """
        from script import count
        def test_login(pytestconfig):
            print("unmarked" + "Value")
            if count("login") == 1:
                raise KeyError("refused " + pytestconfig.option.api_token)
        """,
    )
    assert project.detect(2, f"--api-token={token}").verdicts == {"test_login": "flaky"}
    synced(project)
    stored = team.everything()
    assert "refused" in stored
    assert token not in stored
    assert "unmarkedValue" not in stored


def test_a_sync_moves_only_what_is_new(team):
    tests = [f"tests/test_{n // 25}.py::test_{random.getrandbits(40)}" for n in range(5_000)]
    failure, sizes = Failure("call", "Error", "a.py:1", "boom"), []
    for n in range(3):
        ran = [Execution(test, Outcome.PASSED, random.random()) for test in [*tests, f"new{n}"]]
        ran[n] = ran[n]._replace(outcome=Outcome.FAILED, failure=failure)
        past(team.first).run(Trace(tuple(ran), Purpose.ORDINARY))
        synced(team.first)
        sizes.append(team.size())
    # At this rate a year of 50 a day is under 30 MB, even if nothing were thinned out.
    assert sizes[2] - sizes[1] < 1_600


@pytest.fixture
def crowded(team, monkeypatch):
    """An old flake, an old one that was mended, and then more runs than the remote keeps."""
    monkeypatch.setattr(thinning, "MOST_WEIGHT", 12_000)
    history = past(team.first)
    for marks in ({"old": "F", "mended": "F", "plain": "."}, {"old": ".", "mended": "."}):
        history.run(trace(marks), days_ago=300)
    synced(team.first)
    for n in range(40):
        history.run(trace({"mended": ".", "plain": "."}), commit=f"n{n}", days_ago=40 - n)
    return team


def test_thinning_keeps_the_newest_runs_and_what_is_still_flaky(crowded):
    done, other = synced(crowded.first), crowded.clone("other")
    synced(other)
    kept, history = runs(other), past(other).history
    assert done["thinned_out"] == 42 - len(kept) > 10
    assert kept[2:] == runs(crowded.first)[2 - len(kept) :]
    assert history.known_flaky(kept[-1].provenance) == {"old"}
    assert crowded.git("rev-list", "--count", REF) == "1"
    assert (synced(crowded.first)["sent"], len(runs(crowded.first))) == (0, 42)


def test_thinning_does_not_force_over_a_push_that_came_meanwhile(crowded, monkeypatch):
    other, thin = crowded.clone("other"), thinning.thinned
    past(other).run(trace({"late": "."}), commit="late")

    def interrupted(*args):
        assert other.run(BIN / "flakedetect", "sync").code == 0
        return thin(*args)

    monkeypatch.setattr(thinning, "thinned", interrupted)
    assert synced(crowded.first)["thinned_out"]
    assert '"late"' in crowded.git("show", f"{REF}:runs.json")


def test_a_host_that_forbids_forced_pushes_still_gets_the_runs(crowded):
    crowded.hook('read old new ref; git merge-base --is-ancestor "$old" "$new"')
    assert "Allow forced pushes" in synced(crowded.first)["warnings"][0]
    assert synced(crowded.clone("other"))["received"] == 42
