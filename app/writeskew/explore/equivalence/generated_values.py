"""Which values differ between correct runs, and how each is compared.

Sequences' columns are known from the catalog. All else is learned by running one schedule twice,
the second time with the sequences shifted. Two different schedules never teach anything.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from enum import Flag, auto

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import Column, Relation
from writeskew.explore.equivalence.final_state import FinalState
from writeskew.explore.equivalence.state_reader import get_table_name
from writeskew.explore.equivalence.times import find_offset
from writeskew.explore.equivalence.values import NUMBER, Location, ValueNode

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_UNIQUE_TOKEN = re.compile(r".{16,}|(?=.*\d).{8,}", re.DOTALL)
"""Too unlikely to be drawn twice, so two equal ones are copies of each other."""
_NEXTVAL = re.compile(r"""SELECT nextval\('(?:.+\.)?"?([^".]+)"?'::regclass\)""")


class Treatment(Flag):
    """The kinds of generated values at a location. Its other values are compared exactly."""

    NONE = 0
    KEY = auto()
    """What a sequence has given out in this execution may be renamed."""
    DERIVED_KEY = auto()
    """An integer that moves with a sequence may be renamed."""
    TIME = auto()
    TOKEN = auto()
    """A long value may be renamed."""
    OMITTED = auto()
    """Of every value there, only whether it is NULL counts."""


class GeneratedValues:
    def __init__(self, catalog: Catalog) -> None:
        self.treatments: dict[Location, Treatment] = {}
        self.sequences: defaultdict[Location, set[int]] = defaultdict(set)
        """For each KEY, the oids of the sequences that its values come from."""
        self.constants: set[tuple[Location, str]] = set()
        """The values at such locations that have been equal in two runs."""
        for relation in set(catalog.relations.values()):
            for name, column in relation.columns.items():
                for oid in _iter_sequences(catalog, column):
                    self._add_key_column(catalog, relation, name, oid)

    def find_drawing_sequence(self, node: ValueNode, state: FinalState) -> int | None:
        """Return the oid of the sequence that has given out the KEY `node` in `state`, if any."""
        if _INTEGER.fullmatch(text := node.text or ""):
            for oid in sorted(self.sequences[node.location]):
                if int(text) in state.drawn_keys.get(oid, ()):
                    return oid
        return None

    def is_fresh(self, node: ValueNode) -> bool:
        """Return whether `node` is a TOKEN or a DERIVED_KEY, and is no known constant."""
        treatment, text = self.treatments[node.location], str(node.text)
        return (node.location, text) not in self.constants and bool(
            (Treatment.TOKEN in treatment and _is_unique_token(text))
            or (Treatment.DERIVED_KEY in treatment and _INTEGER.fullmatch(text))
        )

    def update_treatments(self, original: FinalState, replayed: FinalState) -> None:
        """Learn from two runs of one schedule."""
        self._compare_nodes(original.iter_cells(), replayed.iter_cells(), original, replayed)

    def _add_key_column(self, catalog: Catalog, relation: Relation, name: str, oid: int) -> None:
        location = (f"{get_table_name(relation)}.{name}",)
        if oid in self.sequences[location]:
            return
        self.treatments[location] = Treatment.KEY
        self.sequences[location].add(oid)
        for key in relation.referenced_by:
            for parent, child in zip(key.parent_columns, key.child_columns, strict=True):
                if parent == name:
                    self._add_key_column(catalog, catalog.relations[key.child], child, oid)

    def _compare_nodes(
        self,
        old: Iterable[ValueNode],
        new: Iterable[ValueNode],
        original: FinalState,
        replayed: FinalState,
    ) -> None:
        groups: defaultdict[Location, tuple[list[ValueNode], list[ValueNode]]] = defaultdict(
            lambda: ([], [])
        )
        for side, nodes in enumerate((old, new)):
            for node in nodes:
                groups[node.location][side].append(node)
        for location, sides in groups.items():
            scalars = [[node for node in side if node.text is not None] for side in sides]
            old_labels, new_labels = (Counter(node.label for node in side) for side in scalars)
            is_generated = location in self.treatments or old_labels != new_labels
            # Another number of values is no difference in how they are generated.
            if is_generated and old_labels.total() == new_labels.total():
                old_texts, new_texts = (Counter(str(n.text) for n in side) for side in scalars)
                self._classify(location, old_texts, new_texts, original, replayed)
            old_children, new_children = (_list_children(each, is_generated) for each in sides)
            self._compare_nodes(old_children, new_children, original, replayed)

    def _classify(
        self,
        location: Location,
        old: Counter[str],
        new: Counter[str],
        original: FinalState,
        replayed: FinalState,
    ) -> None:
        treatment = self.treatments.get(location, Treatment.NONE)
        old_keys = {int(text) for text in old if _INTEGER.fullmatch(text)}
        old_offsets = [*filter(None, (find_offset(text, original) for text in old - new))]
        for text in new - old:
            if source := _find_shifted_source(text, old_keys, original, replayed):
                oid, is_key = source
                treatment |= Treatment.KEY if is_key else Treatment.DERIVED_KEY
                self.sequences[location].update([oid] * is_key)
            elif offset := find_offset(text, replayed):
                is_stable = any(map(offset.has_overlap, old_offsets))
                treatment |= Treatment.TIME if is_stable else Treatment.OMITTED
            else:
                treatment |= Treatment.TOKEN if _is_unique_token(text) else Treatment.OMITTED
        if treatment:
            self.treatments[location] = treatment
        if treatment & (Treatment.TOKEN | Treatment.DERIVED_KEY):
            self.constants.update((location, text) for text in old & new)


def _list_children(nodes: Iterable[ValueNode], is_generated: bool) -> list[ValueNode]:
    """Return the children of `nodes`, except the parts of a scalar that is generated as a whole."""
    return [c for node in nodes if node.text is None or not is_generated for c in node.children]


def _iter_sequences(catalog: Catalog, column: Column) -> Iterator[int]:
    if column.sequence:
        yield column.sequence
    elif match := _NEXTVAL.fullmatch(column.default or ""):
        yield from (relation.oid for relation in catalog.find_relations(match[1]))


def _find_shifted_source(
    text: str, old_keys: Container[int], original: FinalState, replayed: FinalState
) -> tuple[int, bool] | None:
    """Return the sequence with which `text` has shifted, and whether `text` is one of its keys."""
    if not _INTEGER.fullmatch(text):
        return None
    sources = [
        (oid, int(text) in keys)
        for oid, keys in replayed.drawn_keys.items()
        if (offset := keys.start - original.drawn_keys.get(oid, keys).start)
        and int(text) - offset in old_keys
    ]
    return max(sources, key=lambda source: source[1], default=None)


def _is_unique_token(text: str) -> bool:
    return bool(_UNIQUE_TOKEN.fullmatch(text)) and not NUMBER.fullmatch(text)
