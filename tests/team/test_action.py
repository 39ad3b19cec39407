"""A team that uses the Action: its own steps, a bare repository, and a fake GitHub."""

import itertools
import json
import re
from datetime import datetime, timedelta, timezone

import pytest
import yaml
from documents import TOP
from fake_github_service import REPO, TOKEN, FakeGitHub
from fake_service import FakeService
from support import Project, Result

ACTION = yaml.safe_load((TOP / "action.yml").read_text())
HISTORY = "refs/flakedetect/history"
SHOP = {
    "pytest.ini": "[pytest]\npythonpath = .\nflake_vary = order\nflake_provoke = timing\n",
    "shop.py": "settings = {'currency': 'USD'}\n",
    "test_checkout.py": """
        import os
        import shop

        def test_price_in_dollars():
            assert not [name for name in os.environ if "GITHUB_TOKEN" in name]
            assert shop.settings["currency"] == "USD"
        """,
    "test_europe.py": """
        import shop

        def test_price_in_euros():
            shop.settings["currency"] = "EUR"
            assert shop.settings["currency"] == "EUR"
        """,
}
EXPORT = """
    import threading

    def start_export(rows, into):
        thread = threading.Thread(target=lambda: into.extend(row.upper() for row in rows))
        thread.start()
        return thread
    """
RACE = """
    import time

    from export import start_export

    def test_export():
        lines = []
        start_export(["a", "b"], lines)
        time.sleep(0.05)
        assert lines == ["A", "B"]
    """


class Team:
    def __init__(self, folder, github):
        self.folder, self.github, self._numbers = folder, github, itertools.count(1)
        self.laptop, self.remote = Project(folder / "laptop"), folder / "shop.git"
        self.laptop.git("init", "-q", "--bare", "-b", "main", self.remote)
        self.laptop.commit()
        self.laptop.git("remote", "add", "origin", self.remote)

    def push(self, files, branch="main"):
        self.laptop.git("checkout", "-q", "-B", branch)
        for name, text in files.items():
            self.laptop.write(name, text)
        self.laptop.commit()
        self.laptop.git("push", "-q", "origin", branch)

    def git(self, *args):
        return self.laptop.git("--git-dir", self.remote, *args)

    def checkout(self, ref):
        """As actions/checkout does by default: one commit, on a new machine."""
        job = Project(self.folder / f"job{next(self._numbers)}")
        job.plugins = ["flakedetect"]
        (job.root / "pytest.ini").unlink()
        job.git("init", "-q")
        job.write(".git/info/exclude", "__pycache__/\n")
        job.git("remote", "add", "origin", self.remote.as_uri())
        job.git("fetch", "-q", "--depth=1", "origin", f"+{ref}:refs/remotes/checked-out")
        job.git("checkout", "-q", "--detach", "checked-out")
        job.env = {k: v for k, v in job.env.items() if not re.match("GIT_(AUTHOR|COMMITTER)", k)}
        return job

    def pull_request(self, number, branch, source=REPO, **inputs):
        tree = self.git("merge-tree", "--write-tree", "main", branch)
        merge = self.git("commit-tree", tree, "-p", "main", "-p", branch, "-m", "Merge")
        self.git("update-ref", f"refs/pull/{number}/merge", merge)
        request = {"number": number, "base": {"ref": "main"}}
        event = {"pull_request": request | {"head": {"repo": {"full_name": source}}}}
        refs = {"GITHUB_HEAD_REF": branch, "GITHUB_BASE_REF": "main"}
        job = self.checkout(f"refs/pull/{number}/merge")
        return self.run_action(job, "pull_request", event, refs, inputs)

    def night(self, **inputs):
        job = self.checkout("refs/heads/main")
        job.git("checkout", "-q", "-B", "main")
        return self.run_action(job, "schedule", {}, {"GITHUB_REF_NAME": "main"}, inputs)

    def run_action(self, job, name, event, refs, given):
        inputs = {key: spec["default"] for key, spec in ACTION["inputs"].items()}
        inputs |= {"token": TOKEN, "matrix": "null", "rounds": "4", "args": "--flake-seed=1"}
        inputs |= {key.replace("_", "-"): value for key, value in given.items()}
        summary = job.write("../summary.md", "")
        variables = refs | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(TOP),
            "GITHUB_API_URL": self.github.env["GITHUB_API_URL"],
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(job.write("../event.json", json.dumps(event))),
            "GITHUB_REPOSITORY": REPO,
            "GITHUB_RUN_ID": job.root.name.removeprefix("job"),
            "GITHUB_STEP_SUMMARY": str(summary),
            "GITHUB_WORKSPACE": str(job.root),
            # Were the install step to run, it must fail rather than reach out.
            "PIP_NO_INDEX": "1",
            "UV_OFFLINE": "1",
        }

        def filled(text):
            return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda match: inputs[match[1]], text)

        for step in ACTION["runs"]["steps"]:
            env = variables | {key: filled(value) for key, value in step["env"].items()}
            shell = ("bash", "-eo", "pipefail", "-c", filled(step["run"]))
            done = job.run(*shell, env=env, cwd=filled(step["working-directory"]))
            if done.code:
                break
        assert job.git("status", "--short") == ""
        assert "::warning title=flakedetect" not in done.out, done.out
        return Result(done.code, done.out, "", {"summary": summary.read_text()})

    def comments(self, number):
        return [each["body"] for each in self.github.comments if each["issue"] == number]


