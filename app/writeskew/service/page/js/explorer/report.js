// An explorer's answer, as the service writes it for `explore --html`. The report has styles of its
// own, so it stands in a shadow root, where they and the page's cannot meet.

import { post } from "../api.js";
import { button, fill, h } from "../dom.js";
import { reveal } from "../reveal.js";
import { startStepping } from "../stepping.js";

const STYLES = ["static/css/theme.css", "static/css/report.css"];

export function prepareHost(host) {
  const links = STYLES.map((href) => h("link", { rel: "stylesheet", href }));
  host.attachShadow({ mode: "open" }).append(...links, h("div"));
}

/** Gives the answer with its parts as elements: a `header`, `findings` and `repairs`. */
export async function withReport(answer, signal) {
  const html = await post("explore/report.html", answer, { signal, read: "text" });
  const report = new DOMParser().parseFromString(html, "text/html");
  const all = (selector) => [...report.querySelectorAll(selector)];
  return {
    ...answer,
    header: all("header > :not(.file)"),
    findings: all("section:not(.fix, .about-fixes)"),
    repairs: all(".fix, .about-fixes"),
  };
}

export function showSections(host, sections) {
  const holder = host.shadowRoot.lastChild;
  fill(holder, sections);
  startStepping(holder, reveal);
}

/** The buttons stay outside the shadow root, to look like the page's, and show through slots. */
export function showFixes(host, { fixes, repairs }, label, use) {
  const buttons = (fixes ?? []).map((fix, index) => {
    const slot = `fix-${index}`;
    repairs[index].querySelector(".diff").after(h("slot", { name: slot }));
    const attributes = { slot, class: "primary apply" };
    return button(attributes, () => use(fix), `${label} ${index + 1}`);
  });
  showSections(host, repairs);
  fill(host, buttons);
}
