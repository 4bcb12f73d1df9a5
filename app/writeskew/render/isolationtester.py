"""A spec for PostgreSQL's isolationtester, with the one permutation of a script."""

import re
from collections.abc import Sequence
from textwrap import fill

from writeskew.render.brace_escaping import escape_closing_braces
from writeskew.render.script_steps import (
    LINE_LENGTH,
    ScriptPlan,
    ScriptStep,
    UnscriptableError,
    format_comment,
    has_copy_rows,
    terminate_statement,
)
from writeskew.trace.script import Script

_INSTRUCTIONS = (
    "Run it with: isolationtester 'dbname=...' < this file. An empty step makes the tester wait "
    "for the answer to that session's blocked statement."
)
_MAX_NAME_LENGTH = 20
"""A session's name becomes part of its application_name, which the server truncates."""


def format_isolationtester_spec(script: Script) -> str:
    """Return `script` as a spec. Raise UnscriptableError for SQL that the tester cannot send."""
    plan = ScriptPlan(script)
    # A block is one transaction, and some statements of a schema cannot run inside one.
    setup = "\n".join(f"setup {_format_block([sql])}" for sql in plan.setup)
    sections = [format_comment("#", *plan.notes, _INSTRUCTIONS), setup]
    if script.cleanup:
        sections.append(f"teardown {_format_block(script.cleanup)}")
    identifiers = [
        re.sub(r"\W", "_", session.name.lower()[:_MAX_NAME_LENGTH]) for session in plan.sessions
    ]
    named_steps = {
        f"s{seq}_{identifiers[step.session_index]}": step for seq, step in enumerate(plan.steps, 1)
    }
    for index, session in enumerate(plan.sessions):
        steps = [
            _format_step(name, step)
            for name, step in named_steps.items()
            if step.session_index == index
        ]
        if not steps:  # The tester refuses a session with no step.
            continue
        lines = [format_comment("#", session.title), f"session w{index}_{identifiers[index]}"]
        if session.setup:
            lines.append(f"setup {_format_block(session.setup)}")
        lines += steps
        if session.ends_in_transaction:
            lines.append(f"teardown {_format_block(['ROLLBACK'])}")
        sections.append("\n".join(lines))
    permutation = " ".join(["permutation", *named_steps])
    sections.append(fill(permutation, LINE_LENGTH, subsequent_indent="  "))
    return "\n\n".join(sections) + "\n"


def _format_step(name: str, step: ScriptStep) -> str:
    comment = format_comment("#", f"{step.description} Expect: {step.expected_result}")
    return f"{comment}\nstep {name} {_format_block([step.sql])}"


def _format_block(statements: Sequence[str]) -> str:
    if any(map(has_copy_rows, statements)):
        raise UnscriptableError(
            "isolationtester cannot send the rows of a COPY. Write them as INSERT statements, "
            "as pg_dump --inserts does, or ask for the psql script."
        )
    lines = [terminate_statement(escape_closing_braces(sql)) for sql in statements if sql]
    if len(lines) > 1:
        return "\n  ".join(["{", *lines]) + "\n}"
    return " ".join(["{", *lines, "}"])
