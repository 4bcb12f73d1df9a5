import re
from dataclasses import fields
from ipaddress import ip_network

import pytest

from bench.stack import ROOT
from writeskew.service.serving.settings import (
    PARSERS_BY_VARIABLE,
    PREFIX,
    InvalidSettingError,
    Settings,
    read_settings,
)


def test_defaults_bind_to_loopback_and_trust_no_proxy_or_origin():
    settings = read_settings({"PATH": "/bin"})
    assert (settings.host, settings.port) == ("127.0.0.1", 8000)
    assert settings.trusted_proxies == settings.cors_origins == settings.frame_ancestors == ()


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("host", "::1", "[::1]"),
        ("host", "[::]", "[::]"),
        ("port", " 9000\r\n", 9000),
        ("port", "", 8000),
        ("log_level", "WARNING", "warning"),
        ("trusted_proxies", "10.0.0.0/8, ::1", (ip_network("10.0.0.0/8"), ip_network("::1"))),
        ("cors_origins", "HTTPS://Wiki.Example.com:443/", ("https://wiki.example.com",)),
        ("frame_ancestors", "http://a:81 http://b,", ("http://a:81", "http://b")),
    ],
)
def test_value_is_normalized(name, text, value):
    assert getattr(read_settings({PREFIX + name.upper(): text}), name) == value


@pytest.mark.parametrize(
    ("variable", "text", "expected_message"),
    [
        ("WRITESKEW_HOST", "localhost:8000", "without a port"),
        ("WRITESKEW_PORT", "tcp://10.0.0.1:80", "from 1 to 65535"),
        ("WRITESKEW_WORKERS", "0", "from 1 to"),
        ("WRITESKEW_THREADS", "1.5", "an integer"),
        ("WRITESKEW_TRUSTED_PROXIES", "*", "network like"),
        ("WRITESKEW_CORS_ORIGINS", "wiki.example.com", "origin like"),
        ("WRITESKEW_CORS_ORIGINS", "https://wiki.example.com/page", "origin like"),
        ("WRITESKEW_FRAME_ANCESTORS", "https://a;script-src", "origin like"),
        ("WRITESKEW_LOG_LEVEL", "loud", "debug, info"),
    ],
)
def test_invalid_value_is_rejected_with_the_allowed_values(variable, text, expected_message):
    with pytest.raises(
        InvalidSettingError, match=f"{variable} is {re.escape(repr(text))}.*{expected_message}"
    ):
        read_settings({variable: text})


@pytest.mark.parametrize(
    ("variable", "expected_hint"),
    [
        ("WRITESKEW_WORKER", "Did you mean WRITESKEW_WORKERS"),
        ("writeskew_port", "Did you mean WRITESKEW_PORT"),
        ("WRITESKEW_ZZZ", "The settings are WRITESKEW_HOST, "),
    ],
)
def test_unknown_variable_is_rejected_with_a_hint(variable, expected_hint):
    with pytest.raises(InvalidSettingError, match=expected_hint):
        read_settings({variable: "2"})


def test_every_variable_that_another_command_reads_is_ignored():
    sources = "".join(path.read_text() for path in (ROOT / "app/writeskew").rglob("*.py"))
    variables = set(re.findall(r'"(WRITESKEW_[A-Z_]+)"', sources)) - set(PARSERS_BY_VARIABLE)
    assert variables >= {"WRITESKEW_DSN", "WRITESKEW_PG_BIN"}
    assert read_settings(dict.fromkeys(variables, "value")) == Settings()


def test_the_manual_lists_every_setting_with_its_real_default():
    manual = (ROOT / "docs/operations.md").read_text()
    table = dict(re.findall(r"^\| `(WRITESKEW_\w+)` \| (.*?) \|", manual, re.MULTILINE))
    assert (
        list(table)
        == list(PARSERS_BY_VARIABLE)
        == [PREFIX + f.name.upper() for f in fields(Settings)]
    )
    assert table.pop("WRITESKEW_WORKERS") == "the usable CPUs"
    documented_defaults = {
        name: "" if cell == "none" else cell.split("`")[1] for name, cell in table.items()
    }
    assert read_settings(documented_defaults) == Settings()
