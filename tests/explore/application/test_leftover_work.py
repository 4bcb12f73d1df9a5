"""Work that a callable leaves behind belongs to its session."""

import asyncio
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest

from tests.explore.application.refunds import (
    CONDITIONAL_INSERT,
    INSERT,
    PAID,
    TOTAL,
    execute_sql,
    explore_copies,
    request_refund,
    with_and_without_lock,
)

SERVER_PROGRAM = """
import socket, sys, threading, time, psycopg
url, mode, read, write = sys.argv[1:]

def serve(client):
    if mode == "late timer":
        with psycopg.connect(url) as connection:
            connection.execute("UPDATE orders SET paid = paid")
    if mode != "commit":
        client.close()
        time.sleep(0.15 if mode == "timer" else 2)
    with psycopg.connect(url) as connection:
        connection.execute(read)
        connection.execute(write)
        client.close()
        time.sleep(0.05)

idle_connection = psycopg.connect(url)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""


@contextmanager
def start_server(*arguments):
    """Yield a function that sends a request to another process and waits for its response."""

    def send_request():
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.recv(1)

    command = [sys.executable, "-c", SERVER_PROGRAM, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            yield send_request
        finally:
            server.kill()


@with_and_without_lock
def test_commit_after_the_response(shop, lock, verdict):
    """FastAPI's `yield session; commit()` dependency commits after the response has been sent."""

    def handle_request():
        response_sent = threading.Event()

        def serve():
            with psycopg.connect(shop.url) as connection:
                connection.execute(PAID + lock)
                connection.execute(CONDITIONAL_INSERT)
                response_sent.set()
                time.sleep(0.02)

        threading.Thread(target=serve).start()
        response_sent.wait()

    explore_copies(shop, handle_request, verdict)


@pytest.mark.parametrize("mode", ["commit", "timer"])
def test_late_work_of_another_process(shop, mode):
    with start_server(shop.url, mode, PAID, CONDITIONAL_INSERT) as send_request:
        explore_copies(shop, send_request, "unsafe")
    assert execute_sql(shop, TOTAL) == 0


@pytest.mark.exhaustive
def test_timer_of_another_process_after_the_search_has_ended(shop):
    with start_server(shop.url, "late timer", PAID, INSERT) as send_request:
        explore_copies(shop, send_request, "unsafe", 1, invariant=f"SELECT ({TOTAL}) = 0")


def test_job_in_a_thread_pool(shop):
    def run_job():
        time.sleep(0.05)
        request_refund(shop)

    def handle_request():
        execute_sql(shop, TOTAL)
        pool.submit(run_job)

    with ThreadPoolExecutor(2) as pool:
        explore_copies(shop, handle_request, "unsafe")
    assert execute_sql(shop, TOTAL) == 0


@pytest.mark.parametrize("queue_type", [queue.Queue, queue.SimpleQueue])
def test_slow_job_in_an_existing_worker_thread(shop, queue_type):
    jobs = queue_type()

    def run_jobs():
        while jobs.get():
            time.sleep(0.7)
            execute_sql(shop, INSERT)

    def handle_request():
        execute_sql(shop, INSERT)
        jobs.put(True)

    worker = threading.Thread(target=run_jobs)
    worker.start()
    try:
        explore_copies(shop, handle_request, "unsafe", copies=1)
    finally:
        jobs.put(False)
        worker.join()


@pytest.mark.parametrize("uses_timer", [False, True], ids=["task", "call_later"])
def test_pending_asyncio_task(shop, uses_timer):
    tasks = []

    async def run_job():
        await asyncio.sleep(0.02)
        async with await psycopg.AsyncConnection.connect(shop.url) as connection:
            await connection.execute(CONDITIONAL_INSERT)

    def start_job():
        tasks.append(asyncio.create_task(run_job()))

    async def handle_request():
        if uses_timer:
            asyncio.get_running_loop().call_later(0.7, start_job)
        else:
            start_job()

    explore_copies(shop, handle_request, "unsafe", 1, invariant=f"SELECT ({TOTAL}) = 0")
    assert all(task.done() for task in tasks)


CHECK_ORDER = "SELECT count(*) FROM orders WHERE id = 2"
CREATE_ORDER = "INSERT INTO orders VALUES (2, 0)"


def create_order_once(sandbox):
    with psycopg.connect(sandbox.url) as connection:
        if not connection.execute(CHECK_ORDER).fetchone()[0]:
            connection.execute(CREATE_ORDER)


def explore_order_creation(sandbox, function, verdict):
    result = explore_copies(
        sandbox, function, verdict, finally_=f"SELECT ({CHECK_ORDER}) = 1", settle_seconds=0.05
    )
    assert "23505" in (result.errors if verdict == "fails" else result.handled_errors)
    return result


