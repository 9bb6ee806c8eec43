// How a toolkit runs a model's messages: their keys, their order, and what is said of a call that has run.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Overloaded, Toolkit } from "capmesh";
import { AnthropicToolkit } from "capmesh/anthropic";
import { OpenAIChatToolkit, OpenAIResponsesToolkit } from "capmesh/openai";
import { newTenant, orders } from "./support/mesh.mjs";

const order = { id: "call_0", name: "shop_order", arguments: '{"item":"tea"}' };
const completion = (calls) => ({
  choices: [{ message: { tool_calls: calls.map(({ id, ...called }) => ({ id, function: called })) } }],
});
const said = (text, isError) => ({ parts: [{ type: "text", text }], isError });

test("a call with a random id runs once, even through a resumed session", async () => {
  const { client, open } = await newTenant();
  const session = await open();
  const message = completion(["call", "toolu"].map((prefix) => ({ ...order, id: `${prefix}_${"aB3".repeat(8)}` })));
  const answer = async () => new OpenAIChatToolkit(await client.resumeSession(session.id)).answer(message);
  assert.deepEqual(await answer(), await answer());
  assert.equal(await orders(session), 2);
});

test("a numbered call without a step runs anew, unless its message has failed halfway", async () => {
  const session = await (await newTenant()).open();
  const toolkit = new Toolkit(session);
  await toolkit.run(order);
  assert.deepEqual(await toolkit.run(order), said('{"item":"tea","orders":2}', false));

  let results = 0;
  const failing = new OpenAIChatToolkit(session, { onResult: () => assert.notEqual(++results, 2) });
  await failing.newTurn();
  await assert.rejects(failing.answer(completion([order, order])), assert.AssertionError);
  const answers = await failing.answer(completion([order, order]));
  assert.deepEqual([answers.map(({ content }) => JSON.parse(content).orders), await orders(session)], [[3, 4], 4]);
});

test("the calls of a message run in order", async () => {
  const session = await (await newTenant()).open();
  const calls = [{ ...order, name: "shop_slow" }, { id: "call_1", name: "shop_count", arguments: "{}" }];
  const output = calls.map(({ id, ...call }) => ({ type: "function_call", call_id: id, ...call }));
  const content = calls.map(({ arguments: args, ...call }) => ({ type: "tool_use", input: JSON.parse(args), ...call }));
  const counts = [];
  for (const [Kind, message] of [
    [OpenAIChatToolkit, completion(calls)], [OpenAIResponsesToolkit, { output }], [AnthropicToolkit, { content }],
  ]) {
    session.newTurn();
    await new Kind(session, { onResult: ({ data }) => void counts.push(data.orders) }).answer(message);
  }
  assert.deepEqual(counts, [1, 1, 2, 2, 3, 3]);
});

test("after a result that is too large, the model hears that the tool may have run", async () => {
  const toolkit = new Toolkit(await (await newTenant()).open());
  const call = { id: "", name: "shop_echo", arguments: { text: "x", times: 17 << 20 } };
  const { parts, isError } = await toolkit.run(call);
  assert.match(parts[0].text, /^The tool gave no result, and may have had its effect.*LIMIT_EXCEEDED/);
  assert.equal(isError, true);
});

test("a refusal in a hook reaches the application", async () => {
  const budgets = [{ name: "all", credits: 10, window: "month" }];
  const session = await (await newTenant({ budgets }, ["shop", "crm"])).open();
  const overspend = () => session.charge(1000);
  const spent = await overspend().catch((error) => error);
  const failing = (hooks, name, args = order.arguments) =>
    new Toolkit(session, hooks).run({ id: "", name, arguments: args });
  const refusal = { name: "QuotaExhausted", budget: "all" };
  await assert.rejects(failing({ onResult: overspend }, "shop_order"), refusal);
  assert.equal(await orders(session), 1);
  await assert.rejects(failing({ onApproval: overspend }, "shop_refund"), refusal);
  await assert.rejects(failing({ onConnect: overspend }, "capmesh_connect", { capability: "crm" }), refusal);
  for (const error of [spent, new Overloaded("of another call")]) {
    await assert.rejects(failing({ onProgress: () => assert.fail(error) }, "shop_held"), (thrown) => thrown === error);
  }
  await session.call("shop_release");
});

test("after 10 minutes, the model hears that a long call still runs", async (t) => {
  const session = await (await newTenant()).open();
  const now = performance.now.bind(performance);
  const onProgress = () => t.mock.method(performance, "now", () => now() + 600_000);
  const reply = await new Toolkit(session, { onProgress }).run({ ...order, name: "shop_report" });
  const running = "The call is still running in the background. Tell the user so, and do not start it again.";
  assert.deepEqual(reply, said(running, false));
  await session.call("shop_release");
});

test("a result with only structured content has that as its text", async () => {
  const session = await (await newTenant()).open();
  assert.equal((await session.call("shop_bare")).text, '{"price":3}');
  const reply = await new Toolkit(session).run({ id: "", name: "shop_bare", arguments: {} });
  assert.deepEqual(reply, said('{"price":3}', false));
});
