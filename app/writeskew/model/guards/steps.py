"""The closed set of steps from which every built-in or custom guard is composed."""

from collections.abc import Mapping
from enum import Flag, auto
from typing import Literal, NamedTuple

RaceName = Literal["credit_limit", "single_operation"]
Isolation = Literal["read_committed", "repeatable_read", "serializable"]


class StepTrait(Flag):
    """The properties of a step kind that other modules depend on."""

    NONE = 0
    CHECKS_SNAPSHOT = auto()
    """Its result depends on the credits or the operation in its snapshot."""
    RETURNS_COUNT = auto()
    LOCKS = auto()
    """It may have to wait."""
    LOCKS_ROW = auto()
    INSERTS = auto()
    NO_SNAPSHOT = auto()


class GuardStep(NamedTuple):
    """One step. STEP_KINDS lists the options of each kind; None selects the kind's default."""

    step: str
    row: str | None = None
    mode: str | None = None
    nowait: bool = False
    session: bool = False
    ignore_result: bool = False
    ms: int | None = None

    def has_trait(self, trait: StepTrait) -> bool:
        return trait in _TRAITS[self.step]


class Guard(NamedTuple):
    steps: tuple[GuardStep, ...]
    name: str = "own guard"
    isolation: Isolation = "read_committed"
    trigger: tuple[GuardStep, ...] = ()
    """The steps of a trigger on the credits table, in which a refusal raises an error."""
    unique_slots: bool = False
    """Each credit takes a numbered slot, under a unique key and a CHECK."""

    @property
    def is_schema_enforced(self) -> bool:
        """Whether the guard applies to every writer, so that a single run cannot select it."""
        return bool(self.trigger) or self.unique_slots


class StepKind(NamedTuple):
    description: str
    traits: StepTrait = StepTrait.NONE
    options: tuple[str, ...] = ()
    choices: Mapping[str, tuple[str, ...]] = {}
    """The values of each enumerated option. The first value is the default."""


OPTION_DESCRIPTIONS = {
    "row": "The row to lock. `missing` is a guard row that nobody has created yet.",
    "mode": "The lock's strength, as PostgreSQL names it.",
    "nowait": "Give up at once if the lock is taken: NOWAIT, or an advisory lock's try form.",
    "session": "Hold the advisory lock until `unlock`, or else until the attempt is over.",
    "ignore_result": "Carry on even when the statement's answer says to stop.",
    "ms": "How long to think. Null means the run's own think time.",
}

_ROW_MODES = ("update", "no_key_update", "share")

_COUNTS = StepTrait.CHECKS_SNAPSHOT | StepTrait.RETURNS_COUNT
_LOCKS_ROW = StepTrait.LOCKS | StepTrait.LOCKS_ROW

_COMMON_STEP_KINDS = {
    "advisory_lock": StepKind(
        "Take the advisory lock that stands for the customer or the operation.",
        StepTrait.LOCKS,
        ("nowait", "session", "ignore_result"),
    ),
    "unlock": StepKind("Release an advisory lock that was taken with `session`."),
    "think": StepKind(
        "Pause inside the transaction, holding its locks.", StepTrait.NO_SNAPSHOT, ("ms",)
    ),
    "commit": StepKind("Commit now. The steps that follow run in a new transaction."),
}

STEP_KINDS: Mapping[RaceName, Mapping[str, StepKind]] = {
    "credit_limit": {
        "count": StepKind(
            "Count the customer's credits, and refuse at the limit.", _COUNTS, ("ignore_result",)
        ),
        "check_versions": StepKind(
            "Check, without locking, that the credits first read still have their versions."
        ),
        "lock_and_count": StepKind(
            "Take the advisory lock and count in one statement.", _COUNTS | StepTrait.LOCKS
        ),
        "lock_row": StepKind(
            "Lock one row with SELECT ... FOR.",
            _LOCKS_ROW,
            ("row", "mode", "nowait"),
            {"row": ("customer", "quota", "missing"), "mode": _ROW_MODES},
        ),
        "lock_credits": StepKind(
            "Lock the customer's credits FOR UPDATE, and refuse if that many reach the limit.",
            _COUNTS | _LOCKS_ROW,
            ("nowait", "ignore_result"),
        ),
        "lock_table": StepKind(
            "Lock the credits table.",
            StepTrait.LOCKS | StepTrait.NO_SNAPSHOT,
            ("mode", "nowait"),
            {"mode": ("share_row_exclusive", "share", "exclusive")},
        ),
        "update_quota": StepKind(
            "Add one to the quota row while it is below the limit; no row means refuse.",
            _LOCKS_ROW,
            ("ignore_result",),
        ),
        "update_version": StepKind(
            "Raise the customer's version if it is still the one that was read; "
            "no row means roll back, reread and decide afresh.",
            _LOCKS_ROW,
            ("ignore_result",),
        ),
        "claim_key": StepKind(
            "Insert the idempotency key ON CONFLICT DO NOTHING; no row means a duplicate.",
            StepTrait.LOCKS,
            ("ignore_result",),
        ),
        "check_key": StepKind("Look for a credit with the idempotency key; one means a duplicate."),
        "insert": StepKind("Insert the credit.", StepTrait.INSERTS),
        "insert_if_below_limit": StepKind(
            "Insert the credit with one INSERT ... SELECT whose WHERE counts the credits.",
            StepTrait.INSERTS | StepTrait.CHECKS_SNAPSHOT,
        ),
        **_COMMON_STEP_KINDS,
    },
    "single_operation": {
        "check_state": StepKind(
            "Read the operation again, and refuse unless it is absent.",
            StepTrait.CHECKS_SNAPSHOT,
            ("ignore_result",),
        ),
        "lock_row": StepKind(
            "Lock one row with SELECT ... FOR.",
            _LOCKS_ROW,
            ("row", "mode", "nowait"),
            {"row": ("operation",), "mode": _ROW_MODES},
        ),
        "update_operation": StepKind(
            "Mark the operation committed, whatever its state.", _LOCKS_ROW
        ),
        "update_version": StepKind(
            "Mark the operation committed if it is absent and at the version that was read; "
            "no row means roll back and reconcile.",
            _LOCKS_ROW,
            ("ignore_result",),
        ),
        "insert": StepKind("Insert the effect.", StepTrait.INSERTS),
        **_COMMON_STEP_KINDS,
    },
}

_TRAITS = {name: kind.traits for kinds in STEP_KINDS.values() for name, kind in kinds.items()}

TRIGGER_STEPS = ("advisory_lock", "lock_row", "count", "update_quota")
"""The steps allowed in a trigger, where the only options are `row` and `mode`."""

INSERT_STEPS = tuple(name for name, traits in _TRAITS.items() if StepTrait.INSERTS in traits)


def apply_defaults(step: GuardStep, race: RaceName) -> GuardStep:
    """Return `step` with the defaults of `row` and `mode` filled in."""
    choices = STEP_KINDS[race][step.step].choices
    return step._replace(
        row=step.row or choices.get("row", (None,))[0],
        mode=step.mode or choices.get("mode", (None,))[0],
    )
