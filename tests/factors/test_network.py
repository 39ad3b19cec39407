"""A fixed port is taken, or a remote host refuses. The "remote" server is on the loopback."""

import socket
import socketserver
import threading

import pytest
from test_provoking import explained, provoke

RESOLVES_THE_NAME = """
    import socket
    real = socket.getaddrinfo
    def resolve(host, *rest, **named):
        return real("127.0.0.1" if host == "api.example.com" else host, *rest, **named)
    socket.getaddrinfo = resolve
    """
# Imported by the first test, the codec would be a leak, which earns a slow test one more probe.
CLIENT = """
    import asyncio, encodings.idna, os, socket, pytest
    PORT = int(os.environ["PORT"])
    def ask(port=PORT, host="api.example.com"):
        with socket.create_connection((host, port), timeout=60) as line:
            return line.recv(9)
    """


@pytest.fixture
def requests(project):
    """A list that grows with each connection to api.example.com."""
    heard = []

    def answer(line, *_):
        heard.append(1)
        line.sendall(b"ok")

    with socketserver.TCPServer(("127.0.0.1", 0), answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        project.env["PORT"] = str(server.server_address[1])
        project.write("conftest.py", RESOLVES_THE_NAME)
        project.write("client.py", CLIENT)
        yield heard
        server.shutdown()


def test_a_fixed_port_is_found_and_ports_that_give_way_are_sound(project):
    # Bound on another loopback address, so that nobody else is handed it in the meantime.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.2", 0))
        source = f"""
            import socket, pytest
            PORT = {reserved.getsockname()[1]}
            def listen(port): return socket.create_server(("127.0.0.1", port))
            @pytest.fixture(scope="class")
            def server():
                with socket.create_server(("127.0.0.1", PORT)) as sock: yield sock
            class TestServer:
                def test_fixed(self, server): pass
            def test_falls_back():
                try: listen(PORT).close()
                except OSError: listen(0).close()
            def test_asks_for_a_free_one():
                with listen(0) as first: port = first.getsockname()[1]
                listen(port).close()
            def test_knocks_first():
                with socket.socket() as caller: is_free = caller.connect_ex(("127.0.0.1", PORT))
                listen(PORT if is_free else 0).close()
            def test_not_our_address():
                with pytest.raises(OSError, match="assign"):
                    socket.create_server(("192.0.2.1", PORT))
            """
        result = provoke(project, "network", source)
        (entry,) = [each for each in result.report["tests"] if each["verdict"] != "passed"]
        assert (entry["id"], entry["where"]) == ("test_a.py::TestServer::test_fixed", "test_a.py:6")
        assert entry["conditions"] == {"network": f"port {reserved.getsockname()[1]} is taken"}
        assert result.report["probes"]["withheld"] == 0
        assert "Address already in use" in project.shell(entry["replay"]).out


@pytest.mark.parametrize(
    "more", [(), pytest.param(["--flake-disposable=all"], marks=pytest.mark.long)]
)
def test_tests_that_need_a_host_are_found_and_it_hears_nothing_of_that(project, requests, more):
    source = """
        from client import *
        def test_needs_it(): assert ask() == b"ok"
        def test_minds_only_a_refusal():
            try: ask()
            except ConnectionError: pass
        def test_skips():
            try: ask()
            except OSError: pytest.skip("offline")
        """
    result = provoke(project, "network", source, *more, rounds=5)
    assert explained(project, result) == {
        "test_needs_it": ("network", "client.py:4"),
        "test_minds_only_a_refusal": ("network", "client.py:4"),
    }
    assert [each["conditions"] for each in result.report["tests"][:2]] == [
        {"network": "api.example.com refuses"},
        {"network": "api.example.com is slow"},
    ]
    with_the_factor = len(requests)
    provoke(project, "none", source, *more, f"--flake-db={project.outside}/other.db", rounds=5)
    assert len(requests) == 2 * with_the_factor


@pytest.mark.long
def test_a_host_is_found_through_urllib_and_asyncio(project, requests):
    source = """
        import http.client
        from client import *
        def test_http():
            line = http.client.HTTPConnection("api.example.com", PORT)
            line.connect()
            line.sock.recv(9), line.close()
        def test_asyncio():
            async def main():
                reader, writer = await asyncio.open_connection("api.example.com", PORT)
                await reader.read()
                writer.close()
            asyncio.run(main())
        """
    assert explained(project, provoke(project, "network", source)) == {
        "test_http": ("network", "test_a.py:5"),
        "test_asyncio": ("network", "test_a.py:9"),
    }


def test_a_local_service_and_the_tests_own_server_get_no_probe(project, requests):
    source = """
        from client import *
        def test_service(): assert ask(host="localhost") == b"ok"
        def test_own_server_under_that_name():
            with socket.create_server(("127.0.0.1", 0)) as server:
                socket.create_connection(("api.example.com", server.getsockname()[1])).close()
        """
    result = provoke(project, "network", source, "--flake-disposable=all")
    assert (set(result.verdicts.values()), "network fault" in result.out) == ({"passed"}, False)
