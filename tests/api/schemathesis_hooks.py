"""Hooks for schemathesis."""

import itertools
import re

import schemathesis
from schemathesis.generation.meta import TestPhase
from schemathesis.openapi.checks import RejectedPositiveData

from writeskew.schemas.validation_errors import Reason

CROSS_FIELD_PROBLEM_TYPES = {
    reason.urn for reason in set(Reason) - {Reason.MALFORMED_JSON, Reason.INVALID_FIELD}
}
STEP_CASE_DESCRIPTION = re.compile(r"(guard\b|guards.*array).*array.*:", re.IGNORECASE)
"""Matches a coverage case that varies one step of a custom guard."""
SAMPLE_INTERVAL = 11
COMPARISON_BUDGET = 10_000

step_case_counter = itertools.count()


@schemathesis.hook
def filter_case(context, case):
    """Send every coverage case of a guard's steps to /simulate, and a sample to the other paths.

    They share that schema, which accounts for most cases of each.
    """
    phase = case.meta.phase
    is_step_case = phase.name is TestPhase.COVERAGE and STEP_CASE_DESCRIPTION.search(
        phase.data.description
    )
    if not is_step_case or case.path == "/simulate":
        return True
    return next(step_case_counter) % SAMPLE_INTERVAL == 0


@schemathesis.hook
def map_case(context, case):
    """Lower the default budget of a comparison in the coverage cases of its other fields."""
    phase = case.meta.phase
    is_comparison = case.path == "/compare" and isinstance(case.body, dict)
    if (
        is_comparison
        and phase.name is TestPhase.COVERAGE
        and "budget" not in phase.data.description
    ):
        case.body |= {"budget": COMPARISON_BUDGET}
    return case


@schemathesis.hook
def filter_failure(context, failure, case, response):
    """Allow a 422 for valid data only if it is for a constraint outside the spec."""
    return not (
        isinstance(failure, RejectedPositiveData)
        and response.status_code == 422
        and any(
            f'"{problem_type}"' in response.text for problem_type in CROSS_FIELD_PROBLEM_TYPES
        )  # JSON, or /embed's page
    )