@pytest.fixture
def team(tmp_path):
    with FakeService() as storage, FakeGitHub(storage) as github:
        yield Team(tmp_path, github)


def quarantined(days):
    until = datetime.now(timezone.utc).date() + timedelta(days)
    return f"import pytest\n\n\n@pytest.mark.quarantine(until='{until}')\ndef test_slow(): pass\n"


@pytest.mark.long
def test_a_teams_week(team):
    github = team.github
    team.push(SHOP)

    # Monday: a pull request adds a race, beside the flake that main has had all along.
    team.push({"export.py": EXPORT, "test_export.py": RACE}, "export")
    job = team.pull_request(101, "export")
    assert job.code == 1, job.out
    (comment,) = team.comments(101)
    lead, folded = comment.split("<details>")
    for part in ("test_export.py::test_export", "`timing`", "export.py:", "--flake-with=timing"):
        assert part in lead
    assert ("test_price_in_dollars" in lead, "test_price_in_dollars" in folded) == (False, True)

    # Tuesday: its author applies the comment's patch, and the same comment says so.
    patch = re.search(r"(?s)```diff\n(.*?)```", lead)[1]
    assert team.laptop.run("git", "apply", input=patch.encode()).code == 0
    team.push({}, "export")
    job = team.pull_request(101, "export")
    (comment,) = team.comments(101)
    assert (job.code, "fixed, no new flaky test is left" in comment) == (0, True), job.out

    # Wednesday: the known flake blocks nobody, not even a change to its own file.
    team.laptop.git("checkout", "-q", "main")
    team.push({"shop.py": SHOP["shop.py"] + "RATE = 2\n"}, "rate")
    job = team.pull_request(102, "rate")
    assert (job.code, team.comments(102)) == (0, []), job.out
    assert "test_price_in_dollars" in job.report["summary"]

    # Thursday and Friday: one issue and one repair, however often the night runs.
    for _ in range(2):
        job = team.night(pull_requests="true")
        assert job.code == 0, job.out
        (issue,), (repair,) = github.issues, github.pulls
    assert (issue["state"], "test_price_in_dollars" in issue["title"]) == ("open", True)
    assert "verified" in repair["body"]
    assert team.git("diff", "--name-only", "main", repair["head"]["ref"]) == "test_europe.py"

    # A fresh clone sees it all.
    clone = Project(team.folder / "fresh")
    (clone.root / "pytest.ini").unlink()
    clone.git("clone", "-q", team.remote, ".")
    assert clone.flakedetect("sync", "--read-only").code == 0
    shown = clone.flakedetect("show", "test_price_in_dollars", "--json").json()
    assert shown["diagnosis"]["culprits"] == ["test_europe.py::test_price_in_euros"]
    assert "test_price_in_dollars" in clone.pytest("-m", "known_flaky", "--co", "-q").stdout
    race = clone.flakedetect("show", "test_export", "--branch=export", "--json").json()
    assert race["cause"] == "timing"

    # The weekend: the repair is merged, and its issue is closed and stays so.
    team.git("update-ref", "refs/heads/main", repair["head"]["ref"])
    repair["state"] = "closed"
    for _ in range(2):
        assert team.night(rounds="20", pull_requests="true").code == 0
        assert ([each["state"] for each in github.issues], len(github.pulls)) == (["closed"], 1)


@pytest.mark.long
def test_a_night_proposes_to_release_a_quarantine_that_has_earned_it(team):
    team.push({"test_slow.py": quarantined(days=5)})
    for _ in range(2):
        assert team.night(rounds="20", pull_requests="true", args="--flake-no-probes").code == 0
        (release,) = team.github.pulls
    assert "quarantine" not in team.git("show", f"{release['head']['ref']}:test_slow.py")


@pytest.mark.slow
def test_a_fork_writes_nothing_and_its_summary_carries_the_finding(team):
    team.push({name: text for name, text in SHOP.items() if name != "test_europe.py"})
    team.push({"test_broken.py": "def test_broken(): assert 0\n"}, "theirs")
    args = "--flake-no-probes --ignore='$(touch x)' --deselect=\"a b; touch y\""
    job = team.pull_request(7, "theirs", "stranger/shop", args=args)
    assert job.code == 1, job.out
    assert "BROKEN `test_broken.py::test_broken`" in job.report["summary"]
    assert (team.github.requests, team.git("for-each-ref", HISTORY)) == ([], "")


@pytest.mark.long
def test_an_expired_quarantine_fails_a_pull_request_in_its_own_matrix_job(team):
    team.push({"test_slow.py": quarantined(days=-2)})
    team.push({"README.md": "words\n"}, "docs")
    job = team.pull_request(7, "docs", args="--flake-no-probes", matrix='{"python": "3.12"}')
    assert job.code == 1, job.out
    assert "for `python=3.12`: a quarantine needs attention" in team.comments(7)[0]


def test_pull_request_target_is_refused(project):
    result = project.flakedetect("action", env={"GITHUB_EVENT_NAME": "pull_request_target"})
    assert (result.code, "Use pull_request." in result.stderr) == (2, True)
