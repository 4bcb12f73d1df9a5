"""A session lasts until the timers that its callable has started in this process have fired."""

import asyncio
import sched
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import ModuleType

import pytest
import uvloop

from tests.explore.application.refunds import INSERT, TOTAL, execute_sql, explore_copies

DELAY_SECONDS = 0.4
NO_REFUND = {"finally_": f"SELECT ({TOTAL}) = 0", "settle_seconds": 0.05}
UPDATE = "UPDATE orders SET paid = paid"
LIBRARY_SOURCE = """
import asyncio

def debounce(seconds, function):
    def run_pending():
        asyncio.get_running_loop().run_in_executor(None, function)

    asyncio.get_running_loop().call_later(seconds, run_pending)

def keep_connection():
    def handle_keep_alive_timeout():
        pass

    asyncio.get_running_loop().call_later(5, handle_keep_alive_timeout)
"""


@pytest.fixture
def library(monkeypatch):
    """Return a module whose file name is in site-packages."""
    module = ModuleType("timer_library")
    module.__file__ = f"{sysconfig.get_path('purelib')}/timer_library.py"
    exec(compile(LIBRARY_SOURCE, module.__file__, "exec"), vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@contextmanager
def run_in_thread(run_iteration, wake=lambda: None):
    is_stopped = threading.Event()

    def run_loop():
        while not is_stopped.is_set():
            run_iteration()

    thread = threading.Thread(target=run_loop)
    thread.start()
    try:
        yield
    finally:
        is_stopped.set()
        wake()
        thread.join()


def test_asyncio_timer_of_a_library(shop, library):
    async def handle_request():
        await asyncio.to_thread(execute_sql, shop, UPDATE)
        library.debounce(DELAY_SECONDS, partial(execute_sql, shop, INSERT))

    explore_copies(shop, handle_request, "unsafe", 1, **NO_REFUND)


def test_uvloop_timer(shop):
    async def handle_request():
        await asyncio.to_thread(execute_sql, shop, UPDATE)
        loop = asyncio.get_running_loop()
        loop.call_later(DELAY_SECONDS, loop.run_in_executor, None, execute_sql, shop, INSERT)

    with ThreadPoolExecutor() as pool:  # The browser's tests may have left a loop in this thread.
        result = pool.submit(uvloop.run, shop.explore_async(handle_request, **NO_REFUND)).result()
    assert result.verdict == "unsafe"


def test_timeout_of_a_library_is_not_awaited(shop, library):
    async def handle_request():
        await asyncio.to_thread(execute_sql, shop, UPDATE)
        library.keep_connection()

    explore_copies(shop, handle_request, "safe", 1, max_seconds=4, **NO_REFUND)


def test_distant_expiry_of_a_cache_is_not_awaited(shop):
    cache, timers = {}, []

    async def handle_request():
        await asyncio.to_thread(execute_sql, shop, UPDATE)
        timers.append(asyncio.get_running_loop().call_later(60, cache.pop, "key", None))
        timers.append(thread := threading.Timer(60, lambda: cache.pop("key", None)))
        thread.start()

    try:
        explore_copies(shop, handle_request, "safe", 1, max_seconds=9, **NO_REFUND)
    finally:
        for timer in timers:
            timer.cancel()


def test_event_of_a_polled_scheduler(shop):
    scheduler = sched.scheduler()

    def poll_scheduler():
        scheduler.run(blocking=False)
        time.sleep(0.01)

    def handle_request():
        execute_sql(shop, UPDATE)
        scheduler.enter(DELAY_SECONDS, 0, execute_sql, (shop, INSERT))

    with run_in_thread(poll_scheduler):
        explore_copies(shop, handle_request, "unsafe", 1, **NO_REFUND)


def test_job_in_a_polled_list_that_is_due_after_settle_seconds(shop):
    due_times = []

    def poll_due_times():
        if due_times and due_times[0] < time.monotonic():
            del due_times[0]
            execute_sql(shop, INSERT)
        time.sleep(0.01)

    def handle_request():
        execute_sql(shop, UPDATE)
        due_times.append(time.monotonic() + 1)

    with run_in_thread(poll_due_times):
        explore_copies(shop, handle_request, "unsafe", 1, finally_=NO_REFUND["finally_"])


def test_scheduler_thread_whose_long_wait_is_shortened(shop):
    has_job = threading.Event()
    scheduler = threading.local()

    def wait_for_job():
        timeout_seconds, scheduler.timeout_seconds = getattr(scheduler, "timeout_seconds", 60), 60
        if has_job.wait(timeout_seconds):
            has_job.clear()
            scheduler.timeout_seconds = DELAY_SECONDS
        else:
            execute_sql(shop, INSERT)

    def handle_request():
        execute_sql(shop, UPDATE)
        has_job.set()

    with run_in_thread(wait_for_job, has_job.set):
        explore_copies(shop, handle_request, "unsafe", 1, **NO_REFUND)
