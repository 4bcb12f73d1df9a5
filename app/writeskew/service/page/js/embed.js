// The frame and the image that show the current result in someone else's page.

import { toParameters } from "./address.js";
import { raceName } from "./catalog.js";
import { $, fill, h } from "./dom.js";
import { listing } from "./listing.js";
import { lazyPanel } from "./panel.js";
import { scenario } from "./store.js";

/** MAX_QUERY_BYTES in limits.py. */
const LONGEST_QUERY = 64 * 1024;

export function startEmbed() {
  // The race is always named, because /embed warns of an address that names nothing.
  lazyPanel("embed", {
    ask: () => toParameters({ scenario: raceName(scenario), ...scenario }),
    show,
  });
  $("to-embed").onclick = () => $("embed").showModal();
  addEventListener("popstate", () => $("embed").close());
}

function show(query) {
  if (query.length > LONGEST_QUERY) {
    const advice = "This scenario is too long for an address. Give fewer runs their own settings.";
    return fill($("snippets"), h("p", { class: "fault" }, advice));
  }
  const address = (path) => new URL(`${path}?${query}`, location.href).href;
  // In an attribute, "&name=" is never a character reference, so the URL needs no escaping.
  const size = 'width="100%" height="490" style="max-width: 700px; box-sizing: border-box"';
  const frame = `<iframe src="${address("embed")}" title="The race" ${size}></iframe>`;
  fill(
    $("snippets"),
    listing("A frame, for a dashboard or a wiki", frame, "Copy iframe"),
    listing("The frame's address alone", address("embed"), "Copy frame address"),
    listing("An image, for a pull request", address("timeline.svg"), "Copy image address"),
  );
}
