// The page has two views, and the address says which one is shown.

import { $ } from "./dom.js";

/** What opens each view that has started, by the id of its element. */
const views = new Map();
/** The views that have read an address since the page was loaded. */
const openedViews = new Set();

export const shownView = () =>
  new URLSearchParams(location.hash.slice(1)).get("view") === "sql" ? "explorer" : "simulation";

/**
 * `open` reads the address into the view. `visit` gives the address and the history's state that
 * lead back to the view as it stands.
 */
export function addView(id, { open, visit }) {
  views.set(id, () => {
    openedViews.add(id);
    open();
  });
  addEventListener("pagehide", () => openedViews.has(id) && saveVisit(id, visit()));
  $(`to-${id}`).onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // It opens in another tab.
    event.preventDefault();
    if (shownView() !== id) go(...((!openedViews.has(id) && loadVisit(id)) || visit()));
  };
  if (shownView() === id) views.get(id)();
}

/** The address holds one view only, so sessionStorage carries the other across a reload. */
function saveVisit(id, visit) {
  try {
    sessionStorage.setItem(`${location.pathname}#${id}`, JSON.stringify(visit));
  } catch {} // The user may have blocked storage.
}

function loadVisit(id) {
  try {
    return JSON.parse(sessionStorage.getItem(`${location.pathname}#${id}`));
  } catch {
    return null;
  }
}

export function go(address, state = null) {
  const before = shownView();
  history.pushState(state, "", address);
  followAddress();
  if (shownView() !== before) scrollTo(0, 0);
}

export function followAddress() {
  for (const view of document.querySelectorAll("main")) {
    view.hidden = view.id !== shownView();
    $(`to-${view.id}`).ariaCurrent = view.hidden ? null : "page";
  }
  views.get(shownView())?.();
}
