from playwright.sync_api import expect

from tests.web.page_object import DEFAULT_HEADLINE


def test_the_trace_and_the_timeline_step_together_with_no_request(ui, page):
    ui.open_page()
    requests = []
    ui.add_listener("request", lambda request: requests.append(request.url))
    ui.click_button("Start trace")
    for seq in range(1, 9):
        expect(page.locator("#trace li")).to_have_count(seq)
        assert ui.get_visible_marks() == list(range(1, seq + 1))
        expect(page.locator("#timeline .overlap")).to_be_visible(visible=seq == 8)
        message = page.locator("#trace li span").last.inner_text()
        expect(page.locator("#current-event")).to_contain_text(message)
        expect(ui.get_metric("final_credits")).to_have_text("3")
        if seq < 8:
            ui.click_button("Next step")
    ui.get_field("Events shown").fill("3")
    assert ui.get_visible_marks() == [1, 2, 3]
    ui.click_button("Show all")
    expect(page.locator("#trace li")).to_have_count(8)
    ui.expect_headline(DEFAULT_HEADLINE)
    assert [url for url in requests if "simulate" in url or "timeline" in url] == []


def test_stepping_crosses_the_traces_pages(ui, page, client):
    body = {"runs": 40, "limit": 100}
    events = client.post("/simulate?page_size=1000", json=body).json["trace"]["events"]
    ui.open_page(**body)
    ui.get_field("Events shown").fill("100")
    expect(page.locator("#trace li")).to_have_count(100)
    ui.click_button("Next step")
    expect(page.locator("#trace li")).to_have_count(1)
    expect(page.locator("#trace li")).to_contain_text(events[100]["message"])
    expect(page.locator("#timeline .mark[data-seq='101']")).to_be_attached()
    assert ui.get_visible_marks()[-1] == 101
    page.locator("#trace-pager").get_by_label("Previous page").click()
    expect(page.locator("#trace li")).to_have_count(100)
    ui.click_button("Show all")
    expect(page.locator("#trace li").last).to_contain_text(events[-1]["message"])


def test_dom_size_is_bounded_for_ten_thousand_runs(ui, page):
    ui.open_page(runs=10_000, limit=20_000)
    ui.expect_headline("10,001 credits, within the limit of 20,000.")
    expect(page.locator("#timeline")).to_contain_text("Showing 8 of 10,000 runs")
    ui.get_field("Events shown").fill("39999")
    expect(page.locator("#timeline .lane").last).to_contain_text("Run 10000")
    expect(page.locator("#current-event")).to_contain_text("Run 10000 inserts")
    page.locator("#runs-pager").get_by_label("Last page").click()
    expect(page.locator("#runs tbody th").last).to_have_text("10000")
    assert page.locator("*").count() < 2500


def test_last_step_shows_last_runs_and_show_all_restores_overview(ui, page):
    ui.open_page(runs=300, gap_ms=0)
    last_lane = page.locator("#timeline .lane").last
    ui.get_field("Events shown").fill("1199")
    expect(last_lane).to_contain_text("Run 300")
    ui.click_button("Next step")
    expect(page.locator("#current-event")).to_contain_text("Run 300 commits")
    assert ui.get_visible_marks()[-1] == 1200
    ui.click_button("Show all")
    expect(last_lane).to_contain_text("Run 8")
    expect(page.locator("#timeline .value").first).to_have_text("301")


def test_the_timeline_is_drawn_again_to_fit_a_new_width(ui, page):
    ui.open_page()
    ui.click_button("Start trace")
    page.set_viewport_size({"width": 375, "height": 800})
    expect(page.locator(".timeline")).to_have_attribute("width", "341")
    assert ui.get_visible_marks() == [1]


def test_chart_is_in_viewport_and_ends_at_current_count(ui, page):
    page.set_viewport_size({"width": 1366, "height": 657})
    ui.open_page(runs=300, gap_ms=0)
    page.locator(".stepper").evaluate("stepper => stepper.scrollIntoView(false)")
    for seq in (901, 902, 903, 1000, 1001, 1002, 1199, 1200):
        ui.get_field("Events shown").fill(str(seq))
        expected_count = seq - 899
        expect(page.locator("#current-event")).to_contain_text(f"now {expected_count}")
        expect(page.locator(f"#timeline .mark[data-seq='{seq}']")).to_be_visible()
        labels = page.locator("#timeline .value:visible").all()
        last_label = max(labels, key=lambda label: label.bounding_box()["x"])
        expect(last_label).to_have_text(str(expected_count))
        expect(last_label).to_be_in_viewport(ratio=0.99)
