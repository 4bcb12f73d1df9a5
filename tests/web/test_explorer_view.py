"""The explorer view ("Your SQL"), with POST /explore enabled."""

import pytest
from playwright.sync_api import expect

from tests.web.page_object import (
    DEFAULT_HEADLINE,
    SEAT_RACE,
    SEAT_RACE_HEADLINE,
    WITHIN_LIMIT_HEADLINE,
)

pytestmark = pytest.mark.usefixtures("explorer_enabled")

INTRODUCTION_HEADLINE = "Does your SQL hold in every order?"
LOCKED_SEAT_RACE = SEAT_RACE.replace("FROM seats \\gset", "FROM seats FOR UPDATE \\gset")
SLOW_RACE = SEAT_RACE.replace("COMMIT;", "SELECT pg_sleep(5);\nCOMMIT;")
EXPLORE_URL_PATTERN = "**/explore?*"


def expect_safe_verdict(page):
    expect(page.locator("h1:visible")).to_contain_text("Safe: no order")
    expect(page.locator("h1:visible")).to_have_class("held")


def test_unsafe_race_can_be_stepped_and_applied_fix_is_safe(ui, page):
    ui.open_page()
    ui.open_view("Your SQL")
    ui.get_field("Race file").fill(SEAT_RACE)
    ui.run_exploration()
    ui.expect_headline(SEAT_RACE_HEADLINE)
    findings = page.locator("#exploration-findings")
    expect(findings.locator("figure")).to_contain_text("The rows of guests")

    ui.click_button("Start")
    ui.click_button("Next")
    expect(findings.locator(".current")).to_contain_text("SELECT free > 0 AS is_free FROM seats")
    expect(findings.locator(".current")).to_contain_text("is_free = t")
    expect(findings.locator(".timeline:visible .mark:visible")).to_have_count(2)

    ui.click_button("See the fixes")
    fix = page.locator(".fix").first
    expect(fix).to_be_in_viewport()
    expect(fix).to_contain_text("It was proved safe")
    added = fix.locator(".added").first.text_content().removeprefix("+")
    ui.click_button("Apply fix 1")
    expect_safe_verdict(page)
    expect(page.locator("h1:visible")).to_be_in_viewport()
    assert added in ui.get_field("Race file").input_value()
    expect(page.locator(".fix, .steps:visible")).to_have_count(0)

    changed_line = page.locator("#race-lines .changed").first
    expect(changed_line).to_have_text(added)
    expect(changed_line).to_be_in_viewport()
    expect(page.locator("#reference")).to_be_visible()

    fixed_race = ui.get_field("Race file").input_value()
    page.keyboard.press("Control+z")
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)
    assert "exploration" in ui.get_stale_panels()
    page.keyboard.press("Control+y")
    expect(ui.get_field("Race file")).to_have_value(fixed_race)
    assert "exploration" not in ui.get_stale_panels()

    page.go_back()
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)
    ui.expect_headline(INTRODUCTION_HEADLINE)


def test_link_restores_race_and_isolation_without_exploring(ui, page):
    text = SEAT_RACE + "-- 100% #1 a+b & é\n"
    ui.open_page(view="sql")
    ui.get_field("Race file").fill(text)
    page.get_by_label("Default isolation").select_option("serializable")
    ui.click_button("Copy link")
    link = ui.read_clipboard()
    page.wait_for_url(link)
    explore_requests = ui.record_explore_requests()
    page.goto("about:blank")
    page.goto(link, wait_until="networkidle")
    expect(ui.get_field("Race file")).to_have_value(text)
    expect(page.locator("#race-command")).to_contain_text("--isolation serializable")
    assert explore_requests == []
    ui.run_exploration(wait_for_fixes=False)
    ui.expect_headline("Fails: an order ends in the unhandled error 40001.")


def test_unknown_isolation_in_link_is_reported(ui, page):
    ui.open_explorer_view(isolation="strict")
    expect(page.locator("#exploration-problem")).to_contain_text('"strict" is not known')
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)


def test_input_error_is_shown_verbatim_at_its_line(ui, page):
    ui.suppress_client_error_logs()
    ui.open_explorer_view(SEAT_RACE.replace("UPDATE seats", "UPDATE think_ms"))
    ui.run_exploration()
    expect(page.locator("#exploration-problem")).to_contain_text('Line 9: relation "think_ms"')
    expect(page.locator("#race-lines .error")).to_have_text("UPDATE think_ms SET free = free - 1;")
    ui.click_button("Go to line 9")
    page.keyboard.type("-- ")
    assert "\n-- UPDATE think_ms" in ui.get_field("Race file").input_value()
    expect(page.locator("#race-lines .error")).to_have_count(0)
    expect(page.locator("#exploration-problem")).to_be_empty()


