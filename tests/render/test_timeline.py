"""The SVG that GET and POST /timeline.svg return."""

from xml.etree.ElementTree import fromstring, tostring

import pytest

from writeskew.limits import MAX_DRAWING_WIDTH, MAX_LANES
from writeskew.model.presets import PRESETS
from writeskew.model.scenario import RunSpec, Scenario
from writeskew.model.simulation import trace_builder
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.trace_builder import build_trace
from writeskew.render.drawing.timeline import draw_timeline
from writeskew.trace.events import Event

REQUESTS = [body for preset in PRESETS for body in (preset.request, preset.fixed) if body]
BY_ID = {preset.id: preset.request for preset in PRESETS}


@pytest.fixture
def fetch_drawing(client):
    def fetch_drawing(body, **query):
        response = client.post("/timeline.svg", json=body, query_string=query)
        assert (response.status_code, response.mimetype) == (200, "image/svg+xml")
        return fromstring(response.data)

    return fetch_drawing


def find_by_class(svg, name):
    return [item for item in svg.iter() if name in item.get("class", "").split()]


def get_texts(element):
    return [item.text for item in element.findall(".//{*}text")]


def get_mark_positions(svg):
    return {
        int(mark.get("data-seq")): float(mark.get("data-x")) for mark in find_by_class(svg, "mark")
    }


def get_lane_names(svg):
    return [get_texts(lane)[0] for lane in find_by_class(svg, "lane")]


@pytest.mark.parametrize("width", [375, 900])
def test_marks_are_ordered_and_distinct_within_a_run(client, fetch_drawing, width):
    for body in REQUESTS:
        events = client.post("/simulate?page_size=1000", json=body).json["trace"]["events"]
        svg = fetch_drawing(body, width=width)
        xs = get_mark_positions(svg)
        if find_by_class(svg, "note"):
            events = events[min(xs) - 1 : max(xs)]
        assert sorted(xs) == [event["seq"] for event in events], body
        in_order = [xs[event["seq"]] for event in events]
        assert in_order == sorted(in_order), body
        assert 0 < in_order[0] <= in_order[-1] < width
        assert len({(event["run"], xs[event["seq"]]) for event in events}) == len(events), body


def test_idle_intervals_are_compressed_with_axis_breaks(fetch_drawing):
    svg = fetch_drawing({})
    xs = get_mark_positions(svg)
    begin, commit = xs[3], xs[5]
    assert commit - begin > (xs[8] - xs[1]) / 10  # To scale it would be 20 in 3,620.
    [legend] = find_by_class(svg, "legend")
    assert len(find_by_class(svg, "break")) - len(find_by_class(legend, "break")) == 3


def test_a_scenario_with_nothing_idle_has_no_break(fetch_drawing):
    assert not find_by_class(fetch_drawing({"think_ms": 20, "gap_ms": 10}), "break")


@pytest.mark.parametrize(
    ("body", "caption", "read_seq", "commit_seq"),
    [
        ({}, "Run 2 read before run 1 committed", 2, 5),
        (BY_ID["conditional_insert_together"], "Run 2 counted before run 1 committed", 6, 7),
    ],
)
def test_overlap_spans_last_read_to_missed_commit(
    fetch_drawing, body, caption, read_seq, commit_seq
):
    svg = fetch_drawing(body)
    [overlap] = find_by_class(svg, "overlap")
    left, width = (float(overlap[0].get(name)) for name in ("x", "width"))
    assert get_texts(overlap) == [caption]
    assert (left, left + width) == pytest.approx(
        (get_mark_positions(svg)[read_seq], get_mark_positions(svg)[commit_seq]), abs=0.2
    )


def test_a_limit_that_holds_has_no_overlap_and_no_excess(fetch_drawing):
    svg = fetch_drawing({"guard": "quota_row", "gap_ms": 0})
    assert (
        not find_by_class(svg, "overlap")
        + find_by_class(svg, "excess")
        + find_by_class(svg, "breach")
    )
    assert [item.text for item in find_by_class(svg, "value")] == ["2", "1"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (BY_ID["quota_row_queue"], {"lock wait", "rollback", "0 updated", "limit reached"}),
        (BY_ID["serializable"], {"abort", "retry", "serialization", "count 2"}),
        ({**BY_ID["serializable"], "retry_backoff_ms": 50}, {"backoff"}),
        (BY_ID["insert_then_lock"], {"deadlock"}),
        (BY_ID["timeout_redispatch"], {"repeats run 1"}),
        (BY_ID["quota_row_back_office"], {"Back office", "breaks the rule"}),
        (BY_ID["false_positive"], {"cust. 1 · email", "cust. 2 · chat"}),
        (BY_ID["conditional_update"], {"Effects", "saw absent", "reread committed"}),
        ({"guard": ["count", "think", "insert"]}, {"think in transaction"}),
        ({"existing_credits": 2, "runs": 1}, {"saw 2", "skipped"}),
    ],
)
def test_each_event_kind_has_a_label(fetch_drawing, body, expected):
    assert expected <= set(get_texts(fetch_drawing(body)))


