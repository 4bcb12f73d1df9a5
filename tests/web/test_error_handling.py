"""Error messages are visible at any scroll position, and offer a recovery action."""

import json

import pytest
from playwright.sync_api import expect

from tests.web.page_object import DEFAULT_HEADLINE, WITHIN_LIMIT_HEADLINE

UNREACHABLE_MESSAGE = "The service could not be reached."


def test_invalid_input_marks_panels_stale_and_error_is_in_viewport(ui, page):
    ui.suppress_client_error_logs()
    ui.open_page()
    ui.click_button("Embed")
    expect(page.locator("#snippets")).to_contain_text("iframe")
    ui.click_button("Done")
    for section in ("#sweep", "#sql", "#compare"):
        ui.load_panel(section)
    ui.get_field("Limit").fill("x")
    expect(page.locator("#problem")).to_contain_text('out of date. Limit: Got "x"')
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
    expect(page.locator("#simulation [data-panel]:not([data-stale])")).to_have_count(0)
    expect(page.locator("[data-panel=compare]")).to_have_css("filter", "grayscale(1)")
    ui.click_button("Close")
    expect(page.locator("#problem")).to_be_empty()
    expect(page.locator("#simulation [data-panel]:not([data-stale])")).to_have_count(0)
    ui.get_field("Limit").fill("2")
    expect(page.locator("[data-stale]")).to_have_count(0)


def test_simulation_is_retried_after_outage(ui, page):
    ui.ignored_log_patterns.append("ERR_FAILED")
    ui.open_page()
    page.route("**/simulate", lambda route: route.abort())
    ui.get_field("Guard").select_option("quota_row")
    expect(page.locator("#problem")).to_contain_text(UNREACHABLE_MESSAGE)
    assert "simulation" in ui.get_stale_panels()
    page.unroute("**/simulate")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    expect(page.locator("#problem")).to_be_empty()


def test_initial_load_is_retried_after_outage(ui, page):
    ui.ignored_log_patterns.append("status of 502")
    page.route("**/presets", lambda route: route.fulfill(status=502), times=1)
    ui.open_page()
    ui.expect_headline(DEFAULT_HEADLINE)
    expect(page.locator("#problem")).to_be_empty()


def test_failed_panel_is_stale_and_can_be_retried(ui, page):
    ui.ignored_log_patterns.append("status of 500")
    ui.open_page()
    ui.load_panel("#sql")
    page.route("**/guards/sql", lambda route: route.fulfill(status=500), times=1)
    ui.get_field("Guard").select_option("advisory_lock")
    ui.load_panel("#sql")
    expect(page.locator("#sql-problem")).to_contain_text("The service answered 500.")
    assert "sql" in ui.get_stale_panels()
    ui.click_button("Try again")
    expect(page.locator("#listings")).to_contain_text("pg_advisory_xact_lock")
    assert "sql" not in ui.get_stale_panels()


@pytest.mark.parametrize(
    ("part", "message", "recovery_button"),
    [
        ("gaurd=recheck", 'Did you mean "guard"?', 'Drop "gaurd"'),
        ("initial_version=3", "to the race single operation", 'Drop "initial_version"'),
        ("scenario=constructor", 'Race: Got "constructor"', "Reset Race"),
        ("runs=2&runs=3", 'Runs: Got "2 and 3"', "Reset Runs"),
        ('runs=[{},{"think_ms":-1}]', "Run 2, think (ms): Got -1", "Reset Runs"),
        ("order=[9]", "Move 1 cannot be made", "Reset Order"),
    ],
)
def test_invalid_url_parameter_can_be_removed_alone(ui, page, part, message, recovery_button):
    ui.suppress_client_error_logs()
    page.goto(f"{ui.url}/#guard=quota_row&{part}")
    ui.expect_headline("This scenario could not be run.")
    expect(page.locator("#problem")).to_contain_text(message)
    ui.click_button(recovery_button)
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    assert ui.get_url_parameters() == {"guard": "quota_row"}


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("#runs=[1,null]&guard=[null,5]&order=x", "Guard, step 1: Got null"),
        ('#guard={"steps":7,"isolation":1}&runs={}&isolation=serializable', "Guard, steps: Got 7"),
        ('#guard=["count","lock_row"]', "Step 2 (lock row)"),
        ("#guard=null&isolation=[1]", "Guard: Got null"),
        ("?retries=101", "Retries: Got 101"),
    ],
)
def test_invalid_url_error_uses_form_labels_and_reset_clears_it(ui, page, address, message):
    ui.suppress_client_error_logs()
    page.goto(f"{ui.url}/{address}")
    expect(page.locator("#problem")).to_contain_text(message)
    assert not {"_", "["} & set(page.locator("#problem").inner_text())
    ui.click_button("Reset")
    ui.expect_headline(DEFAULT_HEADLINE)


def test_unresponsive_service_is_reported_and_retried(ui, page, clock):
    clock.install()
    ui.open_page()
    page.route("**/simulate", lambda _: None, times=1)
    with page.expect_request("**/simulate"):
        ui.get_field("Guard").select_option("quota_row")
    # The retry soon succeeds and clears the message, so an observer records it.
    page.evaluate(
        "new MutationObserver(() => (self.shown ||= problem.innerText))"
        ".observe(problem, { childList: true })"
    )
    clock.fast_forward(20_000)
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    assert "no response within 20 s" in page.evaluate("shown")


def test_reset_of_mistyped_run_count_keeps_per_run_settings(ui, page):
    ui.suppress_client_error_logs()
    ui.open_page(runs=[{}, {"start_ms": 5000}, {"channel": "fax"}])
    expected_runs = json.loads(ui.get_url_parameters()["runs"])
    page.locator("#field-runs").fill("3x")
    ui.click_button("Reset Runs")
    assert json.loads(ui.get_url_parameters()["runs"]) == expected_runs
    page.locator("#field-runs").fill("3x")
    ui.expand_section("Isolation and retries")
    ui.get_field("Retries").fill("1")  # This renders the Runs field again.
    page.locator("#field-runs").fill("3")
    assert json.loads(ui.get_url_parameters()["runs"]) == expected_runs
