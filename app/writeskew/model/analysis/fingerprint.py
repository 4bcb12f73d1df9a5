"""State fingerprints: the keys of the search's visited set.

Two reductions apply. Symmetric runs are interchangeable, so a state is a multiset of runs without
their numbers. Dead values, which no later step can read, are omitted: times, a snapshot with no
remaining query, and SSI's records of commits that every snapshot includes.
"""

from collections.abc import Hashable
from operator import attrgetter

from writeskew.model.engine.database import ModelDatabase
from writeskew.model.engine.state import LEDGER, LockTag
from writeskew.model.guards.program import GuardProgram
from writeskew.model.guards.statement import CompileContext
from writeskew.model.guards.tables import REQUEST_KEYS
from writeskew.model.simulation.run import BEGIN, Run
from writeskew.model.simulation.workload import ScenarioWorkload

_get_live_fields = attrgetter(
    "program",
    "customer",
    "stage",
    "next_statement",
    "refusal",
    "writes",
    "session_lock",
    "parent_version",
    "is_doomed",
    "siread_targets",
    "written_targets",
    "last_count",
    "snapshot_counts",
)
_get_blocked_fields = attrgetter(
    "resume_index", "tuple_lock", "needs_latest_version", "pending_version", "has_found_row"
)


class Fingerprinter:
    """Computes state keys. With `reduce` off, runs keep their numbers and dead values."""

    def __init__(self, workload: ScenarioWorkload, counts_attempts: bool, reduce: bool) -> None:
        context = workload.context
        programs = {run.program for run in workload.all_runs}
        self.counts_attempts = counts_attempts
        self.reduce = reduce
        self.has_keys = workload.scenario.idempotency_key == "stable"
        self.groups_requests = self.has_keys or workload.max_dispatches > 1
        self.has_redispatches = workload.max_dispatches > 1
        self.versioned_table = workload.scenario.race.versioned_table
        self.last_query_indexes = {
            program: _find_last_query_index(program, context, reduce) for program in programs
        }

        # Arrival order is part of the key only if the engine can observe it.
        serializable = [program for program in programs if program.isolation == "serializable"]
        self.orders_ssi_accesses = (
            not reduce
            or len(serializable) > 1
            or any(program.commits_early for program in serializable)
        )
        steps = [
            *context.trigger,
            *(statement.step for program in programs for statement in program.statements),
        ]
        shares_rows = any(step.row and step.mode == "share" for step in steps)
        self.orders_xids = not reduce or shares_rows or context.foreign_key_locks
        self.uses_sequence_ranks = (
            self.orders_ssi_accesses or self.orders_xids or context.id_order_matters
        )
        self._interned_keys: dict[Hashable, int] = {}

    def compute_key(
        self, db: ModelDatabase, runs: dict[int, Run], granted_requests: frozenset[int]
    ) -> tuple[Hashable, dict[int, Hashable], list[Run]]:
        """Return the state key, each run's key, and the runs equivalent to unstarted ones."""
        horizon = self._find_horizon(runs) if db.accesses or db.last_commit_seq else None
        ranks = self._rank_sequences(db, runs, horizon) if self.uses_sequence_ranks else None
        queue_indexes = {n: index for queue in db.queues.values() for index, n in enumerate(queue)}
        interned_keys = self._interned_keys
        run_keys: dict[int, Hashable] = {}
        restarted_runs = []
        for number, run in runs.items():
            if run.stage == BEGIN and self._is_equivalent_to_unstarted(db, run):
                restarted_runs.append(run)
                continue
            key: tuple[Hashable, ...] = _get_live_fields(run)
            if run.held_locks:
                key += tuple((tag, db.holders[tag][number]) for tag in run.held_locks)
            if run.wait_sequence:
                awaited = run.awaited_tag and (
                    self._canonicalize_tag(run.awaited_tag),
                    run.requested_mode,
                )
                key += (awaited, queue_indexes.get(number), _get_blocked_fields(run))
            if run.snapshot:
                key += (self._build_snapshot_key(db, run, horizon),)
            if run.xid or ranks:
                key += (self._build_writes_key(db, run, ranks),)
            if run.program.binds_version:
                current = (run.snapshot or db.data[run.customer])[self.versioned_table]
                key += (run.version == current,)
            if self.counts_attempts:
                key += (run.attempts, None if self.reduce else number)
            run_keys[number] = interned_keys.setdefault(key, len(interned_keys))
        multiset = (
            self._group_by_request(db, runs, run_keys, granted_requests)
            if self.groups_requests
            else run_keys.values()
        )
        shared = (
            tuple(db.data.values()),
            horizon is not None and self._build_accesses_key(db, horizon, ranks),
            tuple(ranks[db.min_row_ids.get(customer, 0)] for customer in db.data) if ranks else (),
        )
        shared_key = interned_keys.setdefault(shared, len(interned_keys))
        return (shared_key, *sorted(multiset)), run_keys, restarted_runs  # type: ignore[type-var]

    def _is_equivalent_to_unstarted(self, db: ModelDatabase, run: Run) -> bool:
        """Return whether `run`, which is about to retry, is equivalent to an unstarted run."""
        return not (
            self.counts_attempts
            or self.has_redispatches
            or run.next_statement
            or run.program.binds_version
            or (self.has_keys and any(self._get_key_entries(db, run)))
        )

    def _can_query(self, run: Run) -> bool:
        return not run.refusal and run.next_statement <= self.last_query_indexes[run.program]

    def _find_horizon(self, runs: dict[int, Run]) -> int | None:
        """Return the oldest serializable snapshot that will be read again."""
        live_snapshots = [
            run.snapshot_commit_seq
            for run in runs.values()
            if run.snapshot_commit_seq is not None and self._can_query(run)
        ]
        return min(live_snapshots, default=None)

    def _build_snapshot_key(self, db: ModelDatabase, run: Run, horizon: int | None) -> Hashable:
        snapshot_key = None
        if self._can_query(run):
            age = (
                None
                if run.snapshot_commit_seq is None
                else db.last_commit_seq - run.snapshot_commit_seq
            )
            snapshot_key = (run.snapshot, age)
        if not run.conflict_out:
            return snapshot_key
        read_since = frozenset(
            target
            for target, access in db.accesses.items()
            if access.last_reader_commit_seq >= run.conflict_out
        )
        return snapshot_key, read_since, horizon is not None and max(run.conflict_out - horizon, 0)

    def _build_writes_key(
        self, db: ModelDatabase, run: Run, ranks: dict[int, int] | None
    ) -> Hashable:
        written = tuple(map(self._canonicalize_tag, run.written_tags + run.entries))
        if ranks is None:
            return written
        sequences = [run.new_row[1] if run.new_row else 0]
        if self.orders_xids:
            sequences += [run.xid, *(xid for xid, _ in run.blockers)]
        if self.orders_ssi_accesses:
            sequences += [db.accesses[target].readers[run.number] for target in run.siread_targets]
            sequences += [db.accesses[target].writers[run.number] for target in run.written_targets]
        return written, tuple(ranks.get(sequence) for sequence in sequences)

    def _build_accesses_key(
        self, db: ModelDatabase, horizon: int, ranks: dict[int, int] | None
    ) -> Hashable:
        ranks = ranks if ranks and self.orders_ssi_accesses else {}
        return frozenset(
            (
                target,
                max(access.last_reader_commit_seq - horizon, 0),
                max(access.last_commit_with_conflict[0] - horizon, 0),
                tuple(
                    (commit_seq - horizon, ranks.get(sequence))
                    for commit_seq, sequence in access.commits
                    if commit_seq > horizon
                ),
            )
            for target, access in db.accesses.items()
            if access.last_reader_commit_seq > horizon
            or (access.commits and access.commits[-1][0] > horizon)
        )

    def _rank_sequences(
        self, db: ModelDatabase, runs: dict[int, Run], horizon: int | None
    ) -> dict[int, int]:
        """Map each sequence number to its rank, because only their order matters."""
        sequences = {0, *db.min_row_ids.values()}
        sequences.update(run.new_row[1] for run in runs.values() if run.new_row)
        if self.orders_xids:
            sequences.update(run.xid for run in runs.values())
        for access in db.accesses.values() if self.orders_ssi_accesses else ():
            sequences.update(access.readers.values(), access.writers.values())
            if horizon is not None:
                sequences.update(
                    sequence for commit_seq, sequence in access.commits if commit_seq > horizon
                )
        return {sequence: rank for rank, sequence in enumerate(sorted(sequences))}

    def _group_by_request(
        self,
        db: ModelDatabase,
        runs: dict[int, Run],
        run_keys: dict[int, Hashable],
        granted_requests: frozenset[int],
    ) -> list[int]:
        """Group `run_keys` by request. Dispatches share a key, so only requests are symmetric."""
        requests: dict[int, list[int]] = {}
        for number in run_keys:
            requests.setdefault(runs[number].request, []).append(number)
        multiset = []
        for request, numbers in requests.items():
            members = sorted(run_keys[number] for number in numbers)  # type: ignore[type-var]
            key = (
                request in granted_requests,
                self._get_key_entries(db, runs[numbers[0]]),
                *members,
            )
            multiset.append(self._interned_keys.setdefault(key, len(self._interned_keys)))
            for number in numbers:
                run_keys[number] = (multiset[-1], run_keys[number])
        return multiset

    def _get_key_entries(self, db: ModelDatabase, run: Run) -> tuple[int | None, int | None]:
        return (
            db.entries.get(db.tags["key", REQUEST_KEYS, run.customer, run.key]),
            db.entries.get(db.tags["index", LEDGER, run.customer, run.key]),
        )

    def _canonicalize_tag(self, tag: LockTag) -> Hashable:
        """Drop the idempotency key from `tag`, because a run only ever uses its own key."""
        is_request_key = tag.kind == "index" or tag.table == REQUEST_KEYS
        return (tag.kind, tag.table, tag.customer) if is_request_key else tag


def _find_last_query_index(program: GuardProgram, context: CompileContext, reduce: bool) -> int:
    """Return the index of the last statement of `program` that may read a snapshot."""
    insert_reads_snapshot = (
        context.trigger
        or context.unique_slots
        or context.foreign_key_locks
        or context.customer_is_updated
    )
    if not reduce or insert_reads_snapshot or program.commits_early:
        return len(program.statements)
    queries = (
        i for i, statement in enumerate(program.statements) if statement.step.step != "insert"
    )
    return max(queries, default=-1)
