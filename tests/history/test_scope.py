"""An answer belongs to one branch and one pytest root."""

import in_process
import pytest
from histories import Past, trace
from serving import KEY, serving

from pytest_flakedetect.model import Cause, Finding, Purpose, Replay, Verdict

project = in_process.project

TESTS = "def test_old(): pass\ndef test_sound(): pass\n"
OLD, SOUND = "test_a.py::test_old", "test_a.py::test_sound"
HEALTH = "tests/test_smoke.py::test_health"


@pytest.fixture
def past(project):
    past = Past(project.root / ".flakedetect/history.db")
    project.write(".gitignore", ".flakedetect\n")
    project.write("test_a.py", TESTS)
    with past.history:
        yield past


def detected(past, flaky, culprit=None, rounds=2, **origin):
    marks = ({t: "F" if t == flaky and n % 2 else "." for t in (OLD, SOUND)} for n in range(rounds))
    cause = {"cause": Cause.POLLUTED, "culprits": (culprit,), "replay": Replay((culprit, flaky))}
    found = Finding(flaky, Verdict.FLAKY, **cause if culprit else {})
    traces = (trace(each, Purpose.ROUND) for each in marks)
    past.run(*traces, kind="detect", findings=[found], **origin)


def flaky(project, *options, **where):
    listed = project.flakedetect("top", "--json", *options, **where).json()
    return {one["id"] for one in listed if one["state"] == "flaky"}


def known_flaky(project, **where):
    listing = project.pytest("-m", "known_flaky", "--collect-only", "-q", **where).stdout
    return {line for line in listing.splitlines() if "::" in line}


@pytest.mark.parametrize("is_committed", [True, False])
def test_what_a_branch_found_stays_out_of_mains_answers(project, past, is_committed):
    detected(past, OLD, rounds=6, commit=(base := project.commit()), days_ago=1)
    project.git("switch", "-qc", "topic")
    project.write("test_vat.py", "def test_vat(): pass\n")
    work = {"commit": project.commit()} if is_committed else {"commit": base, "fingerprint": "x"}
    # Enough clean rounds of the old flake to resolve it, on that branch alone.
    detected(past, SOUND, "test_vat.py::test_vat", rounds=20, branch="topic", **work)
    assert flaky(project) == {SOUND}
    assert project.flakedetect("show", "sound", "--json").json()["predates_change"] is False

    project.commit()
    project.git("switch", "-q", "main")
    assert flaky(project) == known_flaky(project) == {OLD}
    marked = project.flakedetect("quarantine", "add", "--all-flaky", "--dry-run", "--json").json()
    assert [one["id"] for one in marked["markers"]] == [OLD]
    shown = project.flakedetect("show", "sound").stdout
    assert ("no failure" in shown, "test_vat" in shown, "(topic)" in shown) == (True, False, True)
    assert flaky(project, "--branch=topic") == {SOUND}
    assert SOUND in flaky(project, "--branch=*")

    project.git("merge", "-q", "--no-ff", "topic")
    assert (SOUND in flaky(project)) is is_committed


def test_a_branch_keeps_its_runs_over_a_rebase_and_has_mains_only_up_to_its_base(project, past):
    project.commit()
    project.git("switch", "-qc", "topic")
    detected(past, OLD, commit=project.commit("first try"), branch="topic")
    project.git("switch", "-q", "main")
    detected(past, SOUND, commit=project.commit())
    project.git("switch", "-q", "topic")
    assert flaky(project) == {OLD}
    project.git("rebase", "-q", "main")
    assert flaky(project) == {OLD, SOUND}


def test_a_shallow_clone_goes_by_the_names_of_branches(project, past):
    detected(past, OLD, commit=project.commit())
    detected(past, SOUND, commit="a" * 40, branch="topic")
    project.commit()
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), "../clone")
    project.git("-C", "../clone", "switch", "-q", "--detach")
    env = {"GITHUB_ACTIONS": "1", "GITHUB_REPOSITORY": "shop", "GITHUB_HEAD_REF": "other"}
    assert flaky(project, "--db", past.history.path, cwd="../clone", env=env) == {OLD}


@pytest.mark.slow
def test_two_roots_in_one_history_stay_apart_down_to_the_server(project):
    project.env["FLAKEDETECT_DB"] = str(project.outside / "history.db")
    (project.root / "pytest.ini").unlink()
    for root, body in (("api", "assert count('api') % 2"), ("web", "pass")):
        project.write(f"{root}/pytest.ini", "[pytest]\n")
        project.write(
            f"{root}/tests/test_smoke.py", f"from script import count\ndef test_health(): {body}"
        )
    project.commit()
    project.detect(2, "--flake-vary=none", cwd="api")
    assert flaky(project, cwd="web") == set()
    project.detect(1, cwd="web")
    assert (flaky(project, cwd="api"), flaky(project, cwd="web")) == ({HEALTH}, set())
    assert known_flaky(project, cwd="web") == set()
    marked = project.flakedetect("quarantine", "add", "--all-flaky", "--dry-run", cwd="api").stdout
    assert "found 1 flaky test" in marked

    (listed,) = project.flakedetect("top", "--json").json()
    assert (listed["repo"], listed["steps"][0]["command"][:9]) == ("project:api", "(cd ./api")
    assert "project:api, project:web" in project.flakedetect("show", "health").stderr
    assert flaky(project, "--repo=project:api", cwd="web") == {HEALTH}
    with serving(project, str(project.outside / "team.db")) as server:
        project.flakedetect("push", "--url", server.url, env={"INGEST_API_KEY": KEY})
        names = server.get("/api/repos").json()
        assert names == ["project:api", "project:web"]
        assert [server.show(name, "health")["state"] for name in names] == ["flaky", "no failure"]


def test_a_project_that_moves_with_its_history_keeps_it(project):
    project.write("server/pytest.ini", "[pytest]\n")
    project.write("server/test_a.py", TESTS)
    past = Past(project.root / "server/.flakedetect/history.db")
    with past.history:
        detected(past, OLD, commit=project.commit(), project="backend")
    assert flaky(project, cwd="server") == {OLD}
