"""The queries within a statement, with the offsets of their clauses, for editing its text.

The parse tree gives each query's structure, and the offset of its first table. The tree has no end
offsets, so the tokens after that table give the boundaries of the clauses.
"""

from collections.abc import Iterator
from typing import NamedTuple

from writeskew.sql.parse_tree import (
    Fields,
    Node,
    get_names,
    iter_child_nodes,
    parse_statement,
    unwrap_node,
)
from writeskew.sql.query_analysis import Operation
from writeskew.sql.scanner import LexemeKind, iter_lexemes
from writeskew.sql.tokens import Tokens, find_keyword, get_keyword, iterate_top_level, scan_tokens

_OPERATIONS = {f"{operation.name.title()}Stmt": operation for operation in Operation}
_CLAUSE_KEYWORDS = {
    *("set", "where", "group", "having", "window", "order", "limit", "offset", "fetch", "for"),
    *("union", "intersect", "except", "returning"),
}
_AGGREGATES = {"count", "sum", "min", "max", "avg", "every", "bool_and", "bool_or"}
_EXCLUSIVE_STRENGTHS = ("LCS_FORUPDATE", "LCS_FORNOKEYUPDATE")

type Span = tuple[int, int]


class QueryClauses(NamedTuple):
    """A SELECT, INSERT, UPDATE or DELETE on a table, at any depth of its statement."""

    operation: Operation
    table: str
    """The first that it names, without its schema."""
    fields: Fields
    """Of its node in the parse tree."""
    text: str
    """The whole text to which the offsets refer."""
    source_span: Span
    """Its tables, with their aliases and joins."""
    clauses: dict[str, Tokens]
    """The tokens of each later clause, by its first keyword. ON CONFLICT is under `on`."""
    end: int
    is_lockable: bool
    """It is a SELECT on which FOR UPDATE is valid, and locks all the rows that it depends on."""

    @property
    def source(self) -> str:
        return self.text[slice(*self.source_span)]

    @property
    def has_one_table(self) -> bool:
        sources = [unwrap_node(each).type for each in self.fields.get("fromClause", ())]
        if self.operation is Operation.SELECT:
            return sources == ["RangeVar"]
        return not (sources or "usingClause" in self.fields)

    @property
    def has_subquery_condition(self) -> bool:
        return any(
            node.type == "SubLink" for node in iter_own_nodes(self.fields.get("whereClause"))
        )

    @property
    def has_limit(self) -> bool:
        return has_limit(self.fields)

    @property
    def lock_strength(self) -> str:
        """As the parse tree spells it, such as `LCS_FORUPDATE`. Empty without a locking clause."""
        clauses = self.fields.get("lockingClause")
        return str(clauses[0]["LockingClause"]["strength"]) if clauses else ""

    @property
    def locks_exclusively(self) -> bool:
        is_write = self.operation in (Operation.UPDATE, Operation.DELETE)
        return is_write or self.lock_strength in _EXCLUSIVE_STRENGTHS

    def get_clause_text(self, keyword: str) -> str:
        """Return the text after the clause's `keyword`, or an empty string if it is absent."""
        tokens = self.clauses.get(keyword)
        return self.text[tokens[1].start : tokens[-1].end] if tokens else ""

    def find_end_before(self, *keywords: str) -> int:
        """Return the end of the last token before the first clause among `keywords`."""
        end = self.source_span[1]
        for keyword, tokens in self.clauses.items():
            if keyword in keywords:
                return end
            end = tokens[-1].end
        return self.end


def mask_variables(sql: str) -> str:
    """Return `sql` with each psql variable replaced by a constant or name of the same length."""
    return "".join(
        _mask_variable(text) if kind is LexemeKind.VARIABLE else text
        for kind, text, _ in iter_lexemes(sql, is_psql=True)
    )


def find_queries(sql: str, text: str | None = None, offset: int = 0) -> list[QueryClauses]:
    """Return the queries of the statement `sql`, outermost first, or none if it does not parse.

    If `sql` is a masked part of `text`, its first character stands at `offset` there.
    """
    root = parse_statement(sql)
    if root is None:
        return []
    tokens = scan_tokens(sql)
    # The parser counts bytes.
    indexes, byte_offset, previous_start = {}, 0, 0
    for index, token in enumerate(tokens):
        byte_offset += len(sql[previous_start : token.start].encode())
        indexes[byte_offset], previous_start = index, token.start
    shifted = [each._replace(start=each.start + offset, end=each.end + offset) for each in tokens]
    return [
        _build_query(node, table, shifted, indexes[table["location"]], text or sql, allows_lock)
        for node, allows_lock in _iter_query_nodes(root)
        if (table := _find_first_table(node))
    ]


