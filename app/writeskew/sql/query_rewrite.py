"""Edits to one query that redirect its clock, sequence calls and locks to schema writeskew.

A replacement function has the name and the signature of the built-in one, so that result columns
and inferred parameter types do not change.
"""

from collections.abc import Iterator

from writeskew.sql.tokens import Edit, Tokens, find_keyword, get_keyword

CLOCK_FUNCTIONS = ("now", "transaction_timestamp", "statement_timestamp", "clock_timestamp")
CLOCK_KEYWORD_TYPES = {
    "current_timestamp": "timestamptz",
    "localtimestamp": "timestamp",
    "current_date": "date",
    "current_time": "timetz",
    "localtime": "time",
}
RUNNING_CLOCKS = ("clock_timestamp", "pg_current_xact_id", "txid_current")
"""The functions whose values rise with the time of the call, as those of a sequence do."""
ADVISORY_LOCK_FUNCTIONS = tuple(
    f"pg_{operation}{mode}"
    for operation in (
        "advisory_lock",
        "advisory_xact_lock",
        "advisory_unlock",
        "try_advisory_lock",
        "try_advisory_xact_lock",
    )
    for mode in ("", "_shared")
)

SEQUENCE_FUNCTIONS = ("nextval", "setval")

OFFSET_PAUSE = " OFFSET {}::pg_catalog.int4 "
"""A pause is false, so this skips no row. It runs once, between the snapshot and the first row."""

_LOCK_STRENGTHS = ("update", "share", "no", "key")
_CTE_STARTS = ("(", "materialized", "not")
_LIST_KEYWORDS = ("from", "using", "select", "perform", "by", "set", "returning", "into")
_SELECT_PREFIXES = ("select", "with", "table", "(")
_SELECT_SUFFIXES = ("order", "limit", "offset", "fetch", "for", "union", "intersect", "except")
# The planner pushes no whole-row condition into a subquery, and evaluates an uncorrelated one once,
# before the first row. IS NOT NULL keeps the row estimate, and so the plan of an outer query.
_LOCKING_SELECT_SUFFIX = (
    ') AS "writeskew row" WHERE (SELECT writeskew.pause_at_snapshot()) IS NOT NULL'
    ' AND writeskew.pause_after_lock(pg_catalog.to_json("writeskew row".*)) IS NOT NULL'
)


def redirect_advisory_locks(tokens: Tokens) -> Iterator[Edit]:
    """Yield the edits that pause before each advisory lock function in `tokens`."""
    return _redirect_calls(tokens, ADVISORY_LOCK_FUNCTIONS)


def redirect_sequence_calls(tokens: Tokens) -> Iterator[Edit]:
    """Yield the edits that pause before each call in `tokens` that changes a sequence."""
    return _redirect_calls(tokens, SEQUENCE_FUNCTIONS)


def redirect_running_clock(tokens: Tokens) -> Iterator[Edit]:
    """Yield the edits that pause at each reading of a running clock in `tokens`."""
    return _redirect_calls(tokens, RUNNING_CLOCKS)


def redirect_clock(tokens: Tokens) -> Iterator[Edit]:
    """Yield the edits that shift each reading of the clock in `tokens`."""
    yield from _redirect_calls(tokens, (*CLOCK_FUNCTIONS, *RUNNING_CLOCKS, "timeofday"))
    for index, token in enumerate(tokens):
        if token.keyword in CLOCK_KEYWORD_TYPES and get_keyword(tokens, index - 1) != "as":
            call = f' writeskew."{token.keyword}"()'
            if get_keyword(tokens, index + 1) == "(" and get_keyword(tokens, index + 3) == ")":
                type_name = f"pg_catalog.{CLOCK_KEYWORD_TYPES[token.keyword]}"
                yield Edit(token.start, token.end, f" CAST({call} AS {type_name}")
                yield Edit(tokens[index + 3].start, tokens[index + 3].end, "))")
            else:
                yield Edit(token.start, token.end, call)
        elif (
            token.text.lower() == "'now'"
            and get_keyword(tokens, index + 1) == "::"
            and get_keyword(tokens, index + 2) in CLOCK_KEYWORD_TYPES.values()
        ):
            # Unlike a function call, a CASE leaves the column named after the type.
            yield Edit(token.start, token.end, " CASE WHEN true THEN writeskew.now() END")


def redirect_introspection(tokens: Tokens) -> Iterator[Edit]:
    """Yield the edits that hide the instrumentation from pg_locks and current_query()."""
    yield from _redirect_calls(tokens, ("current_query",))
    is_cte = False
    for index, token in enumerate(tokens):
        if token.identifier != "pg_locks":
            continue
        is_cte |= (
            get_keyword(tokens, index + 1) == "as" and get_keyword(tokens, index + 2) in _CTE_STARTS
        )
        if get_keyword(tokens, index - 1) == ".":
            if (schema := tokens[index - 2]).identifier == "pg_catalog":
                yield Edit(schema.start, schema.end, "writeskew")
        elif not is_cte and _is_from_item(tokens, index):
            yield Edit(token.start, token.end, " writeskew.pg_locks")


