"""At 375 px, a control and its effect are both in the viewport, with no layout shift."""

import pytest
from playwright.sync_api import expect

from tests.web.page_object import SEAT_RACE_HEADLINE, WITHIN_LIMIT_HEADLINE


@pytest.fixture(autouse=True)
def mobile_viewport(page):
    page.set_viewport_size({"width": 375, "height": 667})


def test_stepping_has_no_layout_shift(ui, page):
    ui.open_page(runs=300, gap_ms=0)
    page.locator(".stepper").evaluate("stepper => stepper.scrollIntoView(false)")
    button = page.locator("#next-step")
    initial_box = button.bounding_box()
    for seq in (2, 4, 10, 301, 1000, 1200):
        ui.get_field("Events shown").fill(str(seq - 1))
        page.mouse.click(initial_box["x"] + 5, initial_box["y"] + 5)
        expect(page.locator("#progress")).to_have_text(f"{seq:,} of 1,200 events")
        expect(page.locator(f"#timeline .mark[data-seq='{seq}']")).to_be_in_viewport()
        expect(page.locator("#current-event strong")).to_be_in_viewport(ratio=1)
        assert button.bounding_box() == initial_box


def test_next_lesson_has_no_layout_shift(ui, page):
    ui.open_page()
    ui.open_lesson(11)
    initial_box = page.locator("#next-lesson").bounding_box()
    for _ in range(4):
        ui.click_button("Next lesson")
        ui.wait_until_idle()
        assert page.locator("#next-lesson").bounding_box() == initial_box
        expect(page.locator("h1")).to_be_in_viewport(ratio=1)


def test_edit_shows_headline_without_layout_shift(ui, page):
    ui.open_page(back_office=True, guard="quota_row")
    ui.run_check()
    box = ui.get_field("Back office")
    box.scroll_into_view_if_needed()
    top = box.bounding_box()["y"]
    box.uncheck()
    expect(page.locator("#glance")).to_have_text(f"This timing: {WITHIN_LIMIT_HEADLINE}")
    expect(page.locator("#glance")).to_be_in_viewport(ratio=1)
    assert box.bounding_box()["y"] == pytest.approx(top, abs=1)


@pytest.mark.usefixtures("explorer_enabled")
def test_exploration_shows_verdict_and_steps_without_layout_shift(ui, page):
    ui.open_explorer_view()
    ui.run_exploration()
    expect(page.get_by_text(SEAT_RACE_HEADLINE)).to_be_in_viewport(ratio=1)
    expect(page.locator("#explore")).to_be_in_viewport(ratio=1)
    page.locator(".controls").evaluate("controls => controls.scrollIntoView({block: 'center'})")
    ui.click_button("Start")
    button = page.get_by_role("button", name="Next", exact=True)
    initial_box = button.bounding_box()
    for step in range(2, 6):
        page.mouse.click(initial_box["x"] + 5, initial_box["y"] + 5)
        expect(page.locator(".current")).to_contain_text(f"Step {step} of")
        expect(page.locator(".current")).to_be_in_viewport(ratio=1)
        assert button.bounding_box() == initial_box


def test_field_error_covers_no_control(ui, page):
    ui.suppress_client_error_logs()
    ui.open_page(gap_ms=1)
    field = ui.get_field("Gap (ms)")
    field.evaluate("field => field.scrollIntoView({ block: 'center' })")
    field.click()
    initial_top = field.bounding_box()["y"]
    field.fill("x")
    expect(ui.get_field_error("gap_ms")).to_be_in_viewport(ratio=1)
    expect(page.locator("#problem")).not_to_be_in_viewport()
    assert field.bounding_box()["y"] == pytest.approx(initial_top, abs=1)