def test_stale_result_is_marked_and_hides_apply_buttons(ui, page):
    ui.open_explorer_view()
    ui.run_exploration()
    apply = page.get_by_role("button", name="Apply fix 1")
    ui.get_field("Race file").fill(LOCKED_SEAT_RACE)
    assert "exploration" in ui.get_stale_panels()
    expect(page.locator("#exploration-answer")).to_have_css("filter", "grayscale(1)")
    expect(apply).to_be_hidden()
    ui.get_field("Race file").fill(SEAT_RACE)
    assert "exploration" not in ui.get_stale_panels()
    expect(apply).to_be_visible()
    page.get_by_label("Default isolation").select_option("serializable")
    assert "exploration" in ui.get_stale_panels()


def test_edit_aborts_running_exploration(ui, page):
    ui.open_explorer_view(SLOW_RACE)
    ui.click_button("Explore")
    with page.expect_event("requestfailed"):
        ui.get_field("Race file").fill(LOCKED_SEAT_RACE)
    expect(page.locator("#exploration-status")).to_be_empty()
    ui.expect_headline(INTRODUCTION_HEADLINE)


def test_markup_in_race_is_escaped(ui, page):
    markup = "<img src=x>"
    ui.open_explorer_view(SEAT_RACE.replace("one guest", markup))
    ui.run_exploration(wait_for_fixes=False)
    expect(page.locator("h1:visible")).to_contain_text(markup)
    expect(page.locator("figure td").first).to_have_text("<b>Ann</b>")
    expect(page.locator("#explorer img, #explorer b:not(.session)")).to_have_count(0)


def test_running_exploration_shows_elapsed_time_and_can_be_stopped(ui, page):
    ui.suppress_client_error_logs()  # The aborted request may briefly keep its slot: 429.
    ui.open_explorer_view(SLOW_RACE)
    ui.click_button("Explore")
    expect(page.locator("#exploration-status")).to_contain_text("s of at most 60 s")
    with page.expect_event("requestfailed"):
        ui.click_button("Stop")
    expect(page.locator("#exploration-status")).to_have_text("Stopped before there was a verdict.")
    ui.get_field("Race file").fill(LOCKED_SEAT_RACE)
    ui.run_exploration()
    expect_safe_verdict(page)


def test_status_429_is_retried(ui, page):
    ui.suppress_client_error_logs()
    ui.open_explorer_view(LOCKED_SEAT_RACE)
    page.route(
        EXPLORE_URL_PATTERN, lambda route: route.fulfill(status=429, headers={"Retry-After": "1"})
    )
    ui.click_button("Explore")
    expect(page.locator("#exploration-status")).to_contain_text("The service is busy")
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    page.unroute(EXPLORE_URL_PATTERN)
    expect_safe_verdict(page)


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda route: route.abort(), "The service could not be reached."),
        (lambda route: route.fulfill(status=503, json={"detail": "No server."}), "No server."),
    ],
)
def test_exploration_is_retried_manually_after_outage(ui, page, fail, message):
    ui.ignored_log_patterns += ["ERR_FAILED", "status of 503"]
    ui.open_explorer_view(LOCKED_SEAT_RACE)
    page.route(EXPLORE_URL_PATTERN, fail, times=1)
    ui.click_button("Explore")
    expect(page.locator("#exploration-problem")).to_contain_text(message)
    ui.click_button("Try again")
    expect_safe_verdict(page)


def test_failed_fix_search_preserves_verdict(ui, page):
    ui.ignored_log_patterns.append("ERR_FAILED")
    ui.open_explorer_view()
    page.route(
        EXPLORE_URL_PATTERN,
        lambda route: route.abort() if "suggest" in route.request.post_data else route.fallback(),
    )
    ui.run_exploration()
    ui.expect_headline(SEAT_RACE_HEADLINE)
    expect(page.locator("#fixes-status")).to_contain_text("could not be reached")
    page.unroute(EXPLORE_URL_PATTERN)
    ui.click_button("Look for fixes")
    expect(page.get_by_role("button", name="Apply fix 1")).to_be_visible()


def test_a_built_in_guard_opens_as_a_race_file_and_back_returns_to_it(ui, page):
    ui.open_page(guard="quota_row")
    explore_requests = ui.record_explore_requests()
    ui.click_button("Open in Your SQL")
    ui.expect_headline(INTRODUCTION_HEADLINE)
    assert "quota" in ui.get_field("Race file").input_value()
    assert explore_requests == []
    ui.run_exploration()
    expect_safe_verdict(page)
    page.go_back()
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)


