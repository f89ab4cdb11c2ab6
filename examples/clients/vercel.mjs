// A two-turn chat about a picture and a structured answer, through the Vercel AI SDK at its defaults.
// npm install ai @ai-sdk/openai zod && node vercel.mjs PHOTO.jpg [URL]

import { readFileSync } from "node:fs";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output } from "ai";
import { z } from "zod";

const [photo, url = "http://127.0.0.1:8000"] = process.argv.slice(2);
const model = createOpenAI({ baseURL: `${url}/v1`, apiKey: "none" })("HuggingFaceTB/SmolVLM-500M-Instruct");
const picture = { type: "file", data: readFileSync(photo), mediaType: "image/jpeg" };
const start = [{ role: "user", content: [picture, { type: "text", text: "What drink is this? Answer with one word." }] }];

const first = await generateText({ model, messages: start });
const followUp = { role: "user", content: "What is it in? Answer with one word." };
const second = await generateText({ model, messages: [...start, ...first.response.messages, followUp] });
const schema = z.object({ name: z.enum(["coffee", "beer", "juice"]) });
const { output } = await generateText({ model, messages: start, output: Output.object({ schema }) });
console.log(first.text, second.text, output);
