// Prints what the official Node SDKs return. Each word of a stream must arrive before the next is sent.
import { randomUUID } from "node:crypto";
import http from "node:http";

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const PAYMENT = [{ role: "user", content: "charge 4111 1111 1111 1111 for order A-1" }];
const QUESTION = [{ role: "user", content: "When are you open?" }];
const FAILING = [{ role: "user", content: "overload" }];

async function collect(stream, each = () => {}) {
  const events = [];
  for await (const event of await stream) {
    events.push(event);
    each(event);
  }
  return events;
}

async function exercise(create, tools, isWord) {
  const name = randomUUID();
  const options = { method: "POST", agent: new http.Agent() };
  const acknowledge = () => http.request(`${process.env.STANDIN_URL}/lockstep/${name}`, options, (reply) => reply.resume()).end();
  const inLockstep = { headers: { "x-lockstep": name } };
  return [
    await create({ messages: QUESTION }),
    await create({ messages: PAYMENT, tools }),
    await collect(create({ messages: PAYMENT, tools, stream: true })),
    await collect(create({ messages: QUESTION, stream: true }, inLockstep), (event) => isWord(event) && acknowledge()),
    await create({ messages: FAILING }).catch((error) => [error.constructor.name, error.status, error.error]),
  ];
}

const chat = new OpenAI({ apiKey: "none", maxRetries: 0 }).chat.completions;
const messages = new Anthropic({ apiKey: "none", maxRetries: 0 }).messages;
const results = [
  ...(await exercise(
    (request, options) => chat.create({ model: "gpt-4o", ...request }, options),
    [{ type: "function", function: { name: "charge_card" } }],
    (chunk) => chunk.choices[0].delta.content,
  )),
  ...(await exercise(
    (request, options) => messages.create({ model: "claude-haiku-4-5", max_tokens: 99, ...request }, options),
    [{ name: "charge_card", input_schema: { type: "object" } }],
    (event) => event.type === "content_block_delta",
  )),
];
console.log(JSON.stringify(results));
