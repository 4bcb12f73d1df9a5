"""Convert libpq's results and notices to plain values."""

from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from writeskew.trace.statement_result import StatementResult


def convert_result(pgresult: PGresult, max_rows: int | None) -> StatementResult:
    if pgresult.status == ExecStatus.FATAL_ERROR:
        return _convert_error(pgresult)
    columns = range(pgresult.nfields)
    row_count = pgresult.ntuples if max_rows is None else min(pgresult.ntuples, max_rows)
    rows = [
        tuple([decode_value(pgresult.get_value(row, column)) for column in columns])
        for row in range(row_count)
    ]
    return StatementResult(
        decode_value(pgresult.command_status) or "",
        tuple([decode_value(pgresult.fname(column)) or "" for column in columns]),
        tuple(rows),
        pgresult.ntuples if pgresult.status == ExecStatus.TUPLES_OK else pgresult.command_tuples,
    )


def convert_notice(notice: PGresult) -> tuple[str, str]:
    """Decode `notice` as UTF-8, even if the session has changed its client_encoding."""
    sqlstate = decode_value(notice.error_field(DiagnosticField.SQLSTATE))
    return sqlstate or "", decode_value(notice.error_field(DiagnosticField.MESSAGE_PRIMARY)) or ""


def _convert_error(pgresult: PGresult) -> StatementResult:
    def get_field(code: DiagnosticField) -> str:
        return decode_value(pgresult.error_field(code)) or ""

    position = get_field(DiagnosticField.STATEMENT_POSITION)
    extras = (get_field(DiagnosticField.MESSAGE_DETAIL), get_field(DiagnosticField.MESSAGE_HINT))
    return StatementResult(
        # Only an error of libpq's own, about the connection, comes without a SQLSTATE.
        sqlstate=get_field(DiagnosticField.SQLSTATE) or "08006",
        message=get_field(DiagnosticField.MESSAGE_PRIMARY),
        detail=" ".join(filter(None, extras)),
        position=int(position) if position else None,
        context=get_field(DiagnosticField.CONTEXT),
    )


def decode_value(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="replace")
