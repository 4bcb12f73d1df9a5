// Show a drawing as far as its trace has come. render/drawing/timeline.py lists the hooks.
// A report that is one file holds this inline, so it must import nothing.

export function reveal(drawing, position, total) {
  for (const element of drawing.querySelectorAll("[data-seq]")) {
    element.style.display = Number(element.dataset.seq) > position ? "none" : "";
  }
  revealCurrentValue(drawing, position);
  const shown = [...drawing.querySelectorAll(".mark")].filter(({ style }) => !style.display);
  const curtain = drawing.querySelector(".curtain");
  curtain.setAttribute(
    "transform",
    `translate(${Math.max(0, ...shown.map(({ dataset }) => dataset.x))})`,
  );
  curtain.style.visibility = position < total ? "visible" : "";
}

/** Show the chart's value at `position`, and hide the earlier values that it would overlap. */
function revealCurrentValue(drawing, position) {
  const labels = [...drawing.querySelectorAll(".value")]
    .filter(({ dataset }) => dataset.seq <= position)
    .sort((a, b) => a.dataset.seq - b.dataset.seq);
  const current = labels.pop();
  if (!current?.hasAttribute("display")) return;
  current.style.display = "inline";
  const digitWidth = 9;
  const minX = current.getAttribute("x") - digitWidth * (current.textContent.length + 1);
  for (const label of labels) {
    if (label.getAttribute("x") > minX) label.style.display = "none";
  }
}