def test_mark_title_describes_its_event(fetch_drawing):
    [title] = find_by_class(fetch_drawing({}), "mark")[0].findall("{*}title")
    assert title.text.startswith("0 ms: Run 1 reads the customer's credits: 1 of 2.")


def test_a_redispatch_lies_under_the_run_that_it_repeats(fetch_drawing):
    svg = fetch_drawing({"run_timeout_ms": 1000})
    assert get_lane_names(svg) == ["Run 1", "Run 3", "Run 2", "Run 4"]


@pytest.mark.parametrize(
    "label", ["</text><script>alert(1)</script>", "a\0\x1b\ufffe\u202eb", "]]>&amp;\"'", "W" * 5000]
)
def test_any_label_stays_short_text_in_well_formed_xml(label):
    simulation = simulate_scenario(Scenario(runs=(RunSpec(channel=label),)))
    svg = fromstring(tostring(draw_timeline(build_trace(simulation)), "unicode"))
    [lane] = find_by_class(svg, "lane")
    assert not svg.findall(".//{*}script")
    assert get_texts(lane)[1][0] == label[0]
    assert len(get_texts(lane)[1]) < 30
    assert "".join(lane.itertext()).isprintable()


def test_viewport_centers_on_first_violation_and_notes_omissions(fetch_drawing):
    svg = fetch_drawing({"runs": 10_000, "limit": 5000})
    assert get_lane_names(svg) == [f"Run {number}" for number in range(4996, 5004)]
    assert {"Showing 8 of 10,000 runs. The count includes all.", "5,005"} <= set(get_texts(svg))


@pytest.mark.parametrize("query", [{}, {"width": 340}, {"at": 5}, {"at": 700, "lanes": 1}])
def test_the_chart_ends_at_the_true_count_whatever_the_window(fetch_drawing, query):
    svg = fetch_drawing({"runs": 300, "gap_ms": 0}, **query)
    assert max(find_by_class(svg, "value"), key=lambda value: float(value.get("x"))).text == "301"


def test_only_events_near_viewport_are_created(monkeypatch):
    created_events = []
    monkeypatch.setattr(
        trace_builder,
        "Event",
        lambda *a, **k: created_events.append(Event(*a, **k)) or created_events[-1],
    )
    scenario = Scenario(guard="serializable", runs=100, gap_ms=0, limit=500, retries=100)
    trace = build_trace(simulate_scenario(scenario))
    draw_timeline(trace)
    assert 150 <= len(created_events) < 400 < len(trace.events) / 50


def test_ignored_result_is_not_reported_as_stale_read(fetch_drawing):
    svg = fetch_drawing(BY_ID["ignored_quota"])
    assert "0 updated" in get_texts(svg)
    assert not [item for item in get_texts(svg) if item and "read before" in item]


def test_full_width_characters_are_truncated_to_fit(fetch_drawing):
    [lane] = find_by_class(
        fetch_drawing({"runs": [{"channel": "お問い合わせフォーム" * 3}]}), "lane"
    )
    about = lane.findall("{*}svg")[1]
    [shown] = get_texts(about)
    assert shown.endswith("…")
    assert 5 < len(shown) <= float(about.get("width")) / 11.5  # The glyphs are square.


def test_viewport_includes_conflicting_run_and_back_office(fetch_drawing):
    body = {"runs": 100, "customers": 50, "gap_ms": 0, "back_office": True}
    svg = fetch_drawing({**body, "back_office_at_ms": 9000}, lanes=2)
    assert get_lane_names(svg) == ["Run 1", "Run 50", "Run 51", "Back office"]


def test_the_window_can_be_moved_to_any_event(client, fetch_drawing):
    body = {"runs": 20, "gap_ms": 0, "guard": "serializable", "limit": 50, "retries": 20}
    body |= {"back_office": True}
    total = client.post("/simulate", json=body).json["trace"]["total"]
    for at in (*range(1, total, 23), total):
        assert at in get_mark_positions(fetch_drawing(body, at=at, width=300)), at
    svg = fetch_drawing(body, at=total + 5, width=300)
    assert (
        f"Showing events {min(get_mark_positions(svg)):,} to {total:,} of {total:,}."
        in get_texts(svg)
    )


def test_the_largest_drawing_is_small(client):
    body = {"runs": 100, "gap_ms": 0, "guard": "serializable", "limit": 500, "retries": 100}
    query = {"lanes": MAX_LANES, "width": MAX_DRAWING_WIDTH}
    response = client.post("/timeline.svg", json=body, query_string=query)
    assert len(get_mark_positions(fromstring(response.data))) == 400
    assert len(response.data) < 300_000


