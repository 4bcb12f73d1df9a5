"""What a front end supplies: programs that issue statements, and transports that carry them."""

from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from writeskew.errors import WriteskewError
from writeskew.explore.dependence.activity import Transaction
from writeskew.explore.dependence.profile import StatementProfile
from writeskew.explore.instrumentation.introspection import StatementOrigin
from writeskew.trace.events import Event
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import StatementResult

if TYPE_CHECKING:
    from writeskew.explore.runtime.step_protocol import StepProtocol

MAX_RESULT_ROWS = 20
"""Of each result, kept for the trace."""


class Transport(Protocol):
    """One server connection."""

    @property
    def pid(self) -> int: ...

    @property
    def in_transaction(self) -> bool: ...

    @property
    def in_failed_transaction(self) -> bool: ...

    def fileno(self) -> int: ...

    def send(self, sql: str, request: Any) -> None:
        """Send `sql`: as the client's `request`, or as an injected statement if that is None."""

    def receive(self) -> StatementResult | None:
        """Return the result if it has arrived, without blocking."""

    def wait_for_result(self) -> StatementResult: ...

    def take_notices(self) -> Sequence[tuple[str, str]]:
        """Return the SQLSTATE and message of each notice since the last call."""


@runtime_checkable
class PipelinedTransport(Protocol):
    def send_pipeline(self, statements: Sequence[str]) -> None:
        """Send all `statements` at once. `wait_for_result` then returns each result in turn."""


@dataclass(eq=False)
class Backend:
    """The kernel's state of one server connection."""

    transport: Transport
    transaction: Transaction = field(default_factory=Transaction)
    """The one that is open, or else the next."""
    settings: dict[str, str] = field(default_factory=dict)
    """The results of SHOW, while no statement can have changed them."""
    may_hold_session_locks: bool = False
    cursors: dict[str, StatementProfile] = field(default_factory=dict)
    """By name, the profile of a FETCH from each cursor that is known to come from a DECLARE."""
    origin: StatementOrigin = field(default_factory=StatementOrigin)
    """Of the client's latest statement, and so of any commit that is injected after it."""
    deferred_events: list[Event] = field(default_factory=list)
    """Of statements that are no steps, such as BEGIN. They are shown with the next step."""


class Statement(NamedTuple):
    sql: str
    location: SourceLocation = SourceLocation("")
    parameters: Sequence[str | None] = ()
    """The text of each bound value. None if it is NULL or unknown."""
    display_sql: str = ""
    """For the trace, if that differs from `sql`."""
    sent_from: SourceLocation | None = None
    request: Any = None
    """For the transport."""
    executes: bool = True
    """False if the request only prepares, binds or describes."""
    needs_transaction: bool = False
    """Whatever its kind, it shares an implicit transaction with other statements."""


class Query(NamedTuple):
    """A request to send `sql`. The generator is resumed with its StatementResult."""

    backend: Backend
    sql: str
    request: Any = None
    may_block: bool = False


class SchedulingPoint(NamedTuple):
    """Another session may run here. The generator is resumed with the fault to inject, if any."""

    can_crash: bool = True
    can_lose_reply: bool = False
    is_inside_statement: bool = False


type Steps[Result] = Generator[Query | SchedulingPoint, Any, Result]


class Outcome(NamedTuple):
    failure: Event | None = None
    """The unhandled error that ended the program."""
    has_aborted: bool = False
    """A handled error ended it before it had committed anything."""
    is_infeasible: bool = False
    """An injected statement timeout ended it. Only a handled one belongs to the race."""
    value: object = None
    """What a callable returned."""


class FaultModel(NamedTuple):
    max_crashes: int = 0
    crash_group: Hashable = None
    """The programs of one group share their crashes."""
    max_stall_seconds: float | None = None
    """None for just over the longest interval that the workload adds to the clock."""


class ConnectionLostError(WriteskewError):
    """Raised in a program by an injected crash. Its transactions and session locks are gone."""


class Program(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def symmetry_class(self) -> Hashable:
        """Equal only for programs that do exactly the same."""

    @property
    def fault_model(self) -> FaultModel: ...

    def run(self, protocol: StepProtocol) -> Steps[Outcome]:
        """Run once from the start, issuing every statement through `protocol`."""

    def abandon(self) -> None:
        """End the execution wherever it is, and hold nothing. No statement is in flight."""

    def can_handle(self, sqlstate: str) -> bool:
        """Return whether the program may go on, or end without a failure, after that timeout."""

    def get_state(self) -> Hashable | None:
        """Return all that decides its next steps outside a transaction, or None if unknown."""

    def advance_clock(self, seconds: float) -> None:
        """Shift the program's own clock, if it has one, until it is abandoned."""
