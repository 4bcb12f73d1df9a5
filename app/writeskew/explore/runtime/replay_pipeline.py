"""Sends a replayed run of statements ahead, so that the server need not wait for each in turn."""

from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile

from writeskew.errors import WriteskewError
from writeskew.explore.runtime.program import PipelinedTransport, Transport
from writeskew.trace.statement_result import StatementResult

MAX_PIPELINED_STATEMENTS = 100
MAX_PIPELINED_LENGTH = 1_000
"""Of one statement. All must fit in the socket's buffer, as no result is read meanwhile."""


class PipelineMismatchError(WriteskewError):
    """A statement differs from the recorded one that was sent in its place, as by a fresh value."""


class ReplayPipeline:
    def __init__(self) -> None:
        self._expected: deque[str] = deque()
        self._transport: Transport | None = None
        """The one on which the expected statements have been sent."""

    def expect(self, statements: Iterable[str]) -> None:
        """Announce the session's next `statements`, none of which blocks."""
        if self._transport is None:
            short = takewhile(lambda sql: len(sql) <= MAX_PIPELINED_LENGTH, statements)
            self._expected = deque(islice(short, MAX_PIPELINED_STATEMENTS))

    def execute(self, transport: Transport, sql: str) -> StatementResult | None:
        """Return the result of `sql`, or None if the caller has to send it."""
        if self._transport is None:
            should_pipeline = len(self._expected) > 1 and self._expected[0] == sql
            if not (should_pipeline and isinstance(transport, PipelinedTransport)):
                self._expected.clear()
                return None
            transport.send_pipeline(self._expected)
            self._transport = transport
        if self._expected[0] != sql:
            raise PipelineMismatchError(f"Expected {self._expected[0]!r}, and got {sql!r}.")
        return self._receive_next(transport)

    def drain(self) -> None:
        """Discard the results that are still on their way."""
        while transport := self._transport:
            self._receive_next(transport)
            transport.take_notices()

    def _receive_next(self, transport: Transport) -> StatementResult:
        self._expected.popleft()
        self._transport = transport if self._expected else None
        return transport.wait_for_result()
