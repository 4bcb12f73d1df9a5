import pytest

from writeskew import Mistake
from writeskew.explore.scan.scan_file import HttpRequest, ScanOperation, read_scan_file

APP = '[app]\ncommand = "serve"\n'
OPERATION = '[[operation]]\nname = "a"\npath = "/"\n'


@pytest.fixture
def parse_text(tmp_path):
    def write_and_parse(text, encoding="utf-8"):
        (tmp_path / "scan.toml").write_bytes(text.encode(encoding))
        return read_scan_file(tmp_path / "scan.toml")

    return write_and_parse


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('path = "/a b/é?q=%20"', HttpRequest("GET", "/a%20b/%C3%A9?q=%20")),
        (
            'path = "/"\njson = { on = 2030-01-02 }',
            HttpRequest("POST", "/", {"content-type": "application/json"}, b'{"on": "2030-01-02"}'),
        ),
        (
            'path = "/"\nmethod = "put"\nform = { a = "b&c" }\nheaders = { Content-Type = "x/y" }',
            HttpRequest("PUT", "/", {"content-type": "x/y"}, b"a=b%26c"),
        ),
        (
            'path = "/"\nbody = ""\nheaders = { X-Id = 7 }',
            HttpRequest("POST", "/", {"x-id": "7"}, b""),
        ),
    ],
)
def test_request_is_encoded(parse_text, keys, expected):
    (operation,) = parse_text(f'{APP}[[operation]]\nname = "a"\n{keys}').operations
    assert operation == ScanOperation("a", expected, is_read_only=expected.method == "GET")


def test_rules_and_options_become_arguments_of_explore(parse_text):
    scan_file = parse_text(
        'finally = ["SELECT true"]\nignore = "a.b"\nmax_switches = 0\n'
        f'isolation = "REPEATABLE_READ"\n{APP}{OPERATION}'.replace("\n", "\r\n"),
        encoding="utf-8-sig",
    )
    expected = {"finally_": ["SELECT true"], "ignore": ["a.b"], "max_switches": 0}
    assert scan_file.options == expected | {"isolation": "repeatable read"}


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (OPERATION, "app"),
        (APP, "operation"),
        (f'{APP}[operation]\nname = "a"', "operation"),
        (f"operation = []\n{APP}", "operation"),
        (f"[app]\n{OPERATION}", "app.command"),
        (f'{APP}setup = "missing.sql"\n{OPERATION}', "app.setup"),
        (f'{APP}ready = "/"\n{OPERATION}', "app.ready"),
        (f'{APP}ready_path = "healthz"\n{OPERATION}', "app.ready_path"),
        (f"max_seconds = nan\n{APP}{OPERATION}", "max_seconds"),
        (f"max_orders = true\n{APP}{OPERATION}", "max_orders"),
        (f'isolation = "snapshot"\n{APP}{OPERATION}', "isolation"),
        (f'{APP}{OPERATION}invariant = "SELECT true"', "operation[1].invariant"),
        (f"{APP}{OPERATION}{OPERATION}", "operation[2].name"),
        (f'{APP}[[operation]]\npath = "/"', "operation[1].name"),
        (f'{APP}[[operation]]\nname = "a"', "operation[1].path"),
        (f'{APP}[[operation]]\nname = "a"\npath = "http://other.invalid/"', "operation[1].path"),
        (f'{APP}{OPERATION}command = "true"', "operation[1].path"),
        (f'{APP}{OPERATION}method = "GET /x"', "operation[1].method"),
        (f'{APP}{OPERATION}json = 1\nbody = "1"', "operation[1].body"),
        (f"{APP}{OPERATION}json = inf", "operation[1].json"),
        (f'{APP}{OPERATION}headers = {{ a = "b\\r\\nc: d" }}', "operation[1].headers.a"),
    ],
)
def test_input_error_names_its_key(parse_text, text, key):
    with pytest.raises(Mistake) as raised:
        parse_text(text)
    assert raised.value.cause.startswith(f"{key}: ")


def test_syntax_error_has_its_line(parse_text):
    with pytest.raises(Mistake) as raised:
        parse_text(f'{APP}{OPERATION}json = {{"amount": 60}}')
    assert raised.value.place.line == 6


def test_other_encoding_is_rejected(parse_text):
    with pytest.raises(Mistake, match="UTF-8"):
        parse_text(APP + OPERATION, encoding="utf-16")
