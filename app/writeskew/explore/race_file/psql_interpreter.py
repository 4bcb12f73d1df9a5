"""psql without I/O: it evaluates a script's variables and branches, and yields its statements."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
lazy from difflib import get_close_matches

from writeskew.errors import Mistake
from writeskew.explore.race_file import meta_commands
from writeskew.explore.race_file.advice import find_advice
from writeskew.sql.lexer import ScriptToken, TokenKind, tokenize
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import StatementResult

NO_DATA_FOUND = "P0002"
TOO_MANY_ROWS = "P0003"
SYNTAX_ERROR = "42601"

_NO_ERROR = "00000"
_FIXED_SETTINGS = {"AUTOCOMMIT": True, "ON_ERROR_ROLLBACK": False}
"""With other values, psql would send statements that are not in the script."""
_INITIAL_VARIABLES = {
    "ERROR": "false",
    "SQLSTATE": _NO_ERROR,
    "ROW_COUNT": "0",
    "LAST_ERROR_SQLSTATE": _NO_ERROR,
    "LAST_ERROR_MESSAGE": "",
}
_TEXT_KINDS = (TokenKind.SQL, TokenKind.VARIABLE)
_TERMINATOR_KINDS = (TokenKind.END, TokenKind.ROWS)
_SCRIPT_SYNTAX = re.compile(r"[;:\\]")


class ScriptStatement(NamedTuple):
    sql: str
    """One statement from its first word, with its variables expanded."""
    location: SourceLocation
    first_token: int
    gset_prefix: str | None = None
    copy_rows: str | None = None
    unknown_variables: tuple[str, ...] = ()
    literal_prefix_length: int | None = None
    """The length of `sql` before the first variable or command, or None if it has neither."""


class PsqlInterpreter:
    def __init__(self, tokens: Sequence[ScriptToken], variables: Mapping[str, str]) -> None:
        self.variables = {**variables, **_INITIAL_VARIABLES}
        self._tokens = tokens
        self._branches: list[bool | None] = []
        """For each open \\if: True in the branch that is taken, False before it, None after it."""

    def iter_statements(self) -> Iterator[ScriptStatement]:
        """Yield the statements to send. Call `apply_result` for each before getting the next."""
        buffer: ScriptStatement | None = None
        previous: ScriptStatement | None = None
        for index, token in self._iter_active_tokens():
            name = meta_commands.get_command_name(token)
            if token.kind in _TEXT_KINDS:
                buffer = self._append_token(buffer, token, index)
            elif name in ("set", "unset"):
                self._assign_variable(name, token)
            elif token.kind in _TERMINATOR_KINDS or name in (
                *meta_commands.SEND_COMMANDS,
                *meta_commands.QUIT_COMMANDS,
            ):
                statement, buffer = buffer and _require_single_statement(buffer), None
                if (
                    name in meta_commands.SEND_COMMANDS
                ):  # An empty buffer repeats the previous query.
                    statement = statement or previous
                if statement:
                    previous = statement
                    yield self._finish_statement(statement, token)
                if name in meta_commands.QUIT_COMMANDS:
                    return

    def apply_result(self, statement: ScriptStatement, result: StatementResult) -> StatementResult:
        """Update the variables from `result`. Return it, or the error of a failed gset."""
        if statement.gset_prefix is not None and result.columns:
            result = self._apply_gset(statement.gset_prefix, result)
        row_count = result.tag.rpartition(" ")[2]
        self.variables["ERROR"] = "true" if result.sqlstate else "false"
        self.variables["SQLSTATE"] = result.sqlstate or _NO_ERROR
        self.variables["ROW_COUNT"] = row_count if row_count.isdigit() else "0"
        if result.sqlstate:
            self.variables["LAST_ERROR_SQLSTATE"] = result.sqlstate
            self.variables["LAST_ERROR_MESSAGE"] = result.message
        return result

    def build_input_error(self, statement: ScriptStatement, error: StatementResult) -> Mistake:
        advice = find_advice(statement.sql, error)
        if error.sqlstate == SYNTAX_ERROR and statement.unknown_variables:
            advice = self._describe_unset_variable(statement.unknown_variables[0])
        return Mistake.from_error(statement.location, statement.sql, error, advice)

    def _iter_active_tokens(self) -> Iterator[tuple[int, ScriptToken]]:
        """Yield the tokens of the branches that are taken, each with its index in the script."""
        for index, source in enumerate(self._tokens):
            for token in self._expand_as_script(source) if all(self._branches) else [source]:
                name = meta_commands.get_command_name(token)
                if name in meta_commands.BRANCH_COMMANDS:
                    self._enter_branch(name, token)
                elif all(self._branches):
                    yield index, token

    def _expand_as_script(
        self, token: ScriptToken, enclosing: tuple[str, ...] = ()
    ) -> Iterable[ScriptToken]:
        """Yield the value of a plain :name as script, as psql does. `enclosing` detects cycles."""
        name = token.text[1:]
        text = self.variables.get(name, "") if token.kind is TokenKind.VARIABLE else ""
        if not _SCRIPT_SYNTAX.search(text) or not all(self._branches):
            yield token
            return
        if name in enclosing:
            raise Mistake(token.location, f"The variable :{name} holds itself.")
        # The lexer drops blanks and comments before a statement, but this may be the middle of one.
        if text[0].isspace() or text.startswith(("--", "/*")):
            yield token._replace(kind=TokenKind.SQL, text=" ")
        for inner in _tokenize_expansion(text, token.location):
            yield from self._expand_as_script(inner, (*enclosing, name))

    def _append_token(
        self, buffer: ScriptStatement | None, token: ScriptToken, index: int
    ) -> ScriptStatement:
        text = token.text
        if buffer is None:
            is_literal = token.kind is TokenKind.SQL and token is self._tokens[index]
            buffer = ScriptStatement(
                "", token.location, index, literal_prefix_length=None if is_literal else 0
            )
        elif buffer.literal_prefix_length is None:
            buffer = buffer._replace(literal_prefix_length=len(buffer.sql))
        if token.kind is TokenKind.VARIABLE:
            expanded = meta_commands.expand_variable(text, self.variables)
            if expanded is None:  # It may be no variable at all, as in an array's slice [1:n].
                unknown = (*buffer.unknown_variables, meta_commands.get_variable_name(text))
                buffer = buffer._replace(unknown_variables=unknown)
            else:
                text = expanded
        return buffer._replace(sql=buffer.sql + text)

    def _finish_statement(self, statement: ScriptStatement, end: ScriptToken) -> ScriptStatement:
        prefix = None
        if meta_commands.get_command_name(end) == "gset":
            prefix = "".join(meta_commands.expand_arguments(end, self.variables)[:1])
            _check_variable_name(prefix, end)
        rows = end.text if end.kind is TokenKind.ROWS else None
        return statement._replace(sql=statement.sql.rstrip(), gset_prefix=prefix, copy_rows=rows)

    def _apply_gset(self, prefix: str, result: StatementResult) -> StatementResult:
        if not result.rows:
            return StatementResult(sqlstate=NO_DATA_FOUND, message="no rows returned for \\gset")
        if len(result.rows) > 1:
            return StatementResult(
                sqlstate=TOO_MANY_ROWS, message="more than one row returned for \\gset"
            )
        for column, value in zip(result.columns, result.rows[0], strict=True):
            if value is None:
                self.variables.pop(prefix + column, None)
            else:
                self.variables[prefix + column] = value
        return result

    def _enter_branch(self, name: str, token: ScriptToken) -> None:
        is_undecided = all(self._branches) if name == "if" else self._branches.pop() is False
        if name != "endif":
            is_taken = (name == "else" or self._evaluate_condition(token)) if is_undecided else None
            self._branches.append(is_taken)

    def _evaluate_condition(self, token: ScriptToken) -> bool:
        text = " ".join(meta_commands.expand_arguments(token, self.variables))
        if (value := meta_commands.parse_boolean(text)) is not None:
            return value
        if text.startswith(":") and " " not in text:
            raise Mistake(
                token.location, self._describe_unset_variable(meta_commands.get_variable_name(text))
            )
        if text in self.variables:
            raise Mistake(token.location, f"A variable needs its colon. Write \\if :{text}.")
        raise Mistake(
            token.location,
            f'\\if needs true or false, and got "{text}". It evaluates no expression: SELECT the '
            "condition into a variable with \\gset first.",
        )

    def _assign_variable(self, command: str, token: ScriptToken) -> None:
        name, *values = meta_commands.expand_arguments(token, self.variables) or [""]
        value = "".join(values)
        _check_variable_name(name, token)
        if command == "unset":
            self.variables.pop(name, None)
        elif (
            name in _FIXED_SETTINGS
            and meta_commands.parse_boolean(value or "on") != _FIXED_SETTINGS[name]
        ):
            raise Mistake(
                token.location, f"A race file cannot change {name}. Write BEGIN or SAVEPOINT out."
            )
        elif name:
            self.variables[name] = value

    def _describe_unset_variable(self, name: str) -> str:
        names = {known.lower(): known for known in self.variables}
        nearest = get_close_matches(name.lower(), names, n=1)
        if nearest:
            return f"The variable :{name} is not set. Did you mean :{names[nearest[0]]}?"
        return (
            f"The variable :{name} is not set. Set it with `SELECT ... AS {name} \\gset` and no "
            f"semicolon, or with `\\set {name} VALUE`. \\gset unsets one that is NULL."
        )


def iter_source_statements(tokens: Sequence[ScriptToken]) -> Iterator[ScriptStatement]:
    """Yield the statements of every branch of `tokens`, with their variables unexpanded."""
    buffer = None
    for index, token in enumerate(tokens):
        if (
            token.kind in _TERMINATOR_KINDS
            or meta_commands.get_command_name(token) in meta_commands.SEND_COMMANDS
        ):
            if buffer:
                yield buffer._replace(sql=buffer.sql.rstrip())
            buffer = None
            continue
        if token.kind in _TEXT_KINDS:
            buffer = buffer or ScriptStatement("", token.location, index)
        if buffer and token.kind is not TokenKind.SQL and buffer.literal_prefix_length is None:
            buffer = buffer._replace(literal_prefix_length=len(buffer.sql))
        if buffer and token.kind in _TEXT_KINDS:
            buffer = buffer._replace(sql=buffer.sql + token.text)


@lru_cache(maxsize=1024)
def _tokenize_expansion(text: str, location: SourceLocation) -> tuple[ScriptToken, ...]:
    """Tokenize `text` from variables, whose end does not terminate a statement."""
    try:
        tokens = [token._replace(location=location) for token in tokenize(text, location.file)]
        meta_commands.check_commands(tokens)
    except Mistake as error:
        raise Mistake(location, f"With its variables filled in: {error.cause}") from None
    return tuple(token for token in tokens if token.kind is not TokenKind.END or token.text)


def _require_single_statement(statement: ScriptStatement) -> ScriptStatement | None:
    """Rescan `statement`, whose expanded parts may form two statements, or none."""
    if statement.literal_prefix_length is None:
        return statement
    tokens = _tokenize_expansion(statement.sql, statement.location)
    if any(token.kind not in _TEXT_KINDS for token in tokens):
        raise Mistake(
            statement.location,
            "With its variables and branches filled in, this is more than one statement. Close "
            "each parenthesis and quote where it opens.",
        )
    sql = "".join(token.text for token in tokens)
    if not sql:
        return None
    file, line = statement.location
    skipped = statement.sql.count("\n") - sql.count("\n")
    return statement._replace(sql=sql, location=SourceLocation(file, line and line + skipped))


def _check_variable_name(name: str, command: ScriptToken) -> None:
    if re.search(r"\W", name.encode("ascii", "ignore").decode()):
        raise Mistake(
            command.location, f'A variable\'s name is letters, digits and _, and this has "{name}".'
        )
