// A word's numbers, by pointer or keyboard. An answer is one tab stop, and the arrow keys move within it.

import { byId, element } from "./dom.js";

const GAP = 8;
const tooltip = byId("tooltip");
const traces = new WeakMap();
let shown = null;

export const describe = (word, entries, against) => traces.set(word, { entries, against });

function percent(logprob) {
  const share = 100 * Math.exp(logprob);
  return share < 0.01 ? "< 0.01%" : `${share.toFixed(share < 1 ? 2 : 1)}%`;
}

/** A row for each token, so that a long word makes it taller and never wider. */
function table({ entries, against }) {
  const columns = {
    Token: (entry) => entry.token.trim() || "…",
    Divergence: (entry) => entry.divergence.toFixed(2),
    "Chance with the picture": (entry) => percent(entry.logprob_with_image),
    [`Chance ${against}`]: (entry) => percent(entry.logprob_without_image),
    Alpha: (entry) => entry.alpha.toFixed(2),
  };
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = entries.map((entry) => row("td", Object.values(columns).map((cell) => cell(entry))));
  return element("table", "", row("th", Object.keys(columns)), ...rows);
}

export function hide() {
  shown?.removeAttribute("aria-describedby");
  tooltip.hidden = true;
}

function show(word) {
  hide();
  if (!traces.has(word)) return;
  (shown = word).setAttribute("aria-describedby", tooltip.id);
  tooltip.replaceChildren(table(traces.get(word)));
  const { left, top, bottom, width } = word.getBoundingClientRect();
  tooltip.hidden = false;
  const { offsetWidth, offsetHeight } = tooltip;
  const x = Math.min(left + (width - offsetWidth) / 2, document.documentElement.clientWidth - offsetWidth - GAP);
  const y = bottom + offsetHeight + GAP < innerHeight ? bottom + GAP : top - offsetHeight - GAP;
  tooltip.style.translate = `${Math.max(GAP, x) + scrollX}px ${y + scrollY}px`;
}

function move(event) {
  const { target: word, currentTarget: text } = event;
  const next = {
    ArrowLeft: word.previousElementSibling,
    ArrowRight: word.nextElementSibling,
    Home: text.firstElementChild,
    End: text.lastElementChild,
  }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

export function watch(text) {
  text.addEventListener("pointerover", ({ target }) => show(target));
  text.addEventListener("pointerleave", () => show(document.activeElement));
  text.addEventListener("focusin", ({ target }) => {
    for (const word of text.children) word.tabIndex = word === target ? 0 : -1;
    show(target);
  });
  text.addEventListener("focusout", hide);
  text.addEventListener("keydown", move);
}

addEventListener("keydown", ({ key }) => key === "Escape" && hide());
addEventListener("resize", () => tooltip.hidden || show(shown));
