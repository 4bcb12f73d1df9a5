"""A recursive-descent parser for the block structure of PL/pgSQL (pl_gram.y).

libpg_query's PL/pgSQL parser reports no offsets, and without a catalog it rejects valid bodies,
such as an assignment to a field of a composite variable. No pause adds a line to the body, and
each is a simple expression, which leaves FOUND and ROW_COUNT unchanged.
"""

from collections.abc import Iterable
from typing import NamedTuple

from writeskew.sql.plpgsql_statements import (
    Cursors,
    StatementBuilder,
    find_assignment_operator,
    find_into_clause,
)
from writeskew.sql.polling_loops import find_polling_loop
from writeskew.sql.routine_body import PausePoint, RoutineBody, RoutineParseError, RoutineStatement
from writeskew.sql.routine_variables import Scope
from writeskew.sql.token_reader import TokenReader
from writeskew.sql.tokens import (
    Token,
    Tokens,
    find_keyword,
    get_keyword,
    join_tokens,
    scan_tokens,
    split_string,
)

_STATEMENT_LIST_TERMINATORS = frozenset(["end", "else", "elsif", "elseif", "when", "exception"])
_MESSAGE_LEVELS = frozenset(["debug", "log", "info", "notice", "warning"])


class _Loop(NamedTuple):
    label: str
    repeated_statement_index: int | None
    """That of the loop's header, if each iteration accesses the database through it."""


