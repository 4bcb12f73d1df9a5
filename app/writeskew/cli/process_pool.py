"""Apply a function to items in forked processes, and let each clean up if it is interrupted.

ProcessPoolExecutor does not fit: its worker survives a KeyboardInterrupt and starts the next item.
"""

import multiprocessing
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from writeskew.cli import CommandError
from writeskew.errors import WriteskewError


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], job_count: int
) -> Generator[Result]:
    """Yield `function` of each of `items` in order, from up to `job_count` processes at once.

    Closing the generator sends SIGTERM to the running processes and waits for them. They inherit
    this process's signal handlers. A WriteskewError in a process is raised here.
    """
    context = multiprocessing.get_context("fork")
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    results: dict[int, Result] = {}
    started_count = 0
    try:
        for index in range(len(items)):
            while index not in results:
                while started_count < len(items) and len(running) < job_count:
                    receiver, sender = context.Pipe(duplex=False)
                    arguments = (function, items[started_count], sender)
                    child = context.Process(target=_run_child, args=arguments)
                    child.start()
                    running[receiver] = started_count, child
                    sender.close()
                    started_count += 1
                ready = wait(running)
                for receiver in [each for each in running if each in ready]:
                    item_index, process = running[receiver]
                    results[item_index] = _receive_result(receiver)
                    process.join()
                    del running[receiver]
            yield results.pop(index)
    finally:
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.join()


def _run_child[Item](function: Callable[[Item], object], item: Item, sender: Connection) -> None:
    with suppress(KeyboardInterrupt):
        try:
            sender.send(function(item))
        except WriteskewError as error:
            sender.send(error)


def _receive_result(receiver: Connection) -> Any:
    try:
        with receiver:
            result = receiver.recv()
    except EOFError:
        raise CommandError("A worker process exited without a result.") from None
    if isinstance(result, WriteskewError):
        raise result
    return result
