// A panel shows the answer to a request, and remembers which inputs it was the answer for.
// Whenever the inputs on screen are others, its results are marked as out of date.

import { Latest } from "./api.js";
import { $, fill, isTyped } from "./dom.js";
import { showProblem } from "./messages.js";
import { accepted, onAccept, onChange, scenario } from "./store.js";

const TYPING_MS = 180;

/**
 * `name` is the id of the panel's element, and the `data-panel` of each result that it shows.
 * `inputs` gives all that the answer depends on. `explain` puts a failure into `holder`.
 */
export function panel(
  name,
  {
    ask,
    show,
    inputs = () => scenario,
    holder = $(`${name}-problem`),
    explain = showProblem,
    outlastsOutage = true,
  },
) {
  let shownFor = null;
  const isCurrent = () => shownFor === JSON.stringify(inputs());
  const requests = new Latest(
    (problem) => {
      mark({ isBusy: false });
      explain(holder, problem);
    },
    { outlastsOutage },
  );

  function mark({ isBusy }) {
    $(name).ariaBusy = isBusy;
    for (const result of document.querySelectorAll(`[data-panel="${name}"]`)) {
      result.toggleAttribute("data-stale", shownFor !== null && !isCurrent());
    }
  }

  /** The inputs have changed, so neither an answer on its way nor a failure is about them. */
  function interrupt() {
    requests.cancel();
    fill(holder);
    mark({ isBusy: false });
  }

  /** `source` is the control that was edited, if any. More typing is likely to follow typing. */
  function load(source) {
    const askedFor = JSON.stringify(inputs());
    const showAnswer = (answer) => {
      shownFor = askedFor;
      fill(holder);
      mark({ isBusy: false });
      show(answer);
    };
    mark({ isBusy: true });
    requests.run(ask, showAnswer, isTyped(source) ? TYPING_MS : 0);
  }

  onChange(interrupt);
  return { load, interrupt, isCurrent };
}

/**
 * A panel that loads by itself, once the service has accepted the scenario and the panel is in
 * view. Gives a function to call when a control of the panel's own has changed its inputs.
 */
export function lazyPanel(name, parts) {
  const { load, interrupt, isCurrent } = panel(name, parts);
  let isDue = false;
  let editedControl;
  const observer = new IntersectionObserver(
    (entries) => {
      if (isDue && accepted && entries.at(-1).isIntersecting) {
        isDue = false;
        load(editedControl);
      }
      editedControl = undefined;
    },
    { rootMargin: "200px" },
  );

  function refresh(source) {
    interrupt();
    isDue = Boolean(accepted) && !isCurrent();
    $(name).ariaBusy = isDue;
    editedControl = source;
    // The new result may have moved the panel. A new observation reports its current position.
    observer.disconnect();
    observer.observe($(name));
  }

  onAccept(refresh);
  return refresh;
}
