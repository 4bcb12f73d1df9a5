from threading import Thread

import pytest
import requests
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from writeskew.service.api import create_app


@pytest.fixture
def prefixed_url():
    app = DispatcherMiddleware(NotFound(), {"/tools/race": create_app()})
    server = make_server("127.0.0.1", 0, app, threaded=True)
    Thread(target=server.serve_forever).start()
    yield f"http://127.0.0.1:{server.port}/tools/race"
    server.shutdown()


def test_docs_with_a_trailing_slash_redirect_within_the_prefix(prefixed_url):
    response = requests.get(f"{prefixed_url}/docs/", timeout=30)
    assert (response.status_code, response.url) == (200, f"{prefixed_url}/docs")


def test_the_docs_call_the_api_under_a_prefix_and_a_strict_policy(browser, prefixed_url):
    errors, request_urls = [], []
    with browser.new_page() as page:
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request_urls.append(request.url))
        policy = page.goto(f"{prefixed_url}/docs").headers["content-security-policy"]
        for operation in ("simulate", "get_simulation"):
            section = page.locator(f"#operations-simulate-{operation}")
            section.locator(".opblock-summary-control").click()
            section.get_by_role("button", name="Execute").click()
            expect(section.locator(".live-responses-table")).to_contain_text('"final_credits": 3')
    assert "default-src 'self'" in policy
    assert "unsafe" not in policy
    assert errors == []
    assert all(url.startswith((f"{prefixed_url}/", "data:")) for url in request_urls)
