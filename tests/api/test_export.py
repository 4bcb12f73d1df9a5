import json

from writeskew.export.document import FORMAT_VERSION


def test_export_is_a_named_download_of_the_simulation(client):
    body = {"scenario": "single_operation", "guard": "conditional_update"}
    response = client.post("/export", json=body)
    disposition = 'attachment; filename="writeskew-single_operation.json"'
    assert response.headers["Content-Disposition"] == disposition
    simulation = client.post("/simulate", json=body).json
    trace = {"total": simulation["trace"]["total"], "events": simulation["trace"]["events"]}
    assert response.json == {"format_version": FORMAT_VERSION, **simulation, "trace": trace}


def test_long_trace_is_streamed_in_small_chunks(client):
    response = client.post("/export", json={"runs": 5000, "limit": 10_000})
    chunks = list(response.response)
    content = b"".join(chunks)
    assert max(map(len, chunks[1:])) < len(content) / 5
    events = json.loads(content)["trace"]["events"]
    assert [event["seq"] for event in events] == list(range(1, 20_001))


def test_invalid_scenario_is_rejected_before_streaming_begins(client):
    assert client.post("/export", json={"order": [9]}).status_code == 422
