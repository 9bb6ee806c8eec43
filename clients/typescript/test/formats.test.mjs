import assert from "node:assert/strict";
import { test } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { AnthropicToolkit } from "capmesh/anthropic";
import { OpenAIChatToolkit, OpenAIResponsesToolkit } from "capmesh/openai";
import OpenAI from "openai";
import { newTenant, orders } from "./support/mesh.mjs";
import { startModel } from "./support/model.mjs";

const PNG = "iVBORw0KGgo=";

/** The same order comes twice, under the same id. `ask` gives the model's next response. */
async function converse(t, Kind, order, ask) {
  const { client, ann } = await newTenant();
  const toolkit = await Kind.open(client, ann);
  const calls = [["shop_order", order], ["shop_picture", {}], ["shop_fail", {}]];
  const model = await startModel(t, calls, [calls[0]], "Done.");
  const next = () => ask(model, { model: "scripted", tools: toolkit.tools() });
  const response = await next();
  const answers = await toolkit.answer(response);
  assert.deepEqual(await toolkit.answer(response), answers);
  await toolkit.answer(await next());
  assert.deepEqual(await toolkit.answer(await next()), []);
  assert.equal(await orders(toolkit.session), 2);
  return { answers, tools: model.requests[0].tools };
}

test("OpenAI's Responses API", async (t) => {
  // Strict mode makes a model send null for what it leaves out.
  const { answers, tools } = await converse(t, OpenAIResponsesToolkit, { item: "tea", note: null }, (model, request) =>
    new OpenAI(model.settings).responses.create({ ...request, input: "Tea." }),
  );
  const { type, strict, parameters } = tools.find(({ name }) => name === "shop_order");
  assert.deepEqual([type, strict, parameters.required], ["function", true, ["item", "note"]]);
  const outputs = ['{"item":"tea","orders":1}', [{ type: "input_image", image_url: `data:image/png;base64,${PNG}` }]];
  const expected = [...outputs, "out of stock"].map((output, n) => ({ call_id: `call_${n}`, output }));
  assert.deepEqual(answers, expected.map((each) => ({ type: "function_call_output", ...each })));
});

test("OpenAI's Chat Completions", async (t) => {
  const { answers, tools } = await converse(t, OpenAIChatToolkit, { item: "tea", note: null }, (model, request) =>
    new OpenAI(model.settings).chat.completions.create({ ...request, messages: [{ role: "user", content: "Tea." }] }),
  );
  assert.equal(tools.find((tool) => tool.function.name === "shop_order").function.strict, true);
  const contents = ['{"item":"tea","orders":1}', "[image/png, not shown]", "out of stock"];
  assert.deepEqual(answers, contents.map((content, n) => ({ role: "tool", tool_call_id: `call_${n}`, content })));
});

test("Anthropic's Messages API", async (t) => {
  const { answers, tools } = await converse(t, AnthropicToolkit, { item: "tea" }, ({ origin }, request) => {
    const messages = [{ role: "user", content: "Tea." }];
    return new Anthropic({ baseURL: origin, apiKey: "none" }).messages.create({ ...request, max_tokens: 9, messages });
  });
  const { input_schema } = tools.find(({ name }) => name === "shop_order");
  assert.deepEqual([input_schema.required, input_schema.additionalProperties], [["item"], false]);
  assert.deepEqual(answers.map(({ tool_use_id, content, is_error }) => [tool_use_id, content, is_error]), [
    ["call_0", [{ type: "text", text: '{"item":"tea","orders":1}' }], false],
    ["call_1", [{ type: "image", source: { type: "base64", media_type: "image/png", data: PNG } }], false],
    ["call_2", [{ type: "text", text: "out of stock" }], true],
  ]);
});
