import json

import pytest
from playwright.sync_api import expect

from tests.web.page_object import DEFAULT_HEADLINE, WITHIN_LIMIT_HEADLINE

SCENARIO = '{\r\n  "guard": "Quota Row",\r\n  "runs": [{"channel": "café"}, {}]\r\n}\r\n'
PACKAGE_JSON = b'{"name": "a", "version": "1.0.0", "main": "a.js", "scripts": {}, "license": "MIT"}'


def export_json(ui):
    with ui.page.expect_download() as download:
        ui.click_button("Export JSON")
    return download.value.path().read_bytes()


def test_export_and_import_round_trip(ui):
    ui.open_page(guard=["advisory_lock", "count", "insert"], runs=30, gap_ms=0)
    ui.click_button("Start trace")
    content = export_json(ui)
    document = json.loads(content)
    assert (document["inputs"]["runs"], document["metrics"]["final_credits"]) == (30, 2)
    assert len(document["trace"]["events"]) == document["trace"]["total"] > 100
    ui.click_button("Reset")
    ui.expect_headline(DEFAULT_HEADLINE)
    ui.import_file(content)
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    assert export_json(ui) == content


def test_import_accepts_utf8_and_utf16(ui, page, client):
    export = client.post("/export", json=json.loads(SCENARIO)).text
    ui.open_page()
    for text in (SCENARIO, export):
        for bom, encoding in [
            ("", "utf-8"),
            *(("\ufeff", e) for e in ("utf-8", "utf-16-le", "utf-16-be")),
        ]:
            ui.import_file((bom + text).encode(encoding))
            ui.expect_headline(WITHIN_LIMIT_HEADLINE)
            expect(page.locator("#runs")).to_contain_text("café")
            ui.click_button("Reset")
            ui.expect_headline(DEFAULT_HEADLINE)


def test_import_ignores_cli_only_keys(ui):
    ui.open_page()
    ui.import_file(b'{"$schema": "a", "description": "b", "budget": 9, "guard": "quota_row"}')
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)


def test_import_accepts_saved_responses(ui, client):
    ui.open_page()
    for path in ("/simulate", "/check", "/compare", "/sweep"):
        ui.import_file(client.post(path, json={"guard": "quota_row"}).data)
        ui.expect_headline(WITHIN_LIMIT_HEADLINE)
        ui.click_button("Reset")
        ui.expect_headline(DEFAULT_HEADLINE)


def test_an_export_larger_than_a_request_imports(ui, client):
    content = client.post("/export", json={"runs": 10_000, "gap_ms": 0}).data
    assert len(content) > 4 * 1024 * 1024
    ui.open_page()
    ui.import_file(content)
    ui.expect_headline("10,001 credits, over the limit by 9,999.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"guard: none", "Not valid JSON at line 1"),
        (b"[]", "Got an empty list"),
        (b'{"runs": 2, "runs": 3}', "more than once"),
        (b'{"runs": 0}', "Runs: Got 0"),
        (b'{"description": "my notes"}', "The file holds no scenario."),
        (PACKAGE_JSON, "The file holds no scenario."),
        (b'{"runs": 2, "a": 1, "b": 1, "c": 1}', "There are more faults."),
        (SCENARIO.encode("latin-1"), "Save it as UTF-8"),
        (b'{"format_version": 2, "inputs": {}}', "reads version 1"),
    ],
)
def test_invalid_import_shows_error_and_preserves_state(ui, page, content, message):
    ui.suppress_client_error_logs()
    ui.open_page(guard="quota_row")
    ui.import_file(content)
    expect(page.locator("#file-problem")).to_contain_text(message)
    assert len(page.locator("#file-problem").inner_text()) < 200
    ui.click_button("Close")
    expect(page.locator("#file-problem")).to_be_empty()
    assert ui.get_url_parameters() == {"guard": "quota_row"}


def test_success_clears_previous_export_or_import_error(ui, page):
    ui.ignored_log_patterns.append("ERR_FAILED")
    ui.open_page()
    page.route("**/export", lambda route: route.abort(), times=1)
    ui.click_button("Export JSON")
    expect(page.locator("#file-problem")).to_contain_text("Not exported.")
    content = export_json(ui)
    expect(page.locator("#file-problem")).to_be_empty()
    ui.import_file(b"{}")
    expect(page.locator("#file-problem")).to_contain_text("Not imported.")
    ui.import_file(content)
    expect(page.locator("#file-problem")).to_be_empty()
