// Pictures: picked, dropped or pasted. Their own bytes are sent, as the server reads formats that a browser cannot.

import { byId, element } from "./dom.js";

const LARGEST_MIB = 256; // beyond this, its base64 nears the longest string that a browser can hold
const SAMPLE = new URL("coffee.jpg", import.meta.url).href;
const READABLE = /^image\/|^application\/pdf|\.(hei[cf]|avif|tiff?|jp2|p[bgp]m|gif|pdf)$/i;

export let chosen = []; // for the next question, each `{name, type, url, source}`

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    if (!READABLE.test(`${file.type} ${file.name}`)) throw new Error(`${file.name} is not a picture or a PDF.`);
    if (!file.size) throw new Error(`${file.name} is empty.`);
    if (file.size > LARGEST_MIB * 2 ** 20) throw new Error(`${file.name} is over ${LARGEST_MIB} MiB: too large to send.`);
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
}

async function sample() {
  const response = await fetch(SAMPLE).catch(() => null);
  if (!response?.ok) throw new Error("The sample did not load. Check that the server is running.");
  return [new File([await response.blob()], "coffee.jpg", { type: "image/jpeg" })];
}

export function thumbnail({ name, url }) {
  const image = Object.assign(element("img"), { src: url, alt: name });
  image.addEventListener("error", () => image.replaceWith(element("span", "no-preview", name)));
  return element("li", "", image);
}

/** Returns those that were chosen until now. */
export function replace(next) {
  const earlier = chosen;
  chosen = next;
  byId("chosen").replaceChildren(
    ...next.map((picture) => {
      const item = thumbnail(picture);
      const remove = Object.assign(element("button", "", "×"), { type: "button", ariaLabel: `Remove ${picture.name}` });
      remove.addEventListener("click", () => replace(chosen.filter((each) => each !== picture)));
      item.append(remove);
      return item;
    }),
  );
  return earlier;
}

function watchDrops(take) {
  const highlight = (on) => byId("drop").classList.toggle("over", on);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", () => highlight(false));
  addEventListener("drop", (event) => {
    highlight(false);
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
}

function watchPastes(take) {
  addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Office programs copy text together with a picture of it.
    const isText = types.includes("text/plain") && types.includes("text/html");
    if (!files.length || (isText && event.target.matches("textarea"))) return;
    event.preventDefault();
    take([...files]);
  });
}

export function watch(onChosen, onError) {
  async function take(files, source) {
    try {
      for (const file of await files) {
        const url = await dataUrl(file);
        replace([...chosen, { name: file.name, type: url.slice("data:".length, url.indexOf(";")), url, source }]);
      }
      onChosen();
    } catch (error) {
      onError(error);
    }
  }
  byId("file").addEventListener("change", async ({ target }) => {
    await take([...target.files]);
    target.value = ""; // so that picking the same file again counts as a change
  });
  byId("sample").addEventListener("click", () => take(sample(), SAMPLE));
  watchDrops(take);
  watchPastes(take);
}
