"""Report errors of the server connection without frames, which could show a password."""

from writeskew.postgres import OperationalError


def format_server_error(error: BaseException) -> str | None:
    """Return the messages of `error` and its causes if one is an `OperationalError`, else None."""
    errors = [error]
    for current in errors:  # The list grows during the iteration.
        context = None if current.__suppress_context__ else current.__context__
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        related = (current.__cause__, context, *members)
        errors += [other for other in related if other is not None and other not in errors]
    if not any(isinstance(current, OperationalError) for current in errors):
        return None
    return "\n".join(f"{type(current).__name__}: {current}" for current in errors)
