"""The SQL, the check, the comparison and the sweep."""

import re

from playwright.sync_api import expect

from tests.web.page_object import DEFAULT_HEADLINE, WITHIN_LIMIT_HEADLINE


def test_the_sql_is_the_scenarios_own_and_can_be_copied(ui):
    ui.open_page(guard=["advisory_lock", "count", "insert"], isolation="repeatable_read")
    ui.load_panel("#sql")
    ui.click_button("Copy SQL")
    copied = ui.read_clipboard()
    assert "BEGIN ISOLATION LEVEL REPEATABLE READ;\n  SELECT pg_advisory_xact_lock" in copied
    assert "SELECT 'limit_reached' AS refused;" in copied


def test_check_shows_its_counterexample_beside_the_scenario(ui, page):
    ui.open_page(guard="conditional_insert")
    ui.run_check()
    expect(page.locator("#verdict")).to_contain_text("Unsafe")
    expect(page.locator("#counterexample .overlap")).to_contain_text("counted before")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Step through it").click()
    with opened.value as tab:
        expect(tab.locator("h1")).to_have_text(DEFAULT_HEADLINE)


def test_check_preserves_scenario_and_edit_hides_verdict(ui, page):
    ui.open_page(runs=6, back_office=True)
    ui.run_check()
    assert ui.get_url_parameters() == {"runs": "6", "back_office": "true"}
    ui.get_field("Guard").select_option("advisory_lock")
    expect(page.locator("#verdict")).to_be_hidden()
    expect(page.locator("#counterexample")).to_be_hidden()
    ui.run_check()
    expect(page.locator("#verdict")).to_contain_text("Unsafe")


def test_counterexample_lists_initial_state_differences(ui, page):
    ui.open_page(guard=["lock_credits", "count", "insert"])
    ui.run_check()
    expect(page.locator("#counterexample")).to_contain_text("Existing credits is 0, not 1")


def test_unreplayable_counterexample_shows_snapshot_and_note(ui, page):
    guard = [{"step": "lock_row", "nowait": True}, "count", "insert"]
    ui.open_page(guard=guard, isolation="repeatable_read")
    ui.run_check()
    expect(page.locator("#counterexample")).to_contain_text("a replay cannot force it")
    expect(page.locator("#counterexample .overlap")).to_contain_text("took its snapshot before")
    expect(page.locator("#counterexample ol")).to_contain_text("takes its snapshot")


def test_safe_verdict_preserves_scenario(ui, page):
    ui.open_page(guard="quota_row")
    ui.click_button("Check every timing")
    expect(page.locator("#verdict")).to_contain_text("Safe")
    assert ui.get_url_parameters() == {"guard": "quota_row"}


def test_deadlocking_guard_has_failure_icon_and_counterexample(ui, page):
    ui.open_page(guard=["insert", "lock_row", "count"])
    ui.click_button("Check every timing")
    expect(page.locator("#verdict.broken")).to_contain_text("Fails")
    expect(page.locator("#counterexample")).to_contain_text("1 deadlock had to be broken.")
    ui.load_panel("#compare")
    own = page.locator("#comparison tbody tr", has_text="own guard")
    expect(own.locator(".broken").first).to_have_text("Fails")
    expect(own).to_contain_text("It can deadlock.")


def test_check_and_comparison_list_assumptions(ui, page):
    ui.open_page(guard=[{"step": "advisory_lock", "session": True}, "count", "insert"])
    ui.click_button("Check every timing")
    expect(page.locator("#findings")).to_contain_text("No transaction pooler")
    ui.load_panel("#compare")
    expect(page.locator("#comparison")).to_contain_text("to another client. (own guard)")


def test_lost_requests_have_failure_icon_in_headline_and_sweep(ui, page):
    ui.open_page(guard="serializable", runs=6, limit=10, existing_credits=0, retries=1, gap_ms=0)
    expect(page.locator("#result.broken")).to_have_text("4 valid requests got nothing.")
    ui.load_panel("#sweep")
    caption = page.locator("figcaption", has_text="serializable")
    expect(caption).to_contain_text("It loses valid requests")
    expect(caption.locator(".held")).to_have_count(0)