class PlpgsqlParser:
    """Parses `body.text` from offset `start` to offset `end` into `body`."""

    def __init__(self, body: RoutineBody, start: int = 0, end: int | None = None) -> None:
        self._body = body
        self._reader = TokenReader(scan_tokens(body.text, start, end))
        self._cursors: Cursors = {}
        self._scope: Scope = frozenset()
        self._loops: list[_Loop] = []
        self._record_names: set[str] = set()
        self._hidden_assignment_count = 0
        """Of those whose target a loop cannot report, such as NEW."""
        self._return_tokens: list[Token] = []
        self._can_commit = False
        self._awaits_snapshot = False
        """Whether only SET and LOCK have followed a COMMIT or ROLLBACK, on every path."""

    def parse_body(self, *, is_procedure: bool, parameter_names: Iterable[str] = ()) -> None:
        """Parse the outermost block. `is_procedure` is true for a DO block too."""
        self._add_variables("found", *parameter_names)
        options = {}
        while self._reader.accept_keyword("#"):
            option, value = self._reader.read_token(), self._reader.read_token()
            options[option.keyword] = value.keyword
        self._body.variable_preferences.append(options.get("variable_conflict") == "use_variable")
        first = self._reader.peek_token()
        self._parse_label()
        self._parse_block()
        last = self._reader.previous_token
        self._reader.accept_keyword(";")
        if not self._reader.is_at_end:
            raise RoutineParseError("Text follows the last END.")
        if is_procedure and self._can_commit:
            index = self._add_empty_statement(last)
            for token in self._return_tokens:
                self._add_pause(token.start, index)
            self._body.pause_delimiters.append((first.start, " BEGIN "))
            self._add_pause(last.end, index, "; IF ", " THEN END IF; END")
        elif not is_procedure:
            self._body.return_pauses.insert(0, (first.start, " BEGIN "))
            self._body.return_pauses.append((last.end, "; IF {} THEN END IF; END"))

    def _parse_block(self) -> None:
        outer_cursors, outer_scope = self._cursors.copy(), self._scope
        while not self._reader.accept_keyword("begin"):
            if not self._reader.accept_keyword("declare"):
                self._parse_declaration()
        start = self._reader.previous_token.end
        self._parse_statements()
        if self._reader.accept_keyword("exception"):
            self._body.protected_spans.append((start, self._reader.previous_token.start))
            while self._reader.accept_keyword("when"):
                self._body.handled_conditions.update(
                    token.identifier or token.text.strip("'")
                    for token in self._reader.read_until("then")
                    if token.keyword not in ("or", "sqlstate")
                )
                self._parse_statements()
        self._reader.expect_keyword("end")
        if not self._reader.is_at_end and self._reader.peek_token().identifier:
            self._reader.index += 1
        self._cursors, self._scope = outer_cursors, outer_scope

    def _add_variables(self, *names: str) -> None:
        self._scope |= {(name,) for name in names}
        self._body.variable_names.update(names)

    def _parse_declaration(self) -> None:
        name = self._reader.peek_token()
        tokens = self._reader.read_until(";")[1:]
        builder = StatementBuilder(self._body, self._cursors)
        self._cursors.pop(name.identifier, None)
        self._add_variables(name.identifier)
        if get_keyword(tokens, 0) in ("cursor", "scroll", "no"):
            header = tokens[: find_keyword(tokens, ["for", "is"])]
            self._body.variable_names.update(each.identifier for each in header)  # Its arguments.
            builder.add_query(tokens[len(header) + 1 :], header)
            index = self._add_statement(name, builder)
            self._cursors[name.identifier] = self._body.statements[index].queries
            return
        self._body.has_alias |= get_keyword(tokens, 0) == "alias"
        if get_keyword(tokens, 0) == "record":
            self._record_names.add(name.identifier)
        initializer = tokens[find_keyword(tokens, [":=", "=", "default"]) + 1 :]
        self._body.assignments.append((name.identifier, initializer))
        if initializer:
            builder.add_expressions(initializer)
            builder.target = (name.identifier,)
            index = self._add_statement(name, builder)
            prefix = f' "writeskew pause {index}" pg_catalog.bool := '
            self._add_pause_if_shared(name.start, index, prefix, "; ")

    def _parse_statements(self) -> bool:
        """Parse a list of statements, and return whether it ends before a new snapshot."""
        while True:
            first = self._reader.peek_token()
            if find_assignment_operator(self._reader.tokens, self._reader.index):
                self._parse_simple_statement()
                continue
            if first.keyword in _STATEMENT_LIST_TERMINATORS:
                awaits_snapshot, self._awaits_snapshot = self._awaits_snapshot, False
                return awaits_snapshot
            label = self._parse_label()
            match self._reader.peek_token().keyword:
                case "declare" | "begin":
                    self._parse_block()
                    self._reader.expect_keyword(";")
                case "if":
                    self._parse_if()
                case "case":
                    self._parse_case()
                case "loop" | "while" | "for" | "foreach":
                    self._parse_loop(first, label)
                case "commit" | "rollback":
                    self._parse_transaction_end()
                case _:
                    self._parse_simple_statement()

    def _parse_label(self) -> str:
        if not self._reader.accept_keyword("<<"):
            return ""
        label = self._reader.read_token().identifier
        self._reader.expect_keyword(">>")
        return label

    def _parse_if(self) -> None:
        keyword = self._reader.read_token()
        self._add_pause_if_shared(keyword.start, self._parse_condition(keyword))
        self._parse_statements()
        while self._reader.peek_token().keyword in ("elsif", "elseif"):
            keyword = self._reader.read_token()
            index = self._parse_condition(keyword)
            self._add_pause_if_shared(keyword.start, index, " ELSIF ", " THEN ")
            self._parse_statements()
        self._parse_else()

    def _parse_case(self) -> None:
        keyword = self._reader.read_token()
        operand = self._reader.read_until("when")
        self._reader.index -= 1
        prefix, suffix = " WHEN ", " THEN "
        if operand:
            self._add_pause_if_shared(keyword.start, self._add_expression(keyword, operand))
            # A NULL of the operand's type, which matches nothing. The operand is not evaluated.
            prefix, suffix = (
                " WHEN (CASE WHEN ",
                f" THEN (SELECT {join_tokens(operand)}) END) THEN ",
            )
        while self._reader.peek_token().keyword == "when":
            keyword = self._reader.read_token()
            self._add_pause_if_shared(keyword.start, self._parse_condition(keyword), prefix, suffix)
            self._parse_statements()
        self._parse_else()

    def _parse_condition(self, keyword: Token) -> int:
        return self._add_expression(keyword, self._reader.read_until("then"))

    def _parse_else(self) -> None:
        if self._reader.accept_keyword("else"):
            self._parse_statements()
        self._reader.expect_keyword("end")
        self._reader.read_until(";")

    def _parse_loop(self, first: Token, label: str) -> None:
        keyword = self._reader.peek_token()
        start, hidden_count = self._reader.index, self._hidden_assignment_count
        header = self._reader.read_until("loop")
        source = header[find_keyword(header, ["in"]) + 1 :]
        builder = StatementBuilder(self._body, self._cursors)
        is_repeated = keyword.keyword == "while"
        if keyword.keyword == "for":
            is_repeated = builder.add_loop_source(source)
        else:
            builder.add_expressions(header[1:] if is_repeated else source[1:])
        index = self._add_statement(keyword, builder)
        is_query_loop = is_repeated
        is_repeated &= self._add_pause_if_shared(first.start, index)
        self._loops.append(_Loop(label, index if is_repeated else None))
        self._awaits_snapshot = False
        outer_scope = self._scope
        if keyword.keyword == "for" and not is_query_loop:
            self._add_variables(header[1].identifier)
        awaits_snapshot = self._parse_statements()
        self._scope = outer_scope
        self._loops.pop()
        # A COMMIT has fetched all the rows of a FOR loop, and SET TRANSACTION may come next.
        if is_repeated and not (awaits_snapshot and keyword.keyword == "for"):
            self._add_pause(self._reader.peek_token().start, index)
        if keyword.keyword in ("loop", "while") and hidden_count == self._hidden_assignment_count:
            tokens = [first, *self._reader.tokens[start + (not label) : self._reader.index]]
            self._body.polling_loops += filter(None, [find_polling_loop(tokens, self._scope)])
        self._reader.expect_keyword("end")
        self._reader.read_until(";")

    def _parse_transaction_end(self) -> None:
        tokens = self._reader.read_until(";")
        line = self._body.get_line(tokens[0].start)
        index = self._body.add_statement(RoutineStatement(line, ends_transaction=True))
        self._add_pause(tokens[0].start, index)
        # A pause takes a snapshot, so it gets an empty transaction of its own.
        suffix = f" THEN END IF; {join_tokens(tokens)}; "
        semicolon = self._reader.previous_token
        self._add_pause(semicolon.end, self._add_empty_statement(tokens[0]), suffix=suffix)
        self._can_commit = self._awaits_snapshot = True

    def _parse_simple_statement(self) -> None:
        tokens = self._reader.read_until(";")
        if not tokens:
            raise RoutineParseError("A statement is empty.")
        keyword = "" if find_assignment_operator(tokens) else tokens[0].keyword
        self._hidden_assignment_count += self._has_hidden_target(tokens)
        self._can_commit |= keyword in ("call", "do")
        if keyword == "do":
            self._parse_nested_do(tokens)
            return
        builder = StatementBuilder(self._body, self._cursors)
        builder.add_simple_statement(tokens)
        index = self._add_statement(
            tokens[0], builder, None if keyword == "assert" else self._scope
        )
        # LOCK TABLE precedes the snapshot of a new transaction, unless a pause takes one first.
        self._awaits_snapshot &= keyword in ("set", "lock")
        if not self._awaits_snapshot:
            self._add_pause_if_shared(tokens[0].start, index)
        if keyword == "return":
            self._return_tokens.append(tokens[0])
            self._add_return_pause(tokens, index)
        elif keyword in ("raise", "assert") and get_keyword(tokens, 1) not in _MESSAGE_LEVELS:
            self._body.raise_offsets.append(tokens[0].start)
        elif keyword == "continue":
            self._add_iteration_pause(tokens)

    def _has_hidden_target(self, tokens: Tokens) -> bool:
        """Return whether the statement `tokens` assigns something that a pause cannot report."""
        if find_assignment_operator(tokens):  # A cached plan fails if a record changes its type.
            name = tokens[0].identifier
            return (name,) not in self._scope or name in self._record_names
        return any(
            get_keyword(tokens, index - 1) in ("into", "strict", ",")
            and (tokens[index].identifier,) not in {*self._scope, ("strict",)}
            for index in range(*find_into_clause(tokens))
            if index < len(tokens)
        )

    def _add_return_pause(self, tokens: Tokens, index: int) -> None:
        if get_keyword(tokens, 1) in ("next", "query"):
            return  # The function goes on.
        statement = self._body.statements[index]
        if statement.can_access_database:
            self._body.add_result_pause(tokens, statement.queries[0], is_expression=True)
        else:
            self._body.return_pauses.append((tokens[0].start, " IF {} THEN END IF; "))

    def _parse_nested_do(self, tokens: Tokens) -> None:
        """Parse the body of a DO statement as a part of this routine."""
        literals = [token for token in tokens if token.text.startswith("$")]
        words = {token.text.strip("'\"").lower() for token in tokens if token not in literals}
        string = split_string(literals[0]) if literals else None
        if not (string and words <= {"do", "language", "plpgsql"}):
            raise RoutineParseError("A nested DO block is not dollar-quoted PL/pgSQL.")
        start = literals[0].start + len(string[0])
        PlpgsqlParser(self._body, start, start + len(string[1])).parse_body(is_procedure=False)

    def _add_iteration_pause(self, tokens: Tokens) -> None:
        """Pause where the CONTINUE statement `tokens` jumps to the header of its loop."""
        when = find_keyword(tokens, ["when"])
        loops = [loop for loop in self._loops if when == 1 or loop.label == tokens[1].identifier]
        if not loops or (index := loops[-1].repeated_statement_index) is None:
            return
        if when == len(tokens):
            self._add_pause(tokens[0].start, index)
        else:
            self._body.pause_delimiters.append((tokens[when].end, " CASE WHEN ("))
            self._add_pause(tokens[-1].end, index, ")::pg_catalog.bool THEN NOT ", " END")

    def _add_expression(self, first: Token, expression: Tokens) -> int:
        builder = StatementBuilder(self._body, self._cursors)
        builder.add_expressions(expression)
        return self._add_statement(first, builder, self._scope)

    def _add_statement(
        self, first: Token, builder: StatementBuilder, scope: Scope | None = None
    ) -> int:
        line = self._body.get_line(first.start)
        return self._body.add_statement(builder.build_statement(line, scope))

    def _add_empty_statement(self, token: Token) -> int:
        return self._body.add_statement(RoutineStatement(self._body.get_line(token.start)))

    def _add_pause_if_shared(self, offset: int, index: int, *delimiters: str) -> bool:
        """Pause at `offset` if the statement at `index` can access the database."""
        if is_shared := self._body.statements[index].can_access_database:
            self._add_pause(offset, index, *delimiters)
        return is_shared

    def _add_pause(
        self, offset: int, index: int, prefix: str = " IF ", suffix: str = " THEN END IF; "
    ) -> None:
        self._awaits_snapshot = False
        self._body.pause_points.append(PausePoint(offset, index, prefix, suffix))
