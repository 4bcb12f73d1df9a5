"""A counterexample as HTML: its drawings, the controls of static/js/stepping.js, and its steps."""

from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

from writeskew.render.drawing.embed import draw_responsive_timelines
from writeskew.render.drawing.markup import create_element, create_preformatted
from writeskew.render.step_text import StepText, describe_fold, describe_steps
from writeskew.trace.events import Event, EventKind, Trace
from writeskew.trace.folding import iter_step_groups

_MAX_SESSION_COLUMNS = 4
"""With more sessions than this, the steps are in one column, as they are on a phone."""
_FAULT_KINDS = (EventKind.CRASH, EventKind.STALL)
_BUTTON_NAMES = ("Start", "Back", "Next", "Show all")


def build_stepper(trace: Trace) -> list[Element]:
    """Return the elements that show `trace`. The controls are hidden until the script has run."""
    texts = describe_steps(trace)
    rows = [_build_row(trace, events, texts) for events in iter_step_groups(trace)]
    controls = create_element(
        "div",
        *(create_element("button", name, name=name) for name in _BUTTON_NAMES),
        create_element(
            "input", type="range", min=1, max=len(rows), value=len(rows), aria_label="Step"
        ),
        class_="controls",
        hidden="",
    )
    names = ["Step", *(actor.name for actor in trace.actors.values())]
    heading = create_element("tr", *(create_element("th", name) for name in names))
    table = create_element(
        "table",
        create_element("thead", heading),
        create_element("tbody", *rows),
        class_="steps" if len(trace.actors) > _MAX_SESSION_COLUMNS else "steps side-by-side",
    )
    current_step = create_element("div", class_="current", aria_live="polite")
    return [*draw_responsive_timelines(trace, len(trace.actors)), controls, current_step, table]


def _build_row(trace: Trace, events: Sequence[Event], texts: Mapping[int, StepText]) -> Element:
    """Return the row of one visible event, or of a run of folded `events`."""
    first, last = events[0], events[-1]
    steps = [
        create_element("div", *_iter_step_parts(trace, event, texts[event.seq]), class_="step")
        for event in events
    ]
    if first.seq in trace.folded_seqs:
        names = ", ".join(dict.fromkeys(trace.actors[event.actor].name for event in events))
        summary = create_element("summary", f"{names}: {describe_fold(events)}")
        fold = create_element("details", summary, *steps, class_="step fold")
        cells = [create_element("td", fold, colspan=len(trace.actors))]
    else:
        cells = [
            create_element("td", *(steps if actor == first.actor else ())) for actor in trace.actors
        ]
    heading = create_element("th", str(first.seq), scope="row")
    return create_element("tr", heading, *cells, data_last_seq=last.seq)


def _iter_step_parts(trace: Trace, event: Event, text: StepText) -> Iterator[Element]:
    yield create_element("b", trace.actors[event.actor].name, class_="session")
    if event.line:
        yield create_element("span", f"line {event.line}", title=event.file, class_="line muted")
    if text.note:
        sentence = f"{text.note[0].upper()}{text.note[1:].removesuffix('.')}."
        yield create_element(
            "p", sentence, class_="fault" if event.kind in _FAULT_KINDS else "muted"
        )
    if text.sql:
        yield create_preformatted(text.sql)
    if text.sent_from:
        yield create_element("p", text.sent_from, title=str(event.sent_from), class_="muted")
    if text.outcome:
        css_class = "answer bad" if event.kind is EventKind.ERROR else "answer"
        yield create_element("p", f"→ {text.outcome}", class_=css_class)
    if event.result and event.result.detail:
        yield create_element("p", event.result.detail, class_="muted")
    if event.seq in trace.violation_seqs:
        prefix = "All sessions have ended. " if trace.is_violation_at_end else ""
        yield create_element("p", f"{prefix}The rule is broken.", class_="broken bad")
