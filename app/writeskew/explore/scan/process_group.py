"""Run the user's shell commands so that none outlives this process, even after SIGKILL."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

# The group's leader. Its standard input closes however this process ends.
_WATCHDOG = "trap '' HUP INT TERM; echo ready; read -r _; kill -s KILL 0"
# With a trap, the shell outlives its foreground command and reaps it.
_SHELL_PREFIX = "trap 'exit 143' TERM; "
_SHUTDOWN_SECONDS = 2
_POLL_SECONDS = 0.01
_MAX_LOG_BYTES = 16_000
_MAX_LOG_LINES = 40


class ProcessGroup:
    """Commands that run in `directory`, with one log for their standard output and error."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        self._directory = directory
        self._environment = environment
        self._processes: list[subprocess.Popen[bytes]] = []
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._log_offset = 0
        self._watchdog = subprocess.Popen(
            _WATCHDOG, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
        )
        assert self._watchdog.stdout
        self._watchdog.stdout.readline()

    def start_command(self, command: str, **variables: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            _SHELL_PREFIX + command,
            shell=True,
            cwd=self._directory,
            env={**self._environment, **variables},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            process_group=self._watchdog.pid,
        )
        self._processes = [*(each for each in self._processes if each.poll() is None), process]
        return process

    def list_processes(self) -> list[psutil.Process]:
        """Return the running commands and their descendants."""
        processes = []
        for process in self._processes:
            if process.poll() is None:
                with suppress(psutil.Error):
                    root = psutil.Process(process.pid)
                    processes += [root, *root.children(recursive=True)]
        return processes

    def list_leaf_pids(self) -> set[int]:
        """Return the IDs of the running processes without a child, including orphaned ones."""
        parent_pids: dict[int, int] = {}
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if os.getpgid(pid) == self._watchdog.pid != pid and is_alive(psutil.Process(pid)):
                    parent_pids[pid] = psutil.Process(pid).ppid()
        return parent_pids.keys() - parent_pids.values()

    def take_log(self) -> str:
        """Return the last lines of the output since the previous call."""
        descriptor = self._log.fileno()
        size = os.fstat(descriptor).st_size
        start = max(self._log_offset, size - _MAX_LOG_BYTES)
        text = os.pread(descriptor, size - start, start).decode(errors="replace")
        self._log_offset = size
        return "\n".join(text.splitlines()[-_MAX_LOG_LINES:])

    def close(self) -> None:
        """Terminate the group, and also the descendants that have left it."""
        processes = self.list_processes()
        try:
            os.killpg(self._watchdog.pid, signal.SIGTERM)
            _wait_for_exit(processes)
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            self._watchdog.communicate()
            _wait_for_exit(processes)
            for command in self._processes:
                command.poll()
            self._log.close()


def _wait_for_exit(processes: list[psutil.Process]) -> None:
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def is_alive(process: psutil.Process) -> bool:
    """Return whether `process` runs. In a container, nothing may ever reap an orphaned zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
