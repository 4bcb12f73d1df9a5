"""Lists this process's children. psutil would read the parent of every process on each call."""

import os
from contextlib import suppress

import psutil


class ChildProcesses:
    def __init__(self) -> None:
        self._known_pids: set[int] = set()
        self._children: list[psutil.Process] = []

    def list_children(self) -> list[psutil.Process]:
        pids = set(psutil.pids())
        self._children = [child for child in self._children if child.pid in pids]
        for pid in pids - self._known_pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                self._children += [process] * (process.ppid() == os.getpid())
        self._known_pids = pids
        return self._children
