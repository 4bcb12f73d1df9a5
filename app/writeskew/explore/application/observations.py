"""What one exploration learns about its application, and what its verdict therefore assumes."""

from collections.abc import Iterator
from itertools import product

from writeskew.errors import WriteskewError
from writeskew.explore.application.determinism import RandomValues, get_template, truncate_sql
from writeskew.explore.application.statement_timeouts import StatementTimeouts
from writeskew.explore.dependence.profile import EFFECTS, StatementProfile
from writeskew.sql.statement_kind import StatementKind
from writeskew.trace.exploration_result import SearchStop, StopReason

_MAX_VARIANT_COUNT = 16

type Variant = tuple[int, ...]
"""For each session, the number of the permutation in which its parallel requests are served."""


class RestartSearchError(WriteskewError):
    """Something has been learned that changes the steps, their dependence or their symmetry."""


class InvalidSearchError(RestartSearchError):
    """The executions so far may not be real ones, so a violation in them does not count."""


class StrayRequestError(WriteskewError):
    """A statement arrived that may not belong to the running session."""

    def __init__(self, template: str, is_late: bool = False) -> None:
        super().__init__(
            f"A statement arrived while no session was running: {truncate_sql(template)}. A timer "
            "or a background client that the search cannot attribute sends it. Await that work "
            "in its callable, or stop that client."
        )
        self.template = template
        self.is_late = is_late
        """It followed a callable's return, so it is either that callable's or a poller's."""


class Observations:
    def __init__(self, session_count: int) -> None:
        self.random_values = RandomValues()
        self.statement_timeouts = StatementTimeouts()
        self.variant: Variant = (0,) * session_count
        self.request_counts: dict[bytes, int] = {}
        """For each history, how many steps were pending in parallel after it."""
        self.continued_histories: set[bytes] = set()
        """Those after which a statement arrived although the callable had returned."""
        self.snapshot_lookups: set[str] = set()
        """Queries that look like a driver's, but have taken the snapshot for a later step."""
        self.parallel_writers: set[str] = set()
        self.services = ""
        """The threads and tasks that a callable started and that never ended."""
        self.read_templates: set[str] = set()
        """Those of the statements that neither write nor lock rows, even through a routine."""
        self._transaction_templates: set[str] = set()
        self.cached_templates: set[str] = set()
        """Reads whose absence in a later call has been put down to a cache."""
        self.discarded_templates: set[str] = set()
        """The statements of the searches that were restarted."""
        self.final_templates: set[str] = set()
        """Those of the searches that ran to their end."""
        self.uncommitted_sessions: set[str] = set()
        self.has_suspected_poller = False
        self._permutation_counts = [1] * session_count

    def classify_template(self, template: str, profile: StatementProfile) -> None:
        if profile.kind not in (StatementKind.QUERY, StatementKind.UTILITY):
            self._transaction_templates.add(template)
        elif not profile.is_opaque and not any(
            part.operations or EFFECTS in part.sources for part in profile.iter_parts()
        ):
            self.read_templates.add(template)

    def clear_timing(self) -> None:
        self.request_counts.clear()
        self.continued_histories.clear()
        self.parallel_writers.clear()
        self.cached_templates.clear()
        self._permutation_counts = [1] * len(self.variant)

    def order_parallel_requests[Item](self, index: int, requests: list[Item]) -> list[Item]:
        """Permute `requests`. Rotations and their reversals are all permutations of up to three."""
        if index >= len(self.variant) or len(requests) < 2:
            return requests
        count = 2 if len(requests) == 2 else 2 * len(requests)
        self._permutation_counts[index] = max(self._permutation_counts[index], count)
        rotation, is_reversed = divmod(self.variant[index] % count, 2)
        rotated = requests[rotation:] + requests[:rotation]
        return rotated[::-1] if is_reversed else rotated

    def list_variants(self) -> list[Variant]:
        """Return all combinations of permutations, or if those are many, equal ones only."""
        counts = self._permutation_counts
        variants = [*zip(range(_MAX_VARIANT_COUNT + 1), product(*map(range, counts)), strict=False)]
        if len(variants) <= _MAX_VARIANT_COUNT:
            return [variant for _, variant in variants]
        return [tuple(number % count for count in counts) for number in range(max(counts))]

    def find_stop(self, has_external_clients: bool) -> SearchStop | None:
        """Return why complete searches that found no violation are no proof."""
        if self.uncommitted_sessions and has_external_clients:
            return SearchStop(
                StopReason.STEP_TIMEOUT,
                f"{min(self.uncommitted_sessions)} returned, and its transaction in another "
                "process neither committed nor rolled back within step_seconds.",
            )
        if self.parallel_writers:
            return SearchStop(
                StopReason.CONCURRENT_REQUESTS,
                f"{min(self.parallel_writers)} writes on one connection while it uses another in "
                "parallel, and the overlap of the two is not searched. Race them as two callables.",
            )
        if template := self.random_values.find_repeating_statement():
            return SearchStop(
                StopReason.NONDETERMINISM,
                f"A value in [{truncate_sql(template)}] alternates between calls, so state outside "
                "the database decides it. Reset that state with explore(reset=...).",
            )
        if templates := self.find_vanished_writes():
            return SearchStop(
                StopReason.NONDETERMINISM,
                f"Only an early call sent [{truncate_sql(min(templates))}], so a cache decides "
                "whether it writes. Clear that cache with explore(reset=...).",
            )
        return None

    def should_repeat(self, sql: str) -> bool:
        """Return whether the last searches have sent `sql` with values that are not random."""
        is_random = self.random_values.has_random_literal(sql)
        return get_template(sql) in self.final_templates and not is_random

    def find_vanished_reads(self) -> set[str]:
        return self._find_vanished_templates() & self.read_templates

    def find_vanished_writes(self) -> set[str]:
        return self._find_vanished_templates() - self.read_templates

    def iter_assumptions(self) -> Iterator[str]:
        yield from self.statement_timeouts.iter_assumptions()
        for template in self.random_values.indexes:
            statement = truncate_sql(template.replace("\0", "?"))
            yield f"The random value in [{statement}] never collides. Only drawn values were tried."
        if max(self._permutation_counts) > 1:
            yield (
                "Reads that one callable sends in parallel were tried in "
                f"{len(self.list_variants())} orders, each with one transaction at a time."
            )
        if self.continued_histories:
            yield "Work that a callable leaves behind runs after the callable's own statements."
        if self.services:
            yield f"This kept running and takes no part in the race: {self.services}."
        if self.uncommitted_sessions:
            yield (
                f"{min(self.uncommitted_sessions)} ended with an open transaction that had written "
                "or locked rows. It was rolled back, as when its connection closes."
            )

    def _find_vanished_templates(self) -> set[str]:
        return self.discarded_templates - self.final_templates - self._transaction_templates
