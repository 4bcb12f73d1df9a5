"""Adds a function call to a profile: a routine, or the behavior of a built-in function."""

from collections.abc import Sequence

from writeskew.explore.dependence.built_ins import (
    INSTRUMENTATION_OBSERVERS,
    RANDOM_IDENTIFIERS,
    Behavior,
    classify_function,
)
from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.profile import (
    CLOCK,
    EFFECTS,
    RANDOM,
    TRANSACTION_CLOCK,
    Feature,
)
from writeskew.explore.dependence.profile_builder import (
    UNKNOWN_FEATURES,
    ColumnKey,
    Parameters,
    ProfileBuilder,
)
from writeskew.explore.dependence.row_filters import resolve_value
from writeskew.explore.dependence.rows import ADVISORY_LOCKS, create_advisory_lock
from writeskew.explore.dependence.stored_values import (
    Assignment,
    add_random_value,
    add_sources,
    find_destinations,
)
from writeskew.sql.query_analysis import SORT_KEY, FunctionCall

_RETURNS_SMALL_NUMBER = frozenset(
    ("hashtext", "hashtextextended", "uuid_hash", "get_byte", "get_bit", "ascii", "crc32", "crc32c")
)
"""Such a digest of a UUID is no longer fresh: it usually picks one of a few rows."""


def add_call(
    builder: ProfileBuilder,
    call: FunctionCall,
    parameters: Parameters,
    column: ColumnKey | None,
    assignment: Assignment | None,
) -> None:
    """`column` is given if `call` is part of that column's default."""
    catalog = builder.catalog
    routines = catalog.find_routines(call.name)
    for routine in routines:
        builder.add_routine(routine, call)
    volatility = catalog.get_built_in(call.name).volatility
    behavior = classify_function(call.name, volatility)
    columns, enclosing_names = find_destinations(catalog, call, column), {*call.enclosing_names}
    is_random = call.name in RANDOM_IDENTIFIERS or behavior is Behavior.RANDOM
    if any(routine.oid in builder.random_routines for routine in routines):
        add_random_value(builder, call, column, assignment)
    if not columns and (is_random or behavior is Behavior.RUNNING_CLOCK):
        builder.add_features(Feature.HAS_UNREPEATABLE_VALUE)
    if behavior is Behavior.RUNNING_CLOCK and enclosing_names & {"mod", *_RETURNS_SMALL_NUMBER}:
        add_sources(builder.part, [RANDOM], columns)  # Its last digits have no order.
    if is_random and SORT_KEY in enclosing_names:
        builder.part.sources.add(RANDOM)
    elif is_random and enclosing_names & _RETURNS_SMALL_NUMBER:
        behavior = Behavior.RANDOM
    elif is_random and "md5" in enclosing_names:
        return  # A hash of a random number is as fresh as a UUID.
    if behavior is Behavior.RANDOM:
        add_random_value(builder, call, column, assignment)
    elif volatility or not routines:
        arguments = [resolve_value(argument, parameters) for argument in call.arguments]
        add_behavior(builder, behavior, call.name, arguments, columns)


def add_behavior(
    builder: ProfileBuilder,
    behavior: Behavior,
    name: str,
    arguments: Parameters = (),
    columns: Sequence[ColumnKey] = (),
) -> None:
    """Add a call of the function `name`, whose result is only stored if `columns` is given."""
    match behavior:
        case Behavior.TRANSACTION_CLOCK:
            add_sources(builder.part, [TRANSACTION_CLOCK], columns)
        case Behavior.STATEMENT_CLOCK:  # In a routine too, this is the outermost statement's.
            builder.add_features(Feature.READS_STATEMENT_CLOCK)
            add_sources(builder.profile, [CLOCK], columns)
        case Behavior.RUNNING_CLOCK:
            add_sources(builder.part, [CLOCK], columns)
        case Behavior.RANDOM:
            add_sources(builder.part, [RANDOM], columns)
        case Behavior.SEQUENCE:
            sequences = _find_sequences(builder.catalog, arguments)
            add_sources(builder.part, sequences, columns if name == "nextval" else ())
        case Behavior.LAST_SEQUENCE_VALUE:
            builder.add_features(Feature.USES_SESSION_STATE)
            builder.profile.observed_columns.update(builder.catalog.sequence_columns)
        case Behavior.EFFECT:
            builder.part.sources.add(EFFECTS)
        case Behavior.ADVISORY_LOCK:
            _add_advisory_lock(builder, name, arguments)
        case Behavior.SESSION_STATE:
            builder.add_setting(arguments[0] if name == "set_config" and arguments else "")
        case Behavior.SETTING_PROBE if len(arguments) > 1:
            builder.add_features(Feature.PROBES_SETTINGS)
        case Behavior.UNKNOWN:
            builder.add_features(UNKNOWN_FEATURES | Feature.OBSERVES_EXECUTION_ORDER)
            builder.profile.instrumentation_observers |= {name} & INSTRUMENTATION_OBSERVERS


def _find_sequences(catalog: Catalog, arguments: Parameters) -> list[int]:
    """Return the oid of the sequence that the first of `arguments` names, or else of all."""
    name = (arguments[0] or "").rpartition(".")[2] if arguments else ""
    named = catalog.find_relations(name.strip('"') if '"' in name else name.lower())
    return [each.oid for each in named or catalog.relations.values() if each.kind == "S"]


def _add_advisory_lock(builder: ProfileBuilder, name: str, arguments: Parameters) -> None:
    try:
        key = ",".join(str(int(argument or "")) for argument in arguments) or None
    except ValueError:
        key = None
    builder.part.advisory_locks.append(create_advisory_lock(key, is_shared="shared" in name))
    if "try" in name:
        builder.profile.probed_resources.add(ADVISORY_LOCKS)
    if name == "pg_advisory_unlock_all":
        builder.add_features(Feature.RELEASES_SESSION_LOCKS)
    elif "xact" not in name:
        builder.add_features(Feature.TAKES_SESSION_LOCK)
