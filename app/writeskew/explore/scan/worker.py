"""The main module of a worker process. `worker_pool` describes the protocol."""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from writeskew.errors import WriteskewError
from writeskew.explore.scan.pair_explorer import open_pair_explorer
from writeskew.explore.scan.worker_pool import PairResult, WorkerError


def main() -> None:
    signal.signal(signal.SIGINT, _raise_interrupt)
    signal.signal(signal.SIGTERM, _raise_interrupt)
    messages: SimpleQueue[Any] = SimpleQueue()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        threading.Thread(target=_read_messages, args=[messages], daemon=True).start()
        try:
            with open_pair_explorer(messages.get()) as explorer:
                while True:
                    pair = messages.get()
                    _send_message(explorer.explore_pair(pair) if pair else explorer.watch.finish())
        except WriteskewError as error:
            _send_message(WorkerError(str(error)))
    os._exit(0)  # Daemon threads may be blocked on standard input or on a request.


def _raise_interrupt(_signal_number: int, _frame: object) -> None:
    """Unwind the main thread, and let no later signal interrupt the cleanup."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _read_messages(messages: SimpleQueue[Any]) -> None:
    with suppress(EOFError, pickle.UnpicklingError), open(0, "rb", closefd=False) as stream:
        while True:
            messages.put(pickle.load(stream))
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _send_message(message: list[PairResult] | WorkerError) -> None:
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
