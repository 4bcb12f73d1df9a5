"""The proxy can log in wherever libpq can."""

import hashlib
import hmac
from base64 import b64encode
from contextlib import closing

import pytest
from psycopg.conninfo import make_conninfo

from tests.postgres.polling import wait_until
from writeskew.explore.proxy.protocol import BackendMessageType
from writeskew.explore.proxy.scram import ScramClient
from writeskew.explore.proxy.upstream import Upstream
from writeskew.postgres import OperationalError, Secret
from writeskew.postgres.cluster import get_cluster_directory, open_cluster
from writeskew.postgres.connection import Connection

PROTOCOL_VERSION = (3 << 16).to_bytes(4)


@pytest.fixture(scope="module")
def server_dsn():
    """Return the DSN of a superuser, on a server that asks the role `app` for SCRAM."""
    with open_cluster(5) as dsn, closing(Connection(dsn)) as admin:
        rules = "local all app scram-sha-256\nlocal all all trust\n"
        (get_cluster_directory(dsn) / "data/pg_hba.conf").write_text(rules)
        load_time = admin.run("CREATE ROLE app LOGIN; SELECT pg_conf_load_time()")
        admin.run("SELECT pg_reload_conf()")
        wait_until(lambda: admin.run("SELECT pg_conf_load_time()") != load_time)
        yield dsn


def assert_login(server_dsn, stored_password, password):
    with closing(Connection(server_dsn)) as admin:
        admin.run(f"ALTER ROLE app PASSWORD '{stored_password}'")
    dsn = make_conninfo(server_dsn, user="app", password=password, require_auth="scram-sha-256")
    stream = Upstream(dsn, "postgres").open(PROTOCOL_VERSION, {})
    with stream.socket:
        assert stream.receive_message() == (BackendMessageType.AUTHENTICATION, bytes(4))


@pytest.mark.all_versions
@pytest.mark.parametrize(
    "password", ["plain", "key 🔑", "ﬁ\u00a0soft\u00adhyphen", "ﬁ🔑", "ﬁא", "\u00ad", "e\u0301"]
)
def test_password_is_normalized_as_the_server_does(server_dsn, password):
    assert_login(server_dsn, password, password)


def test_few_iterations_are_accepted(server_dsn):
    salted = hashlib.pbkdf2_hmac("sha256", b"secret", b"salt", 2)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = b"salt", stored_key, hmac.digest(salted, b"Server Key", "sha256")
    verifier = "SCRAM-SHA-256$2:{}${}:{}".format(*(b64encode(part).decode() for part in parts))
    assert_login(server_dsn, verifier, "secret")


def test_server_that_lacks_the_password_is_refused():
    client = ScramClient(Secret("secret"), None)
    with pytest.raises(OperationalError):
        client.build_final_message(b"r=other,s=c2FsdA==,i=1")
    client.build_final_message(client.first_message.split(b",")[-1] + b"x,s=c2FsdA==,i=1")
    with pytest.raises(OperationalError):
        client.verify_server(b"v=" + b64encode(bytes(32)))
