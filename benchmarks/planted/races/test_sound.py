"""No schedule that a real machine gives fails these."""

import asyncio
import http.server
import queue
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed


def started(target, *args):
    thread = threading.Thread(target=target, args=args)
    thread.start()
    return thread


def test_closure_counts_under_a_lock():
    hits, lock = 0, threading.Lock()

    def hit():
        nonlocal hits
        time.sleep(0)
        with lock:
            hits = hits + len("a")

    for thread in [started(hit) for _ in range(3)]:
        thread.join()
    assert hits == 3


def test_increment_has_no_call_to_switch_at():
    class Meter:
        hits = 0

    def hit():
        Meter.hits += 1

    for thread in [started(hit) for _ in range(3)]:
        thread.join()
    assert Meter.hits == 3


def test_waits_with_a_predicate():
    changed, words = threading.Condition(), []

    def add():
        with changed:
            words.append("a")
            changed.notify()

    thread = started(add)
    with changed:
        assert changed.wait_for(lambda: words, timeout=30)
    thread.join()


def test_queue_keeps_its_order():
    jobs, results = queue.Queue(1), []

    def work():
        while (word := jobs.get()) is not None:
            results.append(word)

    thread = started(work)
    for word in ["a", "b", "c", None]:
        jobs.put(word)
    thread.join()
    assert results == ["a", "b", "c"]


def test_waits_for_a_slow_timer():
    rang = threading.Event()
    threading.Timer(0.6, rang.set).start()
    assert rang.wait()


def test_nothing_happens_within_a_timeout():
    go, done = threading.Event(), threading.Event()
    thread = started(lambda: go.wait() and done.set())
    assert not done.wait(0.02)
    go.set()
    thread.join()


def test_futures_complete_in_any_order():
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(abs, -n) for n in range(3)]
        assert sorted(each.result() for each in as_completed(futures)) == [0, 1, 2]


def test_server_listens_before_its_thread_starts():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = started(server.handle_request)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert opener.open(f"http://127.0.0.1:{server.server_port}", timeout=30).status == 204
        thread.join()


def test_child_says_when_it_is_ready():
    with subprocess.Popen([sys.executable, "-Sc", "print(1)"], stdout=subprocess.PIPE) as child:
        assert child.stdout.read().strip() == b"1"


async def test_ready_tasks_run_in_order():
    order = []

    async def note(word):
        await asyncio.sleep(0)
        order.append(word)

    await asyncio.gather(note("a"), note("b"))
    assert order == ["a", "b"]


async def test_shorter_sleep_that_began_first_ends_first():
    task = asyncio.create_task(asyncio.sleep(0.01))
    await asyncio.sleep(0)
    await asyncio.sleep(0.03)
    assert task.done()


async def test_timeout_ends_an_endless_wait():
    done, waiting = await asyncio.wait([asyncio.create_task(asyncio.Event().wait())], timeout=0.01)
    assert (len(done), waiting.pop().cancel()) == (0, True)


async def test_pair_of_sockets_delivers_at_once():
    one, other = socket.socketpair()
    heard = []
    asyncio.get_running_loop().add_reader(other, lambda: heard.append(other.recv(9)))
    one.send(b"hi")
    await asyncio.sleep(0.01)
    asyncio.get_running_loop().remove_reader(other)
    one.close(), other.close()
    assert heard == [b"hi"]
