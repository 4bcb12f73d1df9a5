"""The timers of a server in another process, which are fired early instead of being waited for.

Firing a timer shows whether it reaches the database. That is remembered for its site, the source
lines that set it. A timer that sends a statement is fired when its session is otherwise over, so
that the statement is a step of that session. Any other, such as the expiry of a cache, is fired
only between two executions, where it must still send nothing.

A housekeeping timer rarely sends, and firing it closes a connection or aborts work. Until its site
has sent a statement, it is fired only before the first request and before each verdict.

Once a session's timer has been fired, that session sees the clock of its process past its due
time. Other processes keep theirs: a supervisor would take the shift for a worker's timeout.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple, Protocol

from writeskew.explore.application.background import BackgroundClients
from writeskew.explore.application.observations import InvalidSearchError
from writeskew.explore.application.timer_variables import JobTrigger, TimerVariables, VariableState
from writeskew.trace.exploration_result import SearchStop

_MAX_BACKGROUND_DELAY_SECONDS = 60
"""A longer timer that no session has set is never fired: a daily job may send emails."""
_CLOCK_MARGIN_SECONDS = 0.002
"""Some clocks are rounded to milliseconds."""
_MAX_FIRINGS_PER_CALL = 50
_POLLER_WATCH_SECONDS = 0.2
_NO_SITE = ""


class TimerKind(StrEnum):
    WORK = auto()
    HOUSEKEEPING = auto()
    """It is a database pool's, a timeout for other work, or limits a library's idle time."""
    CONNECTION = auto()
    """Housekeeping with which a pool or the HTTP server manages connections, for any request."""


class ServerTimer(NamedTuple):
    key: tuple[Hashable, int]
    """Its process, and its ID there."""
    site: str
    is_library_timer: bool
    """None of the application's code was on the stack."""
    kind: TimerKind
    delay_seconds: float
    offset_seconds: float
    """That of the server's clock when the timer was set."""
    remaining_seconds: float

    @property
    def is_housekeeping(self) -> bool:
        return self.kind is not TimerKind.WORK

    @property
    def is_distant(self) -> bool:
        return self.delay_seconds > _MAX_BACKGROUND_DELAY_SECONDS and not self.is_housekeeping


class TimerProbes(Protocol):
    def exchange_timers(
        self, fired: ServerTimer | None, clock_offsets: Mapping[Hashable, float]
    ) -> list[ServerTimer]:
        """Give each process its clock offset, fire `fired`, and return the pending timers."""

    def has_exited(self, timer: ServerTimer) -> bool:
        """Return whether the process of `timer` had exited at the latest exchange."""


class _Effect(IntEnum):
    """What the timers of a site do when they are fired. A site's value only increases."""

    UNKNOWN = auto()
    SILENT = auto()
    SENDING = auto()
    IGNORED = auto()
    """They send a statement although no session has run, or they end their process."""


class _Recurrence(IntEnum):
    """How often the timers of a site recur. A site's value only increases."""

    ONCE = auto()
    PERIODIC = auto()
    DRAINING = auto()
    """One firing for each session has left them with more to send."""
    ENDLESS = auto()
    """They still send after `_MAX_FIRINGS_PER_CALL`, and so are fired once in a call."""


@dataclass
class _SiteState:
    effect: _Effect = _Effect.UNKNOWN
    recurrence: _Recurrence = _Recurrence.ONCE
    fired_kinds: set[TimerKind] = field(default_factory=set)
    """Of the timers that have been fired after an execution."""
    has_scheduled_job: bool = False
    """It has set a timer of over `_MAX_BACKGROUND_DELAY_SECONDS` for no session."""
    has_been_pending: bool = False
    """After the start-up. A poller that is held sets no further timer."""


