"""The process that starts a cluster and a worker, enforces their limits, and stops both.

It reads a job as one line of standard input, and writes the reply once nothing is left running.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from writeskew.explore.hosted import resource_limits
from writeskew.explore.hosted.messages import Job, Reply, ReplyStatus, ResourceLimits
from writeskew.explore.race_file.connection_count import count_required_connections
from writeskew.limits import MAX_HOSTED_SESSIONS
from writeskew.postgres import OperationalError
from writeskew.postgres.cluster import get_cluster_directory, get_postmaster_pid, open_cluster
lazy from writeskew.explore.hosted.worker import iter_replies

_POLL_INTERVAL_SECONDS = 0.05


def run_supervisor(job: Job, limits: ResourceLimits) -> Reply:
    """Return the reply to `job`, after the worker and the cluster have exited."""
    deadline = time.monotonic() + limits.seconds
    resource_limits.set_process_limits(limits)
    # The worker starts first: it imports while the cluster starts, and inherits no watchdog pipe.
    context = multiprocessing.get_context("fork")
    worker_pipe, supervisor_pipe = context.Pipe()
    worker = context.Process(target=_run_worker, args=(job, limits, deadline, supervisor_pipe))
    worker.start()
    assert worker.pid
    supervisor_pipe.close()
    settings = {
        "shared_buffers": "32MB",
        "temp_file_limit": f"{limits.disk_mb}MB",
        "max_wal_size": "32MB",
        "min_wal_size": "32MB",
    }
    try:
        with open_cluster(
            count_required_connections(MAX_HOSTED_SESSIONS), settings=settings
        ) as dsn:
            with suppress(ConnectionError):  # Its imports failed, and it has sent that reply.
                worker_pipe.send(dsn)
            reply = _wait_for_reply(worker_pipe, get_cluster_directory(dsn), limits, deadline)
            resource_limits.kill_process_tree(worker.pid)
            return reply
    except OperationalError as error:
        return Reply(ReplyStatus.INTERNAL_ERROR, str(error))
    finally:
        worker.kill()
        worker.join()


def _run_worker(job: Job, limits: ResourceLimits, deadline: float, pipe: Connection) -> None:
    os.close(sys.stdout.fileno())  # The service reads until the supervisor closes its own copy.
    signal.alarm(limits.seconds + 1)  # In case the supervisor is killed.
    try:
        for reply in iter_replies(job, limits, deadline, pipe.recv):
            pipe.send(reply)
    except ImportError as error:
        advice = "Install writeskew with its postgres extra: pip install 'writeskew[postgres]'"
        pipe.send(Reply(ReplyStatus.INTERNAL_ERROR, f"{error}. {advice}"))
    except Exception:  # For the service's log, which adds the request's id and escapes it.
        pipe.send(Reply(ReplyStatus.INTERNAL_ERROR, traceback.format_exc()))


def _wait_for_reply(
    pipe: Connection, cluster_directory: Path, limits: ResourceLimits, deadline: float
) -> Reply:
    """Return the worker's final reply, or its provisional one if it exceeds a limit after that."""
    postmaster_pid = get_postmaster_pid(cluster_directory)
    reply: Reply | None = None
    while reply is None or reply.is_provisional:
        ready = wait([pipe, sys.stdin.fileno()], _POLL_INTERVAL_SECONDS)
        if sys.stdin.fileno() in ready:
            return Reply(ReplyStatus.INTERNAL_ERROR, "The service no longer waits for the reply.")
        if ready:
            try:
                reply = pipe.recv()
            except EOFError, ConnectionError:
                return Reply(ReplyStatus.INTERNAL_ERROR, "The worker exited without a reply.")
        elif time.monotonic() > deadline:
            return reply or limits.create_time_reply()
        elif resource_limits.measure_memory_mb(postmaster_pid) > limits.memory_mb:
            return reply or limits.create_memory_reply()
        elif resource_limits.measure_disk_mb(cluster_directory) > limits.disk_mb:
            return reply or limits.create_disk_reply()
    return reply


def main() -> None:
    job, limits = json.loads(sys.stdin.buffer.readline())
    reply = run_supervisor(Job(*job), ResourceLimits(*limits))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # To exit quietly if the service has gone.
    sys.stdout.buffer.write(reply.encode())
    gc.freeze()  # The service waits for this process, and the collections at exit would delay it.


if __name__ == "__main__":
    main()
