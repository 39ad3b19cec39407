"""A loopback HTTP server that answers from a script, and notes what it was asked."""

import json
import threading
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

HANG_UP = object()


def iso(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds(written):
    return datetime.fromisoformat(written.replace("Z", "+00:00")).timestamp()


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: object
    body: object


class Answer(NamedTuple):
    status: int = 200
    body: object = b""
    headers: dict | None = None


class FakeService:
    def __init__(self):
        self.requests = []
        self._scripted = []
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                query, body = dict(parse_qsl(url.query)), sent and json.loads(sent)
                answer = service._answer(Request(self.command, url.path, query, self.headers, body))
                if answer is HANG_UP:
                    return
                is_raw = isinstance(answer.body, bytes)
                data = answer.body if is_raw else json.dumps(answer.body).encode()
                self.send_response(answer.status)
                for name, value in {"Content-Length": len(data), **(answer.headers or {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_PATCH = do_GET

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def next(self, ending, *answers):
        """The answers, or functions that give them, for the next calls to such a path."""
        self._scripted += [(ending, answer) for answer in answers]

    def calls(self, part):
        return [request for request in self.requests if part in request.path]

    def route(self, request):
        return Answer(200, {"path": request.path})

    def _answer(self, request):
        self.requests.append(request)
        for index, (ending, answer) in enumerate(self._scripted):
            if request.path.endswith(ending):
                del self._scripted[index]
                return answer(request) if callable(answer) else answer
        return self.route(request)
