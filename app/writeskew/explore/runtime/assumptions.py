"""The assumptions behind a verdict: only those that the workload relies on."""

from collections.abc import Iterator

from writeskew.explore.dependence.profile import RANDOM, Feature
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.runtime.coverage import CoverageRecord
from writeskew.explore.runtime.executor import Executor
from writeskew.text_format import format_count


def iter_assumptions(
    workload: Workload, executor: Executor, coverage: CoverageRecord
) -> Iterator[str]:
    crash_count = sum(
        {p.fault_model.crash_group: p.fault_model.max_crashes for p in executor.programs}.values()
    )
    if crash_count:
        yield f"Connections are lost at most {format_count(crash_count, 'time')}."
    elif coverage.has_effects:
        yield (
            "No session crashes. Crashes were not tried, and one may repeat an effect: "
            "set crashes=1."
        )
    elif coverage.max_write_commits > 1:
        yield "No session crashes between two of its commits. To try that, set crashes=1."
    if stall_seconds := executor.longest_stall_seconds:
        yield f"At most one session stalls, for {stall_seconds:,.12g} s."
    elif workload.reads_clock or coverage.has_clock_reading:
        yield "No session stalls. To let time pass, set max_stall."
    relations, committed = workload.rule_relations, coverage.committed_relations
    if workload.is_application and relations and committed and committed.isdisjoint(relations):
        names = ", ".join(sorted(workload.catalog.relations[oid].name for oid in relations))
        yield f"The sessions are meant to change no table that a rule reads ({names}): none did."
    if Feature.TAKES_SESSION_LOCK in workload.features:
        yield "No transaction pooler stands between a session and its advisory lock."
    if coverage.has_session_settings:
        yield "No transaction pooler stands between a session and its settings."
    if coverage.has_serializable:
        yield (
            "The plans are those for these rows. "
            "Other plans may change SERIALIZABLE's false alarms."
        )
    sources = {each.source for each in workload.generated_values if not workload.is_ordered(each)}
    if RANDOM in sources:
        yield "The values of random() that are stored do not collide."
    if workload.is_application and any(isinstance(source, int) for source in sources):
        yield "The application uses the keys that sequences give it only to identify its rows."
