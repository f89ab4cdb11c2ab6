// An answer's words, shaded by divergence.

import { element } from "./dom.js";
import { shade } from "./shades.js";
import { describe } from "./tooltip.js";

// Two tokens are one word if they meet in letters, unless the script has no spaces to end its words.
const LETTER = String.raw`(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{M}\p{N}'’]`;
const STARTS_IN_LETTER = new RegExp(`^${LETTER}`, "u");
const ENDS_IN_LETTER = new RegExp(`${LETTER}$`, "u");

export class Shading {
  entries = []; // the trace of the last word
  unfinished = []; // tokens that hold only the first bytes of a character
  against = ""; // what the second prediction was made with

  constructor(text) {
    this.text = text;
  }

  /** The text is the answer. The trace only shades it, and has tokens that it lacks, such as the one that ends it. */
  add(text, entries) {
    for (const entry of entries) {
      const start = text.indexOf(entry.token);
      if (start < 0 || entry.divergence === null) continue;
      this.#addPlain(text.slice(0, start));
      this.#addToken(entry);
      text = text.slice(start + entry.token.length);
    }
    this.#addPlain(text);
  }

  #addPlain(text) {
    if (!this.text.firstChild) text = text.trimStart();
    if (text) this.text.append(text);
  }

  #addToken(entry) {
    this.unfinished.push(entry);
    if (!entry.token) return;
    const [, before, core, after] = entry.token.match(/^(\s*)(.*?)(\s*)$/s);
    const entries = this.unfinished.splice(0);
    this.#addPlain(before);
    if (core) this.#addToWord(core, entries);
    this.#addPlain(after);
  }

  #addToWord(text, entries) {
    let word = this.text.lastChild;
    if (!(word instanceof Element && ENDS_IN_LETTER.test(word.textContent) && STARTS_IN_LETTER.test(text))) {
      word = element("span");
      word.tabIndex = this.text.firstElementChild ? -1 : 0;
      this.text.append(word);
      this.entries = [];
    }
    word.append(text);
    this.entries.push(...entries);
    // A word's first token tends to settle the rest, so a mean would make long words pale.
    word.className = `word ${shade(Math.max(...this.entries.map(({ divergence }) => divergence)))}`;
    describe(word, this.entries, this.against);
  }
}
