// One side of one turn.

import { byId, element } from "./dom.js";
import { MODES } from "./modes.js";
import { Shading } from "./shading.js";
import * as tooltip from "./tooltip.js";

const VERDICTS = { true: ["supported", "Found"], false: ["unsupported", "Not found"], null: ["unknown", "No verdict"] };

/** Places count code points, and JavaScript's strings do not. */
function marked(text, objects) {
  const [characters, pieces] = [[...text], []];
  let done = 0;
  for (const { start, end, supported, probability } of objects) {
    const [style, words] = VERDICTS[supported];
    const mark = element("mark", style, characters.slice(start, end).join(""));
    mark.title = probability === null ? words : `${words}: the model says yes with ${Math.round(100 * probability)}%`;
    pieces.push(characters.slice(done, start).join(""), mark);
    done = end;
  }
  return [...pieces, characters.slice(done).join("")];
}

export class Answer {
  text = "";
  found = { objects: [], removed: [], unchecked: [] };
  count = 0;

  /** `whyOff` explains a side that should have had NoLan, and is empty for the plain side. */
  constructor(section, whyOff) {
    section.append(byId("answer").content.cloneNode(true));
    Object.assign(this, { section, whyOff });
    this.part("h3").textContent = whyOff ? "With NoLan" : "Plain decoding";
    this.shading = new Shading(this.part(".shaded"));
    tooltip.watch(this.part(".shaded"));
  }

  part(selector) {
    return this.section.querySelector(selector);
  }

  /** Shows a stream of choices as it arrives. */
  async show(choices, signal) {
    this.section.classList.add("busy");
    this.part(".status").textContent = "Reading the picture…";
    let ending = "";
    try {
      for await (const { delta, nolan, finish_reason } of choices) {
        if (!this.count) this.#begin(nolan);
        this.#add(delta.content ?? "", nolan, finish_reason);
        if (finish_reason === "length") ending = ", cut off at the limit";
      }
    } catch (error) {
      ending = signal.aborted ? ", stopped" : ", failed";
      if (this.checked) ending += " before the check was complete";
      if (!signal.aborted) throw error;
    } finally {
      this.section.classList.remove("busy");
      this.part(".status").textContent = `${this.count} token${this.count === 1 ? "" : "s"}${ending}`;
    }
  }

  #begin({ mode, gamma, cutoff, check }) {
    this.checked = check === "flag" || check === "fix";
    this.part(".status").textContent = "Writing…";
    if (mode === "off") {
      if (this.whyOff) [this.part("h3").textContent, this.part(".applied").textContent] = ["NoLan is off", this.whyOff];
      return;
    }
    const { title, against } = MODES[mode];
    this.part("h3").textContent = title;
    this.part(".applied").textContent = `${mode} · gamma ${gamma} · cutoff ${cutoff}`;
    const whole = check === "fix" ? " This view includes the removed sentences." : "";
    this.part(".compared").textContent = `Compared with the prediction ${(this.shading.against = against)}.${whole}`;
  }

  #add(text, report, finishReason) {
    this.text += text;
    this.count += report.tokens.length;
    const written = report.tokens.slice(0, finishReason === "stop" ? -1 : undefined).map(({ token }) => token);
    this.shading.add(report.check === "fix" ? written.join("") : text, report.tokens);
    for (const [name, entries] of Object.entries(this.found)) entries.push(...(report[name] ?? []));
    const { objects, removed, unchecked } = this.found;
    if (report.objects?.length) this.part(".text").replaceChildren(...marked(this.text, objects));
    else this.part(".text").append(text);

    const distinct = (values) => [...new Set(values)].join(", ");
    const absent = distinct(objects.filter(({ supported }) => supported === false).map(({ name }) => name));
    this.part(".notes").replaceChildren(
      ...(absent ? [element("li", "", `Not found: ${absent}`)] : []),
      ...removed.map((each) => element("li", "removed", "Removed: ", ...marked(each.text, each.objects))),
      ...(unchecked.length ? [element("li", "", `Not all checked: ${distinct(unchecked.map(({ reason }) => reason))}`)] : []),
    );
  }
}
