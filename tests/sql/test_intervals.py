import pytest

from writeskew.sql.intervals import UNKNOWN_INTERVAL_SECONDS, ClockScope

UNKNOWN = [UNKNOWN_INTERVAL_SECONDS]


@pytest.mark.parametrize(
    ("expression", "expected_seconds"),
    [
        ("now() + interval '30 seconds'", [30]),
        ("'1h 30min'::interval + clock_timestamp()", [5400]),
        ("CURRENT_TIMESTAMP - '1 day 00:01:01.5'", [86461.5]),
        ("now() + interval '-2' minute", [120]),
        ("now() + 'PT1M30S'", [90]),
        ("(now() AT TIME ZONE 'utc') + 3 * interval '500 ms'", [1.5]),
        ("now() + make_interval(mins => 2, secs => $1)", [165]),
        ("now() + make_interval(0, 0, 0, 1)", [86400]),
        ("now() + $1 * interval '1 second'", [45]),
        ("now() + ($1 || ' minutes')::interval", [2700]),
        ("now() - $2::interval", [300]),
        ("now() - heartbeat > interval '10 s'", [10]),
        ("extract(epoch FROM now() - heartbeat) >= 20", [20]),
        ("heartbeat + interval '1 minute' < now()", [60]),
        ("heartbeat < now() - interval '1 minute'", [60]),
        ("CURRENT_DATE - 2", [172800]),
        ("now() + timeout", [90]),
        ("now() + coalesce(t.timeout, 5) * interval '1 minute'", [5400]),
        ("heartbeat + timeout < now()", [90]),
        ("now() + unknown", UNKNOWN),
        ("now() - make_interval(secs => unknown)", UNKNOWN),
        ("heartbeat + unknown < now()", UNKNOWN),
        ("now() + $3", UNKNOWN),
        ("now() + $4", UNKNOWN),
        ("now() + interval '1 fortnight'", UNKNOWN),
        ("now() - created_at", []),
        ("created_at + interval '1 day'", []),
        ("now() > '2020-01-01'", []),
        ("now() +", []),
    ],
)
def test_intervals_of_an_expression(expression, expected_seconds):
    scope = ClockScope(["45", "0:05:00", None], {"timeout": 90}.get)
    assert scope.find_intervals(f"SELECT {expression}") == expected_seconds
