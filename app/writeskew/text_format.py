"""Text formatting: escaping of user input, counts with nouns, and sentences from clauses."""

from collections.abc import Sequence


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Format `count` with `noun`. Pass `plural` if the plural is not `noun` + "s"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def escape_text(text: str) -> str:
    """Escape each non-printable character of `text`, which could control a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_lines(text: str) -> str:
    """Escape `text` as `escape_text` does, but preserve newlines and tabs."""
    lines = text.replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(escape_text, line.split("\t"))) for line in lines)


def join_clauses(clauses: Sequence[str]) -> str:
    """Join `clauses` in the form "a, b, and c"."""
    return ", and ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))


def format_sentence(clauses: Sequence[str]) -> str:
    if not clauses:
        return ""
    text = join_clauses(clauses)
    return f"{text[0].upper()}{text[1:]}."
