import { h } from "./dom.js";

const CONFIRM_MS = 1500;

/** Make a button copy `text()` and say that it did. */
export function copies(button, text) {
  const name = button.textContent;
  button.setAttribute("aria-live", "polite");
  button.onclick = () => {
    // A shorter word on the button must not move its neighbours.
    button.style.minWidth = `${button.getBoundingClientRect().width}px`;
    // navigator.clipboard is missing on plain HTTP, which is how an intranet often serves this.
    const holder = h("textarea", {}, text());
    button.after(holder);
    holder.select();
    button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    holder.remove();
    button.focus();
    setTimeout(() => (button.textContent = name), CONFIRM_MS);
  };
  return button;
}
