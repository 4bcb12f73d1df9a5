// Elements are built here, never from HTML text, so users' text stays text.

import { number } from "./words.js";

export const $ = (id) => document.getElementById(id);

export const isTyped = (control) => control?.type === "text";

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const h = (name, attributes = {}, ...children) =>
  build(document.createElement(name), attributes, children);

export const svg = (name, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

/** Replace the children. The focus passes to the new element with the same id. */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.id;
  parent.replaceChildren(...present(children));
  if (focused) $(focused)?.focus({ preventScroll: true });
}

/** A disabled button would drop the keyboard's focus, so this one only says that it is. */
export function button({ enabled = true, ...attributes }, act, ...children) {
  const onclick = () => enabled && act();
  return h(
    "button",
    { type: "button", "aria-disabled": !enabled, onclick, ...attributes },
    children,
  );
}

/** Columns are [heading, class]. A row is a list of cells, and the first one heads it. */
export function table(columns, rows, isCurrent = () => false) {
  const cell = (content, index) =>
    h(index ? "td" : "th", { scope: !index && "row", class: columns[index][1] }, content);
  const headings = columns.map(([name, style]) => h("th", { scope: "col", class: style }, name));
  const body = rows.map((cells, index) =>
    h("tr", { "aria-current": isCurrent(index) }, cells.map(cell)),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body));
}

export function showPager(parent, page, pages, go) {
  const turn = (to, name, sign) => {
    const naming = { id: `${parent.id}-${name}`, "aria-label": `${name} page` };
    return button(
      { ...naming, class: "small", enabled: to >= 1 && to <= pages },
      () => go(to),
      sign,
    );
  };
  const place = `Page ${number(page)} of ${number(pages)}`;
  fill(
    parent,
    pages > 1 && [
      h("span", { class: "muted" }, place),
      turn(1, "First", "«"),
      turn(page - 1, "Previous", "‹"),
      turn(page + 1, "Next", "›"),
      turn(pages, "Last", "»"),
    ],
  );
}
