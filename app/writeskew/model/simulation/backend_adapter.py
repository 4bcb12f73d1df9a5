"""An adapter that sends a program's statements to a custom backend instead of the model."""

from dataclasses import replace

from writeskew.model.guards.program import GuardProgram
from writeskew.model.guards.statement import GuardStatement


def route_to_backend(program: GuardProgram) -> GuardProgram:
    """Return a copy of `program` whose effects call the backend's `read` and `execute` methods."""

    def route_statement(statement: GuardStatement) -> GuardStatement:
        return replace(statement, effect=lambda backend, run: backend.execute(statement, run))

    read = replace(program.read, effect=lambda backend, run: backend.read(program.read, run))
    return replace(program, read=read, statements=tuple(map(route_statement, program.statements)))
