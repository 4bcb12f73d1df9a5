"""A position in the tokens of a routine's body, for a recursive-descent parser."""

from writeskew.sql.routine_body import RoutineParseError
from writeskew.sql.tokens import Token, Tokens, find_keyword, get_keyword


class TokenReader:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.index = 0

    @property
    def is_at_end(self) -> bool:
        return self.index >= len(self.tokens)

    @property
    def previous_token(self) -> Token:
        return self.tokens[self.index - 1]

    def peek_token(self) -> Token:
        if self.is_at_end:
            raise RoutineParseError("The body ends before its last END.")
        return self.tokens[self.index]

    def read_token(self) -> Token:
        token = self.peek_token()
        self.index += 1
        return token

    def accept_keyword(self, keyword: str) -> bool:
        is_next = get_keyword(self.tokens, self.index) == keyword
        self.index += is_next
        return is_next

    def expect_keyword(self, keyword: str) -> None:
        if not self.accept_keyword(keyword):
            raise RoutineParseError(f"Expected {keyword!r}, and found {self.peek_token().text!r}.")

    def read_until(self, keyword: str) -> Tokens:
        """Consume the tokens up to the top-level `keyword`, and return them without it."""
        start, self.index = self.index, find_keyword(self.tokens, [keyword], self.index)
        self.expect_keyword(keyword)
        return self.tokens[start : self.index - 1]
