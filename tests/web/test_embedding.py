"""The embed and the image in a cross-origin page, and the page behind the gateway."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from bench.stack import start_stack
from tests.web.page_object import WITHIN_LIMIT_HEADLINE, to_query_string

BACKGROUND_COLORS = {"light": "rgb(255, 255, 255)", "dark": "rgb(24, 27, 33)"}


@pytest.fixture(scope="module")
def dashboard_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("dashboard")


@pytest.fixture(scope="module")
def dashboard_url(dashboard_directory):
    handler = partial(SimpleHTTPRequestHandler, directory=dashboard_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def service_url(dashboard_url):
    """Override the shared fixture with a URL that has the gateway's path prefix."""
    with start_stack(workers=1, frame_ancestors=dashboard_url) as stack:
        yield stack.gateway.url


@pytest.fixture
def load_dashboard(page, dashboard_directory, dashboard_url, request):
    def load_dashboard(html):
        name = f"{request.node.originalname}.html"
        (dashboard_directory / name).write_text(f'<link rel="icon" href="data:,">{html}')
        page.goto(f"{dashboard_url}/{name}")

    return load_dashboard


def test_embed_renders_cross_origin_and_links_to_page(ui, page, load_dashboard):
    label = "<i>x</i>"
    query = to_query_string({"guard": "quota_row", "runs": [{"channel": label}, {}]})
    load_dashboard(
        f'<iframe src="{ui.url}/embed?{query}&page=2" width="700" height="500"></iframe>'
    )
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_have_text(WITHIN_LIMIT_HEADLINE)
    expect(frame.locator(".timeline:visible")).to_contain_text(label)
    expect(frame.locator(".timeline:visible > .paper")).to_have_css(
        "fill", BACKGROUND_COLORS["light"]
    )
    expect(frame.locator("script, input, button, i")).to_have_count(0)
    with page.expect_popup() as popup:
        frame.get_by_role("link").click()
    expect(popup.value.locator("h1")).to_have_text(WITHIN_LIMIT_HEADLINE)
    expect(popup.value.locator("#runs")).to_contain_text(label)


def test_embed_dialog_copies_iframe_and_image_url(ui, page, load_dashboard):
    ui.open_page(runs=[{"channel": 'a"&copy;<b>'}, {}])
    ui.get_field("Guard").select_option("quota_row")
    ui.wait_until_idle()
    ui.click_button("Embed")
    ui.click_button("Copy image address")
    assert WITHIN_LIMIT_HEADLINE in page.request.get(ui.read_clipboard()).text()
    ui.click_button("Copy iframe")
    load_dashboard(ui.read_clipboard())
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_have_text(WITHIN_LIMIT_HEADLINE)
    expect(frame.locator(".timeline:visible")).to_contain_text('a"&copy;<b>')


def test_embed_with_scenario_in_fragment_reports_default_scenario(ui, page):
    page.goto(f"{ui.url}/embed?utm_source=wiki#guard=quota_row")
    expect(page.locator("h1")).to_contain_text("The default scenario:")
    expect(page.locator("main")).to_contain_text('what follows a "#" cannot be read here')


def test_embed_ignores_unrelated_parameters_and_rejects_misspelled_ones(ui, page):
    ui.suppress_client_error_logs()
    page.goto(f"{ui.url}/embed?guard=quota_row&utm_source=wiki&_=17")
    expect(page.locator("h1")).to_have_text(WITHIN_LIMIT_HEADLINE)
    page.goto(f"{ui.url}/embed?gaurd=quota_row")
    expect(page.locator("main")).to_contain_text('Did you mean "guard"?')


LONG_NAME_GUARD = {"name": "W" * 80, "steps": ["count", "insert"]}
LARGE_SCENARIO = {"runs": 100, "customers": 50, "gap_ms": 0, "back_office": True}


