// "Check every timing": the verdict, and its counterexample beside the user's scenario.

import { toAddress } from "./address.js";
import { post } from "./api.js";
import { essence } from "./catalog.js";
import { $, fill, h } from "./dom.js";
import { panel } from "./panel.js";
import { inFormWords } from "./phrasing.js";
import { onChange, scenario } from "./store.js";
import { fetchDrawing } from "./timeline.js";
import { number, title, VERDICT_SIGNS } from "./words.js";

export function startCheck() {
  const { load, isCurrent } = panel("check", { ask, show });
  $("run-check").onclick = () => load();
  // Nothing brings a verdict up to date unasked, so it is put away while it is for other inputs.
  onChange(() => showVerdict(isCurrent()));
}

function showVerdict(isShown) {
  $("verdict").hidden = $("findings").hidden = !isShown;
  $("invitation").hidden = isShown;
}

async function ask(signal) {
  const answer = await post("check", scenario, { signal });
  const request = answer.counterexample?.request;
  return { ...answer, drawing: request && (await fetchDrawing(request, { titled: true, signal })) };
}

function show({ verdict, summary, assumptions, states, properties, counterexample, drawing }) {
  const property = ([name, value]) =>
    h(
      "li",
      {},
      `${title(name)}: `,
      h("strong", {}, value === null ? "not known" : value ? "yes" : "no"),
    );
  showVerdict(true);
  fill($("verdict"), inFormWords(summary));
  $("verdict").className = VERDICT_SIGNS[verdict];
  fill(
    $("findings"),
    counterexample && counterexampleCard(counterexample, drawing),
    h("p", {}, h("strong", {}, "The verdict assumes: "), inFormWords(assumptions.join(" "))),
    h(
      "ul",
      { class: "muted" },
      Object.entries(properties).map(property),
      h("li", {}, "States searched: ", h("strong", {}, number(states))),
    ),
  );
}

function counterexampleCard({ request, steps, changes, note }, drawing) {
  const difference = ({ field, given, used }) =>
    `Here, ${title(field)} is ${number(used)}, not ${number(given)}.`;
  const about = ["Your scenario is unchanged.", ...changes.map(difference), note];
  const link = { href: toAddress(essence(request)), target: "_blank" };
  return h(
    "div",
    { id: "counterexample", class: "card" },
    h(
      "div",
      { class: "bar spread" },
      h("h2", {}, "A timing that goes wrong"),
      h("a", link, "Step through it in a new tab"),
    ),
    h("p", { class: "muted" }, about.join(" ")),
    drawing,
    h(
      "details",
      {},
      h("summary", {}, "Its steps, in order"),
      h(
        "ol",
        {},
        steps.map(({ message }) => h("li", {}, message)),
      ),
    ),
  );
}
