"""Each test passes on an idle machine, and fails under one delay of at most 150 ms."""

import asyncio
import functools
import multiprocessing
import os
import queue
import socket
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import pytest


def started(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def test_job_is_marked_done_before_its_result_is_kept():
    jobs, results = queue.Queue(), []

    def work():
        word = jobs.get()
        jobs.task_done()
        results.append(word.upper())

    started(work)
    jobs.put("a")
    jobs.join()
    assert results == ["A"]


def test_notice_is_given_before_anyone_waits():
    changed = threading.Condition()

    def notify():
        time.sleep(0.03)
        with changed:
            changed.notify()

    started(notify)
    with changed:
        assert changed.wait(timeout=30)


def test_two_locks_are_taken_in_either_order():
    left, right = threading.Lock(), threading.Lock()

    def forwards():
        with left, right:
            pass

    def backwards():
        with right, left:
            pass

    for thread in [started(forwards), started(backwards)]:
        thread.join()
    assert not left.locked()


def test_server_thread_listens_after_a_sleep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's whole path must be short
    address = "server"

    def serve():
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(address)
            server.listen()
            server.accept()[0].close()

    started(serve)
    time.sleep(0.05)
    with socket.socket(socket.AF_UNIX) as client:
        assert client.connect_ex(address) == 0


def test_dictionary_grows_while_it_is_listed():
    sessions = {"a": 1, "b": 2}

    def names():
        found = []
        for name in sessions:
            found.append(name)
        return found

    with ThreadPoolExecutor(2) as pool:
        listing = pool.submit(names)
        time.sleep(0.02)
        sessions["c"] = 3
    assert "a" in listing.result()


def test_count_is_read_and_written_in_one_line():
    counts = {}

    def count():
        counts["hits"] = counts.get("hits", 0) + 1

    for thread in [started(count), started(count)]:
        thread.join()
    assert counts == {"hits": 2}


def test_cache_is_filled_twice():
    made = []

    @functools.cache
    def client():
        made.append(object())
        return made[-1]

    for thread in [started(client), started(client)]:
        thread.join()
    assert len(made) == 1


def test_timer_is_cancelled_in_time():
    rang = []
    alarm = threading.Timer(0.08, rang.append, ["ring"])
    alarm.start()
    alarm.cancel()
    alarm.join()
    assert not rang


def test_worker_has_stopped_without_a_join():
    stop = threading.Event()

    def work():
        stop.wait()
        os.getpid()

    worker = started(work)
    stop.set()
    time.sleep(0.03)
    assert not worker.is_alive()


def test_file_is_read_as_soon_as_it_exists(tmp_path):
    path = tmp_path / "port"

    def publish():
        with open(path, "w") as file:
            file.write("8080")

    started(publish)
    while not path.exists():
        time.sleep(0.02)
    time.sleep(0.01)
    assert path.read_text() == "8080"


@pytest.fixture(scope="module")
def logbook():
    inbox, lines = queue.Queue(), []

    def work():
        while True:
            lines.append(inbox.get())

    started(work)
    return inbox, lines


@pytest.mark.parametrize("line", ["first", "second"])
def test_thread_of_a_shared_fixture_keeps_up(logbook, line):
    inbox, lines = logbook
    inbox.put(line)
    time.sleep(0.03)
    assert lines[-1:] == [line]


def test_child_process_has_written_after_a_sleep(tmp_path):
    child = multiprocessing.get_context("fork").Process(target=(tmp_path / "ready").touch)
    child.start()
    time.sleep(0.1)
    try:
        assert (tmp_path / "ready").exists()
    finally:
        child.join()


def test_loop_of_another_thread_is_running():
    loop = asyncio.new_event_loop()
    thread = started(loop.run_forever)
    time.sleep(0.03)
    try:
        assert loop.is_running()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def test_finished_tasks_come_in_order():
    async def echo(word):
        return word

    done, _ = await asyncio.wait([asyncio.create_task(echo(word)) for word in "ab"])
    assert [task.result() for task in done] == ["a", "b"]


async def test_work_fits_into_a_short_timeout():
    async def work():
        await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)
        return "done"

    assert await asyncio.wait_for(work(), timeout=0.1) == "done"


async def test_replies_come_in_the_order_of_the_requests():
    async def greet(reader, writer):
        writer.write(await reader.readline())
        writer.close()

    async def ask(word):
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(word)
        replies.append(await reader.readline())
        writer.close()

    replies = []
    async with await asyncio.start_server(greet, "127.0.0.1") as server:
        await asyncio.gather(ask(b"a\n"), ask(b"b\n"))
    assert replies == [b"a\n", b"b\n"]


class TestInUnittest(unittest.IsolatedAsyncioTestCase):
    async def test_executor_has_finished_after_a_sleep(self):
        sent = []
        future = asyncio.get_running_loop().run_in_executor(None, sent.append, "mail")
        await asyncio.sleep(0.05)
        assert sent == ["mail"]
        await future
