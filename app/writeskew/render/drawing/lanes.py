"""One lane for each actor: its events as marks, and its state between them as spans."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from xml.etree.ElementTree import Element

from writeskew.render.drawing import symbols
from writeskew.render.drawing.axis import TRANSACTION_END_KINDS
from writeskew.render.drawing.labels import list_label_candidates
from writeskew.render.drawing.layout import GAP, LABEL_ABOVE, LABEL_BELOW, Layout
from writeskew.render.drawing.markup import create_element
from writeskew.render.drawing.text_layout import ASCENT, LabelRow
from writeskew.render.step_text import format_position
from writeskew.trace.events import NON_STATEMENT_KINDS, Event, EventKind

_SPAN_AFTER_KIND = {
    EventKind.READ: "think",
    EventKind.THINK: "pause",
    EventKind.WAIT: "wait",
    EventKind.RETRY: "backoff",
    **dict.fromkeys((*TRANSACTION_END_KINDS, EventKind.RECONCILE, EventKind.CRASH), ""),
}
"""After any other event the actor is in its transaction."""

_GLYPH_BY_KIND = {
    EventKind.RECONCILE: "read",
    EventKind.EARLY_COMMIT: "commit",
    EventKind.PAUSE: "preemption",
}
_SPAN_EDGE_KINDS = (EventKind.BEGIN, EventKind.WAIT, EventKind.RESUME)
"""The edge of a span marks these, so they have a glyph only if they have a statement."""
_OBSERVATION_KINDS = (EventKind.COUNT, EventKind.SNAPSHOT)
"""These show what a run saw, so their labels have priority over those of other statements."""


class LanePainter:
    def __init__(self, layout: Layout) -> None:
        self.used_symbols: set[str] = set()
        """The symbols drawn so far, for the legend."""
        self._layout = layout
        self._trace = layout.viewport.trace
        self._violation_seqs = set(self._trace.violation_seqs)

    def draw_labels(self) -> Iterator[Element]:
        """Yield the name and the outcome of each lane's actor."""
        layout = self._layout
        for index, (actor, seqs, _) in layout.viewport.lanes.items():
            y = layout.y_by_actor[index]
            is_outside_violation = (
                self._trace.is_violation_at_end or self._violation_seqs.isdisjoint(seqs)
            )
            css_class = "outcome" if is_outside_violation else "outcome over"
            outcome = layout.draw_end_label(y, actor.outcome, css_class)
            outcome.set("data-seq", str(max(seqs, default=0)))
            heading = layout.draw_heading(y, actor.name, actor.description)
            yield create_element("g", *heading, outcome, class_="lane")

    def draw_spans(self) -> Iterator[Element]:
        """Yield each lane's track, and its transactions, waits and think times."""
        layout = self._layout
        for index, lane in layout.viewport.lanes.items():
            y = layout.y_by_actor[index]
            yield create_element(
                "line", x1=layout.left, x2=layout.right, y1=y, y2=y, class_="track"
            )
            for name, left, right in self._iter_spans(lane.events):
                if name and right > left:
                    self.used_symbols.add(name)
                    yield symbols.draw_span(name, left, right, y)

    def draw_marks(self) -> Iterator[Element]:
        """Yield a mark for each event in the viewport."""
        layout = self._layout
        for index, lane in layout.viewport.lanes.items():
            # In a narrow drawing, the lane's name is above it.
            offsets = (LABEL_BELOW, LABEL_ABOVE) if layout.is_wide else (LABEL_BELOW,)
            rows = {offset: layout.create_label_row() for offset in offsets}
            pairs = zip(lane.events, [None, *lane.events], strict=False)
            for event, previous in sorted(pairs, key=lambda pair: self._rank_label(pair[0])):
                if event.seq in layout.axis.x_by_seq:
                    yield self._draw_mark(event, previous, layout.y_by_actor[index], rows)

    def draw_cause(self) -> Iterator[Element]:
        """Yield the red band over the cause. It is revealed with the violation that it led to."""
        layout, cause = self._layout, self._trace.cause
        if not cause:
            return
        actors = {self._trace.events[seq - 1].actor for seq in (cause.start, cause.end)}
        left, right, top = layout.get_x(cause.start), layout.get_x(cause.end), layout.top
        if left >= right or not actors <= layout.y_by_actor.keys():
            return
        bottom = max(layout.y_by_actor[actor] for actor in actors) + layout.lane_height // 2
        center_x, lines = (left + right) / 2, layout.cause_lines
        labels = (
            label
            for number, line in enumerate(lines, 1)
            for label in LabelRow(GAP, layout.width - GAP).add_label(
                line, center_x, top - GAP - ASCENT * (len(lines) - number), "over"
            )
        )
        yield create_element(
            "g",
            create_element("rect", x=left, y=top, width=right - left, height=bottom - top),
            create_element("path", d=f"M{left:.1f} {top + GAP}V{top}H{right:.1f}v{GAP}"),
            *labels,
            class_="overlap",
            data_seq=next(iter(self._trace.violation_seqs), cause.end),
        )

    def _iter_spans(self, lane_events: Sequence[Event]) -> Iterator[tuple[str, float, float]]:
        get_x = self._layout.get_x
        events = [event for event in lane_events if event.kind not in NON_STATEMENT_KINDS]
        pairs = zip_longest(events, events[1:])
        for name, group in groupby(
            pairs, lambda pair: _SPAN_AFTER_KIND.get(pair[0].kind, "transaction")
        ):
            starts, ends = zip(*group, strict=True)
            start, end = starts[0], ends[-1]
            if end is None:
                # A trace may end while an actor waits, or is in its transaction.
                is_open = name in ("wait", "transaction")
                yield (
                    name,
                    get_x(start.seq),
                    self._layout.right if is_open else get_x(starts[-1].seq),
                )
            elif name != "backoff" or start.at_ms != end.at_ms:
                yield name, get_x(start.seq), get_x(end.seq)

    def _draw_mark(
        self, event: Event, previous: Event | None, y: int, rows: dict[int, LabelRow]
    ) -> Element:
        x = self._layout.get_x(event.seq)
        title = create_element("title", _format_tooltip(event))
        mark = create_element("g", title, data_seq=event.seq, data_x=x, class_="mark")
        if not (glyph := self._choose_glyph(event)):
            return mark
        self.used_symbols.add(glyph)
        # A retry follows its abort so closely that it could cover it.
        is_raised = (
            glyph == "retry"
            and previous
            and x - self._layout.get_x(previous.seq) < 2 * symbols.RADIUS
        )
        transform = f"translate({x:.1f} {y + LABEL_ABOVE if is_raised else y})"
        mark.append(create_element("g", symbols.draw_glyph(glyph), transform=transform))
        candidates = list_label_candidates(event, previous)
        labels = (
            row.add_label(text, x, y + offset, "word")
            for text in (candidates if self._layout.is_wide else candidates[-1:])
            for offset, row in rows.items()
            if not (is_raised and offset == LABEL_ABOVE)
        )
        mark.extend(next(filter(None, labels), []))
        return mark

    def _rank_label(self, event: Event) -> tuple[bool, bool, bool]:
        """Return a sort key that puts first the labels to keep when not all fit."""
        glyph = self._choose_glyph(event)
        # In a user's own SQL, the span already shows where a transaction begins and commits.
        is_redundant = bool(event.line) and (event.kind is EventKind.BEGIN or glyph == "commit")
        return is_redundant, glyph == "statement", event.kind not in _OBSERVATION_KINDS

    def _choose_glyph(self, event: Event) -> str:
        if event.seq in self._violation_seqs:
            return "breach"
        if event.kind in _SPAN_EDGE_KINDS and not event.sql:
            return ""
        name = _GLYPH_BY_KIND.get(event.kind, event.kind.value)
        return name if name in symbols.GLYPHS else "statement"


def _format_tooltip(event: Event) -> str:
    text = event.message or " ".join(event.sql.split())
    if position := format_position(event):
        text = f"{text} ({position})"
    return text if event.at_ms is None else f"{event.at_ms:,} ms: {text}"
