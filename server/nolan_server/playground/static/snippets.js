// A turn's request as code. It reads each picture from its file, the sample from the server, and the key from the environment.

import { BASE_URL } from "./api.js";

const quoted = (text) => `'${text.replaceAll("'", String.raw`'\''`)}'`;
const literal = (value) => (value === true ? "True" : JSON.stringify(value));
const given = (fields) => Object.entries(fields).filter(([, value]) => value !== undefined);

/** The messages as JSON, a line each, with `read(picture)` in the place of each picture's base64 and its closing quote. */
function messages(turn, indent, quote, read) {
  const [pictures, gap] = [[], crypto.getRandomValues(new Uint32Array(4)).join("")];
  const found = turn.messages("nolan", (picture) => pictures.push(picture) && `data:${picture.type};base64,${gap}`);
  const pieces = found.map((message) => indent + JSON.stringify(message)).join(",\n").split(`${gap}"`);
  return pieces.map((piece, index) => quote(piece) + (index < pictures.length ? read(pictures[index]) : "")).join("");
}

// The body goes through a pipe, as a picture is longer than a command's argument may be.
function curl(turn) {
  const { standard, nolan, key } = turn.settings;
  const print = (text) => `printf %s ${quoted(text)}\n`;
  const read = ({ name, source }) =>
    `${source ? `curl -sS ${quoted(source)} | base64` : `base64 < ${quoted(name)}`} | tr -d '\\n'; printf '"'\n`;
  const fields = given({ ...standard, ...nolan }).map(([name, value]) => `  "${name}": ${JSON.stringify(value)},\n`);
  const authorization = key ? ' -H "Authorization: Bearer $VLLM_API_KEY"' : "";
  return `{
${print(`{\n${fields.join("")}  "messages": [`)}${messages(turn, "", print, read)}${print("]}")}} | curl -sSN ${quoted(`${BASE_URL}/chat/completions`)} \\
  -H 'Content-Type: application/json'${authorization} --data-binary @-
`;
}

function python(turn) {
  const { standard, nolan, key } = turn.settings;
  const keywords = given(standard).map(([name, value]) => `    ${name}=${literal(value)},`);
  const extra = given(nolan).map(([name, value]) => `"${name}": ${literal(value)}`);
  const read = ({ name, source }) =>
    `" + b64encode(${source ? `urlopen(${literal(source)})` : `open(${literal(name)}, "rb")`}.read()).decode()`;
  const body = messages(turn, "        ", (text) => text, read);
  return `${key ? "import os\n" : ""}from base64 import b64encode${body.includes("(urlopen(") ? "\nfrom urllib.request import urlopen" : ""}

from openai import OpenAI

client = OpenAI(base_url=${literal(BASE_URL)}, api_key=${key ? 'os.environ["VLLM_API_KEY"]' : '"none"'})
stream = client.chat.completions.create(
${keywords.join("\n")}
    messages=[
${body}
    ],
    extra_body={${extra.join(", ")}},
)
for chunk in stream:
    for choice in chunk.choices:  # choice.nolan has the objects and the figures
        print(choice.delta.content or "", end="", flush=True)
print()
`;
}

export const SNIPPETS = { curl, python };
