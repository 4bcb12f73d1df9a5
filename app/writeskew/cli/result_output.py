"""Result formatting that simulate, verify and race share."""

from writeskew.json_object import Json


def omit_zero_outcomes(metrics: Json) -> Json:
    """Return `metrics` without the outcomes whose count is zero."""
    return metrics | {"outcomes": {name: n for name, n in metrics["outcomes"].items() if n}}


def get_writer_rows(result: Json) -> list[Json]:
    """Return a row for each run in `result`, then one for the back office if it ran."""
    back_office = result["back_office"]
    return [*result["runs"], *([{"channel": "back office", **back_office}] if back_office else [])]
