"""Divides many generated or recorded cases into tests, of which `make test` runs a sample."""

from itertools import batched

import pytest


def create_batches(cases, batch_size, name="seeds"):
    """Return a test parameter for each batch of `cases`. All but the first are `exhaustive`."""
    return [
        pytest.param(
            batch,
            id=f"{name}-{index * batch_size}",
            marks=[pytest.mark.exhaustive] if index else [],
        )
        for index, batch in enumerate(batched(cases, batch_size, strict=False))
    ]
