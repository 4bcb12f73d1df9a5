"""The HTML and markdown reports of `writeskew explore`, with their fixes."""

import json
import subprocess
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from markdown_it import MarkdownIt

from tests.render.results import LONG_RESULT
from writeskew.render.report.document import format_html
from writeskew.trace.exploration_report import ExplorationReport

KNOWN_BUGS = Path(__file__).parent / "known_bugs"
COUNTER_FILE = KNOWN_BUGS / "counter-write-back.broken.race.sql"
MARKUP = "</pre></svg></script><script>alert(1)</script><img src=x> | `a` ``` *b* [c](d) \\| &amp;"
MARKUP_RACE = f"""\
-- @setup
CREATE TABLE "<b>|" ("<i>" text);
-- @session <u>|`x` copies=2
BEGIN;
SELECT count(*) = 0 AS ok FROM "<b>|" \\gset
\\if :ok
INSERT INTO "<b>|" VALUES ('{MARKUP}
```
# heading');
\\endif
COMMIT;
-- @invariant {MARKUP} @someone #1
SELECT count(*) < 2 FROM "<b>|";
"""


@pytest.fixture(scope="module")
def run_explore(command_path, postgres_dsn):
    def run_explore(*arguments):
        command = [command_path, "explore", "--dsn", postgres_dsn, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    return run_explore


@pytest.fixture(scope="module")
def markup_reports(run_explore, tmp_path_factory):
    """Return the markdown and the HTML path for a file with markup in all of a user's text."""
    directory = tmp_path_factory.mktemp("markup")
    file, page = directory / "<s>|_x_.race.sql", directory / "page.html"
    file.write_text(MARKUP_RACE)
    process = run_explore(file, "--suggest", "--format", "markdown", "--html", page)
    assert process.returncode == 1, process.stderr
    return process.stdout, page


@pytest.fixture
def open_report(browser):
    """Yield a function that opens a report. Fail on any further request or console error."""
    with browser.new_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)

        def open_report(file, width=1280):
            page.set_viewport_size({"width": width, "height": 900})
            page.goto(file.as_uri())
            return page

        yield open_report
    assert len(requests) == 1
    assert errors == []


def test_html_steps_through_the_counterexample(markup_reports, open_report):
    page = open_report(markup_reports[1])
    rows, marks = page.locator(".steps tbody tr:visible"), page.locator(".mark:visible")
    step_count = rows.count()
    assert marks.count() == step_count
    page.get_by_role("button", name="Start").click()
    page.get_by_role("button", name="Next").click()
    assert (rows.count(), marks.count()) == (2, 2)
    assert "ok = t" in page.locator(".current").inner_text()
    page.get_by_role("button", name="Show all").click()
    assert rows.count() == step_count
    assert "The rule is broken." in rows.last.inner_text()


def test_html_steps_over_a_fold_and_expands_it(open_report, tmp_path):
    file = tmp_path / "long.html"
    file.write_text(format_html([ExplorationReport(LONG_RESULT)]))
    page = open_report(file)
    visible_steps, marks = page.locator(".steps div.step:visible"), page.locator(".mark:visible")
    assert (visible_steps.count(), marks.count()) == (8, 8)
    page.get_by_role("button", name="Start").click()
    for _ in range(2):
        page.get_by_role("button", name="Next").click()
    assert (visible_steps.count(), marks.count()) == (2, 2)
    assert "50 of 200" in page.locator(".current").inner_text()
    page.locator(".steps summary").first.click()
    assert visible_steps.count() == 50


@pytest.mark.parametrize("width", [320, 800, 1280])
def test_html_fits_the_viewport_and_escapes_user_text(markup_reports, open_report, width):
    page = open_report(markup_reports[1], width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator(".timeline:visible").count() == 1
    assert page.locator("img, u, i, s, main script").count() == 0
    for selector in ("h1", ".steps", "figure", "details"):
        assert MARKUP in page.locator(selector).first.text_content()


def test_html_is_accessible(markup_reports, browser):
    with browser.new_page(bypass_csp=True) as page:
        page.goto(markup_reports[1].as_uri())
        results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()


def test_markdown_escapes_user_text(markup_reports):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markup_reports[0])
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert [child.content for child in inline if child.type == "code_inline"] == ["@someone", "#1"]
    assert MARKUP in "".join(child.content for child in inline)
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h2", *3 * ["h3"]]
    assert [token.info for token in tokens if token.type == "fence"] == [
        *("text", "sql", "text", "diff", "diff")
    ]


def test_several_files_give_one_page_and_one_table(run_explore, open_report, tmp_path):
    invalid_file = tmp_path / "invalid|.race.sql"
    invalid_file.write_text("SELECT 1;")
    files = COUNTER_FILE, KNOWN_BUGS / "last-admin.fixed.race.sql", invalid_file
    process = run_explore(*files, "--format", "markdown", "--html", tmp_path / "new" / "all.html")
    assert process.returncode == 2
    table = MarkdownIt("commonmark").enable("table").render(process.stdout)
    assert f"<td>{invalid_file}</td>\n<td>no answer</td>" in table
    assert "<td>unsafe, as expected</td>" in table
    page = open_report(tmp_path / "new" / "all.html")
    assert page.locator("article").count() == 2
    assert "before any section" in page.locator("nav").inner_text()


def test_json_has_fixes_only_with_suggest(run_explore):
    result = json.loads(run_explore(COUNTER_FILE, "--json").stdout)
    assert (result["fixes"], result["fixes_note"]) == (None, None)
    fix, *_ = json.loads(run_explore(COUNTER_FILE, "--json", "--suggest").stdout)["fixes"]
    assert set(fix) == {"title", "race", "diff", "cost", "assumes", "orders"}


def test_html_option_never_overwrites_sql(run_explore, tmp_path):
    file = tmp_path / "mine.race.sql"
    file.write_text(MARKUP_RACE)
    assert run_explore("--html", file, COUNTER_FILE).returncode == 2
    assert file.read_text() == MARKUP_RACE
