import pytest

from writeskew.errors import Mistake
from writeskew.explore.race_file.parser import parse_race_file
from writeskew.trace.verdict import Verdict


def parse_session(options):
    return parse_race_file(f"\n-- @session a {options}\nSELECT 1;", "race").sessions[0]


@pytest.mark.parametrize(
    ("options", "crashes", "max_stall_seconds"),
    [
        ("", 0, None),
        ("crashes=2", 2, None),
        ("crashes=0 max_stall=0", 0, 0),
        ("max_stall=30", 0, 30),
        ("max_stall=30s", 0, 30),
        ("max_stall = 5 min crashes = 1", 1, 300),
        ("max_stall=30 crashes=1", 1, 30),
        ("MAX_STALL=1.5H", 0, 5400),
        ("max_stall='500ms'", 0, 0.5),
    ],
)
def test_fault_options_are_parsed(options, crashes, max_stall_seconds):
    session = parse_session(options)
    assert (session.crashes, session.max_stall_seconds) == (crashes, max_stall_seconds)


@pytest.mark.parametrize(
    "options",
    ["crashes", "crashes=-1", "crash=1", "copies=0", "max_stall=", "max_stall=-1", "max_stall=1y"],
)
def test_invalid_option_is_an_input_error_at_its_line(options):
    with pytest.raises(Mistake) as raised:
        parse_session(options)
    assert raised.value.place.line == 2


def test_bounded_can_be_expected():
    race = parse_race_file("-- @expect bounded\n-- @session a\nSELECT 1;", "race")
    assert race.expect is Verdict.BOUNDED


SESSION = "-- @session a\nUPDATE t SET n = 1;\n"
RULE = "-- @finally\nSELECT true;\n"


@pytest.mark.parametrize(
    "comment",
    [
        *("-- invariant", "--Invariant:", "-- finally", "-- === serial ===", "-- #observe"),
        *("--- @invariant", "--- @invarient title", "-- -- @invariant", "--# @finally"),
        *("/* @invariant */", "/**\n * @invariant title\n */", "/* invariant */"),
        *("-- invariant: n stays positive", "-- invariant n stays positive"),
        *("-- session b", "-- session b copies=2", "--- @session b", "-- expect unsafe"),
    ],
)
def test_mistyped_heading_is_an_input_error_at_its_line(comment):
    with pytest.raises(Mistake) as raised:
        parse_race_file(f"{SESSION}{comment}\nSELECT n > 0 FROM t;\n", "race")
    assert raised.value.place.line == 3


@pytest.mark.parametrize(
    "text",
    [
        f"-- invariant holds because of the lock\nSELECT 1;\n{RULE}",
        "-- invariant holds because of the lock\nSELECT 1 FROM t FOR UPDATE;\nCOMMIT;",
        "-- invariant: n stays positive\nSELECT n FROM t \\gset",
        "-- setup the accounts\nSELECT 1;",
        "-- finally\nCOMMIT;",
        "-- finally, read it\nSELECT 1;",
        "-- session ends\nCOMMIT;",
        "-- session b waits for this lock\nSELECT 1;",
        "-- see @invariant below\nSELECT 1;",
        "SELECT 1 AS id,\n-- serial\n(2);",
        "SELECT 1; -- invariant\nSELECT 2;",
        f"-- -- @invariant\n-- SELECT false;\n{RULE}",
        "/*\n-- @invariant\nSELECT false;\n*/",
        "-- -- @expect unsafe",
    ],
)
def test_ordinary_comment_is_ignored(text):
    race = parse_race_file(SESSION + text, "race")
    assert [session.name for session in race.sessions] == ["a"]
    assert len(race.rules) == text.count(RULE)


def test_line_endings_are_kept_only_inside_values():
    text = (
        "-- @setup\r\nSELECT 'a\r\nb\rc',\r\n$$\r\n$$;\r\nCOPY t FROM stdin;\r\n1\r\n\\.\r\n"
        "-- @session a\rSELECT\r1;"
    )
    race = parse_race_file(text, "race")
    query, _, _, rows = race.setup
    assert (query.text, rows.text) == ("SELECT 'a\r\nb\rc',\n$$\r\n$$", "1\r\n")
    assert race.sessions[0].tokens[0].text == "SELECT\n1"