def test_the_comparison_has_every_guard_and_each_can_be_chosen(ui, page, client):
    ui.open_page()
    ui.load_panel("#compare")
    rows = page.locator("#comparison tbody tr")
    expect(rows).to_have_count(len(client.get("/guards").json["credit_limit"]["guards"]))
    conditional_insert_row = rows.filter(has_text="conditional insert")
    expect(conditional_insert_row.locator("td")).to_contain_text(["Holds", "Unsafe"])
    expect(rows.filter(has_text="Recommended")).to_contain_text("Safe")
    ui.click_button("quota row")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)


def test_selecting_row_loads_its_scenario_and_keeps_custom_guard_row(ui, page):
    ui.open_page(guard=["count", "insert"], runs=[{}, {"guard": "none"}], gap_ms=0)
    ui.load_panel("#compare")
    current = page.locator("#comparison [aria-current=true]")
    expect(current).to_have_count(0)
    ui.click_button("quota row")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    expect(current).to_contain_text("quota row")
    ui.click_button("own guard")
    ui.expect_headline(DEFAULT_HEADLINE)
    expect(page.locator("#steps-list strong")).to_have_text(["1. count", "2. insert"])


def test_the_sweep_shows_where_a_guard_stops_holding(ui, page):
    ui.suppress_client_error_logs()
    ui.open_page()
    ui.load_panel("#sweep")
    caption = page.locator("figcaption", has_text="conditional insert")
    expect(caption).to_contain_text("breaks from 0 to 19 ms")
    ui.get_field("Vary").select_option("write_ms")
    ui.get_field("Step").fill("100")
    ui.get_field("To").fill("901")
    expect(caption).to_contain_text("breaks from 601 to 901 ms")
    ui.get_field("Step").fill("0")
    expect(ui.get_field_error("vary[0].step")).to_contain_text("Got 0")
    assert "sweep" in ui.get_stale_panels()


def test_sweep_range_covers_scenario_and_caption_lists_tested_values(ui, page):
    ui.open_page(guard="advisory_lock")
    ui.load_panel("#sweep")
    ui.get_field("Vary").select_option("back_office_at_ms")
    expect(page.locator("#sweep")).to_contain_text("no effect while Back office is off")
    ui.get_field("Back office").check()
    expect(page.locator("figcaption", has_text="advisory lock")).to_contain_text("breaks from")
    expect(page.locator("figcaption", has_text="quota trigger")).to_contain_text(
        "holds at all 30 values from 0 to 7,018 ms"
    )
    ui.get_field("To").fill("1")
    expect(page.locator("figcaption").first).to_contain_text("at 0 ms, the only value tried")


def test_every_field_that_the_sweep_offers_can_be_swept_in_both_races(ui, page):
    for race in ("credit_limit", "single_operation"):
        ui.open_page(scenario=race)
        ui.load_panel("#sweep")
        for index in range(ui.get_field("Vary").locator("option").count()):
            ui.get_field("Vary").select_option(index=index)
            ui.load_panel("#sweep")
            expect(page.locator("figure").first).to_be_visible()


def test_selecting_stale_comparison_row_keeps_latest_edits(ui, page):
    ui.open_page()
    ui.load_panel("#compare")
    page.route("**/compare", lambda _: None)
    ui.get_field("Gap (ms)").fill("7")
    ui.wait_until_idle()
    assert "compare" in ui.get_stale_panels()
    ui.click_button("quota row")
    assert ui.get_url_parameters() == {"guard": "quota_row", "gap_ms": "7"}


def test_sweep_does_not_blame_guard_for_initial_state_over_limit(ui, page):
    ui.open_page()
    ui.load_panel("#sweep")
    caption = page.locator("figcaption", has_text="quota row")
    for field, expected_text in [
        ("existing_credits", "holds at all 3 values from 0 to 2"),
        ("limit", "holds at all 10 values from 1 to 10"),
    ]:
        ui.get_field("Vary").select_option(field)
        expect(caption).to_contain_text(expected_text)
        expect(caption.locator(".held")).to_have_count(1)
    expect(page.locator("figcaption", has_text="none")).to_contain_text("breaks at 2")


def test_copied_sql_sets_lock_timeout(ui):
    ui.open_page(guard="advisory_lock", lock_timeout_ms=250)
    ui.load_panel("#sql")
    ui.click_button("Copy SQL")
    assert re.search(r"SET LOCAL lock_timeout\D+250", ui.read_clipboard())
