import pytest
from playwright.sync_api import expect

from bench.stack import Replica
from tests.web.caching_proxy import CachingProxy
from tests.web.page_object import PageObject

expect.set_options(timeout=30_000)

VIEWPORT = {"width": 1440, "height": 900}
ANIMATION_PLAYBACK_RATE = 100
"""Chromium draws every frame of the progress bar in software, while a request is pending."""


def create_page(browser):
    """Return a page in a new browser context."""
    page = browser.new_page(viewport=VIEWPORT, permissions=["clipboard-read"])
    session = page.context.new_cdp_session(page)
    session.send("Animation.setPlaybackRate", {"playbackRate": ANIMATION_PLAYBACK_RATE})
    return page


def reset_page(page, url):
    """Unload the document of `page`, and clear its state for the origin of `url`."""
    page.goto(f"{url}/embed")  # It has no script, whereas the page stores state when it unloads.
    page.evaluate("sessionStorage.clear()")
    page.unroute_all(behavior="ignoreErrors")
    page.set_viewport_size(VIEWPORT)
    page.emulate_media(color_scheme="light")
    page.mouse.move(0, 0)


@pytest.fixture(scope="session")
def service_url(shared_replica):
    with CachingProxy(shared_replica) as proxy:
        yield proxy.url


@pytest.fixture(scope="session")
def explorer_service_url():
    with Replica(explore=True, explore_seconds=60) as replica, CachingProxy(replica) as proxy:
        yield proxy.url


@pytest.fixture(scope="session")
def shared_page(browser):
    """Share one page, with its HTTP cache and its compiled scripts."""
    with create_page(browser) as page:
        yield page


@pytest.fixture
def ui(request, shared_page, service_url):
    """Fail the test on an uncaught exception, a CSP violation or a console error."""
    is_private = "private_page" in request.fixturenames
    ui = PageObject(
        request.getfixturevalue("private_page") if is_private else shared_page, service_url
    )
    yield ui
    ui.remove_listeners()
    if not is_private:
        reset_page(shared_page, ui.url)
    assert ui.errors == []


@pytest.fixture
def private_page(browser):
    """Make `ui` use a new page, for a test whose changes `reset_page` cannot undo."""
    with create_page(browser) as page:
        yield page


@pytest.fixture
def explorer_enabled(ui, explorer_service_url):
    """Point `ui` at a real `writeskew serve --explore`."""
    ui.url = explorer_service_url


@pytest.fixture
def page(ui):
    return ui.page


@pytest.fixture
def clock(private_page):
    return private_page.clock
