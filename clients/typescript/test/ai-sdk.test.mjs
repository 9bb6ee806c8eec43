import assert from "node:assert/strict";
import { test } from "node:test";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogle } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { gateway, generateText, isStepCount } from "ai";
import { SessionExpired } from "capmesh";
import { AiSdkToolkit } from "capmesh/ai-sdk";
import { newTenant, orders } from "./support/mesh.mjs";
import { startModel } from "./support/model.mjs";

const telemetry = { isEnabled: false };
const openai = (settings) => createOpenAI(settings)("gpt-5");
const anthropic = (settings) => createAnthropic(settings)("claude-sonnet-4-5");
const tea = ["shop_order", { item: "tea" }];

async function agent(t, vendor, steps, options, capabilities) {
  const { client, ann } = await newTenant({}, capabilities);
  const { settings, requests } = await startModel(t, ...steps);
  const model = vendor(settings);
  const toolkit = await AiSdkToolkit.open(client, { model, ...ann, ...options });
  const ask = (prompt) => generateText({ model, prompt, tools: toolkit.tools(), stopWhen: isStepCount(9), telemetry });
  return { toolkit, requests, ask };
}

test("the dialect is that of the model's vendor", async () => {
  const { client, ann } = await newTenant();
  const dialectOf = async (model, more) =>
    (await AiSdkToolkit.open(client, { model, ...ann, ...more })).session.dialect;
  assert.equal(await dialectOf(openai({})), "openai");
  assert.equal(await dialectOf("anthropic/claude-sonnet-4.5"), "anthropic");
  assert.equal(await dialectOf(gateway("openai/gpt-5")), "openai");
  assert.equal(await dialectOf(createGoogle({})("gemini-2.5-pro")), undefined);
  assert.equal(await dialectOf(undefined), undefined);
  assert.equal(await dialectOf(openai({}), { dialect: "gemini" }), "gemini");
});

test("with OpenAI, tools are strict, and an id that comes again is a new call", async (t) => {
  const order = [["shop_order", { item: "tea", note: null }]];
  const { toolkit, requests, ask } = await agent(t, openai, [order, order, "I have ordered two.", order, "And one."]);
  const { text } = await ask("Tea, twice.");
  assert.equal(requests[0].tools.find(({ name }) => name === "shop_order").strict, true);
  assert.equal(requests[1].input.at(-1).output, '{"item":"tea","orders":1}');
  assert.deepEqual([await orders(toolkit.session), (await toolkit.judge(text)).ok], [2, true]);
  await toolkit.newTurn();
  assert.equal((await toolkit.judge(text)).ok, false);
  await ask("Tea, twice.");
  assert.equal(await orders(toolkit.session), 3);
});

test("with Anthropic, the model gets images, refusals, a pending approval and a link", async (t) => {
  const calls = [
    ["shop_picture", {}],
    ["shop_order", { item: 1 }],
    ["shop_refund", { item: "tea" }],
    ["capmesh_connect", { capability: "crm" }],
  ];
  const { requests, ask } = await agent(t, anthropic, [calls, "So."], {}, ["shop", "crm"]);
  await ask("Everything.");
  assert.ok(!requests[0].tools.some(({ name }) => name === "shop_card"));
  const [picture, refused, pending, link] = requests[1].messages.at(-1).content;
  assert.deepEqual(picture.content[0].source, { type: "base64", media_type: "image/png", data: "iVBORw0KGgo=" });
  assert.deepEqual([refused.is_error, /INVALID_INPUT/.test(refused.content)], [true, true]);
  assert.match(pending.content, /must approve/);
  assert.match(link.content, /this link: http:\/\/127/);
});

test("in search mode the model finds a tool and calls it", async (t) => {
  const steps = [
    [["capmesh_search_tools", { query: "order an item" }]],
    [["capmesh_call_tool", { name: tea[0], arguments: tea[1] }]],
    "Done.",
  ];
  const { toolkit, requests, ask } = await agent(t, anthropic, steps, { search: true });
  await ask("Tea.");
  assert.equal(requests[0].tools.length, 2);
  assert.match(requests[1].messages.at(-1).content[0].content, /shop_order/);
  assert.equal(await orders(toolkit.session), 1);
});

test("what is no matter for a model is the step's tool error", async (t) => {
  const { toolkit, ask } = await agent(t, anthropic, [[tea], "Sorry."]);
  await toolkit.session.close();
  const { steps } = await ask("Tea.");
  assert.ok(steps[0].content.find(({ type }) => type === "tool-error").error instanceof SessionExpired);
});
