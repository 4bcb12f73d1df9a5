"""Withholds a pair's proof while work that its operations have started may send a statement.

The server outlives each pair, so that watch overlaps with the pairs that follow.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from writeskew.explore.application.determinism import truncate_sql
from writeskew.explore.application.runner import SandboxState
from writeskew.explore.scan.probe_listener import ProbeListener
from writeskew.explore.scan.worker_pool import PairResult
from writeskew.trace.exploration_result import SearchStop, StopReason
from writeskew.trace.verdict import Verdict

_POLL_SECONDS = 0.1


class _Proof(NamedTuple):
    result: PairResult
    deadline: float
    settle_seconds: float


class LateStatementWatch:
    def __init__(self, sandbox: SandboxState, step_seconds: float, probes: ProbeListener) -> None:
        self._sandbox = sandbox
        self._timing = sandbox.timing
        self._timing.defers_watch = True
        self._step_seconds = step_seconds
        self._proofs: list[_Proof] = []
        self._probes = probes
        self._startup_work = Counter(probes.list_blocked_work(has_started=False))

    def add_result(self, result: PairResult, *, has_hidden_timers: bool) -> list[PairResult]:
        """Take the `result` of the latest exploration, and return the results that are final."""
        timing, now = self._timing, time.monotonic()
        has_blocked_work = bool(self._find_blocked_work())
        if has_hidden_timers:
            timing.watch_hidden_timers(self._step_seconds)
        if has_hidden_timers or has_blocked_work:
            # One that arrives while a session is running is taken for that session's at first.
            timing.stray_templates |= timing.vanished_writes
        is_proof = result.report.result.verdict in (Verdict.SAFE, Verdict.BOUNDED)
        if is_proof:
            self._proofs.append(_Proof(result, timing.watch_deadline, timing.settle_seconds))
        confirmed = self._take_results(
            lambda proof: (
                proof.deadline < now
                and not (
                    has_blocked_work or self._is_outdated(proof) or self._find_late_templates()
                )
            )
        )
        return confirmed if is_proof else [result, *confirmed]

    def take_outdated_results(self) -> list[PairResult]:
        """Return the proofs whose wait has been found too short, to explore their pairs again."""
        return self._take_results(self._is_outdated)

    def finish(self) -> list[PairResult]:
        """Watch for the remaining time, and return all results that have been withheld."""
        timing, background = self._timing, self._sandbox.background
        if not self._proofs:
            return []
        with self._sandbox.proxy.hold_requests(self._step_seconds):
            deadline = time.monotonic() + self._step_seconds
            while (work := self._find_blocked_work()) and time.monotonic() < deadline:
                timing.stray_templates |= background.collect_templates(_POLL_SECONDS)
                timing.extend_watch(timing.settle_seconds)
            seconds = timing.watch_deadline - time.monotonic()
            timing.stray_templates |= background.collect_templates(seconds)
            if self._find_late_templates():
                # Leftover work ends in the first phase. A poller also sends in the second.
                background.observe(self._step_seconds, self._step_seconds)
            background.end_exploration()
        results, cause = self._take_results(lambda _: True), self._find_cause(work)
        return [_reject_proof(each, cause) for each in results] if cause else results

    def _find_cause(self, blocked_work: Counter[str]) -> str | None:
        """Return why the withheld proofs do not hold."""
        if late_templates := self._find_late_templates():
            return (
                f"[{truncate_sql(min(late_templates))}] arrived later than settle_seconds after a "
                "response, and may belong to one of these operations. Set settle_seconds above "
                "the delay of the work that sends it."
            )
        # What only the first request starts is a service.
        if repeated_work := [each for each, count in blocked_work.items() if count > 1]:
            return (
                f"{min(repeated_work)} was still waiting step_seconds={self._step_seconds:g} after "
                "the last response, and may write afterwards. Shorten that wait for the scan, or "
                "set settle_seconds to state how late a statement may be."
            )
        return None

    def _find_blocked_work(self) -> Counter[str]:
        if self._timing.has_stated_settle_seconds:
            return Counter()
        return Counter(self._probes.list_blocked_work()) - self._startup_work

    def _is_outdated(self, proof: _Proof) -> bool:
        return proof.settle_seconds < self._timing.settle_seconds

    def _find_late_templates(self) -> set[str]:
        return self._timing.stray_templates - self._sandbox.background.templates

    def _take_results(self, predicate: Callable[[_Proof], bool]) -> list[PairResult]:
        taken = [*filter(predicate, self._proofs)]
        self._proofs = [each for each in self._proofs if not predicate(each)]
        return [each.result for each in taken]


def _reject_proof(result: PairResult, cause: str) -> PairResult:
    stop = SearchStop(StopReason.CONCURRENT_REQUESTS, cause)
    rejected = replace(result.report.result, verdict=Verdict.INCONCLUSIVE, stop=stop)
    return result._replace(report=result.report._replace(result=rejected))
