"""The loops of a PL/pgSQL routine that may retry a lock or a query without a limit."""

from typing import NamedTuple

from writeskew.sql.routine_variables import Scope, quote_name
from writeskew.sql.tokens import Edit, Tokens, find_keyword

_POLLING_PREFIXES = ("pg_try_advisory_", "pg_sleep", "nowait")
_BEFORE_SNAPSHOT = ("commit", "rollback", "lock")
"""A pause takes a snapshot, which must not precede a LOCK or a SET TRANSACTION."""


class PollingLoop(NamedTuple):
    start: int
    body_start: int
    variables: tuple[str, ...]
    """Those that can carry a value from one iteration to the next."""

    def create_edits(self, *, is_parallel: bool) -> list[Edit]:
        """Return the edits that report its start, and its variables before each iteration."""
        values = ", ".join(map(quote_name, self.variables))
        states = {
            self.start: "NULL",
            self.body_start: f"pg_catalog.concat({self.start}, ROW({values}))",
        }
        return [
            Edit(
                offset, offset, f" IF writeskew.pause_in_loop({state}, {is_parallel}) THEN END IF; "
            )
            for offset, state in states.items()
        ]


def find_polling_loop(tokens: Tokens, scope: Scope) -> PollingLoop | None:
    """Describe the LOOP or WHILE statement `tokens`, if it may poll."""
    identifiers = {token.identifier for token in tokens}
    may_poll = any(name.startswith(_POLLING_PREFIXES) for name in identifiers)
    if not may_poll or not identifiers.isdisjoint(_BEFORE_SNAPSHOT):
        return None
    variables = sorted(name for name in identifiers if (name,) in scope)
    return PollingLoop(tokens[0].start, tokens[find_keyword(tokens, ["loop"])].end, (*variables,))
