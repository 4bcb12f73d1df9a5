"""The scenario form, the guided tour and the URL."""

import json

import pytest
from playwright.sync_api import expect

from tests.web.page_object import DEFAULT_HEADLINE, WITHIN_LIMIT_HEADLINE
from writeskew.model.presets import PRESETS

TOUR_FINAL_COUNTS = [3, 3, 2, 2, 3, 2, 2, 6, 2, 3, 3, 2, 1]


def test_initial_load_simulates_default_scenario(ui, page):
    ui.open_page()
    ui.expect_headline(DEFAULT_HEADLINE)
    expect(page.locator("#runs tbody tr").last.locator("th, td")).to_have_text(
        ["2", "chat", "600 ms", "1", "3,600 ms", "3,620 ms", "0 ms", "1", "granted"]
    )
    expect(page.locator("details[open]")).to_have_count(0)
    expect(ui.get_field("Isolation")).to_be_hidden()


def test_tour_shows_each_lesson_and_its_final_count(ui, page):
    ui.open_page()
    tour = [preset for preset in PRESETS if preset.group == "tour"]
    for preset, figure in zip(tour, TOUR_FINAL_COUNTS, strict=True):
        ui.wait_until_idle()
        expect(page.locator("#lesson")).to_have_text(preset.lesson)
        assert page.locator("h1").inner_text().split()[0] == str(figure), preset.id
        ui.click_button("Next lesson")


def test_field_presets_have_broken_and_fixed_variants(ui, page, client):
    ui.open_page()
    for index, preset in enumerate(PRESETS):
        if preset.fixed:
            page.locator("#preset").select_option(str(index))
            for button, body, expected_text in [
                ("Fixed", preset.fixed, preset.fix),
                ("Broken", preset.request, preset.lesson),
            ]:
                ui.click_button(button)
                ui.wait_until_idle()
                expect(page.locator("#lesson")).to_have_text(expected_text)
                summary = client.post("/simulate", json=body).json["summary"]
                shown = "".join(page.locator("#result, #why").all_text_contents())
                assert shown == summary.replace("_", " ")


def test_the_controls_of_both_races_update_the_result(ui):
    ui.open_page()
    ui.page.locator("#field-runs").fill("4")
    ui.expect_headline("5 credits, over the limit by 3.")
    ui.get_field("Back office").check()
    ui.expect_headline("6 credits, over the limit by 4.")
    ui.click_button("Single operation")
    ui.expect_headline("2 effects instead of 1.")
    expect(ui.get_field("Limit")).to_have_count(0)
    ui.get_field("Guard").select_option("conditional_update")
    ui.expect_headline("1 effect, as intended.")


@pytest.mark.parametrize("race", ["credit_limit", "single_operation"])
def test_every_field_of_the_api_has_a_control(ui, page, client, race):
    ui.open_page(scenario=race)
    names = set(client.post("/simulate", json={"scenario": race}).json["inputs"]) - {"scenario"}
    assert {name for name in names if page.locator(f"#field-{name}").count() != 1} == set()


@pytest.mark.parametrize(
    ("keys", "expected_text"),
    [
        ("-5", "Got -5"),
        ("1.5", 'Got "1.5"'),
        ("abc", 'Got "abc"'),
        ("3s", 'Got "3s"'),
        ("", "empty"),
    ],
)
def test_an_empty_or_mistyped_field_is_an_error_at_that_field(ui, page, keys, expected_text):
    ui.suppress_client_error_logs()
    ui.open_page(guard="conditional_insert", runs=6, gap_ms=0)
    gap = ui.get_field("Gap (ms)")
    gap.clear()
    gap.press_sequentially(keys)
    fault = ui.get_field_error("gap_ms")
    expect(fault).to_contain_text(f"{expected_text}; expected a whole number from 0 to 86,400,000.")
    expect(gap).to_have_attribute("aria-invalid", "true")
    expect(page.locator("h1")).to_have_class("broken")
    assert "simulation" in ui.get_stale_panels()
    gap.fill(" 4,000")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    expect(fault).to_be_hidden()
    expect(page.locator("#problem")).to_be_empty()
    assert "simulation" not in ui.get_stale_panels()


def test_only_optional_fields_may_be_empty(ui, page):
    ui.suppress_client_error_logs()
    ui.open_page(back_office=True, back_office_at_ms=5, runs=3)
    ui.expand_section("Workload")
    ui.get_field("Back office at (ms)").clear()
    ui.wait_until_idle()
    assert ui.get_url_parameters() == {"runs": "3", "back_office": "true"}
    page.locator("#field-runs").clear()
    expect(ui.get_field_error("runs")).to_contain_text("It is empty")


def test_isolation_override_is_noted_at_both_controls(ui):
    ui.open_page()
    ui.open_lesson(19)
    ui.get_field("Guard").select_option("serializable")
    for path in ("guard", "isolation"):
        expect(ui.get_override_note(path)).to_contain_text(
            "Isolation is set to repeatable read, which overrides the guard's serializable."
        )
    ui.click_button("Use the guard's level")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    expect(ui.get_override_note("guard")).to_be_empty()
    ui.open_page(isolation="read_committed")
    ui.expand_section("Own steps")
    ui.get_field("Guard's isolation").select_option("serializable")
    expect(ui.get_override_note("guard.isolation")).to_contain_text("overrides the guard's serial")


