"""An ASGI application. Each request writes, responds, and starts timers that write."""

import asyncio
import os
import sys
import threading
import time
from datetime import UTC, datetime
from time import monotonic

import psycopg

sys.path.append(os.path.abspath("site-packages"))
import timer_library

connections = [psycopg.connect(autocommit=True) for _ in range(4)]
queued_tables = []
DELAY_SECONDS = float(os.environ.get("DELAY_SECONDS", "90"))
FLUSH_INTERVAL_SECONDS = 60


def insert_row(table):
    connection = connections.pop()
    connection.execute(f"INSERT INTO {table} DEFAULT VALUES", prepare=False)
    connections.append(connection)


def insert_row_if_due(get_time, start_time):
    if get_time() >= start_time + DELAY_SECONDS:
        insert_row("late_writes")


def insert_row_after_delay():
    start_time = monotonic()
    time.sleep(DELAY_SECONDS)
    insert_row_if_due(monotonic, start_time)


def flush_queue_periodically():
    while True:
        due_time = time.time() + FLUSH_INTERVAL_SECONDS
        time.sleep(FLUSH_INTERVAL_SECONDS)
        if queued_tables and time.time() >= due_time:
            threading.Thread(target=insert_row, args=[queued_tables.pop()]).start()


def get_datetime_seconds():
    return datetime.now(UTC).timestamp()


async def handle_request(scope, _receive, send):
    await asyncio.to_thread(insert_row, "requests")
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})
    loop = asyncio.get_running_loop()
    if scope["path"] == "/background":
        queued_tables.append("late_writes")
        timer_library.schedule_job(lambda: loop.run_in_executor(None, insert_row, "late_writes"))
        return
    arguments = get_datetime_seconds, get_datetime_seconds()
    threading.Timer(DELAY_SECONDS, insert_row_if_due, arguments).start()
    if scope["path"] == "/all":
        threading.Thread(target=insert_row_after_delay, daemon=True).start()
        loop.call_later(60, {}.pop, "key", None)
        loop.call_later(2, insert_row, "late_writes").cancel()
        start_time = loop.time()
        await asyncio.sleep(DELAY_SECONDS)
        await asyncio.sleep(0.001)  # The event loop must run its own timers after a shift.
        await asyncio.to_thread(insert_row_if_due, loop.time, start_time)


daily_job = threading.Timer(86_400, os.mkdir, ["daily_job_output"])
daily_job.daemon = True
daily_job.start()
threading.Thread(target=flush_queue_periodically, daemon=True).start()
