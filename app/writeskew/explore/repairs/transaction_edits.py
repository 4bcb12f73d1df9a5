"""Edits of a session's transactions. One that does not apply returns the script unchanged."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from writeskew.explore.race_file import meta_commands
from writeskew.explore.repairs.source_editor import EditableScript, ScriptItem
from writeskew.sql.query_analysis import Operation
from writeskew.sql.statement_kind import StatementKind
from writeskew.sql.tokens import Edit, apply_edits, find_keyword, get_keyword, scan_tokens

_TRANSACTION_ENDS = (StatementKind.COMMIT, StatementKind.ROLLBACK)
_INDENT = "  "

type Items = Sequence[ScriptItem]


def iter_transactions(items: Items) -> Iterator[range]:
    """Yield the indexes of each transaction. An end in a deeper branch does not close it."""
    start = None
    for index, item in enumerate(items):
        if item.kind is StatementKind.BEGIN:
            if start is not None:
                yield range(start, index)
            start = index
        elif (
            start is not None
            and item.kind in _TRANSACTION_ENDS
            and item.depth <= items[start].depth
        ):
            yield range(start, index + 1)
            start = None
    if start is not None:
        yield range(start, len(items))


def find_autocommit_indexes(items: Items) -> list[int]:
    """Return the indexes of the statements that commit on their own."""
    enclosed = {index for transaction in iter_transactions(items) for index in transaction}
    return [
        index
        for index, item in enumerate(items)
        if not (item.command or _is_setting(item) or index in enclosed)
    ]


def insert_first_statements(
    script: EditableScript, statements: Mapping[range, Sequence[str]]
) -> EditableScript:
    """Insert `statements` at the start of their transactions, after any settings."""
    items = list(script.items)
    for transaction in sorted(statements, key=lambda each: -each.start):
        index = transaction.start + 1
        while index < len(items) - 1 and _is_setting(items[index]):
            index += 1
        sibling = items[min(index, len(items) - 1)]
        items[index:index] = map(sibling.create_sibling, statements[transaction])
    return script.replace_items(items)


def merge_transactions(
    script: EditableScript, has_effect: Callable[[ScriptItem], bool]
) -> EditableScript:
    """Make one transaction of all that precedes the first possible effect in `script`."""
    items = script.items
    index = find_effect_boundary(items, has_effect)
    head, tail = items[:index], items[index:]
    merged = _merge_all(head)
    if tail and tail[0].depth and merged[-1].line is None:
        # The new COMMIT stands in a branch, so each other branch needs one too.
        commit = tail[0].create_sibling("COMMIT")._replace(leading_text=merged[-1].leading_text)
        completed_tail = _commit_in_other_branches(head, tail)
        return script.replace_items(
            [*merged[:-1], commit, *completed_tail] if completed_tail else items
        )
    return script.replace_items([*merged, *tail])


def find_effect_boundary(items: Items, has_effect: Callable[[ScriptItem], bool]) -> int:
    """Return the index of the first possible effect, or of the BEGIN that encloses it.

    An INSERT that the script commits separately after a COMMIT may stand for an effect.
    """
    autocommit_indexes, transactions = (
        find_autocommit_indexes(items),
        list(iter_transactions(items)),
    )
    has_committed = False
    for index, item in enumerate(items):
        is_insert = any(query.operation is Operation.INSERT for query in item.queries)
        if has_effect(item) or (has_committed and is_insert and index in autocommit_indexes):
            return next((each.start for each in transactions if index in each), index)
        has_committed |= item.kind is StatementKind.COMMIT
    return len(items)


def set_isolation_level(script: EditableScript, level: str) -> EditableScript:
    """Name `level` in each BEGIN, and in each SET TRANSACTION that would override it."""
    return script.replace_items(_set_item_level(item, level) for item in script.items)


def add_retries(script: EditableScript, sqlstates: frozenset[str]) -> EditableScript:
    return script._replace(retry=script.retry | sqlstates)


def add_savepoints(script: EditableScript) -> EditableScript:
    """Put a savepoint before each statement in a transaction whose error `script` handles."""
    items = list(script.items)
    for index in reversed([index for each in iter_transactions(items) for index in each[1:]]):
        handler, statement = items[index], items[index - 1]
        is_handler = handler.command and meta_commands.split_command(handler.text) == (
            "if",
            (":ERROR",),
        )
        if is_handler and not statement.command:
            items.insert(index + 1, _create_child(handler, "ROLLBACK TO SAVEPOINT attempt"))
            items.insert(index - 1, statement.create_sibling("SAVEPOINT attempt"))
    return script.replace_items(items)


def _merge_all(items: Items) -> Items:
    transactions, autocommit_indexes = (
        list(iter_transactions(items)),
        find_autocommit_indexes(items),
    )
    starts = sorted([*autocommit_indexes, *(each.start for each in transactions)])
    if not starts or (len(transactions) == 1 and not autocommit_indexes):
        return items
    first = next(index for index in range(starts[0], -1, -1) if not _is_nested(items[index]))
    keeps_last_end = starts[-1] not in autocommit_indexes and not items[starts[-1]].depth
    removed = {each.start for each in transactions} | {
        index
        for index in range(starts[-1] if keeps_last_end else len(items))
        if items[index].kind is StatementKind.COMMIT
        and not any(map(_is_quit, items[index + 1 : index + 2]))
    }
    removed.discard(first)
    # The last transaction is the likeliest to write, so its BEGIN has the modes that suit all.
    begin = items[transactions[-1].start].text if transactions else "BEGIN"

    merged: list[ScriptItem] = []
    comments = ""
    for index, item in enumerate(items):
        if index == first and item.kind is StatementKind.BEGIN:
            item = item._replace(text=begin)
        elif index == first:
            merged.append(item.create_sibling(begin))
        if index in removed:
            comments += _get_comments(item)
            continue
        if _is_quit(item) and index > first and merged[-1].kind not in _TRANSACTION_ENDS:
            merged.append(item.create_sibling("COMMIT"))
        merged.append(item._replace(leading_text=comments + item.leading_text))
        comments = ""
    if not keeps_last_end:
        merged.append(items[first].create_sibling("COMMIT")._replace(leading_text=comments))
    return merged


def _commit_in_other_branches(head: Items, tail: Items) -> Items:
    """Return `tail` with a COMMIT in the else of each branch that encloses its first item.

    Return nothing unless each of those branches is the `if` of a plain if or if-else.
    """
    depth = tail[0].depth
    for item in reversed(head):
        if item.depth < depth:
            if item.command != "if":
                return ()
            depth = item.depth
    depth, completed = tail[0].depth, []
    for item in tail:
        if item.depth >= depth:
            completed.append(item)
            continue
        depth, commit = item.depth, _create_child(item, "COMMIT")
        if item.command == "elif":
            return ()
        new_else = item.create_sibling("\\else")._replace(terminator="")
        completed += [item, commit] if item.command == "else" else [new_else, commit, item]
    return completed


def _set_item_level(item: ScriptItem, level: str) -> ScriptItem:
    if item.kind not in (StatementKind.BEGIN, StatementKind.SETTING):
        return item
    tokens = scan_tokens(item.sql)
    start = find_keyword(tokens, ["isolation"]) + 2
    if start >= len(tokens):
        is_begin = item.kind is StatementKind.BEGIN
        return item._replace(text=f"{item.text} ISOLATION LEVEL {level}") if is_begin else item
    words = tokens[start : start + (1 if get_keyword(tokens, start) == "serializable" else 2)]
    if [word.keyword for word in words] == level.lower().split():
        return item
    return item._replace(text=apply_edits(item.text, [Edit(words[0].start, words[-1].end, level)]))


def _create_child(branch: ScriptItem, sql: str) -> ScriptItem:
    return ScriptItem(sql, indent=branch.indent + _INDENT, depth=branch.depth + 1)


def _get_comments(item: ScriptItem) -> str:
    """Return what remains of `item` when it is removed."""
    if "--" not in item.trailing_text:
        return item.leading_text
    return f"{item.leading_text}{item.indent}{item.trailing_text.strip()}\n"


def _is_setting(item: ScriptItem) -> bool:
    return item.command == "set" or item.kind is StatementKind.SETTING


def _is_nested(item: ScriptItem) -> bool:
    return item.depth > 0 or item.command in ("elif", "else")


def _is_quit(item: ScriptItem) -> bool:
    return item.command in meta_commands.QUIT_COMMANDS
