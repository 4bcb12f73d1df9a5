"""The service's side: start a supervisor, send it one job, and wait for its reply."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from writeskew.explore.hosted.messages import Job, Reply, ReplyStatus, ResourceLimits
from writeskew.limits import MAX_HOSTED_ANSWER_BYTES

CLEANUP_TIMEOUT_SECONDS = 10
"""How long a supervisor may exceed its time limit before it is killed."""

# -P keeps the working directory's files from being imported.
_SUPERVISOR_COMMAND = (sys.executable, "-P", "-m", "writeskew.explore.hosted.supervisor")
_INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "TMPDIR", "WRITESKEW_PG_BIN", "XDG_CACHE_HOME")
"""The rest of the environment may hold secrets."""

_SELF_TEST_JOB = Job("-- @session test\nSELECT 1;")
_SELF_TEST_TIMEOUT_SECONDS = 30  # A machine is often busiest while its services start.


def run_job(
    job: Job,
    limits: ResourceLimits,
    client_socket: socket.socket | None = None,
    lock_descriptors: Sequence[int] = (),
) -> Reply | None:
    """Run `job` within `limits`. Return None if the peer closes `client_socket` first.

    The supervisor keeps `lock_descriptors` open until it exits.
    """
    with subprocess.Popen(
        _SUPERVISOR_COMMAND,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
        pass_fds=lock_descriptors,
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdin
        assert supervisor.stdout
        try:
            supervisor.stdin.write(json.dumps([job, limits]).encode() + b"\n")
            supervisor.stdin.flush()
            poller = select.poll()
            poller.register(supervisor.stdout, select.POLLIN)
            if client_socket:
                poller.register(client_socket, select.POLLRDHUP)
            ready = dict(poller.poll((limits.seconds + CLEANUP_TIMEOUT_SECONDS) * 1000))
            if client_socket and client_socket.fileno() in ready:
                supervisor.communicate(timeout=CLEANUP_TIMEOUT_SECONDS)  # Closes its stdin.
                return None
            if ready and (encoded := supervisor.stdout.read(MAX_HOSTED_ANSWER_BYTES)):
                return Reply.decode(encoded)
            return Reply(ReplyStatus.INTERNAL_ERROR, "The supervisor process sent no reply.")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(supervisor.pid, signal.SIGKILL)


def find_installation_error(limits: ResourceLimits) -> str | None:
    """Explore a minimal race within `limits`, and return why that fails, if it does."""
    if not os.path.exists("/proc/thread-self/children"):
        return "Its limits need Linux. Use the image's `explore` target, or `writeskew explore`."
    reply = run_job(_SELF_TEST_JOB, limits._replace(seconds=_SELF_TEST_TIMEOUT_SECONDS))
    assert reply
    return None if reply.status is ReplyStatus.COMPLETED else str(reply.content)
