// One question with its two answers. Each side goes on from its own earlier answers.

import { Answer } from "./answer.js";
import { chat } from "./api.js";
import { byId } from "./dom.js";
import { thumbnail } from "./picture.js";

export class Turn {
  /** `before` is the turn that this one follows, if any. */
  constructor(before, question, pictures, settings) {
    Object.assign(this, { before, question, pictures, settings });
    this.card = byId("turn").content.firstElementChild.cloneNode(true);
    const part = (selector) => this.card.querySelector(selector);
    const { model, temperature } = settings.standard;
    part(".question").textContent = question;
    part(".settings-used").textContent = `${model} · temperature ${temperature ?? "default"}`;
    part(".pictures").append(...pictures.map(thumbnail));
    const whyOff = settings.nolan.gamma === 0 ? "because gamma is 0" : "as the server's default is off; pick a mode";
    this.answers = { off: new Answer(part(".off"), ""), nolan: new Answer(part(".nolan"), whyOff) };
  }

  /** `address` gives each picture's URL. */
  messages(side, address) {
    const { before, pictures, question } = this;
    const earlier = before ? [...before.messages(side, address), { role: "assistant", content: before.answers[side].text }] : [];
    const images = pictures.map((picture) => ({ type: "image_url", image_url: { url: address(picture) } }));
    return [...earlier, { role: "user", content: [...images, { type: "text", text: question }] }];
  }

  /** It ends when both sides have, and then throws the first failure. */
  async run(signal) {
    const { standard, nolan, key } = this.settings;
    // The plain side shows what the model says unaided, so it is never edited.
    const off = { nolan_mode: "off", nolan_trace: true, nolan_check: nolan.nolan_check === "off" ? "off" : "flag" };
    const streams = Object.entries({ off, nolan }).map(([side, fields]) => {
      const body = { ...standard, ...fields, messages: this.messages(side, ({ url }) => url) };
      return this.answers[side].show(chat(body, key, signal), signal);
    });
    await Promise.allSettled(streams);
    await Promise.all(streams);
  }
}
