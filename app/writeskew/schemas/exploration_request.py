"""The body of POST /explore, and the description of its limits that GET /explore returns."""

from typing import ClassVar

from writeskew.limits import MAX_HOSTED_RACE_LENGTH
from writeskew.schemas.exploration_fields import (
    EXAMPLE_RACE,
    MultilineText,
    create_count_field,
)
from writeskew.schemas.fields import (
    Body,
    Boolean,
    Choice,
    Integer,
    Label,
    List,
    Nested,
    Object,
    Text,
)
from writeskew.schemas.guard import ISOLATIONS
from writeskew.trace.script import SCRIPT_FORMATS

_MAX_NAME_LENGTH = 200
_MAX_IGNORED_COLUMNS = 1_000


class RaceToExplore(Body):
    examples: ClassVar = {"Two guests book the last seat": {"race": EXAMPLE_RACE}}

    race = MultilineText(
        "The text of a race file. It cannot include other files.",
        EXAMPLE_RACE,
        max_length=MAX_HOSTED_RACE_LENGTH,
    )
    isolation = Choice(
        ISOLATIONS,
        "The level of every transaction that names none. If unset, `read_committed`.",
        "read_committed",
        default=None,
    )
    suggest = Boolean("Also look for small repairs, and prove them.", False, default=False)
    order = MultilineText(
        "Run only this order, and do not search. Send a result's `order` to get another page "
        "of its steps, or its fixes.",
        "1 2 1 2",
        max_length=MAX_HOSTED_RACE_LENGTH,
        default=None,
    )
    max_switches = create_count_field(
        "Run only the orders with up to this many switches. The verdict may then be `bounded`.",
        2,
        default=None,
    )
    max_orders = create_count_field("The most orders to run.", 1000, low=1, default=None)
    max_seconds = create_count_field(
        "The longest search, if shorter than the service's own limit.", 5, low=1, default=None
    )
    step_seconds = create_count_field(
        "The longest statement, if shorter than the service's own limit.", 2, low=1, default=None
    )
    reductions = Boolean(
        "If false, also run the orders that are equivalent to others.", True, default=True
    )
    ignore = List(
        Label(max_length=_MAX_NAME_LENGTH),
        "With no rule, each `table.column` or `table.*` to leave out of the comparison with serial "
        "orders.",
        ["seats.guest"],
        high=_MAX_IGNORED_COLUMNS,
        default=[],
    )
    locale = Label(
        "The database's locale. If unset, `en_US.UTF-8`.",
        "C",
        max_length=_MAX_NAME_LENGTH,
        default=None,
    )
    script_format = Choice(
        SCRIPT_FORMATS,
        "Also give the counterexample as a `script` in this format.",
        "sql",
        default=None,
    )


class ExplorationLimits(Object):
    seconds = Integer("The longest that one exploration may take.", 15)
    memory_mb = Integer("The memory that it may use, its server's included.", 512)
    disk_mb = Integer("The disk that its server may use.", 256)
    sessions = Integer("Sessions in one race, copies included.", 8)
    race_characters = Integer("The longest race file.", MAX_HOSTED_RACE_LENGTH)
    answer_bytes = Integer("The longest answer, over all its pages.", 2_097_152)


class ExampleRace(Object):
    name = Text("Its name, which ends in `.broken` or `.fixed`.", "seats.broken")
    race = Text("The text of its race file.", EXAMPLE_RACE)


class ExplorerInfo(Object):
    enabled = Boolean("Whether POST /explore runs race files here.", False)
    how_to_enable = Text("What the operator does to turn it on.", "Start it with --explore.")
    limits = Nested(ExplorationLimits, "What one exploration may use.")
    examples = List(Nested(ExampleRace), "Race files to start from.")