def has_limit(select: Fields) -> bool:
    return "limitCount" in select or "limitOffset" in select


def iter_own_nodes(value: object) -> Iterator[Node]:
    """Yield the nodes at every depth of `value`, except those of nested queries."""
    for node in iter_child_nodes(value):
        if node.type not in _OPERATIONS:
            yield node
            yield from iter_own_nodes(node.fields)


def iter_aggregates(select: Fields) -> Iterator[tuple[str, Fields]]:
    """Yield the name and the call of each built-in aggregate or window function of `select`."""
    for node in iter_own_nodes(select.get("targetList")):
        if node.type == "FuncCall":
            name = get_names(node.fields["funcname"])[-1]
            if name in _AGGREGATES or name.endswith("_agg") or "over" in node.fields:
                yield name, node.fields


def format_identifier(name: str) -> str:
    """Return `name` as SQL, in quotes only if it needs them."""
    root = parse_statement(f"SELECT {name}")
    references = [
        node.fields for node in iter_own_nodes(root and root.fields) if node.type == "ColumnRef"
    ]
    is_plain = [get_names(each["fields"]) for each in references] == [[name]]
    return name if is_plain else '"' + name.replace('"', '""') + '"'


def _mask_variable(reference: str) -> str:
    quote = '"' if reference.startswith(':"') else "'"
    return f"{quote}{'_' * (len(reference) - 2)}{quote}"


def _iter_query_nodes(node: Node, allows_lock: bool = True) -> Iterator[tuple[Node, bool]]:
    """Yield each query under `node`, and whether its context allows a locking clause."""
    fields = node.fields
    if node.type == "SelectStmt" and "larg" in fields:  # A set operation.
        for operand in (fields["larg"], fields["rarg"]):
            yield from _iter_query_nodes(Node(node.type, operand), allows_lock=False)
        fields = {"withClause": fields.get("withClause")}
    elif node.type in _OPERATIONS:
        yield node, allows_lock
    # EXISTS stops at its first row, so it would lock only that one.
    is_exists = fields.get("subLinkType") == "EXISTS_SUBLINK"
    for child in iter_child_nodes(fields):
        yield from _iter_query_nodes(child, allows_lock=not is_exists)


def _find_first_table(node: Node) -> Fields | None:
    if node.type != "SelectStmt":
        return dict(node.fields["relation"])
    source = unwrap_node(next(iter(node.fields.get("fromClause", ())), None))
    while source.type == "JoinExpr":
        source = unwrap_node(source.fields["larg"])
    return source.fields if source.type == "RangeVar" else None


def _build_query(
    node: Node, table: Fields, tokens: Tokens, start: int, text: str, allows_lock: bool
) -> QueryClauses:
    """Describe `node`, whose `table` is named by the token at index `start`."""
    operation, fields = _OPERATIONS[node.type], node.fields
    while get_keyword(tokens, start - 1) in ("(", "only"):
        start -= 1
    tokens = tokens[start : find_keyword(tokens, [")", ";"], start)]
    boundaries: dict[str, int] = {}
    for index in iterate_top_level(tokens):
        keyword = tokens[index].keyword
        is_conflict = (keyword, get_keyword(tokens, index + 1)) == ("on", "conflict")
        is_after_select = is_conflict or keyword in ("union", "intersect", "except", "returning")
        if operation is Operation.SELECT and is_after_select:
            tokens = tokens[:index]  # The rest belongs to an enclosing query.
            break
        if is_conflict or keyword in _CLAUSE_KEYWORDS:
            boundaries.setdefault(keyword, index)
    starts = [*boundaries.values(), len(tokens)]
    merges_rows = any(iter_aggregates(fields)) or any(
        key in fields for key in ("distinctClause", "groupClause", "havingClause")
    )
    return QueryClauses(
        operation,
        table["relname"],
        fields,
        text,
        (tokens[0].start, tokens[starts[0] - 1].end),
        {key: tokens[i:j] for (key, i), j in zip(boundaries.items(), starts[1:], strict=True)},
        tokens[-1].end,
        is_lockable=operation is Operation.SELECT and allows_lock and not merges_rows,
    )
