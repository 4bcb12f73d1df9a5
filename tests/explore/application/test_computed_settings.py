"""A custom setting whose name is computed does not carry over into the next execution."""

import psycopg
import pytest

from tests.explore.application.refunds import execute_sql

READ_ROLE = "SELECT coalesce(current_setting('app.role', true), '')"


@pytest.mark.parametrize("reads_first", [True, False])
@pytest.mark.parametrize(
    "sql", ["SELECT set_config('app.' || 'role', 'admin', false)", "SELECT set_option('role')"]
)
def test_setting_is_restored(shop, sql, reads_first):
    body = "SELECT set_config('app.' || $1, 'admin', false)"
    execute_sql(shop, f"CREATE FUNCTION set_option(text) RETURNS text LANGUAGE sql AS $${body}$$")

    def handle_request():
        role = connection.execute(READ_ROLE).fetchone()[0] if reads_first else ""
        connection.execute(sql)
        connection.execute(READ_ROLE)
        connection.execute("UPDATE orders SET paid = paid + 1")
        return role

    with psycopg.connect(shop.url, autocommit=True) as connection:
        connection.execute("SET app.tenant = '7'")
        shop.explore(handle_request, finally_=lambda roles: roles == [""]).assert_safe()
        row = connection.execute(f"{READ_ROLE}, current_setting('app.tenant')").fetchone()
    assert row == ("", "7")