def test_switching_views_preserves_state(ui, page):
    ui.open_explorer_view(LOCKED_SEAT_RACE)
    ui.run_exploration()
    ui.open_view("Simulator")
    ui.expect_headline(DEFAULT_HEADLINE)
    ui.get_field("Guard").select_option("quota_row")
    ui.open_view("Your SQL")
    expect(ui.get_field("Race file")).to_have_value(LOCKED_SEAT_RACE)
    expect_safe_verdict(page)
    ui.open_view("Simulator")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)


def test_fix_search_replays_counterexample_for_table_with_volatile_default(ui, page):
    ui.open_explorer_view(SEAT_RACE.replace("name text", "name text, at timestamptz DEFAULT now()"))
    explore_requests = ui.record_explore_requests()
    ui.run_exploration()
    expect(page.get_by_role("button", name="Apply fix 1")).to_be_visible()
    search, fix_search = explore_requests
    assert fix_search.post_data_json["order"] == search.response().json()["order"]


def test_later_pages_replay_counterexample(ui, page):
    def reduce_page_size(route):
        route.continue_(url=route.request.url.replace("page_size=1000", "page_size=6"))

    ui.open_explorer_view()
    page.route(EXPLORE_URL_PATTERN, reduce_page_size)
    explore_requests = ui.record_explore_requests()
    ui.run_exploration(wait_for_fixes=False)
    first_page = explore_requests[0].response().json()
    assert explore_requests[1].post_data_json["order"] == first_page["order"]
    assert first_page["trace"]["total"] > 6
    slider = page.locator("#exploration-findings").get_by_role("slider")
    expect(slider).to_have_attribute("max", str(first_page["trace"]["total"]))


def test_max_switches_gives_bounded_verdict(ui, page):
    ui.open_explorer_view(max_switches=0)
    expect(page.locator("#race-command")).to_contain_text("--max-switches 0")
    ui.run_exploration()
    expect(page.locator("h1.unknown")).to_contain_text("Bounded")
    page.get_by_label("Max switches").select_option("any")
    assert "exploration" in ui.get_stale_panels()


def test_result_states_isolation_handled_errors_and_assumptions(ui, page):
    race = SEAT_RACE.replace("copies=2", "copies=2 retry=40001")
    race = race.replace("BEGIN;", "SET application_name = 'book';\nBEGIN;")
    ui.open_explorer_view(race, isolation="serializable")
    explore_requests = ui.record_explore_requests()
    ui.run_exploration()
    expect_safe_verdict(page)
    assumptions = explore_requests[0].response().json()["assumptions"]
    assert assumptions
    header = page.locator("#exploration-verdict")
    for expected_text in ("serializable", "40001", *assumptions):
        expect(header).to_contain_text(expected_text, ignore_case=True)


def test_imported_fix_opens_at_isolation_of_its_proof(ui, page, explorer_service_url):
    body = {"race": SEAT_RACE, "isolation": "repeatable_read", "suggest": True}
    result = page.request.post(f"{explorer_service_url}/explore", data=body, timeout=90_000)
    ui.open_explorer_view("-- mine")
    ui.import_file(result.body())
    expect(page.locator("#imported-verdict")).to_contain_text("repeatable read", ignore_case=True)
    ui.click_button("Open fix 1")
    expect(page.get_by_label("Default isolation")).to_have_value("repeatable_read")


@pytest.mark.parametrize(
    ("race", "expected_advice"),
    [
        (SEAT_RACE.replace("name text", "name text UNIQUE"), "allow=23505"),
        (SEAT_RACE.replace("count(*)", "sum(1)"), "coalesce"),
    ],
    ids=["unique-violation", "null-sum"],
)
def test_common_error_has_advice(ui, page, race, expected_advice):
    ui.suppress_client_error_logs()
    ui.open_explorer_view(race)
    ui.click_button("Explore")
    message = page.locator("#exploration-answer, #exploration-problem")
    expect(message.filter(has_text=expected_advice)).to_be_visible()


@pytest.mark.parametrize(
    "scenario",
    [
        {"guard": "none", "existing_credits": 0},
        {"guard": "quota_row", "runs": 1, "existing_credits": 0, "run_timeout_ms": 2000},
    ],
    ids=["no-existing-credits", "redispatch"],
)
def test_exported_race_file_reproduces_fault_that_check_finds(ui, page, scenario):
    ui.open_page(**scenario)
    ui.run_check()
    expect(page.locator("#verdict")).to_have_class("broken")
    ui.click_button("Open in Your SQL")
    ui.expect_headline(INTRODUCTION_HEADLINE)
    ui.click_button("Explore")
    expect(page.locator("h1:visible")).to_have_class("broken")
