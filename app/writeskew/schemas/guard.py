"""The `guard` field of a request: a catalog name, a list of steps, or an object."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import chain
from typing import Any, get_args

from writeskew.limits import MAX_LABEL_LENGTH, MAX_STEPS, MAX_TIME_MS
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import (
    OPTION_DESCRIPTIONS,
    STEP_KINDS,
    TRIGGER_STEPS,
    Guard,
    GuardStep,
    Isolation,
    RaceName,
    apply_defaults,
)
from writeskew.model.guards.validation import InvalidGuardError, validate_guard
from writeskew.schemas.fields import (
    Boolean,
    Choice,
    Either,
    Field,
    Integer,
    Label,
    List,
    Nested,
    Object,
    Tagged,
    make_object_schema,
)
from writeskew.schemas.validation_errors import Reason, make_validation_error

ISOLATIONS: tuple[Isolation, ...] = get_args(Isolation)


def make_component_name(*words: str) -> str:
    """Join `words` in PascalCase: ("credit_limit", "step") gives CreditLimitStep."""
    return "".join(word.title().replace("_", "") for word in words)


def get_other_race_hints(race: RaceName, names: Mapping[RaceName, Iterable[str]]) -> dict[str, str]:
    """Return a hint for each of the `names` that belongs to a race other than `race`."""
    return {
        name: f'It belongs with "scenario": "{other_race}".'
        for other_race in names
        if other_race != race
        for name in names[other_race]
    }


class GuardName(Choice):
    _STEP_NAMES = frozenset(chain(*STEP_KINDS.values())).difference(*CATALOG.values())

    def get_hint(self, name: str) -> str:
        if self._STEP_NAMES.isdisjoint(part.strip("_") for part in name.split(",")):
            return super().get_hint(name)
        return ' Give a guard of your own as a JSON list, such as ["count", "insert"].'


def make_guard_field(race: RaceName, *field_args: Any, **options: Any) -> Field:
    """Create a field that loads a catalog name of `race`, or a validated Guard."""
    alternatives = (
        GuardName(CATALOG[race], hints_by_name=get_other_race_hints(race, CATALOG)),
        List(_make_step_field(race), low=1, high=MAX_STEPS),
        Nested(make_guard_schema(race)),
    )
    return Either(alternatives, *field_args, post_load=partial(_load_guard, race), **options)


def _load_guard(race: RaceName, value: str | tuple[GuardStep, ...] | dict[str, Any]) -> str | Guard:
    if isinstance(value, str):
        return value
    guard = Guard(value) if isinstance(value, tuple) else Guard(**value)
    try:
        validate_guard(guard, race)
    except InvalidGuardError as error:
        part = "" if isinstance(value, tuple) else error.part
        raise make_validation_error(
            str(error), f"{part}[{error.index}]", Reason.INVALID_GUARD
        ) from None
    return guard


@cache
def make_guard_schema(race: RaceName) -> type[Object]:
    defaults = Guard(())
    step = _make_step_field(race)
    fields: dict[str, Field] = {
        "name": Label(
            "What answers call this guard.",
            "lock first",
            max_length=MAX_LABEL_LENGTH,
            default=defaults.name,
        ),
        "isolation": Choice(
            ISOLATIONS,
            "The guard's own level, used where neither the run nor the scenario sets one.",
            "read_committed",
            default=defaults.isolation,
        ),
        "steps": List(
            step,
            "The write transaction, in order. It must insert, once.",
            ["update_version", "insert"],
            low=1,
            high=MAX_STEPS,
        ),
    }
    if RACES[race].has_schema_guards:
        fields["trigger"] = List(
            step,
            f"Steps of a trigger on the credits, from {', '.join(TRIGGER_STEPS)}. "
            "It binds every writer, so only the scenario's guard may have one.",
            ["advisory_lock", "count"],
            high=MAX_STEPS,
            default=[],
        )
        fields["unique_slots"] = Boolean(
            "Give each credit a numbered slot, under a unique key and a CHECK. "
            "It binds every writer, so only the scenario's guard may set it.",
            False,
            default=defaults.unique_slots,
        )
    return make_object_schema(make_component_name(race, "guard"), fields)


@cache
def _make_step_field(race: RaceName) -> Field:
    kinds = STEP_KINDS[race]
    name = Choice(kinds, hints_by_name=get_other_race_hints(race, STEP_KINDS))
    variants = {kind: Nested(_make_step_schema(race, kind)) for kind in kinds}
    return Either(
        (name, Tagged("step", name, variants)),
        "A step: its name alone, or an object with its options.",
        "insert",
        post_load=partial(_load_step, race),
        component=make_component_name(race, "step"),
    )


def _load_step(race: RaceName, value: str | dict[str, Any]) -> GuardStep:
    return apply_defaults(GuardStep(value), race) if isinstance(value, str) else GuardStep(**value)


def _make_step_schema(race: RaceName, kind: str) -> type[Object]:
    fields = {"step": Choice([kind], STEP_KINDS[race][kind].description, kind)}
    return make_object_schema(
        make_component_name(race, kind, "step"), {**fields, **make_option_fields(race, kind)}
    )


def make_option_fields(race: RaceName, kind: str) -> dict[str, Field]:
    """Create a field for each option of the step `kind` in `race`."""
    step_kind = STEP_KINDS[race][kind]

    def make_option_field(option: str) -> Field:
        if choices := step_kind.choices.get(option):
            return Choice(choices, OPTION_DESCRIPTIONS[option], choices[0], default=choices[0])
        if option == "ms":
            return Integer(OPTION_DESCRIPTIONS[option], 100, high=MAX_TIME_MS, default=None)
        return Boolean(OPTION_DESCRIPTIONS[option], False, default=False)

    return {option: make_option_field(option) for option in step_kind.options}
