"""Version 2.0.0 wrote the files in explorations/. They must never be regenerated."""

import json
from html import unescape
from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest


def load_exploration(verdict):
    return json.loads((Path(__file__).parent / f"explorations/{verdict}.json").read_bytes())


@pytest.mark.parametrize("verdict", ["safe", "unsafe", "fails", "inconclusive"])
def test_released_exploration_opens_whole_as_html(client, verdict):
    stored = load_exploration(verdict)
    html = client.post("/explore/report.html", json=stored).text
    text = unescape(html.replace("</h1><p>", " "))
    counterexample = stored["counterexample"] or {"steps": [], "tables": []}
    expected_texts = [
        stored["file"],
        stored["summary"],
        *(step["sql"] for step in counterexample["steps"] if not step["note"]),
        *(table["name"] for table in counterexample["tables"]),
        *(statement["sql"] for statement in stored["never_ran"]),
        *(fix[key] for fix in stored["fixes"] or () for key in ("title", "race", "assumes")),
    ]
    assert [expected for expected in expected_texts if expected not in text] == []
    assert ("Observed results" in text) is bool(stored["observed"])
    assert "isolation level" not in text.partition("</header>")[0]


@pytest.mark.parametrize("verdict", ["unsafe", "fails"])
def test_released_counterexample_is_drawn_whole(client, verdict):
    stored = load_exploration(verdict)
    svg = fromstring(client.post("/explore/timeline.svg", json=stored).text)
    assert len(svg.findall(".//*[@class='mark']")) == len(stored["counterexample"]["steps"])
    assert svg.find(".//*[@class='headline']").text in stored["summary"]
