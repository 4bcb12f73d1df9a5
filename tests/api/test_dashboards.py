"""Dashboard support: a GET for every result, and views that ignore unrelated parameters."""

import pytest

from tests.api.test_simulate import encode_query

VIEWS = ["/embed", "/timeline.svg"]
GAP_RANGES = [{"field": "gap_ms", "from": 0, "to": 40, "step": 20}]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/check", {}),
        ("/check", {"guard": ["advisory_lock", "count", "insert"], "runs": 3, "budget": 50}),
        ("/compare", {"scenario": "single_operation"}),
        ("/compare", {"guards": ["recheck", ["count", "insert"]], "budget": 9_000}),
        ("/sweep", {}),
        ("/sweep", {"guards": ["recheck"], "vary": GAP_RANGES, "jitter_ms": 30, "seeds": 3}),
    ],
)
def test_get_gives_the_bytes_of_post_and_can_be_cached(client, path, body):
    response = client.get(path, query_string=encode_query(body))
    assert (response.status_code, response.data) == (200, client.post(path, json=body).data)
    conditional_headers = {"If-None-Match": response.headers["ETag"]}
    assert (
        client.get(path, query_string=encode_query(body), headers=conditional_headers).status_code
        == 304
    )


def test_guards_may_be_names_with_commas_between_them(client):
    posted = client.post("/compare", json={"guards": ["recheck", "quota_row"]})
    assert client.get("/compare?guards=recheck,quota_row").data == posted.data


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_ignores_a_dashboards_own_parameters(client, view):
    dashboard_parameters = (
        "utm_source=wiki&utm_medium=x&_=1767225600&t=1&v=2&cb=3&nocache&timestamp=4&orgId=1&version=5&api_key=6"
        "&from=now-6h&to=now&refresh=5s&theme=dark&var-team=a&var-team=b&fbclid=%FF&1767225600"
    )
    response = client.get(f"{view}?guard=recheck&{dashboard_parameters}")
    assert (response.status_code, response.data) == (200, client.get(f"{view}?guard=recheck").data)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "name",
    [
        "gaurd",
        "Guard",
        "guards",
        "gap",
        "gap-ms",
        "thinkMs",
        "rnus",
        "isolation_level",
        "timeout_ms",
        "credits",
        "office",
        "var-guard",
    ],
)
def test_view_rejects_a_name_that_resembles_a_field(client, view, name):
    response = client.get(f"{view}?utm_source=wiki&{name}=1")
    assert response.status_code == 422
    assert f"{name}: Unknown name." in response.text


def test_embed_error_is_html_with_the_query_escaped(client):
    response = client.get("/embed?gaurd=recheck&limit=<script>")
    assert (response.status_code, response.mimetype) == (422, "text/html")
    assert "Did you mean &#34;guard&#34;?" in response.text
    assert "&lt;script&gt;" in response.text
    assert "<script" not in response.text
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
