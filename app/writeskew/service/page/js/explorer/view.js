// The view "Your SQL". Only Explore and Apply run the text: opening it, in any way, does not.

import { get, Problem } from "../api.js";
import { $, button, fill, h } from "../dom.js";
import { findExpectedVerdict, removeExpectedVerdict, SKELETON } from "../editor/templates.js";
import { listing } from "../listing.js";
import { requestsFor, showProblem } from "../messages.js";
import { addView, shownView } from "../views.js";
import { title } from "../words.js";
import { startExploration } from "./exploration.js";
import { closeImport, FILE_NAME, startFiles } from "./files.js";
import { addressOf, editor, fromAddress, listOptions, openRace, request } from "./race.js";
import { prepareHost } from "./report.js";

const FIRST_EXAMPLE = "wallet.broken";
/** Browsers limit how often a page may change its address. */
const TYPING_MS = 300;

let examples = [];
/** Null until the service has said that exploring is on. */
let exploration = null;
let hasOpened = false;
let typing;

export function startExplorer() {
  addView("explorer", {
    open,
    visit: () => [hasOpened ? addressOf(request()) : $("to-explorer").href],
  });
}

/** This waits for the first visit, so that the simulator loads nothing that it does not need. */
function prepare() {
  hasOpened = true;
  $("introduction").prepend(h("h1", {}, "Does your SQL hold in every order?"));
  for (const host of document.querySelectorAll(".report")) prepareHost(host);
  startFiles();
  editor.addEventListener("edit", edited);
  $("race-isolation").onchange = $("race-max-switches").onchange = edited;
  $("undo-edit").onclick = () => editor.undo();
  $("redo-edit").onclick = () => editor.redo();
  $("toggle-reference").onclick = $("unpin-reference").onclick = toggleReference;
  $("race-example").onchange = ({ target }) => openRace(target.value);
  $("explore").onclick = () => exploration?.run();
  $("race-text").onkeydown = ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) exploration?.run();
  };
  requestsFor("explorer-problem", { outlastsOutage: true }).run(() => get("explore"), showService);
}

/** Pin the format reference to the viewport, or return it to its position under the answer. */
function toggleReference() {
  const isPinned = $("reference").classList.toggle("pinned");
  $("toggle-reference").ariaPressed = isPinned;
  $(isPinned ? "reference" : "toggle-reference").focus({ preventScroll: true });
}

function showService({ enabled, how_to_enable: howToEnable, limits, examples: given }) {
  examples = [{ name: "blank-skeleton", race: SKELETON }, ...given].map(({ name, race }) => ({
    name,
    race: removeExpectedVerdict(race),
  }));
  const option = ({ name, race }) =>
    h("option", { value: race }, title(name.replaceAll("-", " ").replace(".", ", ")));
  $("race-example").append(...examples.map(option));
  if (enabled) exploration = startExploration(limits);
  $("explore").ariaDisabled = !enabled;
  $("exploring-off").hidden = enabled;
  const asCode = (part, index) => (index % 2 ? h("code", {}, part) : part);
  fill($("how-to-enable"), howToEnable.split("`").map(asCode));
  if (fromAddress().race === null && !request().race) editor.loadText(firstExample());
  describeText();
  $("explorer").ariaBusy = false;
}

const firstExample = () => examples.find(({ name }) => name === FIRST_EXAMPLE)?.race ?? "";

function open() {
  if (!hasOpened) prepare();
  clearTimeout(typing);
  document.title = "Your SQL · writeskew";
  const { race, isolation, maxSwitches } = fromAddress();
  editor.loadText(race ?? firstExample());
  closeImport();
  const dropped = [
    selectOption($("race-isolation"), "isolation level", isolation),
    selectOption($("race-max-switches"), "max_switches", maxSwitches),
  ];
  fill($("exploration-problem"));
  exploration?.replaced();
  describeText();
  const words = dropped.join(" ").trim();
  if (words) showProblem($("exploration-problem"), new Problem(words), { words });
}

/** Select `value`. If it is no option of `select`, select the first one and return a message. */
function selectOption(select, name, value) {
  select.value = value;
  if (select.selectedIndex >= 0) return "";
  select.selectedIndex = 0;
  return `The link's ${name} "${value}" is not known, so it was dropped. Choose one from the list.`;
}

function edited() {
  fill($("exploration-problem"));
  exploration?.edited();
  describeText();
  clearTimeout(typing);
  typing = setTimeout(() => {
    if (shownView() === "explorer") history.replaceState(null, "", addressOf(request()));
  }, TYPING_MS);
}

/** Which example the text is, if it is one, and the command that explores it. */
function describeText() {
  const { race } = request();
  $("race-example").value = examples.some((example) => example.race === race) ? race : "";
  $("undo-edit").ariaDisabled = !editor.canUndo;
  $("redo-edit").ariaDisabled = !editor.canRedo;
  const flags = listOptions(request()).flatMap(([name, value]) => [
    `--${name.replace("_", "-")}`,
    value,
  ]);
  const command = ["writeskew explore", FILE_NAME, "--suggest", ...flags].join(" ");
  fill(
    $("race-command"),
    listing("Save the file, and run", command, "Copy command"),
    createExpectWarning(findExpectedVerdict(race)),
  );
}

function createExpectWarning(verdict) {
  if (!verdict || verdict === "safe") return null;
  const removeSection = () =>
    editor.runCommand(({ text }) => ({ text: removeExpectedVerdict(text), start: 0, end: 0 }));
  return h(
    "p",
    { class: "override" },
    `This file has @expect ${verdict}, so the command exits with 0 only on that verdict, ` +
      "and fails once the file is fixed. ",
    button({ class: "link" }, removeSection, "Remove @expect"),
  );
}
