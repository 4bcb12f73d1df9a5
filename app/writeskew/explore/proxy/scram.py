"""The client side of SCRAM-SHA-256 (RFC 5802 and 7677), as libpq implements it.

General SCRAM libraries refuse two things that PostgreSQL accepts: fewer than 4096 iterations, and a
password that SASLprep rejects, such as one with an emoji.
"""

import hashlib
import hmac
import secrets
import stringprep
import unicodedata
from base64 import b64decode, b64encode

lazy from asn1crypto.x509 import Certificate

from writeskew.postgres import OperationalError, Secret

MECHANISM = b"SCRAM-SHA-256"
MECHANISM_WITH_CHANNEL_BINDING = b"SCRAM-SHA-256-PLUS"

_PROHIBITED_TABLES = (
    *(stringprep.in_table_a1, stringprep.in_table_c21_c22, stringprep.in_table_c3),
    *(stringprep.in_table_c4, stringprep.in_table_c5, stringprep.in_table_c6),
    *(stringprep.in_table_c7, stringprep.in_table_c8, stringprep.in_table_c9),
)


class ScramClient:
    """One exchange. With the server's DER `certificate`, it binds the login to the TLS channel."""

    def __init__(self, password: Secret, certificate: bytes | None) -> None:
        self._password = password
        self._nonce = secrets.token_hex(18).encode()
        self._header = b"p=tls-server-end-point,," if certificate else b"n,,"
        self._binding = self._header + (_hash_certificate(certificate) if certificate else b"")
        self._bare_first_message = b"n=,r=" + self._nonce  # The start-up packet names the user.
        self.mechanism = MECHANISM_WITH_CHANNEL_BINDING if certificate else MECHANISM
        self.first_message = self._header + self._bare_first_message

    def build_final_message(self, server_first_message: bytes) -> bytes:
        fields = {field[:1]: field[2:] for field in server_first_message.split(b",")}
        if not fields.keys() >= {b"r", b"s", b"i"} or not fields[b"r"].startswith(self._nonce):
            raise OperationalError("The server's SCRAM challenge is invalid.")
        salted_password = hashlib.pbkdf2_hmac(
            "sha256", _prepare_password(self._password), b64decode(fields[b"s"]), int(fields[b"i"])
        )
        message = b"c=" + b64encode(self._binding) + b",r=" + fields[b"r"]
        transcript = b",".join([self._bare_first_message, server_first_message, message])
        client_key = hmac.digest(salted_password, b"Client Key", "sha256")
        server_key = hmac.digest(salted_password, b"Server Key", "sha256")
        signature = hmac.digest(hashlib.sha256(client_key).digest(), transcript, "sha256")
        self._server_signature = hmac.digest(server_key, transcript, "sha256")
        proof = bytes(left ^ right for left, right in zip(client_key, signature, strict=True))
        return message + b",p=" + b64encode(proof)

    def verify_server(self, server_final_message: bytes) -> None:
        expected = b"v=" + b64encode(self._server_signature)
        if not hmac.compare_digest(server_final_message, expected):
            raise OperationalError("The server did not prove that it knows the password.")


def _prepare_password(password: Secret) -> bytes:
    """Apply SASLprep (RFC 4013) to `password`, or use it unchanged if SASLprep rejects it."""
    mapped = "".join(
        " " if stringprep.in_table_c12(character) else character
        for character in password
        if stringprep.in_table_c12(character) or not stringprep.in_table_b1(character)
    )
    if not mapped or any(any(map(table, mapped)) for table in _PROHIBITED_TABLES):
        return password.encode()
    is_right_to_left = [stringprep.in_table_d1(character) for character in mapped]
    if any(is_right_to_left) and (
        any(map(stringprep.in_table_d2, mapped))
        or not (is_right_to_left[0] and is_right_to_left[-1])
    ):
        return password.encode()
    return unicodedata.normalize("NFKC", mapped).encode()


def _hash_certificate(certificate: bytes) -> bytes:
    """Return the tls-server-end-point data of RFC 5929."""
    algorithm = Certificate.load(certificate).hash_algo
    return hashlib.new(
        "sha256" if algorithm in ("md5", "sha1") else algorithm, certificate
    ).digest()
