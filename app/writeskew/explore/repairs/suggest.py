"""From a counterexample to a few proved fixes, or to the reason why there is none."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.race_file.parser import RaceFile, parse_race_file
from writeskew.explore.race_file.psql_interpreter import iter_source_statements
from writeskew.explore.race_file.runner import Server
from writeskew.explore.repairs.budget import SharedBudget
from writeskew.explore.repairs.candidates import Candidate, CandidateGenerator
from writeskew.explore.repairs.repair_steps import RepairStep
from writeskew.explore.repairs.source_editor import EditableRace, SourceEditor
from writeskew.explore.repairs.validation import (
    LARGE_BUDGET_FRACTION,
    Proof,
    Rejection,
    RejectionReason,
    Validator,
)
from writeskew.explore.runtime.options import ExploreOptions
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.text_format import format_count
from writeskew.trace.events import EventKind
from writeskew.trace.exploration_report import Fix
from writeskew.trace.exploration_result import Counterexample, ExplorationResult
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.verdict import Verdict

MAX_FIXES = 3
_SMALL_BUDGET_FRACTION = 0.1


class Suggestions(NamedTuple):
    fixes: Sequence[Fix] = ()
    note: str = ""
    """Why there is no fix, or what was not tried."""
    rejection_counts: Counter[RejectionReason] | None = None
    """None if no candidate was generated."""


def suggest_fixes(
    race: RaceFile, result: ExplorationResult, server: Server, options: ExploreOptions
) -> Suggestions:
    """Return fixes for the fault in `result`. All searches share the limits of `options`."""
    if result.verdict is Verdict.SAFE:
        return Suggestions(note="The file is safe, so there is nothing to repair.")
    if result.counterexample is None:
        return Suggestions(note="No fault was found, so no repair was tried.")
    try:
        validator = Validator(race, server, SharedBudget(options))
    except SearchAbortedError as error:
        return Suggestions(note=f"No repair was tried. {error}")
    search = _FixSearch(race, result, validator)
    fixes = list(islice(search.iter_fixes(), MAX_FIXES))
    counts = Counter(search.rejection_reasons.values())
    notes = [] if fixes else [*_iter_failure_notes(result.counterexample, counts)]
    if count := counts[RejectionReason.BUDGET_EXHAUSTED]:
        notes.append(
            f"For {count} of the candidates, the search did not finish. "
            "A larger budget may prove more."
        )
    editable = search.editor.original.sessions
    if names := [script.name for script in race.sessions if script.name not in editable]:
        notes.append(
            "A session is not edited if it includes a file, or has a backslash command inside "
            f"a statement: {', '.join(names)}."
        )
    return Suggestions(fixes, " ".join(notes), counts)


class _FixSearch:
    def __init__(self, race: RaceFile, result: ExplorationResult, validator: Validator) -> None:
        self.editor = SourceEditor(race)
        self.rejection_reasons: dict[str, RejectionReason] = {}
        """By the text of the repaired file."""
        self._race = race
        self._validator = validator
        tables = validator.baseline.tables
        self._generator = CandidateGenerator(race, self.editor.original, result, tables)
        self._unfinished: dict[str, Candidate] = {}
        self._proved_titles: dict[str, set[str]] = {}

    def iter_fixes(self) -> Iterator[Fix]:
        """Give each candidate a short search. If that proves none, give the slow ones more."""
        for family in self._generator.iter_families():
            fixes = (self._try_candidate(each, _SMALL_BUDGET_FRACTION) for each in family)
            yield from islice(filter(None, fixes), 1)
        # Retries multiply the schedules, so a candidate without any is the likeliest to finish.
        for text, candidate in sorted(self._unfinished.items(), key=lambda x: len(x[1].retries)):
            if not self._proved_titles:
                del self.rejection_reasons[text]
                yield from filter(None, [self._try_candidate(candidate, LARGE_BUDGET_FRACTION)])

    def _try_candidate(self, candidate: Candidate, budget_fraction: float) -> Fix | None:
        edited, steps = self._generator.apply_candidate(candidate)
        text, titles = self.editor.format_text(edited), {step.title for step in steps}
        is_known = text in self.rejection_reasons or text in self._proved_titles
        extends_fix = any(proved < titles for proved in self._proved_titles.values())
        if not steps or is_known or extends_fix:
            return None
        outcome = self._validate(text, edited, steps, budget_fraction)
        if isinstance(outcome, Proof):
            self._proved_titles[text] = titles
            return _build_fix(text, self.editor.format_diff(edited), steps, outcome)
        self.rejection_reasons[text] = outcome.reason
        if outcome.reason is RejectionReason.BUDGET_EXHAUSTED:
            self._unfinished[text] = candidate
        elif outcome.sqlstate and outcome.sqlstate in candidate.retryable_errors:
            retries = candidate.retries | {outcome.sqlstate}
            return self._try_candidate(candidate._replace(retries=retries), budget_fraction)
        return None

    def _validate(
        self, text: str, edited: EditableRace, steps: Sequence[RepairStep], budget_fraction: float
    ) -> Proof | Rejection:
        validator = self._validator
        needs_serial_result = any(step.suppresses_conflicts for step in steps)
        try:
            repaired = parse_race_file(text, self._race.name, self._race.path)
            outcome = validator.validate(repaired, budget_fraction, needs_serial_result)
            if isinstance(outcome, Proof):
                unexecuted = {each.location for each in outcome.result.unexecuted_statements}
                origins = _iter_original_locations(unexecuted, self._race, repaired, edited)
                if any(location in validator.executed_locations for location in origins):
                    return Rejection(RejectionReason.LOST_WORK)
        except Mistake:
            return Rejection(RejectionReason.INVALID_SQL)
        except SearchAbortedError:
            return Rejection(RejectionReason.BUDGET_EXHAUSTED)
        return outcome


def _iter_original_locations(
    locations: Collection[SourceLocation],
    original: RaceFile,
    repaired: RaceFile,
    edited: EditableRace,
) -> Iterator[SourceLocation]:
    """Yield where `original` has the statements that stand at `locations` in `repaired`."""
    for old, new in zip(original.sessions, repaired.sessions, strict=True):
        origins = [statement.location for statement in iter_source_statements(old.tokens)]
        if script := edited.sessions.get(new.name):
            lines = (item.line for item in script.items if not item.command)
            origins = [SourceLocation(original.name, line) for line in lines]
        for statement, origin in zip(iter_source_statements(new.tokens), origins, strict=True):
            if statement.location in locations and origin.line:
                yield origin


def _iter_failure_notes(
    counterexample: Counterexample, counts: Counter[RejectionReason]
) -> Iterator[str]:
    yield f"No repair was proved. Candidates tried: {counts.total()}."
    kinds = {event.kind for event in counterexample.history.steps}
    if EventKind.CRASH in kinds:
        yield (
            "The fault needs a crash, which no lock prevents. See the examples idempotency-key, "
            "outbox and reconcile."
        )
    elif EventKind.STALL in kinds:
        yield "The fault needs a session to stall. See the example lease, with its fencing token."
    elif counterexample.is_serial:
        yield "The fault needs no overlap, so no lock or isolation level can prevent it."
    if count := counts[RejectionReason.LOST_WORK]:
        yield f"With {count} of them, a session could give up, or a statement could no longer run."
    if count := counts[RejectionReason.CHANGED_EFFECT]:
        yield f"With {count} of them, an effect would move or could be repeated."
    if count := counts[RejectionReason.INCONCLUSIVE]:
        yield f"For {count} of them, the search was inconclusive within its budget."


def _build_fix(text: str, diff: str, steps: Sequence[RepairStep], proof: Proof) -> Fix:
    *first_titles, last_title = (step.title for step in steps)
    title = ", ".join([*first_titles, f"and {last_title}"]) if first_titles else last_title
    assumptions = ". It also assumes that ".join(step.assumption for step in steps)
    waits = _format_maximum(proof.max_wait_count, "lock wait", "lock waits")
    retries = _format_maximum(proof.max_retry_count, "retry", "retries")
    return Fix(
        title[0].upper() + title[1:],
        text,
        diff,
        f"Each order that was run has {waits} and {retries}.",
        " ".join([f"It assumes that {assumptions}.", *proof.result.assumptions]),
        proof.result.execution_count,
    )


def _format_maximum(count: int, singular: str, plural: str) -> str:
    return f"at most {format_count(count, singular, plural)}" if count else f"no {singular}"
