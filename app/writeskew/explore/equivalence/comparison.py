"""Compares two final states up to a renaming of their generated values.

Each generated key or token becomes a symbol. Color refinement then names a symbol by the records in
which it occurs, so that a foreign key is compared by the row that it refers to.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from writeskew.explore.equivalence.final_state import FinalState, Record, SessionResult, TableRow
from writeskew.explore.equivalence.generated_values import GeneratedValues, Treatment
from writeskew.explore.equivalence.times import NOW, assign_time_labels, find_offset
from writeskew.explore.equivalence.values import Location, ValueNode

_OMITTED = "omitted"


class _Symbol(NamedTuple):
    name: Hashable
    location: Location


class _Time(NamedTuple):
    label: str


class _Compound(NamedTuple):
    label: str
    children: tuple[_Term, ...]
    is_ordered: bool


type _Term = str | _Symbol | _Time | _Compound


class Projection(NamedTuple):
    """A final state, with the sessions whose return values are compared."""

    state: FinalState
    sessions: Sequence[SessionResult]

    @property
    def records(self) -> list[Record]:
        return [*self.state.row_records, *(each.record for each in self.sessions)]


class Difference(NamedTuple):
    unexpected: list[TableRow]
    missing: list[TableRow]

    @property
    def row_count(self) -> int:
        return len(self.unexpected) + len(self.missing)


def compare_states(
    actual: Projection, expected: Projection, generated: GeneratedValues
) -> Difference:
    """Return the records that only `actual` has, and those that only `expected` has."""
    if actual.state.balances == expected.state.balances and (
        Counter(each.record.node for each in actual.sessions)
        == Counter(each.record.node for each in expected.sessions)
    ):
        return Difference([], [])
    abstraction = _Abstraction(generated, [actual, expected])
    sides = [abstraction.convert_records(each) for each in (actual, expected)]
    # Refinement spreads a difference to every linked record, so the plain one is reported first.
    difference = _compute_difference(
        [[_hash_term(term, {}, []) for term in side] for side in sides], sides
    )
    return (
        difference
        if difference.row_count
        else _compute_difference([*map(_compute_refined_hashes, sides)], sides)
    )


def compute_shape(nodes: Iterable[ValueNode], generated: GeneratedValues) -> list[int]:
    """Return a key for `nodes` that leaves out every scalar at a generated location."""

    def hash_node(node: ValueNode) -> int:
        if node.text is not None and node.location in generated.treatments:
            return hash(_OMITTED)
        children = [*map(hash_node, node.children)]
        return hash((node.label, *(children if node.is_ordered else sorted(children))))

    return sorted(map(hash_node, nodes))


class _Abstraction:
    """Replaces the generated values of some states by symbols and by labels of times."""

    def __init__(self, generated: GeneratedValues, projections: Sequence[Projection]) -> None:
        self._generated = generated
        self._initial_values: set[tuple[Location, str]] = set()
        time_nodes: list[tuple[FinalState, ValueNode]] = []
        for projection in projections:
            for record in projection.records:
                for node in record.node.iter_nodes():
                    treatment = generated.treatments.get(node.location)
                    if treatment and record.balance < 0:
                        self._initial_values.add((node.location, str(node.text)))
                    if treatment and Treatment.TIME in treatment:
                        time_nodes.append((projection.state, node))
        texts = defaultdict(list)
        for state, node in time_nodes:
            offset = find_offset(text := str(node.text), state)
            if offset and not (offset.is_precise and (node.location, text) in self._initial_values):
                texts[state].append(text)
        self._time_labels = assign_time_labels(texts)

    def convert_records(self, projection: Projection) -> dict[_Term, Record]:
        """Return the records by their terms, without the rows that were only touched."""
        records: dict[_Term, Record] = {}
        for record in projection.records:
            term = self._convert_node(record.node, projection.state)
            earlier = records.get(term)
            records[term] = record._replace(
                balance=record.balance + (earlier.balance if earlier else 0)
            )
        removed = {_remove_times(t, []): t for t, record in records.items() if record.balance == -1}
        for term, record in [*records.items()] if self._time_labels else ():
            new_times: list[str] = []
            old_times: list[str] = []
            if record.balance == 1 and (old := removed.pop(_remove_times(term, new_times), None)):
                _remove_times(old, old_times)
                if all(new in (NOW, was) for new, was in zip(new_times, old_times, strict=True)):
                    del records[term], records[old]
        return {term: record for term, record in records.items() if record.balance}

    def _convert_node(self, node: ValueNode, state: FinalState) -> _Term:
        generated, location, text = self._generated, node.location, node.text
        treatment = generated.treatments.get(location)
        if text is None or treatment is None:
            children = tuple(self._convert_node(child, state) for child in node.children)
            return _Compound(node.label, children, node.is_ordered) if children else node.label
        if Treatment.OMITTED in treatment:
            return _OMITTED
        if (oid := generated.find_drawing_sequence(node, state)) is not None:
            return _Symbol((oid, int(text)), location)
        if Treatment.TIME in treatment and find_offset(text, state):
            return _Time(self._time_labels.get((state, text), repr(text)))
        if generated.is_fresh(node) and (location, text) not in self._initial_values:
            return _Symbol(text, location)
        return repr(text)


def _remove_times(term: _Term, labels: list[str]) -> _Term:
    """Return `term` without its times, and append those to `labels`."""
    if isinstance(term, _Compound):
        return term._replace(children=tuple(_remove_times(each, labels) for each in term.children))
    if isinstance(term, _Time):
        labels.append(term.label)
        return _OMITTED
    return term


def _hash_term(term: _Term, colors: Mapping[Hashable, int], symbols: list[_Symbol]) -> int:
    """Hash `term` with `colors` in place of its symbols, and append those to `symbols`."""
    if isinstance(term, _Compound):
        children = [_hash_term(child, colors, symbols) for child in term.children]
        return hash((term.label, *(children if term.is_ordered else sorted(children))))
    if isinstance(term, _Symbol):
        symbols.append(term)
        return colors.get(term.name, 0)
    return hash(term)


def _compute_refined_hashes(records: Mapping[_Term, Record]) -> list[int]:
    """Return a hash of each of `records` that covers the records to which its symbols link it."""
    colors: dict[Hashable, int] = {}
    while True:
        hashes = []
        occurrences = defaultdict(list)
        for term, record in records.items():
            symbols: list[_Symbol] = []
            hashes.append(_hash_term(term, colors, symbols))
            for name, location in symbols:
                occurrences[name].append(hash((hashes[-1], location, str(record.balance))))
        refined = {name: hash(tuple(sorted(each))) for name, each in occurrences.items()}
        if len(set(refined.values())) == len(set(colors.values())):
            return hashes
        colors = refined


def _compute_difference(
    hashes: Sequence[Sequence[int]], sides: Sequence[Mapping[_Term, Record]]
) -> Difference:
    """Return the first of `sides` minus the second, where `hashes` identify their records."""
    present: tuple[defaultdict[int, list[TableRow]], ...] = defaultdict(list), defaultdict(list)
    for index, side in enumerate(sides):
        for key, record in zip(hashes[index], side.values(), strict=True):
            # A row that one state has removed is a row that the other state has in addition.
            present[index if record.balance > 0 else 1 - index][key] += [record.row] * abs(
                record.balance
            )
    unexpected, missing = (
        [row for key, rows in own.items() for row in rows[len(other.get(key, ())) :]]
        for own, other in (present, present[::-1])
    )
    return Difference(unexpected, missing)
