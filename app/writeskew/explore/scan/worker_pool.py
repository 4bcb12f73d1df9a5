"""Distribute a scan's pairs over worker processes, each with its own sandbox and application.

The messages are pickles on a worker's standard input and output. A worker responds to each pair
with the results that have become final, and to None with all others. It cleans up and exits when
its standard input closes, which also happens if this process is killed.
"""

import pickle
import selectors
import subprocess
import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from writeskew.errors import WriteskewError
from writeskew.explore.scan.scan_file import ScanFile, ScanOperation
from writeskew.trace.exploration_report import ExplorationReport

type Pair = tuple[str, str]
"""The names of two operations."""


class WorkerError(WriteskewError):
    """A worker process reported an error, or exited without a result."""


class WorkerConfig(NamedTuple):
    scan_file: ScanFile
    dsn: str
    template: str
    is_temporary_server: bool


class PairResult(NamedTuple):
    report: ExplorationReport
    log: str
    """The end of the application's output, if it may explain the verdict."""

    @property
    def pair(self) -> Pair:
        first, second = self.report.operations
        return first, second


def explore_pairs(
    config: WorkerConfig, operation_pairs: Sequence[Sequence[ScanOperation]], job_count: int
) -> Generator[PairResult]:
    """Yield the result of each pair, in their order. Close the generator to stop early."""
    pairs = [(first.name, second.name) for first, second in operation_pairs]
    unassigned = iter(pairs)
    results: dict[Pair, PairResult] = {}
    workers: list[subprocess.Popen[bytes]] = []
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        stack.callback(_stop_workers, workers)

        def assign_pair(worker: subprocess.Popen[bytes]) -> None:
            assert worker.stdout
            _send_message(worker, pair := next(unassigned, None))
            selector.register(worker.stdout, selectors.EVENT_READ, (worker, pair))

        workers += [_start_worker() for _ in range(min(job_count, len(pairs)))]
        for worker in workers:
            _send_message(worker, config)
            assign_pair(worker)
        for pair in pairs:
            while pair not in results:
                for key, _ in selector.select():
                    selector.unregister(key.fileobj)
                    worker, assigned_pair = key.data
                    results |= {each.pair: each for each in _receive_results(worker.stdout)}
                    if assigned_pair:
                        assign_pair(worker)
            yield results.pop(pair)


def _start_worker() -> subprocess.Popen[bytes]:
    # In its own session, no signal from the terminal can interrupt the worker's cleanup.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "writeskew.explore.scan.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )


def _stop_workers(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        for pipe in filter(None, (worker.stdin, worker.stdout)):
            with suppress(BrokenPipeError):
                pipe.close()
    for worker in workers:
        worker.wait()


def _send_message(worker: subprocess.Popen[bytes], message: WorkerConfig | Pair | None) -> None:
    assert worker.stdin
    with suppress(BrokenPipeError):  # `_receive_results` reports why the worker has exited.
        pickle.dump(message, worker.stdin)
        worker.stdin.flush()


def _receive_results(stream: IO[bytes]) -> list[PairResult]:
    try:
        message: list[PairResult] | WorkerError = pickle.load(stream)
    except EOFError, pickle.UnpicklingError:
        raise WorkerError("A worker process of the scan exited unexpectedly.") from None
    if isinstance(message, WorkerError):
        raise message
    return message
