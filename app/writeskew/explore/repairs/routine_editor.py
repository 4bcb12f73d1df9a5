"""The functions, procedures and triggers that a set-up defines, as editable text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from writeskew.explore.repairs.source_editor import EditableScript, ScriptItem
from writeskew.sql.parse_tree import EMPTY_STATEMENT, get_names, parse_statement
from writeskew.sql.plpgsql import RoutineParseError, parse_definition
from writeskew.sql.plpgsql_statements import find_into_clause
from writeskew.sql.query_clauses import QueryClauses, find_queries
from writeskew.sql.routine_body import QuerySpan
from writeskew.sql.tokens import Edit, apply_edits, scan_tokens, split_string

_SELECT = "SELECT "


class EditableRoutine:
    """The routine that the statement `definition` creates. Offsets refer to `body.text`."""

    def __init__(self, name: str, definition: str) -> None:
        self.name = name
        self._definition = definition
        _, self.body, self._literal_span, self.is_volatile = parse_definition(definition)
        self.tokens = scan_tokens(self.body.text)
        options = (parse_statement(definition) or EMPTY_STATEMENT).fields.get("options", ())
        self.is_plpgsql = {"String": {"sval": "plpgsql"}} in (
            option["DefElem"].get("arg") for option in options
        )
        self.queries = [query for span in self.body.query_spans for query in self._parse(span)]

    @property
    def first_statement_offset(self) -> int:
        if not self.is_plpgsql:
            return self.body.query_spans[0].tokens[0].start
        keywords = [token.keyword for token in self.tokens]
        return self.tokens[keywords.index("begin") + 1].start

    def find_statement_offset(self, query: QueryClauses) -> int:
        """Return the start of the statement that contains `query`, where it would be paused."""
        offsets = (point.offset for point in self.body.pause_points)
        earlier = (offset for offset in offsets if offset <= query.source_span[0])
        return max(earlier, default=self.first_statement_offset)

    def insert_select(self, offset: int, select: str) -> Edit:
        """Return an edit that runs `select` before the statement at `offset`, ignoring its rows."""
        if self.is_plpgsql:
            select = f"PERFORM {select.removeprefix(_SELECT)}"
        before = self.body.text[:offset]
        indent = before.rpartition("\n")[2]
        begins_line = "\n" in before and not indent.strip()
        return Edit(offset, offset, f"{select};\n{indent}" if begins_line else f"{select}; ")

    def format_definition(self, edits: Iterable[Edit]) -> str:
        """Return the definition with `edits` applied to its body, in the same kind of quotes."""
        text = apply_edits(self.body.text, edits)
        if self._literal_span is None:
            return text
        if text == self.body.text:
            return self._definition
        start, end = self._literal_span
        delimiter, _ = split_string(scan_tokens(self._definition, start, end)[0]) or ("'", "")
        value = text.replace("'", "''") if delimiter == "'" else text
        return apply_edits(self._definition, [Edit(start, end, f"{delimiter}{value}{delimiter}")])

    def _parse(self, span: QuerySpan) -> list[QueryClauses]:
        """Mask the syntax of PL/pgSQL in `span`, without moving any other token."""
        tokens, text = span.tokens, self.body.text
        start, end = find_into_clause(tokens)
        masked = [*tokens[start:end], *(each for each in tokens[:1] if each.keyword == "return")]
        edits = [Edit(each.start, each.end, " " * len(each.text)) for each in masked]
        if tokens[0].keyword == "perform":
            edits.append(Edit(tokens[0].start, tokens[0].end, _SELECT))
        prefix = _SELECT if span.is_expression else ""
        sql = apply_edits(text, edits)[tokens[0].start : tokens[-1].end]
        return find_queries(prefix + sql, text, tokens[0].start - len(prefix))


def parse_routine_item(item: ScriptItem) -> EditableRoutine | None:
    """Return the routine that `item` creates, if it is volatile and in PL/pgSQL or SQL."""
    root = parse_statement(item.sql) or EMPTY_STATEMENT
    if root.type != "CreateFunctionStmt":
        return None
    try:
        routine = EditableRoutine(get_names(root.fields["funcname"])[-1], item.text)
    except RoutineParseError:
        return None
    return routine if routine.is_volatile and routine.body.query_spans else None


class CallGraph:
    """Which names a statement can reach through the routines and triggers of `setups`."""

    def __init__(self, setups: Sequence[EditableScript]) -> None:
        self.routines: list[EditableRoutine] = []
        self.trigger_names: set[str] = set()
        """Of the routines that triggers run."""
        self._successors: dict[str, set[str]] = defaultdict(set)
        for item in (item for script in setups for item in script.items):
            root = parse_statement(item.sql) or EMPTY_STATEMENT
            if root.type == "CreateTrigStmt":
                function_name = get_names(root.fields["funcname"])[-1]
                self._successors[root.fields["relation"]["relname"]].add(function_name)
                self.trigger_names.add(function_name)
            elif routine := parse_routine_item(item):
                self.routines.append(routine)
                self._successors[routine.name].update(_iter_identifiers(routine.body.text))

    def find_reachable_names(self, sql: str) -> set[str]:
        names: set[str] = set()
        pending = set(_iter_identifiers(sql))
        while pending:
            names |= pending
            pending = {name for each in pending for name in self._successors.get(each, ())} - names
        return names


def _iter_identifiers(sql: str) -> Iterator[str]:
    return (token.identifier for token in scan_tokens(sql) if token.identifier)