@pytest.mark.parametrize(
    "scenario",
    [
        {},
        {"runs": 3},
        {"runs": 300, "gap_ms": 0},
        {
            **LARGE_SCENARIO,
            "back_office_at_ms": 9000,
            "guard": LONG_NAME_GUARD,
            "run_timeout_ms": 100,
        },
        {**LARGE_SCENARIO, "guard": "serializable", "retries": 1, "run_timeout_ms": 100},
    ],
)
def test_the_embed_fits_its_documented_frame_and_stays_readable(ui, page, scenario):
    page.set_viewport_size({"width": 700, "height": 490})
    page.goto(f"{ui.url}/embed?{to_query_string(scenario)}")
    for part in ("html", "main"):
        assert page.locator(part).evaluate(
            "e => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth"
        )
    drawing = page.locator(".timeline:visible")
    expect(drawing).to_be_in_viewport(ratio=1)
    assert drawing.bounding_box()["height"] / float(drawing.get_attribute("height")) > 0.65


def test_embed_has_failure_icon_for_duplicate_grant(client):
    embed = client.get("/embed?runs=1&existing_credits=0&run_timeout_ms=2000&guard=quota_row")
    assert '<h1 class="broken">A request was paid twice.' in embed.text


def test_image_renders_cross_origin(ui, page, load_dashboard):
    load_dashboard(f'<img src="{ui.url}/timeline.svg?width=640">')
    assert page.locator("img").evaluate("image => image.naturalWidth") == 640


@pytest.mark.parametrize("scheme", BACKGROUND_COLORS)
def test_image_follows_color_scheme(ui, page, scheme):
    ui.ignored_log_patterns.append("404")  # Chromium requests /favicon.ico for an SVG document.
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{ui.url}/timeline.svg")
    expect(page.locator(".timeline > .paper")).to_have_css("fill", BACKGROUND_COLORS[scheme])


def test_page_requests_only_urls_under_its_prefix(ui, page):
    requested_urls = []
    ui.add_listener("request", lambda request: requested_urls.append(request.url))
    ui.open_page(guard="quota_row")
    ui.expect_headline(WITHIN_LIMIT_HEADLINE)
    ui.click_button("Check every timing")
    expect(page.locator("#verdict")).to_contain_text("Safe")
    for section in ("#sql", "#compare", "#sweep"):
        ui.load_panel(section)
    ui.click_button("Next lesson")
    ui.wait_until_idle()
    assert page.evaluate("location.href").startswith(f"{ui.url}/#")
    assert len(requested_urls) > 20
    assert [url for url in requested_urls if not url.startswith(f"{ui.url}/")] == []


def test_iframe_source_opens_verbatim_and_fits_narrow_page(ui, page, load_dashboard):
    page.set_viewport_size({"width": 375, "height": 667})
    ui.open_page(guard="quota_row", gap_ms=0)
    ui.click_button("Embed")
    ui.click_button("Copy iframe")
    iframe = ui.read_clipboard()
    load_dashboard(iframe)
    expect(page.frame_locator("iframe").locator("h1")).to_have_text(WITHIN_LIMIT_HEADLINE)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.goto(iframe.split('"')[1])
    expect(page.locator("h1")).to_have_text(WITHIN_LIMIT_HEADLINE)


def test_back_closes_embed_dialog(ui, page):
    ui.open_explorer_view()
    ui.open_view("Simulator")
    ui.click_button("Embed")
    page.go_back()
    ui.get_field("Race file").click()
    expect(ui.get_field("Race file")).to_be_focused()


@pytest.mark.parametrize("path", ["/embed", "/timeline.svg"])
def test_html_escaped_url_shows_same_scenario(client, path):
    response = client.get(f"{path}?gap_ms=0&amp;guard=quota_row")
    assert response.data == client.get(f"{path}?gap_ms=0&guard=quota_row").data
    assert WITHIN_LIMIT_HEADLINE in response.text


@pytest.mark.parametrize("path", ["/embed", "/timeline.svg"])
def test_partial_field_name_is_rejected(client, path):
    assert client.get(f"{path}?credits=0").status_code == 422


@pytest.mark.parametrize(
    "suffix",
    [
        "/?utm_source=wiki&orgId=1#guard=quota_row",
        "/?guard=quota_row&fbclid=1",
        "/#guard=quota_row&utm_source=wiki",
        "/embed/?gap_ms=0&amp;guard=quota_row",
    ],
)
def test_decorated_url_opens_its_scenario(ui, page, suffix):
    page.goto(ui.url + suffix)
    expect(page.locator("h1")).to_have_text(WITHIN_LIMIT_HEADLINE)
