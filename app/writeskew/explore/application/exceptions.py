"""Interprets the exceptions that escape from the user's code."""

from collections.abc import Iterator

from writeskew.trace.statement_result import StatementResult

_MAX_CAUSE_DEPTH = 5
_CONNECTION_EXCEPTION_CLASS = "08"
_CONNECTION_ERROR_NAMES = {"OperationalError", "InterfaceError", "ConnectionError"}
"""The base classes that drivers raise, without a SQLSTATE, for a lost connection."""


def convert_exception(exception: BaseException, text: str) -> StatementResult:
    """Return `exception` as an error with the SQLSTATE that caused it, or else its class's name."""
    name = type(exception).__name__
    message = text.partition("\n")[0] or name
    return StatementResult(sqlstate=_find_sqlstate(exception) or name, message=message)


def get_message(exception: BaseException) -> str:
    """Return the text of `exception` without `str`, which may send a query to the proxy."""
    return next((each for each in exception.args if type(each) is str), "")


def is_connection_error(exception: BaseException) -> bool:
    if sqlstate := _find_sqlstate(exception):
        return sqlstate.startswith(_CONNECTION_EXCEPTION_CLASS)
    classes = (base for each in _iter_causes(exception) for base in type(each).__mro__)
    return any(each.__name__ in _CONNECTION_ERROR_NAMES for each in classes)


def _find_sqlstate(exception: BaseException) -> str | None:
    codes = (
        getattr(each, attribute, None)
        for each in _iter_causes(exception)
        for attribute in ("sqlstate", "pgcode")
    )
    return next((code for code in codes if isinstance(code, str)), None)


def _iter_causes(exception: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSE_DEPTH):
        if exception is not None:
            yield exception
            exception = exception.__cause__
