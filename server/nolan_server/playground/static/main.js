// The form, and the conversation that it adds to.

import { catalogue, KeyError } from "./api.js";
import { byId } from "./dom.js";
import { MODES } from "./modes.js";
import * as pictures from "./picture.js";
import { legend } from "./shades.js";
import { SNIPPETS } from "./snippets.js";
import * as tooltip from "./tooltip.js";
import { Turn } from "./turn.js";

const BUSY = "The last question is still being answered. Wait for it, or press Stop.";
let last = null; // the turn that the next one follows
let running = null; // `{controller, finished}` while requests are in flight

/** An empty control is left out, so that the server's default applies. */
function settings() {
  const text = (id) => byId(id).value.trim() || undefined;
  const number = (id) => text(id) && byId(id).valueAsNumber;
  const nolan = { nolan_mode: text("mode"), gamma: number("gamma"), nolan_cutoff: number("cutoff") };
  return {
    key: text("key") ?? "",
    standard: { model: text("model"), temperature: number("temperature"), max_tokens: number("max-tokens"), stream: true },
    nolan: { ...nolan, nolan_check: text("check"), nolan_trace: true },
  };
}

function showError(error) {
  byId("error").textContent = error?.message ?? "";
  byId("error").hidden = !error;
  byId("key").ariaInvalid = error instanceof KeyError;
}

function showSnippet() {
  byId("code").hidden = !last;
  byId("snippet").textContent = last ? SNIPPETS[byId("code").querySelector(":checked").value](last) : "";
  byId("copied").textContent = "";
}

async function copySnippet() {
  try {
    await navigator.clipboard.writeText(byId("snippet").textContent);
    byId("copied").textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP.
    getSelection().selectAllChildren(byId("snippet"));
    byId("copied").textContent = "Selected: now copy it";
  }
}

async function loadModels() {
  if (byId("model").length) return;
  const { models, modes } = await catalogue(settings().key);
  byId("model").replaceChildren(...models.map((name) => new Option(name, name)));
  byId("model").hidden = false;
  const options = modes.filter((mode) => mode in MODES).map((mode) => new Option(`${mode}: ${MODES[mode].words}`, mode));
  byId("mode").replaceChildren(byId("mode").options[0], ...options);
}

function setRunning(next) {
  running = next;
  if (!running && document.activeElement === byId("stop")) byId("question").focus({ preventScroll: true });
  if (!running && byId("error").textContent === BUSY) showError(null);
  byId("ask").ariaDisabled = Boolean(running); // not `disabled`, which would take the keyboard's focus away
  byId("stop").hidden = !running;
}

function fail(error) {
  showError(error);
  byId("error").scrollIntoView({ block: "nearest" });
}

/** A turn that gets no answer leaves the conversation, and `giveBack` returns its question to the form. */
async function converse(before, question, chosen, giveBack, signal) {
  let turn = null;
  try {
    await loadModels();
    turn = new Turn(before, question, chosen, settings());
    turn.card.querySelector(".again").addEventListener("click", () => isFree() && start(before, question, chosen, () => {}));
    byId("turns").append(turn.card);
    turn.card.scrollIntoView({ block: "nearest" });
    await turn.run(signal);
  } catch (error) {
    fail(error);
  }
  if (turn && Object.values(turn.answers).some(({ count }) => count)) {
    last = turn;
    showSnippet();
  } else {
    turn?.card.remove();
    giveBack();
  }
}

function isFree() {
  if (running) fail(new Error(BUSY));
  return !running && byId("form").reportValidity();
}

function start(...turn) {
  showError(null);
  tooltip.hide();
  const controller = new AbortController();
  setRunning({ controller, finished: converse(...turn, controller.signal).then(() => setRunning(null)) });
}

function ask() {
  if (!isFree()) return;
  const question = byId("question").value.trim();
  if (!last && !pictures.chosen.length) return fail(new Error("Choose a picture first, or use the sample."));
  if (!question) return fail(new Error("Type a question first."));
  const chosen = pictures.replace([]);
  byId("question").value = "";
  start(last, question, chosen, () => {
    byId("question").value ||= question;
    pictures.replace([...chosen, ...pictures.chosen]);
  });
}

async function startOver() {
  running?.controller.abort();
  await running?.finished;
  last = null;
  byId("turns").replaceChildren();
  byId("question").value ||= byId("question").defaultValue;
  tooltip.hide();
  showError(null);
  showSnippet();
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
byId("question").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("form").requestSubmit();
});
byId("stop").addEventListener("click", () => running?.controller.abort());
byId("reset").addEventListener("click", startOver);
byId("key").addEventListener("change", () => loadModels().then(() => showError(null), showError));
byId("copy").addEventListener("click", copySnippet);
byId("code").addEventListener("change", showSnippet);
byId("views").addEventListener("change", ({ target }) => {
  byId("results").dataset.view = target.value;
  tooltip.hide();
});

pictures.watch(() => showError(null), fail);
byId("legend").append(...legend());
loadModels().catch(showError);
