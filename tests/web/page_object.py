"""The page object and the inputs that the browser tests share."""

import json
from urllib.parse import parse_qsl, urlencode, urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

DEFAULT_HEADLINE = "3 credits, over the limit by 1."
WITHIN_LIMIT_HEADLINE = "2 credits, within the limit of 2."

SEAT_RACE = """\
-- @setup
CREATE TABLE seats (free integer);
CREATE TABLE guests (name text);
INSERT INTO seats VALUES (1);
-- @session book copies=2
BEGIN;
SELECT free > 0 AS is_free FROM seats \\gset
\\if :is_free
UPDATE seats SET free = free - 1;
INSERT INTO guests VALUES ('<b>Ann</b>');
\\endif
COMMIT;
-- @invariant one guest at most
SELECT count(*) <= 1 FROM guests;
"""
SEAT_RACE_HEADLINE = 'Unsafe: an order breaks "one guest at most".'


def to_query_string(scenario):
    return urlencode({k: v if isinstance(v, str) else json.dumps(v) for k, v in scenario.items()})


class PageObject:
    def __init__(self, page, url):
        self.page = page
        self.url = url
        self.errors = []
        self.ignored_log_patterns = []
        self._listeners = []
        self.add_listener("console", self._record_console_message)
        self.add_listener("pageerror", lambda error: self.errors.append(error.stack))

    def add_listener(self, event, listener):
        """Call `listener` for each `event` of the page, until the test ends."""
        self.page.on(event, listener)
        self._listeners.append((event, listener))

    def remove_listeners(self):
        for event, listener in self._listeners:
            self.page.remove_listener(event, listener)

    def _record_console_message(self, message):
        is_ignored = any(pattern in message.text for pattern in self.ignored_log_patterns)
        if message.type in ("error", "warning") and not is_ignored:
            self.errors.append(message.text)

    def suppress_client_error_logs(self):
        """Ignore the console error that Chromium logs for each 4xx response."""
        self.ignored_log_patterns.append("the server responded with a status of 4")

    def open_page(self, **parameters):
        fragment = f"#{to_query_string(parameters)}" if parameters else ""
        self.page.goto(f"{self.url}/{fragment}")
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.locator("main:visible")).to_have_attribute("aria-busy", "false")

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True)

    def expand_section(self, name):
        self.page.locator("summary", has_text=name).click()

    def load_panel(self, selector):
        """Scroll the lazily loaded panel at `selector` into view, and wait until it has loaded."""
        self.wait_until_idle()
        self.page.locator(selector).scroll_into_view_if_needed()
        expect(self.page.locator(selector)).to_have_attribute("aria-busy", "false")

    def expect_headline(self, text):
        self.wait_until_idle()
        expect(self.page.locator("h1:visible")).to_have_text(text)

    def get_field_error(self, path):
        return self.page.locator(f'[data-path="{path}"] > .fault')

    def get_override_note(self, path):
        return self.page.locator(f'[data-path="{path}"] > .override')

    def get_stale_panels(self):
        stale = self.page.locator("[data-stale]")
        return set(stale.evaluate_all("all => all.map(result => result.dataset.panel)"))

    def open_lesson(self, number):
        self.page.locator("#preset").select_option(str(number - 1))
        self.wait_until_idle()

    def expect_lesson(self, number):
        expect(self.page.locator("#preset")).to_have_value(str(number - 1))

    def run_check(self):
        self.click_button("Check every timing")
        expect(self.page.locator("#verdict")).to_be_visible()

    def get_metric(self, name):
        return self.page.locator(f"[data-metric={name}] dd")

    def get_visible_marks(self):
        marks = self.page.locator("#timeline .mark")
        return sorted(
            marks.evaluate_all(
                "all => all.filter(m => getComputedStyle(m).display != 'none')"
                ".map(m => +m.dataset.seq)"
            )
        )

    def get_url_parameters(self):
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).fragment))

    def import_file(self, content, name="a.json"):
        with self.page.expect_file_chooser() as chooser:
            self.click_button("Import")
        chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})

    def open_explorer_view(self, race=SEAT_RACE, **parameters):
        self.open_page(view="sql", race=race, **parameters)

    def run_exploration(self, *, wait_for_fixes=True):
        """Click Explore, and wait for the verdict and, with `wait_for_fixes`, the fix search."""
        self.click_button("Explore")
        expect(self.page.locator("#exploration")).to_have_attribute("aria-busy", "false")
        if wait_for_fixes:
            expect(self.page.get_by_role("button", name="Stop")).to_have_count(0)

    def open_view(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()
        self.wait_until_idle()

    def record_explore_requests(self):
        """Return a list to which each later POST /explore request is appended."""
        requests = []
        self.add_listener(
            "request", lambda request: "/explore?" in request.url and requests.append(request)
        )
        return requests

    def read_clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")

    def assert_accessible(self):
        """Assert that axe finds no violation and that the page does not scroll horizontally."""
        # Preloading would inline a shadow root's styles, which the Content-Security-Policy forbids.
        results = Axe().run(self.page, options={"resultTypes": ["violations"], "preload": False})
        assert results.violations_count == 0, results.generate_report()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
