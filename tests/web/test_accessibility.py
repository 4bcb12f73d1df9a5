"""Accessibility: axe, keyboard operation, narrow viewports and the dark color scheme."""

import pytest
from playwright.sync_api import expect

from tests.web.page_object import SEAT_RACE, SEAT_RACE_HEADLINE, WITHIN_LIMIT_HEADLINE

parametrize_width_and_scheme = pytest.mark.parametrize(
    ("width", "scheme"), [(375, "dark"), (1440, "light")]
)


def move_focus_to(control):
    for _ in range(60):
        control.page.keyboard.press("Tab")
        if control.evaluate("control => control.matches(':focus')"):
            return
    raise AssertionError(f"Tab never reaches {control}.")


@parametrize_width_and_scheme
def test_simulator_view_passes_axe(ui, page, width, scheme):
    ui.suppress_client_error_logs()
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(color_scheme=scheme)
    guard = {"name": "W" * 80, "steps": ["lock_row", "think", "insert"], "trigger": ["count"]}
    ui.open_page(guard=guard, runs=[{"channel": "W" * 80}, {}], back_office=True)
    ui.click_button("Check every timing")
    expect(page.locator("#findings")).not_to_be_empty()
    ui.wait_until_idle()
    for section in ("#sql", "#compare", "#sweep"):
        ui.load_panel(section)
    for summary in page.locator("summary").all():
        summary.click()
    ui.click_button("Start trace")
    ui.get_field("Retries").fill("-1")
    expect(page.locator("#problem")).not_to_be_empty()
    ui.assert_accessible()


def test_embed_dialog_passes_axe_on_mobile(ui, page):
    page.set_viewport_size({"width": 375, "height": 667})
    ui.open_page(guard=["advisory_lock", "count", "insert"])
    ui.click_button("Embed")
    expect(page.get_by_role("button", name="Copy iframe")).to_be_in_viewport(ratio=1)
    ui.assert_accessible()


@parametrize_width_and_scheme
def test_embed_passes_axe(ui, page, width, scheme):
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{ui.url}/embed")
    expect(page.locator(".timeline:visible")).to_have_count(1)
    ui.assert_accessible()


def test_initial_viewport_has_result_and_timeline(ui, page):
    ui.open_page()
    for part in ("h1", ".timeline", "#next-step", "#field-guard"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 375, "height": 667})
    expect(page.locator("#simulation .answer")).to_be_in_viewport(ratio=1)
    expect(page.locator(".timeline")).to_be_in_viewport()


def test_simulator_view_is_keyboard_operable(ui, page):
    ui.open_page()
    move_focus_to(page.locator("#start-trace"))
    page.keyboard.press("Enter")
    move_focus_to(page.locator("#next-step"))
    page.keyboard.press("Space")
    move_focus_to(page.locator("#position"))
    page.keyboard.press("ArrowRight")
    assert ui.get_visible_marks() == [1, 2, 3]
    move_focus_to(page.locator("#field-guard"))
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    move_focus_to(page.locator("#field-runs"))
    page.keyboard.press("ArrowUp")
    expect(page.locator("#runs tbody tr")).to_have_count(3)
    expect(page.locator("#field-runs")).to_be_focused()


@pytest.mark.usefixtures("explorer_enabled")
@parametrize_width_and_scheme
def test_explorer_view_passes_axe(ui, page, width, scheme):
    ui.suppress_client_error_logs()
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(color_scheme=scheme)
    ui.open_explorer_view(SEAT_RACE.replace("Ann", "W" * 200).replace("one guest", "W" * 80))
    ui.assert_accessible()
    ui.run_exploration()
    ui.click_button("Back")
    expect(page.get_by_role("button", name="Apply fix 1")).to_be_visible()
    ui.assert_accessible()
    ui.get_field("Race file").fill(SEAT_RACE.replace("COMMIT", "W" * 200))
    ui.run_exploration()
    expect(page.locator("#exploration-problem")).not_to_be_empty()
    ui.assert_accessible()


@pytest.mark.usefixtures("explorer_enabled")
def test_explorer_view_is_keyboard_operable(ui, page):
    def activate_control(name, role="button"):
        control = page.get_by_role(role, name=name).first
        control.wait_for()
        move_focus_to(control)
        page.keyboard.press("Enter")

    ui.open_page()
    activate_control("Your SQL", "link")
    ui.wait_until_idle()
    move_focus_to(ui.get_field("Race file"))
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(SEAT_RACE)
    page.keyboard.press("Control+Enter")
    ui.expect_headline(SEAT_RACE_HEADLINE)
    page.get_by_role("button", name="Apply fix 1").wait_for()
    activate_control("Start")
    expect(page.locator(".current")).to_contain_text("Step 1 of")
    activate_control("Apply fix 1")
    expect(page.locator("h1:visible")).to_contain_text("Safe:")
    expect(page.locator("#explore")).to_be_focused()