class ServerTimers:
    def __init__(self) -> None:
        self.variables = TimerVariables()
        self._probes: TimerProbes | None = None
        self._max_watch_seconds = 0.0
        self._clock_offsets: defaultdict[int | None, dict[Hashable, float]] = defaultdict(dict)
        """For each session's index, how many seconds ahead it sees the clock of each process."""
        self._has_new_sites = False
        self._owners: dict[Hashable, int | None] = {}
        """For each pending timer, the index of the session that has set it in this execution."""
        self._running_index: int | None = None
        self._unfinished_indexes: set[int | None] = set()
        self._sites: defaultdict[str, _SiteState] = defaultdict(_SiteState)
        self._has_started = False

    def connect(self, probes: TimerProbes, max_watch_seconds: float) -> None:
        """Use `probes`. A library's timer of up to `max_watch_seconds` is watched, not fired."""
        self._probes, self._max_watch_seconds = probes, max_watch_seconds

    def get_clock_offset(self) -> float:
        """Return by how many seconds the running session's timers have moved a clock."""
        return max(self._clock_offsets[self._running_index].values(), default=0)

    def check_sites(self) -> None:
        """Raise InvalidSearchError if a timer has been fired at the wrong point of an execution."""
        if self._has_new_sites:
            self._has_new_sites = False
            raise InvalidSearchError

    def hold_pollers(self, background: BackgroundClients) -> None:
        """Fire the timers that predate the first session, and hold the clients that they wake."""
        while not self._has_started and (timer := next(self._iter_timers(self._is_unknown), None)):
            state = self._sites[timer.site]
            state.effect, state.recurrence = _Effect.SILENT, _Recurrence.PERIODIC
            self._fire_timer(timer)
            is_poller = background.hold_new_clients(_POLLER_WATCH_SECONDS)
            self._reset_clock()
            if is_poller or (self._probes and self._probes.has_exited(timer)):
                state.effect = _Effect.IGNORED
        self._has_started = True

    def switch_session(self, index: int | None) -> None:
        """Attribute new timers to the session that ran last, as the one with `index` runs next."""
        self._unfinished_indexes.add(index)
        if not self.variables.is_recording:
            self.variables.start_recording()
        if index != self._running_index:
            self._list_timers()
            previous_index, self._running_index = self._running_index, index
            if self._clock_offsets[previous_index] != self._clock_offsets[index]:
                self._list_timers()

    def fire_session_timer(self, firings: Counter[str], silent_sites: set[str]) -> str | None:
        """Fire the running session's next timer, and return its site. Count it in `firings`.

        `silent_sites` are those that have been fired since the session's latest statement.
        """

        def is_due(timer: ServerTimer) -> bool:
            state = self._sites[timer.site]
            if self._is_deferred(timer):
                return False
            if state.recurrence is _Recurrence.DRAINING:
                return timer.site not in silent_sites
            if state.recurrence is not _Recurrence.ONCE:  # It may flush what the session queued.
                return state.effect is _Effect.SENDING and not firings[timer.site]
            is_own = self._owners[timer.key] == self._running_index
            return is_own and state.effect is not _Effect.SILENT

        if not (timer := next(self._iter_timers(is_due), None)):
            self._unfinished_indexes.discard(self._running_index)
            return None
        self._fire_timer(timer)
        firings[timer.site] += 1
        if firings[timer.site] >= _MAX_FIRINGS_PER_CALL:
            state, is_silent = self._sites[timer.site], timer.site in silent_sites
            recurrence = _Recurrence.PERIODIC if is_silent else _Recurrence.ENDLESS
            state.recurrence = max(state.recurrence, recurrence)
            self._has_new_sites = True
        return timer.site

    def record_firings(self, sites: set[str], *, has_statement: bool) -> None:
        """Record whether a statement has followed the timers of `sites`."""
        for site in sites:
            state = self._sites[site]
            self._has_new_sites |= state.effect is _Effect.UNKNOWN and not has_statement
            state.effect = max(state.effect, _Effect.SENDING if has_statement else _Effect.SILENT)

    def has_deferred_timers(self) -> bool:
        return any(self._iter_timers(self._is_due_before_verdict))

    def fire_remaining_timers(
        self, serve_statements: Callable[[str], bool], *, includes_deferred: bool = False
    ) -> None:
        """End an execution. `serve_statements` takes a site, and returns whether it sent any."""
        sending_sites = set[str]()
        if any(self._clock_offsets.get(index) for index in self._unfinished_indexes):
            serve_statements(_NO_SITE)  # A flush that is under way sets its next timer at its end.

        def is_due(timer: ServerTimer) -> bool:
            is_included = includes_deferred and self._is_due_before_verdict(timer)
            return is_included or not self._is_deferred(timer)

        for timer in [*self._iter_timers(is_due)]:
            self._sites[timer.site].fired_kinds.add(timer.kind)
            self._fire_timer(timer)
            if serve_statements(timer.site):
                sending_sites.add(timer.site)
        for site in sending_sites:
            self._record_missed_statement(site)
            self._drain_queue(site, serve_statements)
        self._reset_clock()
        self._unfinished_indexes.clear()
        self._owners, self._running_index = dict.fromkeys(self._owners), None

    def find_watch_seconds(self) -> float:
        """Return the longest delay that can be watched, among timers that firing has not ended."""
        timers = (
            each
            for each in self._list_timers()
            if not (each.is_housekeeping or self._sites[each.site].effect is _Effect.IGNORED)
        )
        delays = (each.remaining_seconds for each in timers)
        return max((each for each in delays if each <= self._max_watch_seconds), default=0)

    def find_stop(self, *, has_pollers: bool, has_late_statements: bool) -> SearchStop | None:
        """Return a stop if requests have queued work that no execution has seen written."""

        def is_unraced(variable: VariableState) -> bool:
            state, triggers = self._sites[variable.site], variable.writer_triggers
            if state.has_scheduled_job:
                return True
            if state.effect is _Effect.SENDING or variable.is_changed_by_job:
                return False
            if state.effect is _Effect.IGNORED or not state.has_been_pending:
                return has_pollers
            # A timer with a short delay is raced without a firing, by its late statements.
            may_skip_job = (has_pollers or JobTrigger.CLOCK in triggers) and not has_late_statements
            return may_skip_job or JobTrigger.SCHEDULER in triggers

        return self.variables.find_stop(is_unraced)

    def iter_assumptions(self) -> Iterator[str]:
        for site in sorted(site for site, state in self._sites.items() if state.has_scheduled_job):
            yield (
                f"The timer set at {site} has a delay of over {_MAX_BACKGROUND_DELAY_SECONDS} s "
                "and was not fired. If its job writes, list it as an operation to race it."
            )

    def _drain_queue(self, site: str, serve_statements: Callable[[str], bool]) -> None:
        """Fire the timers of `site` until one sends nothing, so that no execution inherits work."""
        is_endless = self._sites[site].recurrence is _Recurrence.ENDLESS
        for _ in range(0 if is_endless else _MAX_FIRINGS_PER_CALL):
            if timer := next(self._iter_timers(lambda each: each.site == site), None):
                self._fire_timer(timer)
            if not (timer and serve_statements(site)):
                return

    def _record_missed_statement(self, site: str) -> None:
        """Have the timers of `site`, which has sent after an execution, fired within the next."""
        state = self._sites[site]
        if state.effect is not _Effect.SENDING:
            state.effect = _Effect.SENDING
        elif self._unfinished_indexes or state.recurrence >= _Recurrence.DRAINING:
            return
        elif state.recurrence is _Recurrence.PERIODIC:
            state.recurrence = _Recurrence.DRAINING
        else:  # It outlives the session that has set it.
            state.recurrence = _Recurrence.PERIODIC
        self._has_new_sites = True

    def _is_deferred(self, timer: ServerTimer) -> bool:
        return timer.is_housekeeping and self._sites[timer.site].effect is not _Effect.SENDING

    def _is_due_before_verdict(self, timer: ServerTimer) -> bool:
        # A second connection timer would only close a connection that the next search needs.
        is_tried = TimerKind.CONNECTION in {timer.kind} & self._sites[timer.site].fired_kinds
        return self._is_deferred(timer) and not is_tried

    def _is_unknown(self, timer: ServerTimer) -> bool:
        return self._sites[timer.site].effect is _Effect.UNKNOWN

    def _iter_timers(self, predicate: Callable[[ServerTimer], bool]) -> Iterator[ServerTimer]:
        """Yield those that may be fired and satisfy `predicate`, beginning with the first due."""
        for timer in sorted(self._list_timers(), key=lambda each: each.remaining_seconds):
            is_short = timer.delay_seconds <= self._max_watch_seconds
            is_watched = is_short and timer.is_library_timer and not timer.is_housekeeping
            state = self._sites[timer.site]
            is_job = state.has_scheduled_job and timer.is_distant
            is_ignored = is_job or state.effect is _Effect.IGNORED
            if not (is_watched or is_ignored) and predicate(timer):
                yield timer

    def _fire_timer(self, timer: ServerTimer) -> None:
        offsets, (process, _) = self._clock_offsets[self._running_index], timer.key
        due_offset = timer.offset_seconds + timer.remaining_seconds + _CLOCK_MARGIN_SECONDS
        offsets[process] = max(offsets.get(process, 0), due_offset)
        self._exchange_timers(timer)

    def _reset_clock(self) -> None:
        if any(self._clock_offsets.values()):
            self._clock_offsets.clear()
            self._list_timers()

    def _exchange_timers(self, fired: ServerTimer | None) -> list[ServerTimer]:
        offsets = self._clock_offsets[self._running_index]
        return self._probes.exchange_timers(fired, offsets) if self._probes else []

    def _list_timers(self) -> list[ServerTimer]:
        timers = self._exchange_timers(None)
        owners = self._owners
        for timer in timers if self._running_index is None else ():
            self._sites[timer.site].has_been_pending = True
            if timer.is_distant and timer.key not in owners and self._is_unknown(timer):
                self._sites[timer.site].has_scheduled_job = True
        self._owners = {each.key: owners.get(each.key, self._running_index) for each in timers}
        return timers
