import traceback
from contextlib import closing

import pytest

from tests.postgres.key_replacing_proxy import start_key_replacing_proxy
from writeskew.explore.proxy.upstream import Upstream
from writeskew.postgres import OperationalError
from writeskew.postgres.connection import Connection
from writeskew.postgres.temporary_database import TemporaryDatabase


def test_one_to_one_proxy_is_accepted_with_the_real_pid(database):
    with start_key_replacing_proxy(database) as dsn, closing(Connection(dsn)) as connection:
        assert connection.run("SELECT pg_backend_pid()") == ((str(connection.pid),),)


@pytest.mark.parametrize(
    "open_dsn",
    [Connection, lambda dsn: TemporaryDatabase(dsn).__enter__(), lambda dsn: Upstream(dsn, "a")],
)
@pytest.mark.parametrize("template", ["host={} password=hunter2", "host={} hunter2"])
def test_traceback_with_locals_has_no_password(tmp_path, open_dsn, template):
    with pytest.raises(OperationalError) as raised:
        open_dsn(template.format(tmp_path))
    report = traceback.TracebackException.from_exception(raised.value, capture_locals=True)
    frames = [frame for frame in report.stack if frame.filename != __file__]
    assert frames
    assert "hunter2" not in repr([raised.value, *(frame.locals for frame in frames)])
    assert raised.value.__context__ is None
