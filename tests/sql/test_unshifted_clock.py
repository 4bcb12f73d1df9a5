import pytest

from writeskew.sql.unshifted_clock import iter_unshifted_readings


@pytest.mark.parametrize(
    ("expression", "expected_seconds"),
    [
        ("age(coalesce(born, hired))", [86_400]),
        ("age(now(), born)", []),
        ("age", []),
        ("due < 'Tomorrow'", [86_400]),
        ("'today'::date", [86_400]),
        ("'today'::text", []),
        ("expires_at < 'now'", [0]),
        ("timestamptz 'now'", [0]),
        ("'now'::timestamptz", []),
    ],
)
def test_readings_that_no_edit_redirects(expression, expected_seconds):
    readings = iter_unshifted_readings(f"SELECT {expression} FROM t")
    assert [seconds for _, seconds in readings] == expected_seconds