def test_run_and_order_overrides_are_noted(ui):
    runs = [{"think_ms": 5}, {"think_ms": 6, "guard": "recheck"}]
    ui.open_page(runs=runs, order=[1, 2], back_office_at_ms=5)
    expect(ui.get_override_note("guard")).to_contain_text("Run 2 has its own guard")
    expect(ui.get_override_note("think_ms")).to_contain_text("2 runs have their own think")
    expect(ui.get_override_note("back_office_at_ms")).to_contain_text(
        "no effect without Back office"
    )
    ui.get_override_note("gap_ms").get_by_role("button", name="Clear the order").click()
    assert "order" not in ui.get_url_parameters()


def test_guard_select_supports_type_ahead(ui, page):
    ui.open_page()
    ui.get_field("Guard").focus()
    page.keyboard.type("quota")
    assert ui.get_url_parameters() == {"guard": "quota_row"}
    expect(page.locator("#field-guard-hint")).to_contain_text("total in one row")


def test_a_run_that_does_not_exist_cannot_be_edited(ui, page):
    ui.open_page(runs=3)
    ui.expand_section("Single runs")
    ui.get_field("Run to edit").fill("7")
    expect(page.locator("#controls")).to_contain_text("no such run. Choose one from 1 to 3.")
    expect(page.locator('[data-path^="runs["]')).to_have_count(0)
    ui.get_field("Run to edit").fill("3")
    expect(ui.get_field("Run 3: think (ms)")).to_be_visible()


def test_reset_restores_the_defaults(ui, page):
    ui.open_page(scenario="single_operation", runs=5, think_ms=7)
    ui.click_button("Start trace")
    ui.click_button("Reset")
    ui.expect_headline(DEFAULT_HEADLINE)
    expect(ui.get_field("Think (ms)")).to_have_value("3000")
    expect(page.locator("#progress")).to_have_text("8 of 8 events")
    assert page.evaluate("location.href") == f"{ui.url}/"


def test_step_editor_starts_from_selected_guard(ui, page):
    ui.suppress_client_error_logs()
    ui.open_page(guard="recheck", gap_ms=0)
    ui.expand_section("Own steps")
    steps = page.locator("#steps-list strong")
    expect(steps).to_have_text(["1. count", "2. insert"])
    page.locator("#steps-kind").select_option("lock_row")
    page.locator("#steps-add").click()
    ui.click_button("Move lock row up")
    page.keyboard.press("Enter")
    expect(steps).to_have_text(["1. lock row", "2. count", "3. insert"])
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    page.locator("#steps-0-row").select_option("missing")
    ui.expect_headline(DEFAULT_HEADLINE)
    ui.click_button("Remove insert")
    expect(page.locator("#steps-list .fault").last).to_contain_text("add an insert step")


def test_per_run_settings_survive_run_count_change(ui, page):
    ui.open_page()
    ui.expand_section("Single runs")
    ui.get_field("Run to edit").fill("2")
    ui.get_field("Run 2: start (ms)").fill("5000")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    page.locator("#field-runs").select_text()
    page.keyboard.type("12")
    assert json.loads(ui.get_url_parameters()["runs"]) == [{}, {"start_ms": 5000}, *[{}] * 10]
    ui.click_button("Make all runs alike")
    assert ui.get_url_parameters() == {"runs": "12"}


def test_a_copied_link_opens_the_same_scenario(ui, page):
    runs = [{"channel": "a&b=c #1 + 100% é"}, {"isolation": "serializable"}]
    ui.open_page(guard=["advisory_lock", "count", "insert"], runs=runs)
    ui.get_field("Gap (ms)").fill("0")
    ui.wait_until_idle()
    shown = page.locator("#simulation .answer, #runs").all_inner_texts()
    ui.click_button("Copy link")
    link = ui.read_clipboard()
    page.goto("about:blank")
    page.goto(link)
    ui.wait_until_idle()
    assert page.locator("#simulation .answer, #runs").all_inner_texts() == shown
    assert runs[0]["channel"] in shown[1]
    expect(ui.get_field("Gap (ms)")).to_have_value("0")


def test_consecutive_keystrokes_make_one_history_entry(ui, page):
    ui.open_page()
    ui.get_field("Guard").select_option("conditional_insert")
    ui.get_field("Write (ms)").press("End")
    page.keyboard.type("00")
    ui.expect_headline(DEFAULT_HEADLINE)
    page.go_back()
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    expect(ui.get_field("Write (ms)")).to_have_value("20")
    page.go_back()
    ui.expect_headline(DEFAULT_HEADLINE)
    page.go_forward()
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)


