"""The only process that parses an untrusted race file and connects to its cluster."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence

from writeskew.errors import Mistake
from writeskew.explore.hosted.messages import (
    MEGABYTE,
    Job,
    Reply,
    ReplyStatus,
    ResourceLimits,
    create_limit_reply,
)
from writeskew.explore.hosted.unprivileged_role import drop_privileges
from writeskew.explore.race_file.file_report import create_file_report
from writeskew.explore.race_file.parser import RaceFile, parse_race_file
from writeskew.explore.race_file.replay_script import format_replay_script
from writeskew.explore.race_file.runner import ExploredFile, Server, explore_file
from writeskew.explore.runtime.options import ExploreOptions, Limits
from writeskew.explore.search.schedule import Schedule
from writeskew.json_object import Json
from writeskew.limits import MAX_HOSTED_ANSWER_BYTES, MAX_HOSTED_SESSIONS
from writeskew.postgres import OperationalError
from writeskew.postgres.locales import check_locale_name
from writeskew.render.script_steps import UnscriptableError
from writeskew.trace.exploration_report import Fix, serialize_report
from writeskew.trace.exploration_result import ExplorationResult
lazy from writeskew.explore.repairs.suggest import suggest_fixes

_FILE_NAME = "race.sql"

# Fractions of the remaining time. They leave some for the set-up, so that a search that is too
# long stops by itself and can report what it has covered.
_SEARCH_TIME_FRACTION = 0.6
_STEP_TIME_FRACTION = 0.25
_REPAIR_TIME_FRACTION = 0.85
"""This one includes the set-ups of the repaired files."""

_OUT_OF_MEMORY_SQLSTATES = {"53200"}
_OUT_OF_DISK_SQLSTATES = {"53100", "53400"}

_RUN_LOCALLY = "Run it yourself with `writeskew explore --suggest`."
_LIMIT_NOTE = f"The search for repairs could not end within the service's limits. {_RUN_LOCALLY}"
_INTERNAL_ERROR_NOTE = f"The search for repairs met an internal error. {_RUN_LOCALLY}"


def iter_replies(
    job: Job, limits: ResourceLimits, deadline: float, receive_dsn: Callable[[], str]
) -> Iterator[Reply]:
    """Yield the reply to `job`, after a provisional one with the verdict if it asks for fixes."""
    try:
        server = Server(drop_privileges(receive_dsn()), is_temporary=True, locale=job.locale)
    except OperationalError as error:
        yield Reply(ReplyStatus.INTERNAL_ERROR, str(error))
        return
    try:
        race = _parse_race(job.race)
        if option_error := _find_option_error(job, race):
            yield option_error
            return
        options = _build_options(job, deadline, _SEARCH_TIME_FRACTION)
        exploration = explore_file(race, server, options._replace(schedule=job.order))
    except Mistake as mistake:
        yield _limit_size(Reply(ReplyStatus.INPUT_ERROR, mistake.cause, mistake.place.line))
        return
    except OperationalError as error:  # The server worked until this SQL ran on it.
        yield _limit_size(Reply(ReplyStatus.INPUT_ERROR, str(error)))
        return
    except MemoryError:
        yield limits.create_memory_reply()
        return

    report = create_file_report(race, exploration.result)
    script_fields = _build_script_fields(exploration, job.script_format)

    def create_reply(fixes: Sequence[Fix] | None = None, note: str = "") -> Reply:
        content = serialize_report(report._replace(fixes=fixes, fixes_note=note)) | script_fields
        return _limit_size(Reply(ReplyStatus.COMPLETED, content))

    reply = _find_resource_error(report.result, limits) or (
        create_reply([], _LIMIT_NOTE) if job.suggest else create_reply()
    )
    if job.suggest and reply.status is ReplyStatus.COMPLETED:
        yield reply._replace(is_provisional=True)
        try:
            options = _build_options(job, deadline, _REPAIR_TIME_FRACTION)
            suggestions = suggest_fixes(race, exploration.result, server, options)
            final_reply = create_reply(suggestions.fixes, suggestions.note)
        except MemoryError:
            final_reply = reply
        except Mistake as mistake:  # As when the set-up fails on its second run.
            final_reply = create_reply([], f"The search for repairs stopped. {mistake}")
        except Exception:
            final_reply = create_reply([], _INTERNAL_ERROR_NOTE)
            final_reply = _limit_size(final_reply._replace(log_message=traceback.format_exc()))
        if final_reply.status is ReplyStatus.COMPLETED:
            reply = final_reply
    yield reply


def _parse_race(text: str) -> RaceFile:
    race = parse_race_file(text.removeprefix("\N{BYTE ORDER MARK}"), _FILE_NAME)
    session_count = 0
    for session in race.sessions:
        session_count += session.copies
        if session_count > MAX_HOSTED_SESSIONS:
            limit = f"{MAX_HOSTED_SESSIONS} sessions, copies included"
            raise Mistake(session.location, create_limit_reply(limit).content)
    return race


def _find_option_error(job: Job, race: RaceFile) -> Reply | None:
    try:
        Schedule.parse(job.order or "", sum(session.copies for session in race.sessions))
    except ValueError as error:
        return _limit_size(Reply(ReplyStatus.INPUT_ERROR, str(error), field="order"))
    try:
        if job.locale:
            check_locale_name(job.locale)
    except OperationalError as error:
        return Reply(ReplyStatus.INPUT_ERROR, str(error), field="locale")
    return None


def _build_options(job: Job, deadline: float, time_fraction: float) -> ExploreOptions:
    """Return the options of `job`, with its timeouts lowered to fit before `deadline`."""
    remaining_seconds = deadline - time.monotonic()

    def limit_seconds(requested_seconds: int | None, fraction: float) -> float:
        return min(requested_seconds or remaining_seconds, round(remaining_seconds * fraction, 1))

    limits = Limits(
        job.max_orders or Limits().max_executions,
        limit_seconds(job.max_seconds, time_fraction),
        limit_seconds(job.step_seconds, _STEP_TIME_FRACTION),
    )
    return ExploreOptions(
        limits=limits,
        isolation=job.isolation and job.isolation.replace("_", " "),
        preemption_bound=job.max_switches,
        use_reductions=job.reductions,
        ignore=job.ignore,
    )


def _build_script_fields(exploration: ExploredFile, script_format: str | None) -> Json:
    if script_format is None:
        return {}
    try:
        setup = exploration.setup.statements
        script = format_replay_script(exploration.result, setup, script_format)
    except UnscriptableError as error:
        return {"script": None, "script_note": str(error)}
    return {"script": script, "script_note": None}


def _find_resource_error(result: ExplorationResult, limits: ResourceLimits) -> Reply | None:
    """Return a limit's reply if `limits` caused an error in `result`, which is then no verdict."""
    violation = result.counterexample and result.counterexample.violation
    sqlstates = {*result.errors, violation.result.sqlstate if violation else None}
    if sqlstates & _OUT_OF_MEMORY_SQLSTATES:
        return limits.create_memory_reply()
    if sqlstates & _OUT_OF_DISK_SQLSTATES:
        return limits.create_disk_reply()
    return None


def _limit_size(reply: Reply) -> Reply:
    if len(reply.encode()) <= MAX_HOSTED_ANSWER_BYTES:
        return reply
    return create_limit_reply(f"{MAX_HOSTED_ANSWER_BYTES // MEGABYTE} MB for its answer")
