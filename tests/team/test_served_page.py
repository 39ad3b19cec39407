"""The dashboard from a real server, in a real browser, behind a proxy that adds a sub-path."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import browser
import in_process
import pytest
from browser import DESKTOP, PHONE, ROWS, names, out_of_sight, says
from histories import Past, trace
from playwright.sync_api import expect
from serving import KEY, body, result, serving

from pytest_flakedetect.model import Conditions, Finding, Replay, Verdict

project = in_process.project
tab, visit = browser.tab, browser.visit

REPO, TEST = "<b>a&b</b>", "a.py::test_wobbly"


@contextmanager
def under(prefix, server):
    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            content = self.rfile.read(int(self.headers["Content-Length"] or 0))
            path = self.path.removeprefix(prefix) if self.path.startswith(prefix) else "/outside"
            headers = dict(self.headers)
            answer = server.http.request(self.command, path, content=content, headers=headers)
            self.send_response(answer.status_code)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = relay

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{prefix}/"
        proxy.shutdown()


@pytest.mark.long
@pytest.mark.parametrize(
    ("database", "prefix", "width"),
    [
        ("sqlite", "/team/flaky", PHONE),
        ("postgres", "", DESKTOP),
        pytest.param("sqlite", "", DESKTOP, marks=pytest.mark.long),
        pytest.param("postgres", "/team/flaky", PHONE, marks=pytest.mark.long),
    ],
    indirect=["database"],
)
def test_the_server_leads_from_empty_to_a_pushed_cause(project, visit, database, prefix, width):
    marker = "@pytest.mark.quarantine(until='2001-01-01', owner='ops')"
    project.write("a.py", f"import pytest\n{marker}\ndef test_other(): local_time()\n")
    zone, commit = Conditions({"time-zone": "Asia/Tokyo"}), project.commit()
    facts = {"conditions": zone, "where": "a.py:3", "replay": Replay((TEST,), zone)}
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        found = [Finding(TEST, Verdict.FRAGILE, cause="time-zone", **facts)]
        marks = trace({TEST: ".", "a.py::test_other": ".F"})
        past.run(marks, findings=found, repo=REPO, commit=commit, days_ago=20)
        past.run(trace({TEST: "."}), repo=REPO, commit=commit)
        past.run(trace({"a.py::test_mine": ".F"}), repo=REPO, branch="topic")

    with serving(project, database) as server, under(prefix, server) as url:
        refused = server.http.get("/", headers={"Accept": "text/html"}, auth=("", "wrong"))
        assert (refused.status_code, "Basic" in refused.headers["WWW-Authenticate"]) == (401, True)
        (project.root / "refused.html").write_text(refused.text, "utf-8")
        says(visit(project.root / "refused.html").locator("main"), "wrong", "as the password")

        with_key = url.replace("//", f"//me:{KEY}@")
        words = visit(with_key).locator("#empty pre").nth(1).inner_text().split()
        assert words == ["flakedetect", "push", "--url", url]
        assert project.flakedetect(*words[1:], env={"INGEST_API_KEY": KEY}).code == 0

        page = visit(with_key)
        says(page.locator("#summary"), "Quarantines 1 1 expired")
        assert names(page) == ["test_other", "test_wobbly"]
        assert out_of_sight(page, "main :is(.badge, select):visible") == []
        page.locator(f"{ROWS} .test", has_text="wobbly").click()
        cause = ("time-zone=Asia/Tokyo", "uses local time a.py:3 def test_other(): local_time()")
        says(page.get_by_role("dialog"), "fragile", *cause, "give each datetime")
        link = page.evaluate("location.href")
        assert KEY not in link + page.content()

        server.post(body(result("F", test="test_elsewhere"), repo="other"))
        for address in (link, f"{url}#{urlencode({'test': TEST})}"):
            expect(visit(address).locator("#detail-name")).to_have_text(TEST)
        page.keyboard.press("Escape")
        page.get_by_label("Period").select_option("Last 7 days")
        expect(page.locator(ROWS)).to_have_count(1)
        page.locator(f"{ROWS} .test").click()
        says(page.get_by_role("dialog"), "fragile", "Asia/Tokyo")
        page.keyboard.press("Escape")
        page.get_by_label("Branch").select_option("Branch topic")
        expect(page.locator(f"{ROWS} .test")).to_have_text(["a.py::test_mine"])

        page.get_by_role("link", name="All repositories").click()
        expect(page.get_by_role("link")).to_have_text([REPO, "other"])
        page.get_by_role("link", name="other").click()
        says(page.locator("#summary"), "Quarantines ?")
        page = visit(f"{url}?repo=other&days=", test="test_elsewhere")
        says(page.get_by_role("dialog"), "No diagnosis of it has been pushed", "cannot know")

        for wrong, advice in (
            ("?repo=nope", "no repository 'nope'"),
            ("?days=week", "not a number of days"),
            ("old/link", "This server has the dashboard"),
        ):
            says(visit(url + wrong).locator("main"), "address", advice)
            assert "status of 40" in visit.trouble.pop()
            page.get_by_role("link", name="Go to the dashboard").click()
            expect(page.get_by_role("link")).to_have_text([REPO, "other"])
