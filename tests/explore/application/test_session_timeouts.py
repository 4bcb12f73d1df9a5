"""No timeout of the application ends a connection that the search holds."""

import psycopg
import pytest

from tests.explore.application.refunds import FOR_UPDATE, execute_sql, explore_copies, issue_refund

TIMEOUT = "idle_in_transaction_session_timeout"


@pytest.mark.parametrize("origin", ["database", "options", "pool", "request"])
def test_timeout_is_disabled_during_the_search(shop, origin):
    if origin == "database":
        name = execute_sql(shop, "SELECT current_database()")
        execute_sql(shop, f"ALTER DATABASE {name} SET {TIMEOUT} = '1h'")
    options = f"-c {TIMEOUT}=1h" if origin == "options" else ""
    with psycopg.connect(shop.url, options=options) as connection:
        if origin == "pool":
            connection.execute(f"SET {TIMEOUT} = '1h'")
            connection.commit()

        def handle_request():
            if origin == "request":
                connection.execute("SELECT set_config(%s, %s, true)", (TIMEOUT, "1h"))
            assert connection.execute(f"SHOW {TIMEOUT}").fetchone() == ("0",)
            issue_refund(connection, FOR_UPDATE)

        explore_copies(shop, handle_request, "safe", 1)