def test_enter_or_pause_starts_new_history_entry(ui, page, clock):
    ui.open_page()
    gap = ui.get_field("Gap (ms)")
    for seconds, value in enumerate(("100", "200", "300")):
        clock.set_fixed_time(1000 + 2 * seconds)
        gap.select_text()
        page.keyboard.type(value)
    gap.press("Enter")
    gap.fill("400")
    for value in ("300", "200", "100", "600"):
        page.go_back()
        expect(gap).to_have_value(value)


def test_back_and_reload_distinguish_lessons_with_equal_scenarios(ui, page):
    ui.open_page()
    for number in (5, 15, 16):
        ui.open_lesson(number)
    page.go_back()
    ui.expect_lesson(15)
    page.reload()
    ui.expect_lesson(15)
    page.go_back()
    ui.expect_lesson(5)


def test_edit_preserves_lesson_index(ui, page):
    ui.open_page()
    ui.open_lesson(5)
    ui.get_field("Guard").select_option("recheck")  # The scenario of lesson 14.
    expect(page.locator("#lesson")).to_have_text(
        "You have changed the scenario. Return to lesson 5"
    )
    ui.click_button("Next lesson")
    ui.expect_lesson(6)


@pytest.mark.parametrize("number", range(29, 34))
def test_duplicate_or_lost_request_has_failure_icon(ui, page, number):
    ui.open_page(**PRESETS[number - 1].request)
    ui.expect_lesson(number)
    expect(page.locator("h1")).to_have_class("broken")


def test_labels_describe_ignored_result(ui, page):
    ui.open_page()
    ui.open_lesson(22)
    expect(page.locator("#why")).to_contain_text("ignored the result of its update quota step")
    expect(page.locator("#timeline")).to_contain_text("0 updated")
    expect(page.locator("#timeline .overlap")).to_have_count(0)
    expect(page.locator("#runs thead")).to_contain_text("Began at")
    expect(page.locator("#trace")).to_contain_text("the customer")


def test_first_release_link_opens_unchanged(ui, page):
    """Links of that release list every guard option, and may have `order`."""
    link = (
        "#guard=%7B%22name%22%3A%22own+guard%22%2C%22isolation%22%3A%22read_committed%22%2C"
        "%22steps%22%3A%5B%7B%22step%22%3A%22count%22%7D%2C%7B%22step%22%3A%22insert%22%7D%5D%2C"
        "%22trigger%22%3A%5B%5D%2C%22unique_slots%22%3Afalse%7D&gap_ms=0&order=%5B1%2C2%5D"
    )
    page.goto(f"{ui.url}/{link}")
    ui.expect_headline(DEFAULT_HEADLINE)
    assert page.evaluate("location.hash") == link


def test_markup_in_label_is_escaped(ui, page):
    label = "<img src=x onerror=alert(1)><b>"
    ui.open_page(runs=[{"channel": label}], guard={"name": label, "steps": ["insert"]})
    expect(page.locator("#runs tbody td").first).to_have_text(label)
    expect(page.locator("#timeline .lane title")).to_have_text(label)
    for section in ("#sql", "#compare", "#sweep"):
        ui.load_panel(section)
        expect(page.locator(section)).to_contain_text(label)
    expect(page.locator("main img, main b")).to_have_count(0)


@pytest.mark.usefixtures("private_page")
def test_late_response_does_not_overwrite_newer_response(ui, page):
    # This fetch ignores its abort signal, as a response that is already received does.
    page.add_init_script("""
        const fetchNow = fetch;
        window.held = [];
        window.fetch = async (path, { signal, ...options }) => {
          const response = await fetchNow(path, options);
          if (!options.body?.includes('"runs":5')) return response;
          const text = await response.text();
          await new Promise((release) => held.push(release));
          return { ok: true, text: async () => text, json: async () => JSON.parse(text) };
        };
    """)
    ui.open_page()
    page.locator("#field-runs").fill("5")
    expect(page.locator("main:visible")).to_have_attribute("aria-busy", "true")
    while page.evaluate("held.length") < 2:
        page.wait_for_timeout(20)
    page.locator("#field-runs").fill("3")
    ui.expect_headline("4 credits, over the limit by 2.")
    page.evaluate("held.forEach((release) => release()), new Promise((done) => setTimeout(done))")
    ui.expect_headline("4 credits, over the limit by 2.")
    expect(page.locator("#timeline .lane")).to_have_count(3)


def test_url_accepts_api_spellings_of_names(ui):
    ui.open_page(scenario="Single Operation", guard="CONDITIONAL-UPDATE")
    ui.expect_headline("1 effect, as intended.")
    expect(ui.get_field("Guard")).to_have_value("conditional_update")
    assert ui.get_url_parameters() == {
        "scenario": "single_operation",
        "guard": "conditional_update",
    }


def test_url_accepts_api_spellings_of_values(ui, client):
    query_parameters = {"back_office": "True", "runs": "03"}
    assert (
        client.get("/simulate", query_string=query_parameters).json["metrics"]["final_credits"] == 5
    )
    ui.open_page(**query_parameters)
    ui.expect_headline("5 credits, over the limit by 3.")
