"""Read and tokenize the text of a race file, with the files that it includes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from writeskew.errors import Mistake
from writeskew.explore.race_file import meta_commands
from writeskew.explore.race_file.headings import check_comments, is_heading
from writeskew.limits import MAX_RACE_FILE_BYTES
from writeskew.sql.lexer import Comment, ScriptToken, TokenKind, tokenize
from writeskew.trace.source_location import SourceLocation


def read_text(path: Path, referrer: SourceLocation) -> str:
    """Return the text of `path`. A file that cannot be opened is reported at `referrer`."""
    try:
        with path.open("rb") as file:
            return decode_stream(file, path)
    except OSError as error:
        raise Mistake(referrer, f"Cannot read {path}: {error.strerror}.") from None


def decode_stream(stream: BinaryIO, path: Path) -> str:
    content = stream.read(MAX_RACE_FILE_BYTES + 1)
    if len(content) > MAX_RACE_FILE_BYTES:
        cause = f"This is longer than {MAX_RACE_FILE_BYTES:,} bytes."
        raise Mistake(SourceLocation(str(path)), cause)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        location = SourceLocation(str(path), error.object.count(b"\n", 0, error.start) + 1)
        raise Mistake(location, "This is not UTF-8. Save it as UTF-8.") from None


def iter_tokens(
    text: str, name: str, paths: list[Path], is_included: bool
) -> Iterator[ScriptToken]:
    """Yield the tokens of `text`, with each include command replaced by its file's tokens.

    `paths` is the include stack, which ends with this file. If it is empty, includes are refused.
    """
    if "\0" in text:
        location = SourceLocation(name, text.count("\n", 0, text.index("\0")) + 1)
        raise Mistake(location, "There is a NUL character. Save the file as UTF-8.")
    comments: list[Comment] = []

    def classify_comment(comment: Comment) -> bool:
        if is_heading(comment, is_included):
            return True
        comments.append(comment)
        return False

    tokens = tokenize(text, name, classify_comment)
    if not is_included:
        check_comments(comments, tokens)
    for token in tokens:
        command = meta_commands.get_command_name(token)
        if command in (*meta_commands.INCLUDE_COMMANDS, *meta_commands.RELATIVE_INCLUDE_COMMANDS):
            path = _resolve_include(token, paths)
            included_text = read_text(path, token.location)
            yield from iter_tokens(included_text, str(path), [*paths, path], is_included=True)
        elif is_included and command in meta_commands.QUIT_COMMANDS:
            raise Mistake(
                token.location, "An included file cannot use \\quit. Use \\if and \\endif."
            )
        elif is_included and token.kind is TokenKind.SECTION:
            raise Mistake(token.location, "An included file cannot begin a section.")
        else:
            yield token


def _resolve_include(token: ScriptToken, paths: list[Path]) -> Path:
    if not paths:
        raise Mistake(token.location, "No file can be included here. Paste its text in.")
    arguments = meta_commands.expand_arguments(token, {})
    if len(arguments) != 1:
        raise Mistake(token.location, "Name one file, in single quotes if its name has spaces.")
    path = Path(arguments[0].rstrip(";"))
    sibling_path = paths[-1].parent / path
    if meta_commands.get_command_name(token) in meta_commands.RELATIVE_INCLUDE_COMMANDS:
        path = sibling_path
    elif os.path.exists(sibling_path) and not os.path.exists(path):
        cause = f"\\i looks for {path} in the current directory. \\ir looks beside this file."
        raise Mistake(token.location, cause)
    if os.path.realpath(path) in map(os.path.realpath, paths):
        raise Mistake(token.location, f"{path} would include itself.")
    return path