def _is_from_item(tokens: Tokens, index: int) -> bool:
    """Tell whether the name at `index` stands for a relation, and not for a row of one."""
    if get_keyword(tokens, index + 1) == ".":
        return False
    while get_keyword(tokens, index - 1) == "(":
        index -= 1
    if get_keyword(tokens, index - 1) != ",":
        return get_keyword(tokens, index - 1) in ("from", "join", "only", "table", "using")
    depth = 0
    for token in reversed(tokens[:index]):
        depth += {")": 1, "(": -1}.get(token.keyword, 0)
        if depth < 0 or (not depth and token.keyword in _LIST_KEYWORDS):
            return token.keyword in ("from", "using")
    return False


def _redirect_calls(tokens: Tokens, function_names: tuple[str, ...]) -> Iterator[Edit]:
    for index, token in enumerate(tokens):
        if token.identifier not in function_names or get_keyword(tokens, index + 1) != "(":
            continue
        has_parameters = token.identifier in (*ADVISORY_LOCK_FUNCTIONS, *SEQUENCE_FUNCTIONS)
        if not has_parameters and get_keyword(tokens, index + 2) != ")":
            continue  # A relation or an alias with a column list.
        if get_keyword(tokens, index - 1) != ".":
            yield Edit(token.start, token.end, f"writeskew.{token.identifier}")
        elif (schema := tokens[index - 2]).identifier == "pg_catalog":
            yield Edit(schema.start, schema.end, "writeskew")


def find_locking_selects(tokens: Tokens) -> set[range | None]:
    """Return the index range of each SELECT with a locking clause. None cannot be wrapped."""
    selects: set[range | None] = set()
    group_starts = [0]
    for index, token in enumerate(tokens):
        if token.keyword == "(":
            group_starts.append(index + 1)
        elif token.keyword == ")" and len(group_starts) > 1:
            group_starts.pop()
        elif token.keyword == "for" and get_keyword(tokens, index + 1) in _LOCK_STRENGTHS:
            selects.add(_find_select(tokens, group_starts[-1]))
    return selects


def _find_select(tokens: Tokens, group_start: int) -> range | None:
    """Return the range of the SELECT in the group at `group_start`, without its WITH clause."""
    end = find_keyword(tokens, [")", ";"], group_start)
    if group_start == 0 and tokens[0].keyword == "(" and tokens[1].keyword in _SELECT_PREFIXES:
        return range(end)
    start = find_keyword(tokens, ["select", "perform", "table", "insert"], group_start)
    if start >= end or tokens[start].keyword == "insert":
        return None
    before, after = group_start - 1, end
    while get_keyword(tokens, before) == "(" and get_keyword(tokens, after) == ")":
        before, after = before - 1, after + 1
    # Clauses after the parentheses belong to the same SELECT.
    if get_keyword(tokens, after) in _SELECT_SUFFIXES:
        if before < 0:
            return _find_select(tokens, 0)
        if get_keyword(tokens, before) in ("(", ")"):
            return None
    return None if _is_insert_source(tokens, before + 1) else range(start, end)


def _is_insert_source(tokens: Tokens, start: int) -> bool:
    """Tell whether the group at `start` feeds an INSERT, which gives its literals their types."""
    depth = 0
    for token in reversed(tokens[:start]):
        depth += {")": 1, "(": -1}.get(token.keyword, 0)
        if depth < 0 or (not depth and token.keyword in ("select", "values", "conflict")):
            return False
        if not depth and token.keyword == "insert":
            return True
    return False


def can_lock_rows(cursor_header: Tokens) -> bool:
    """Return whether the options in `cursor_header` are compatible with FOR UPDATE."""
    keywords = {token.keyword for token in cursor_header}
    is_scrollable = "scroll" in keywords and "no" not in keywords
    return not (is_scrollable or keywords & {"with", "insensitive"})


def wrap_locking_selects(tokens: Tokens, *, skips_outermost: bool = False) -> Iterator[Edit]:
    """Yield the edits that pause each locking SELECT at its snapshot and after each row."""
    end = find_keyword(tokens, [";"])
    for select in filter(None, find_locking_selects(tokens)):
        if skips_outermost and select.stop == end:
            continue
        first, last = tokens[select[0]], tokens[select[-1]]
        if first.keyword == "perform":
            yield Edit(first.end, first.end, " * FROM (SELECT ")
        else:
            yield Edit(first.start, first.start, "SELECT * FROM (")
        yield Edit(last.end, last.end, _LOCKING_SELECT_SUFFIX)


def pause_before_scan(tokens: Tokens) -> Iterator[Edit]:
    """Yield the edit that pauses an outermost locking SELECT that cannot be wrapped."""
    index, end = find_keyword(tokens, ["for"]), find_keyword(tokens, [";"])
    has_offset = any(token.keyword == "offset" for token in tokens)
    if get_keyword(tokens, index + 1) not in _LOCK_STRENGTHS or has_offset:
        return
    # OFFSET must be next to LIMIT, which may stand on either side of the locking clause.
    is_last = find_keyword(tokens, ["limit", "fetch"], index) < end
    offset = tokens[end - 1].end if is_last else tokens[index].start
    yield Edit(offset, offset, OFFSET_PAUSE.format("writeskew.pause_before_scan()"))
