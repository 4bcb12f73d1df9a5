// The stepper of an exploration report, whose markup is in render/report/step_table.py.
// A single-file report holds this inline, so it imports nothing and is given `reveal`.

export function startStepping(root, reveal) {
  for (const controls of root.querySelectorAll(".controls")) startStepper(controls, reveal);
}

function startStepper(controls, reveal) {
  const section = controls.parentElement;
  const slider = controls.querySelector("input");
  const currentStep = section.querySelector(".current");
  const rows = [...section.querySelectorAll(".steps tbody tr")];
  const getButton = (name) => controls.querySelector(`[name="${name}"]`);
  // A row of folded steps is one position of the slider, but several steps of the trace.
  const getLastSeq = (row) => Number(row.dataset.lastSeq);
  const stepCount = getLastSeq(rows.at(-1));

  const moveTo = (requestedPosition) => {
    const position = Math.max(1, Math.min(requestedPosition, rows.length));
    const isStepping = requestedPosition !== Infinity;
    const currentRow = rows[position - 1];
    slider.value = position;
    for (const drawing of section.querySelectorAll(".timeline")) {
      reveal(drawing, getLastSeq(currentRow), stepCount);
    }
    for (const [index, row] of rows.entries()) {
      row.hidden = index >= position;
      row.ariaCurrent = isStepping && row === currentRow ? "step" : null;
    }
    getButton("Back").ariaDisabled = position === 1;
    getButton("Next").ariaDisabled = position === rows.length;
    getButton("Show all").ariaDisabled = !isStepping;
    const label = `Step ${currentRow.querySelector("th").textContent} of ${stepCount}`;
    const step = currentRow.querySelector(".step").cloneNode(true);
    currentStep.replaceChildren(...(isStepping ? [label, step] : []));
  };

  getButton("Start").onclick = () => moveTo(1);
  getButton("Back").onclick = () => moveTo(slider.valueAsNumber - 1);
  getButton("Next").onclick = () => moveTo(slider.valueAsNumber + 1);
  getButton("Show all").onclick = () => moveTo(Infinity);
  slider.oninput = () => moveTo(slider.valueAsNumber);
  moveTo(Infinity);
  controls.hidden = false;
}