FIND_OVERFLOWING_TEXT = """() => [...document.querySelectorAll(".timeline text")].filter((text) => {
  const { x, width } = text.getBBox(), room = text.ownerSVGElement.width.baseVal.value;
  const left = x + (text.closest(".legend") ? text.parentNode.getCTM().e : 0);
  return text.textContent && (left < -1 || left + width > room + 1);
}).map((text) => text.textContent)"""


@pytest.mark.parametrize("width", [280, 375, 640])
def test_no_text_is_cut_off_in_dejavu_sans(client, browser, width):
    many = {"runs": 10_000, "customers": 3, "gap_ms": 0}
    bodies = [*REQUESTS, many, {"runs": [{"channel": "Шеф-ЖУРНАЛ Wm " * 5}, {}]}]
    svgs = [client.post(f"/timeline.svg?width={width}", json=body).text for body in bodies]
    with browser.new_page() as page:
        page.set_content("".join(svgs) + "<style>text { font-family: 'DejaVu Sans' }</style>")
        assert page.locator(".timeline").count() == len(bodies)
        assert page.evaluate(FIND_OVERFLOWING_TEXT) == []


def test_get_and_post_draw_the_same_bytes(client):
    posted = client.post("/timeline.svg?width=500", json={"guard": "quota_row"})
    assert client.get("/timeline.svg?guard=quota_row&width=500").data == posted.data


@pytest.mark.parametrize("path", ["/timeline.svg", "/embed"])
def test_view_accepts_and_rejects_same_queries_as_simulate(client, path):
    assert client.get(f"{path}?runs=3&page=2&page_size=5").data == client.get(f"{path}?runs=3").data
    refused = client.get(f"{path}?runs=0")
    assert refused.status_code == 422
    assert client.get("/simulate?runs=0").json["detail"] in refused.text


@pytest.mark.parametrize("path", ["/timeline.svg", "/embed", "/"])
def test_a_revalidated_view_keeps_its_strict_policy(client, path):
    with client.get(path) as first:
        headers = first.headers
    with client.get(path, headers={"If-None-Match": headers["ETag"]}) as again:
        assert again.status_code == 304
        assert again.headers["Content-Security-Policy"] == headers["Content-Security-Policy"]
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; ")
    assert "unsafe" not in headers["Content-Security-Policy"]


REPEATABLE_READ = {"isolation": "repeatable_read"}
SNAPSHOT = "Run 2 took its snapshot before run 1 committed"
LOCKS_IN_TRIGGER = {"steps": ["insert"], "trigger": ["advisory_lock", "count"]}
TRY_THEN_COUNT = [{"step": "lock_row", "nowait": True}, "count", "insert"]


def get_overlap_start(client, svg, body):
    """Return the overlap's caption, and the run and kind of its first event."""
    [overlap] = find_by_class(svg, "overlap")
    events = client.post("/simulate", json=body).json["trace"]["events"]
    left = pytest.approx(float(overlap[0].get("x")), abs=0.2)
    [event] = [events[seq - 1] for seq, x in get_mark_positions(svg).items() if x == left]
    return *get_texts(overlap), event["run"], event["kind"]


@pytest.mark.parametrize(
    ("body", "caption", "kind"),
    [
        ({"guard": "advisory_lock", **REPEATABLE_READ}, SNAPSHOT, "wait"),
        ({"guard": LOCKS_IN_TRIGGER, **REPEATABLE_READ}, SNAPSHOT, "wait"),
        (
            {"guard": ["check_versions", "advisory_lock", "count", "insert"], **REPEATABLE_READ},
            SNAPSHOT,
            "check",
        ),
        ({"guard": ["lock_and_count", "insert"]}, SNAPSHOT, "wait"),
        ({"guard": ["lock_credits", "insert"]}, SNAPSHOT, "wait"),
        ({"guard": "recheck", **REPEATABLE_READ}, "Run 2 counted before run 1 committed", "count"),
    ],
)
def test_the_overlap_starts_where_the_deciding_snapshot_was_taken(
    client, fetch_drawing, body, caption, kind
):
    body = {**body, "gap_ms": 0}
    assert get_overlap_start(client, fetch_drawing(body), body) == (caption, 2, kind)


def test_separate_snapshot_event_starts_overlap(client, fetch_drawing):
    example = client.post("/check", json={"guard": TRY_THEN_COUNT, **REPEATABLE_READ}).json[
        "counterexample"
    ]
    svg = fetch_drawing(example["request"])
    caption, _, kind = get_overlap_start(client, svg, example["request"])
    assert ("took its snapshot" in caption, kind) == (True, "snapshot")
    assert "snapshot" in get_texts(svg)