@pytest.mark.parametrize(
    ("work", "verdict"),
    [
        *((work, "fails") for work in ("thread", "timer", "job")),
        *((work, "safe") for work in ("awaited job", "job with callback")),
    ],
)
def test_exception_in_another_thread(shop, work, verdict):
    def handle_request():
        if work == "thread":
            threading.Thread(target=create_order_once, args=[shop]).start()
        elif work == "timer":
            threading.Timer(0.001, create_order_once, [shop]).start()
        else:
            job = pool.submit(create_order_once, shop)
            if work == "job with callback":
                job.add_done_callback(Future.exception)
            elif work == "awaited job":
                with suppress(psycopg.IntegrityError):
                    job.result()

    with ThreadPoolExecutor(2) as pool:
        result = explore_order_creation(shop, handle_request, verdict)
    assert isinstance(result.exception, psycopg.IntegrityError) == (verdict == "fails")


@pytest.mark.parametrize("is_retrieved", [False, True])
@pytest.mark.parametrize("work", ["task", "executor"])
def test_exception_in_an_asyncio_future(shop, work, is_retrieved):
    async def handle_request():
        if work == "task":
            future = asyncio.create_task(asyncio.to_thread(create_order_once, shop))
        else:
            future = asyncio.get_running_loop().run_in_executor(None, create_order_once, shop)
        if is_retrieved:
            future.add_done_callback(asyncio.Future.exception)

    explore_order_creation(shop, handle_request, "safe" if is_retrieved else "fails")


def test_exception_in_a_callback_of_the_event_loop(shop):
    async def handle_request():
        loop = asyncio.get_running_loop()
        loop.call_later(0.01, execute_sql, shop, "SELECT paid / 0 FROM orders")

    assert "22012" in explore_copies(shop, handle_request, "fails", 1).errors


def join_process(command):
    process = multiprocessing.get_context("fork").Process(target=os.execvp, args=["false", command])
    process.start()
    process.join()
    return process


def check_process(command):
    with suppress(subprocess.CalledProcessError):
        subprocess.run(command, check=True)


async def await_process(command):
    process = await asyncio.create_subprocess_exec(*command)
    await process.communicate()
    return process


def submit_process_job(_command):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(os.waitpid, -1, 0)  # It raises ChildProcessError, as the worker has no child.


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("run_process", "verdict"),
    [
        (lambda command: subprocess.run(command, check=False), "fails"),
        (lambda command: subprocess.run(command, check=False).returncode, "safe"),
        (lambda command: subprocess.run(command, check=False, capture_output=True).stdout, "safe"),
        (subprocess.call, "safe"),
        (check_process, "safe"),
        (join_process, "fails"),
        (lambda command: join_process(command).exitcode, "safe"),
        (lambda command: asyncio.run(await_process(command)), "fails"),
        (lambda command: asyncio.run(await_process(command)).returncode, "safe"),
        (submit_process_job, "fails"),
    ],
)
def test_exit_status_of_a_child_process_must_be_read(shop, run_process, verdict):
    def handle_request():
        execute_sql(shop, INSERT)
        run_process(["false"])

    result = explore_copies(shop, handle_request, verdict, 1)
    assert isinstance(result.exception, ChildProcessError) == (verdict == "fails")


def test_rule_may_read_the_status_of_a_returned_process(shop):
    def handle_request():
        execute_sql(shop, INSERT)
        return subprocess.run(["false"], check=False)

    explore_copies(shop, handle_request, "safe", 1, finally_=lambda each: each[0].returncode == 1)


def test_work_that_never_ends_is_inconclusive(shop):
    timers = []

    def handle_request():
        execute_sql(shop, "UPDATE orders SET paid = paid")
        timers.append(threading.Timer(3600, execute_sql, [shop, INSERT]))
        timers[-1].start()

    try:
        result = explore_copies(shop, handle_request, "inconclusive", step_seconds=0.3)
    finally:
        for timer in timers:
            timer.cancel()
    assert result.stop_reason == "step_timeout"


def test_advisory_lock_stays_on_a_pooled_connection(shop, engine):
    def handle_request():
        with engine.begin() as connection:
            connection.exec_driver_sql("SELECT pg_advisory_lock(1)")
            connection.exec_driver_sql(CONDITIONAL_INSERT)

    explore_copies(shop, handle_request, "fails")
    assert execute_sql(shop, "SELECT pg_try_advisory_lock(1)")


def test_process_that_reset_starts_is_no_leftover_work(shop):
    servers = []

    def ensure_server():
        if not servers:
            servers.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            time.sleep(0.01)

    result = explore_copies(shop, lambda: execute_sql(shop, INSERT), "safe", 1, reset=ensure_server)
    servers[0].communicate()
    assert not any("kept running" in assumption for assumption in result.assumptions)
