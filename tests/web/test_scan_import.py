"""Importing the output of `writeskew scan --json`, and results that earlier releases stored."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

RELEASED_RESULTS = Path(__file__).parents[1] / "released/explorations"
MARKUP_NAME = "<b>cancel</b>"


def read_result(verdict):
    return json.loads((RELEASED_RESULTS / f"{verdict}.json").read_text())


def build_scan(*pairs):
    """Return one JSON line for each (first operation, second operation, verdict) of `pairs`."""
    results = ({**read_result(verdict), "operations": names} for *names, verdict in pairs)
    return "".join(f"{json.dumps(result)}\r\n" for result in results).encode()


SCAN = build_scan(
    ("refund", "refund", "safe"),
    ("refund", MARKUP_NAME, "fails"),
    ("refund", "expire", "inconclusive"),
    (MARKUP_NAME, MARKUP_NAME, "unsafe"),
    ("expire", "expire", "safe"),
)


def test_scan_is_shown_as_matrix_whose_cells_open_reports(ui, page):
    page.set_viewport_size({"width": 375, "height": 667})
    ui.open_page()
    ui.import_file(SCAN, "scan.jsonl")
    headline = page.locator("#imported-verdict h1")
    expect(headline).to_contain_text("Unsafe")
    expect(page.locator("#scan-summary")).to_have_text(
        "Scan of 5 pairs: 1 unsafe, 1 fails, 1 inconclusive, 2 safe."
    )
    rows = page.locator("#scan-matrix tr").all()
    assert [row.locator("th, td").all_text_contents() for row in rows] == [
        ["Operation", "refund", MARKUP_NAME, "expire"],
        ["refund", "safe", "fails", "inconclusive"],
        [MARKUP_NAME, "fails", "unsafe", "not scanned"],
        ["expire", "inconclusive", "not scanned", "safe"],
    ]
    ui.assert_accessible()
    for pair, verdict in [
        (f"{MARKUP_NAME} with refund", "fails"),
        ("expire with refund", "inconclusive"),
        ("expire with expire", "safe"),
    ]:
        ui.click_button(f"{pair}: {verdict}")
        expect(headline).to_contain_text(verdict.title())
        expect(headline).to_be_in_viewport()
    expect(page.locator("#imported .steps")).to_have_count(0)
    expect(page.locator("#scan-matrix [aria-current]")).to_have_text(["safe"])


def test_truncated_scan_is_rejected(ui, page):
    ui.open_explorer_view()
    ui.import_file(SCAN[:-20])
    expect(page.locator("#exploration-problem")).to_contain_text("Line 5")
    expect(page.locator("#imported")).to_be_hidden()


@pytest.mark.parametrize("verdict", ["unsafe", "safe"])
def test_released_result_replaces_imported_scan(ui, page, verdict):
    ui.open_explorer_view()
    ui.import_file(build_scan(("refund", "refund", "fails")))
    expect(page.locator("#scan-matrix td")).to_have_text(["fails"])
    ui.click_button("Back to the editor")
    ui.import_file((RELEASED_RESULTS / f"{verdict}.json").read_bytes())
    expect(page.locator("h1:visible")).to_contain_text(verdict.title())
