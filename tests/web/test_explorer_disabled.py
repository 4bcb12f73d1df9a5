"""The explorer view ("Your SQL"), with POST /explore disabled."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.web.page_object import SEAT_RACE, SEAT_RACE_HEADLINE
from writeskew.explore.race_file.examples import list_examples


@pytest.fixture(scope="module")
def result_json(command_path, tmp_path_factory):
    file = tmp_path_factory.mktemp("races") / "seat.race.sql"
    file.write_text(SEAT_RACE)
    command = [command_path, "explore", file, "--json", "--suggest"]
    return subprocess.run(command, capture_output=True).stdout


def read_example(name):
    """Return the example as the page loads it, which is without its `@expect` section."""
    return re.sub(r"-- @expect \w+\n\n", "", list_examples()[name].read_text())


def test_view_has_examples_command_and_enabling_instructions(ui, page):
    ui.open_page(view="sql")
    expect(ui.get_field("Race file")).to_have_value(read_example("wallet.broken"))
    expect(page.locator("#exploring-off")).to_contain_text("writeskew serve --explore")
    expect(page.get_by_role("button", name="Explore")).to_be_disabled()
    page.get_by_label("Example").select_option(label="Job queue, fixed")
    with page.expect_download() as download:
        ui.click_button("Save")
    assert download.value.path().read_text() == read_example("job-queue.fixed")
    command = f"writeskew explore {download.value.suggested_filename}"
    expect(page.locator("#race-command")).to_contain_text(command)
    ui.assert_accessible()


def test_race_file_import_accepts_utf8_and_utf16(ui):
    text = SEAT_RACE + "-- café\n"
    for bom, encoding in [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le")]:
        ui.open_explorer_view()
        ui.import_file((bom + text.replace("\n", "\r\n")).encode(encoding), "a.race.sql")
        expect(ui.get_field("Race file")).to_have_value(text)


def test_imported_result_hides_editor_and_preserves_its_text(ui, page, result_json):
    ui.open_explorer_view("-- mine")
    explore_requests = ui.record_explore_requests()
    ui.import_file(result_json)
    ui.expect_headline(SEAT_RACE_HEADLINE)
    expect(ui.get_field("Race file")).to_be_hidden()
    ui.click_button("Start")
    expect(page.locator(".current")).to_contain_text("Step 1 of")
    ui.assert_accessible()
    ui.click_button("Back to the editor")
    expect(ui.get_field("Race file")).to_have_value("-- mine")
    ui.import_file(result_json)
    ui.click_button("Open fix 1")
    expect(ui.get_field("Race file")).to_be_focused()
    expect(ui.get_field("Race file")).to_have_value(json.loads(result_json)["fixes"][0]["race"])
    assert explore_requests == []


def test_simulator_import_delegates_explorer_files(ui, result_json):
    ui.open_page()
    ui.import_file(result_json)
    ui.expect_headline(SEAT_RACE_HEADLINE)
    ui.open_view("Simulator")
    ui.import_file(SEAT_RACE.encode(), "a.race.sql")
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "The file is empty."),
        ("-- café".encode("latin-1"), "Save it as UTF-8."),
        (b"-- @setup\n" * 40_000, "too long for this page"),
        (b'{"guard": "quota_row"}', "is not what writeskew explore --json prints"),
        (b'{"verdict": "safe", "server_version": "17"}', "summary"),
        (b"<!doctype html><pre>\n-- @setup\n</pre>", "This is not a race file."),
        (b"# My notes", "This is not a race file."),
    ],
    ids=["empty", "latin-1", "long", "scenario", "partial", "html-report", "notes"],
)
def test_invalid_import_shows_error_and_preserves_state(ui, page, content, message):
    ui.suppress_client_error_logs()
    ui.open_explorer_view()
    ui.import_file(content)
    expect(page.locator("#exploration-problem")).to_contain_text(message)
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)


def test_successful_import_clears_previous_error(ui, page):
    ui.open_explorer_view("-- mine")
    ui.import_file(b"")
    expect(page.locator("#exploration-problem")).to_contain_text("Not imported.")
    ui.import_file(SEAT_RACE.encode(), "a.race.sql")
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)
    expect(page.locator("#exploration-problem")).to_be_empty()


@pytest.mark.parametrize(("example", "expected_exit_code"), [("broken", 1), ("fixed", 0)])
def test_displayed_command_fails_only_on_broken_file(
    ui, page, command_path, tmp_path, example, expected_exit_code
):
    ui.open_page(view="sql")
    page.get_by_label("Example").select_option(label=f"Wallet, {example}")
    with page.expect_download() as download:
        ui.click_button("Save")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    _, *arguments = page.locator("#race-command pre").inner_text().split()
    process = subprocess.run([command_path, *arguments], cwd=tmp_path, capture_output=True)
    assert process.returncode == expected_exit_code, process.stderr


def test_expect_section_has_warning_and_can_be_removed(ui, page):
    ui.open_explorer_view(f"-- @expect unsafe\n\n{SEAT_RACE}")
    ui.click_button("Remove @expect")
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)
    expect(page.locator("#race-command .override")).to_have_count(0)


def test_reload_preserves_state_of_hidden_view(ui, page):
    ui.open_page(guard="quota_row")
    ui.open_view("Your SQL")
    ui.get_field("Race file").fill(SEAT_RACE)
    page.get_by_label("Default isolation").select_option("serializable")
    page.wait_for_url("**isolation=serializable**")
    page.reload(wait_until="networkidle")
    ui.open_view("Simulator")
    assert ui.get_url_parameters() == {"guard": "quota_row"}
    page.reload()
    ui.open_view("Your SQL")
    expect(ui.get_field("Race file")).to_have_value(SEAT_RACE)
    expect(page.get_by_label("Default isolation")).to_have_value("serializable")
