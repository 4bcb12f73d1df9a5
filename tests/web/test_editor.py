"""The race file editor. No test here runs SQL."""

import pytest
from playwright.sync_api import expect

from tests.web.page_object import SEAT_RACE

LONG_RACE = "".join(f"SELECT {number};\n" for number in range(200))


@pytest.fixture
def editor(ui):
    return ui.get_field("Race file")


def get_caret_line(editor):
    return editor.evaluate("area => area.value.slice(0, area.selectionEnd).split('\\n').length")


def test_tokens_are_highlighted_across_lines(ui, page):
    text = (
        "-- @session a\nSELECT 'x\n-- y', 1::int, \"select\" /* from\nto */ \\gset\n"
        "DO $$ BEGIN END $$; SELECT :'v' -- it's"
    )
    ui.open_explorer_view(text)
    expected_tokens = {
        "section": ["-- @session a"],
        "keyword": ["SELECT", "DO", "BEGIN", "END", "SELECT"],
        "string": ["'x", "-- y'", "$$", "$$"],
        "number": ["1"],
        "comment": ["/* from", "to */", "-- it's"],
        "command": ["\\gset"],
        "variable": [":'v'"],
    }
    for kind, expected_texts in expected_tokens.items():
        assert page.locator(f".token-{kind}").all_text_contents() == expected_texts
    assert page.locator("#race-lines div").all_text_contents() == text.split("\n")


def test_typing_indents_branches(ui, page, editor):
    ui.open_explorer_view("")
    editor.fill("")
    page.keyboard.type("\\if :a\n\\if :b\nA;\n\\else\nB;\n\\endif\n\\endif\nC;")
    expected_text = "\\if :a\n  \\if :b\n    A;\n  \\else\n    B;\n  \\endif\n\\endif\nC;"
    expect(editor).to_have_value(expected_text)
    assert page.locator("#race-lines div").all_text_contents() == expected_text.split("\n")


def test_tab_indents_and_escape_releases_focus(ui, page, editor):
    ui.open_explorer_view("-- @setup\nA;\n\n B;")
    editor.click()
    for key, expected_text in [
        ("Tab", "-- @setup\nA;\n\n B;  "),
        ("Control+z", "-- @setup\nA;\n\n B;"),
        ("Control+a", "-- @setup\nA;\n\n B;"),
        ("Tab", "  -- @setup\n  A;\n\n   B;"),
        ("Shift+Tab", "-- @setup\nA;\n\n B;"),
        ("Control+/", "-- @setup\n-- A;\n\n -- B;"),
        ("Control+/", "-- @setup\nA;\n\n B;"),
    ]:
        page.keyboard.press(key)
        expect(editor).to_have_value(expected_text)
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Undo")).to_be_focused()


def test_undo_and_redo_span_typing_and_examples(ui, page, editor):
    ui.open_explorer_view()
    editor.press("Control+End")
    page.keyboard.type("-- mine")
    page.get_by_label("Example").select_option(label="Blank skeleton")
    skeleton = editor.input_value()
    assert skeleton.startswith("-- @setup")
    page.get_by_label("Example").focus()
    for key, expected_text in [
        ("Control+z", f"{SEAT_RACE}-- mine"),
        ("Control+z", SEAT_RACE),
        ("Control+z", SEAT_RACE),
        ("Control+y", f"{SEAT_RACE}-- mine"),
        ("Control+Shift+Z", skeleton),
    ]:
        page.keyboard.press(key)
        expect(editor).to_have_value(expected_text)
    ui.click_button("Undo")
    page.wait_for_url("**mine")
    editor.press("!")
    expect(editor).to_have_value(f"{SEAT_RACE}-- mine!")
    expect(page.get_by_role("button", name="Redo")).to_be_disabled()


def test_changed_and_deleted_lines_are_marked(ui, page, editor):
    ui.open_explorer_view("a\nb\nc\nd\ne\nf")
    expect(page.locator("#race-lines :is(.changed, .after-deletion)")).to_have_count(0)
    editor.fill("new\na\nb\nC\nd\nf")
    expect(page.locator("#race-lines .changed")).to_have_text(["new", "C"])
    expect(page.locator("#race-lines .after-deletion")).to_have_text(["f"])


def test_page_down_moves_caret_and_highlight_layer(ui, page, editor):
    ui.open_explorer_view(LONG_RACE)
    for _ in range(3):
        editor.press("PageDown")
    assert get_caret_line(editor) > 60
    expect(page.locator("#race-lines div").nth(get_caret_line(editor) - 1)).to_be_in_viewport()
    for _ in range(45):
        page.keyboard.press("Enter")
    expect(page.locator("#race-lines div").nth(get_caret_line(editor) - 1)).to_be_in_viewport()


@pytest.mark.parametrize("width", [375, 1440])
def test_highlight_layer_wraps_as_textarea_does(ui, page, width):
    page.set_viewport_size({"width": width, "height": 500})
    ui.open_explorer_view((SEAT_RACE + "\tlong 'x' " * 90 + "W" * 300 + "\n\n") * 3)
    elements = page.locator("#race-lines, #race-text")
    layer_height, textarea_height = elements.evaluate_all("all => all.map(e => e.scrollHeight)")
    assert layer_height == textarea_height > 1000


def test_editor_can_be_resized(ui, page, editor):
    ui.open_explorer_view()
    initial_box, card = editor.bounding_box(), page.locator("#race").bounding_box()
    x, y = card["x"] + card["width"] - 6, card["y"] + card["height"] - 6
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 200, y - 100)
    page.mouse.up()
    assert editor.bounding_box()["width"] == pytest.approx(initial_box["width"] + 200, abs=2)
    assert editor.bounding_box()["height"] == pytest.approx(initial_box["height"] - 100, abs=2)
    page.set_viewport_size({"width": 375, "height": 667})
    assert page.locator("#race").bounding_box()["width"] < 375


def test_reference_covers_format_and_can_be_pinned_beside_editor(ui, page):
    page.set_viewport_size({"width": 375, "height": 667})
    ui.open_explorer_view()
    ui.click_button("Reference")
    reference = page.locator("#reference")
    expect(reference).to_be_in_viewport(ratio=0.99)
    assert (
        page.locator("#race-lines div").nth(5).bounding_box()["y"] < reference.bounding_box()["y"]
    )
    terms = " ".join(reference.locator("dt").all_text_contents())
    for term in (
        *("@setup", "@session", "@invariant", "@finally", "@serial", "@observe", "@expect"),
        *("copies=", "allow=", "retry=", "catch=", "crashes=", "max_stall="),
        *("\\gset", "\\if", ":copy", "writeskew.record_effect"),
    ):
        assert term in terms
    ui.assert_accessible()
    ui.click_button("Close reference")
    expect(page.get_by_role("button", name="Reference")).to_be_focused()
