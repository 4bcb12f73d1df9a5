"""A script to follow by hand, in several psql windows."""

from collections.abc import Sequence

from writeskew.render.script_steps import (
    CONTROL_SESSION,
    ScriptPlan,
    format_comment,
    terminate_statement,
)
from writeskew.trace.script import Script


def format_psql_script(script: Script) -> str:
    """Return `script` as numbered steps, each with its window and its expected result."""
    plan = ScriptPlan(script)
    restart = "run the clean-up at the end" if script.cleanup else "take a new, empty database"
    instructions = (
        f"Open {len(plan.sessions)} psql windows on one database, numbered from {CONTROL_SESSION}, "
        "and paste each step into its window, in order. The pace does not matter. When a statement "
        "blocks, leave it and go on. This file cannot be run as a whole, in one session. "
        f"To start again, close the other windows and {restart}. "
        "\\set VERBOSITY verbose makes psql show SQLSTATEs."
    )
    blocks = [format_comment("--", *plan.notes, instructions)]
    for index, session in enumerate(plan.sessions):
        setup = plan.setup if index == CONTROL_SESSION else session.setup
        block = _format_block(f"Set-up, window {index}: {session.title}", setup)
        blocks.append(block if setup else f"{block}\n-- Only connect.")
    for seq, step in enumerate(plan.steps, 1):
        heading = f"Step {seq}, window {step.session_index}: {step.description}"
        block = _format_block(heading, [step.sql])
        if not step.sql:
            block += "\n-- Type nothing: its blocked statement returns."
        blocks.append(f"{block}\n{format_comment('--', f'Expect: {step.expected_result}')}")
    blocks += [
        _format_block(f"Clean-up, window {index}: end the transaction.", ["ROLLBACK"])
        for index, session in enumerate(plan.sessions)
        if session.ends_in_transaction
    ]
    if script.cleanup:
        heading = f"Clean-up, window {CONTROL_SESSION}: undo the set-up."
        blocks.append(_format_block(heading, script.cleanup))
    return "\n\n".join(blocks) + "\n"


def _format_block(heading: str, statements: Sequence[str]) -> str:
    terminated = (terminate_statement(sql) for sql in statements if sql)
    return "\n".join([format_comment("--", heading), *terminated])
