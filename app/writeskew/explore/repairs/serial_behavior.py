"""What the sessions of a file do when they run one after another, in each serial order."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from writeskew.explore.race_file.loaded_race import LoadedRace
from writeskew.explore.repairs.digests import Column, Digests, compare_digests, read_digests
from writeskew.explore.repairs.tables import Tables
from writeskew.explore.runtime.serial_executions import iter_serial_orders, run_session
from writeskew.sql.statement_kind import StatementKind, classify_statement
from writeskew.trace.events import Event, EventKind

_ROLLED_BACK_COMMIT = "COMMIT rolled back"

type AbortCounts = Counter[tuple[str, str]]
"""How often the work of a session was aborted in one execution, by section name and cause."""


@dataclass
class SerialBehavior:
    """Each list has one entry for each serial order."""

    tables: Tables
    digests: list[Digests] = field(default_factory=list)
    abort_counts: list[AbortCounts] = field(default_factory=list)
    effect_positions: list[Hashable] = field(default_factory=list)

    def find_differing_columns(self, other: SerialBehavior) -> set[Column]:
        pairs = zip(self.digests, other.digests, strict=True)
        return {column for pair in pairs for column in compare_digests(*pair)}


def record_serial_behavior(loaded: LoadedRace) -> SerialBehavior:
    """Run each serial order of `loaded` without failures, and restore the database."""
    executor, catalog = loaded.explorer.executor, loaded.explorer.environment.workload.catalog
    behavior = SerialBehavior({table.name: table for table in catalog.relations.values()})
    classes = {index: program.symmetry_class for index, program in enumerate(loaded.programs)}
    for order in iter_serial_orders(classes):
        executor.start_execution()
        events = [event for index in order for event in run_session(executor, index)]
        behavior.digests.append(read_digests(loaded, events))
        behavior.abort_counts.append(count_aborts(loaded, events))
        behavior.effect_positions.append(tuple(_iter_effect_positions(events)))
    executor.end_execution()
    return behavior


def count_aborts(loaded: LoadedRace, events: Sequence[Event]) -> AbortCounts:
    """Count the errors in `events` that end a session, and each COMMIT that only rolls back.

    A session that is redelivered after a commit has done its work, so its errors do not count.
    """
    counts: AbortCounts = Counter()
    final_errors: dict[int, str] = {}
    committed: set[int] = set()
    redelivered: set[int] = set()
    for event in (event for event in events if event.actor not in redelivered):
        script = loaded.programs[event.actor].script
        sqlstate = event.result and event.result.sqlstate
        if event.kind in (EventKind.RETRY, EventKind.CRASH):
            final_errors.pop(event.actor, None)
            if event.kind is EventKind.CRASH and event.actor in committed:
                redelivered.add(event.actor)
        elif sqlstate and sqlstate not in script.catch:
            final_errors[event.actor] = sqlstate
        elif event.kind is EventKind.COMMIT:
            committed.add(event.actor)
        elif (
            event.kind is EventKind.ROLLBACK
            and classify_statement(event.sql) is StatementKind.COMMIT
        ):
            counts[script.name, _ROLLED_BACK_COMMIT] += 1
    sessions = loaded.explorer.executor.sessions
    return counts + Counter(
        (loaded.programs[actor].script.name, sqlstate)
        for actor, sqlstate in final_errors.items()
        if sessions[actor].outcome
    )


def _iter_effect_positions(events: Sequence[Event]) -> Iterator[Hashable]:
    """Yield each effect's session, whether that has committed, and whether it is in a BEGIN."""
    committed: set[int] = set()
    in_transaction: set[int] = set()
    for event in events:
        kind = classify_statement(event.sql)
        if event.kind is EventKind.EFFECT:
            yield event.actor, event.actor in committed, event.actor in in_transaction
        elif kind is StatementKind.BEGIN and not event.message:  # An injected one has a message.
            in_transaction.add(event.actor)
        elif kind in (StatementKind.COMMIT, StatementKind.ROLLBACK):
            in_transaction.discard(event.actor)
            if event.kind is EventKind.COMMIT:
                committed.add(event.actor)
