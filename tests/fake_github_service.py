"""GitHub's REST API for one repository, with its paging, redirects and limits."""

import io
import itertools
import re
import time
import zipfile
from urllib.parse import urlencode

from fake_service import Answer, FakeService, iso, seconds

TOKEN = "ghp_only_for_this_test"
REPO = "acme/shop"
ROOT = f"/api/v3/repos/{REPO}"
EXPIRED = None


def zipped(**files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name.replace("_", "."), content)
    return data.getvalue()


class FakeGitHub(FakeService):
    def __init__(self, storage):
        """`storage` is the other origin, to which downloads are redirected."""
        super().__init__()
        self.env = {
            "GITHUB_API_URL": f"{self.url}/api/v3",
            "GITHUB_REPOSITORY": REPO,
            "GITHUB_TOKEN": TOKEN,
        }
        self.runs, self.jobs, self.artifacts, self.issues, self.commits = [], [], [], [], []
        self.comments, self.pulls = [], []
        self.may_write = True
        self.page_size = 3
        self.keeps_labels = True
        self.storage = storage
        self._files = {}
        self._ids = itertools.count(1000)
        self._start = int(time.time()) - 86_400
        storage.route = lambda request: Answer(200, self._files[int(request.path[1:])])

    def add_run(self, conclusion="failure", **fields):
        number = len(self.runs) + 1
        run = {
            "id": number,
            "name": "CI",
            "path": ".github/workflows/ci.yml",
            "workflow_id": 7,
            "event": "push",
            "status": "completed",
            "conclusion": conclusion,
            "head_branch": "trunk",
            "repository": {"full_name": REPO},
            "head_repository": {"full_name": REPO},
            "head_sha": f"{number:040x}",
            "run_attempt": 1,
            "created_at": iso(self._start + 60 * number),
        } | fields
        self.runs.append(run)
        return run

    def add_job(self, run, name="test (3.12, linux)", log="", attempt=1, conclusion="failure"):
        began = seconds(run["created_at"]) + 20 * attempt
        job = {"id": next(self._ids), "run_id": run["id"], "name": name, "run_attempt": attempt}
        job |= {"conclusion": conclusion, "started_at": iso(began), "completed_at": iso(began + 9)}
        self.jobs.append(job)
        if log is not EXPIRED:
            lines = (f"2026-01-02T03:04:05.1234567Z {line}\r\n" for line in log.splitlines())
            self._files[job["id"]] = ("\ufeff" + "".join(lines)).encode()
        return job

    def add_artifact(self, job, name, content):
        artifact = {"id": next(self._ids), "name": name, "expired": content is EXPIRED}
        artifact |= {"size_in_bytes": len(content or ""), "created_at": job["completed_at"]}
        self.artifacts.append((job["run_id"], artifact))
        self._files[artifact["id"]] = content
        return artifact

    def add_commit(self, message, *files, hours_ago=1):
        sha = f"c{len(self.commits):039x}"
        inner = {"message": message, "committer": {"date": iso(time.time() - 3600 * hours_ago)}}
        self.commits.append({"sha": sha, "commit": inner, "files": files})
        return sha

    def add_issue(self, title, state="open", labels=(), **fields):
        number = len(self.issues) + 1
        issue = {"number": number, "title": title, "state": state, **fields}
        self.issues.append(issue | {"labels": [{"name": label} for label in labels]})
        return self.issues[-1]

    def add_comment(self, number, body, login="github-actions[bot]"):
        comment = {"id": next(self._ids), "issue": number, "body": body, "user": {"login": login}}
        self.comments.append(comment | {"html_url": f"https://github.invalid/c/{comment['id']}"})
        return self.comments[-1]

    def route(self, request):
        if (sent := request.headers.get("Authorization")) != f"Bearer {TOKEN}":
            return Answer(401, {"message": f"Bad credentials: {sent}"})
        path, query = request.path.removeprefix(ROOT), request.query
        number = int(found[0]) if (found := re.search(r"\d+", path)) else None
        if request.path.endswith("/user") or (request.method != "GET" and not self.may_write):
            return Answer(403, {"message": "Resource not accessible by integration"})
        if len((request.body or {}).get("body", "")) > 65_536:
            return Answer(422, {"message": "Validation Failed"})
        if request.method == "PATCH":
            key, items = ("id", self.comments) if "comments" in path else ("number", self.issues)
            (item,) = [item for item in items if item[key] == number]
            item.update(request.body)
            return Answer(200, item)
        if path.endswith("/comments") and request.method == "POST":
            return Answer(201, self.add_comment(number, request.body["body"]))
        if path.endswith("/comments"):
            return self._page(request, [c for c in self.comments if c["issue"] == number])
        if path == "/pulls":
            return self._pulls(request)
        if path == "":
            return Answer(200, {"default_branch": "trunk"})
        if path == "/actions/runs":
            return self._runs(request)
        if path.endswith("/jobs"):
            (run,) = [run for run in self.runs if run["id"] == number]
            first = 1 if query.get("filter") == "all" else run["run_attempt"]
            jobs = [j for j in self.jobs if j["run_id"] == number and j["run_attempt"] >= first]
            return self._page(request, jobs, "jobs")
        if path.endswith("/artifacts"):
            found = [artifact for run, artifact in self.artifacts if run == number]
            return self._page(request, found, "artifacts")
        if path.endswith(("/logs", "/zip")):
            if self._files.get(number) is None:
                return Answer(410, {"message": "Gone"})
            return Answer(302, b"", {"Location": f"{self.storage.url}/{number}?sig=signature"})
        if path == "/issues" and request.method == "POST":
            fields = request.body | ({} if self.keeps_labels else {"labels": []})
            if len(fields["title"]) > 256:
                return Answer(422, {"message": "Validation Failed"})
            return Answer(201, self.add_issue(**fields))
        if path == "/issues":
            state = query.get("state", "open")
            return self._page(request, [i for i in self.issues if i["state"] == state])
        if path == "/commits":
            dated = [c for c in self.commits if c["commit"]["committer"]["date"] >= query["since"]]
            return Answer(200, [{"sha": c["sha"], "commit": c["commit"]} for c in dated[::-1]])
        for commit in self.commits:
            if path == f"/commits/{commit['sha']}":
                return Answer(200, commit | {"files": [{"filename": f} for f in commit["files"]]})
        return Answer(404, {"message": "Not Found"})

    def _pulls(self, request):
        if request.method == "POST":
            url = f"https://github.invalid/pull/{len(self.pulls) + 1}"
            head = {"ref": request.body["head"]}
            self.pulls.append(request.body | {"head": head, "state": "open", "html_url": url})
            return Answer(201, self.pulls[-1])
        found = [
            pull
            for pull in self.pulls
            if request.query.get("state", "open") in ("all", pull["state"])
            and request.query.get("head") in (None, f"acme:{pull['head']['ref']}")
        ]
        return self._page(request, found)

    def _runs(self, request):
        first, last = request.query["created"].split("..")
        runs = [
            run
            for run in reversed(self.runs)
            if first <= run["created_at"] <= last
            and run["head_branch"] == request.query["branch"]
            and request.query.get("status") in (None, run["status"], run["conclusion"])
        ]
        return self._page(request, runs[:1000], "workflow_runs", len(runs))

    def _page(self, request, items, key=None, total=None):
        size = min(self.page_size, int(request.query.get("per_page", 30)))
        page = int(request.query.get("page", 1))
        shown, headers = items[(page - 1) * size : page * size], {}
        if page * size < len(items):
            query = urlencode(request.query | {"page": page + 1})
            headers["Link"] = f'<{self.url}{request.path}?{query}>; rel="next"'
        body = {"total_count": total or len(items), key: shown} if key else shown
        return Answer(200, body, headers)
