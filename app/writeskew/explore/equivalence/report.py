"""What the report says of serial equivalence: the rows that differ, or what was not compared."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from writeskew.explore.equivalence.comparison import Difference
from writeskew.explore.equivalence.final_state import FinalState, TableRow
from writeskew.explore.equivalence.generated_values import GeneratedValues, Treatment
from writeskew.trace.exploration_result import Counterexample, RuleKind, RuleViolation
from writeskew.trace.statement_result import StatementResult

VIOLATION = RuleViolation(RuleKind.SERIAL, "", StatementResult(), "serial equivalence")
_MAX_ROWS_SHOWN = 20
_RENAMED = "Generated keys and tokens are compared by what they refer to"
_SENTENCES = {
    Treatment.KEY: _RENAMED,
    Treatment.DERIVED_KEY: _RENAMED,
    Treatment.TOKEN: _RENAMED,
    Treatment.TIME: "Times are compared by their distance from the clock",
    Treatment.OMITTED: "Values that differ between two runs of one order are left out",
}


class Mismatch(NamedTuple):
    session_names: Sequence[str]
    """Those of the nearest serial execution, in its order."""
    difference: Difference

    def annotate(self, counterexample: Counterexample) -> Counterexample:
        """Return `counterexample` with the rows that differ."""
        unexpected, missing = self.difference
        tables = {}
        for table, columns in {row.table: row.columns for row in unexpected + missing}.items():
            tables[f"{table} in this order"] = _build_table(table, columns, unexpected)
            tables[f"{table} in the serial order"] = _build_table(table, columns, missing)
        order = ", then ".join(self.session_names) or "no session"
        advice = (
            f"The nearest serial order runs {order}; only the rows that differ are shown. If the "
            "difference is harmless, leave its table.column out with the option ignore."
        )
        return replace(
            counterexample, violation=VIOLATION, failure=None, tables=tables, advice=advice
        )


def iter_assumptions(
    states: Iterable[FinalState],
    generated: GeneratedValues,
    ignored_names: Sequence[str],
    opaque_types: Collection[str],
) -> Iterator[str]:
    """Yield a sentence on each kind of value in `states` that is not compared exactly."""
    nodes = (node for state in states for cell in state.iter_cells() for node in cell.iter_nodes())
    names = defaultdict(set)
    for location in {node.location for node in nodes} & generated.treatments.keys():
        name = location[0] if len(location) == 1 else f"part of {location[0]}"
        treatment = generated.treatments[location]
        for kind in treatment & Treatment.OMITTED or treatment:
            names[_SENTENCES[kind]].add(name)
    for sentence in sorted(names):
        yield f"{sentence}: {', '.join(sorted(names[sentence]))}."
    if ignored_names:
        yield f"As requested, these are left out: {', '.join(ignored_names)}."
    if opaque_types:
        yield f"Returned objects are compared by type alone: {', '.join(sorted(opaque_types))}."


def _build_table(table: str, columns: tuple[str, ...], rows: Iterable[TableRow]) -> StatementResult:
    cells = [dict(zip(row.columns, row.values, strict=True)) for row in rows if row.table == table]
    values = tuple(tuple(map(each.get, columns)) for each in cells[:_MAX_ROWS_SHOWN])
    return StatementResult(f"SELECT {len(cells)}", columns, values, len(cells))
