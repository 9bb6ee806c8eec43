import assert from "node:assert/strict";
import { test } from "node:test";
import { CapabilityCrashed, Client, Conflict, LimitExceeded, PermissionDenied, Timeout } from "capmesh";
import { all, newTenant, orders, until } from "./support/mesh.mjs";

const tea = { item: "tea" };
const blue = { colour: { action: "accept", content: { colour: "blue" } } };

test("what a tool answers is a result, and a refusal is thrown", async () => {
  // oxlint-disable-next-line no-thenable
  const rules = [{ name: "no-rum", tool: "shop/order", when: "args.item == 'rum'", then: "deny" }];
  const session = await (await newTenant({ rules })).open();
  const ordered = await session.call("shop_order", '{"item": "tea"}');
  assert.deepEqual([ordered.ok, ordered.outcome, ordered.data], [true, "succeeded", { item: "tea", orders: 1 }]);
  const failed = await session.call("shop_fail");
  assert.deepEqual([failed.ok, failed.outcome, failed.text, failed.data], [false, "failed", "out of stock", undefined]);

  await assert.rejects(session.call("shop_order", { item: "rum" }), { name: "RuleDenied", rule: /^no-rum/ });
  const invalid = await session.call("shop_order", { item: 1 }).catch((error) => error);
  assert.deepEqual([invalid.reason, invalid.violations[0].field], ["INVALID_INPUT", "/item"]);
  await assert.rejects(session.call("shop_crash"), CapabilityCrashed);
});

test("a key runs once, and calls without one each run", async () => {
  const session = await (await newTenant()).open();
  const once = () => session.call("shop_order", tea, { idempotencyKey: "k" });
  assert.deepEqual([(await once()).replayed, (await once()).replayed], [false, true]);
  await session.call("shop_order", tea);
  await session.call("shop_order", tea);
  assert.equal(await orders(session), 3);
});

test("messages may be as large as the mesh allows", async () => {
  const session = await (await newTenant()).open();
  assert.equal((await session.call("shop_echo", { text: "x", times: 12 << 20 })).text.length, 12 << 20);
  // Together these are more than Node lets a connection hold by default.
  const large = () => session.call("shop_nothing", { text: "x".repeat(3 << 20) }).catch(({ name }) => name);
  assert.deepEqual(await Promise.all(Array.from({ length: 6 }, large)), Array(6).fill("UnknownTool"));
  await assert.rejects(session.call("shop_echo", { text: "x".repeat(21 << 20), times: 0 }), LimitExceeded);
});

test("progress comes before the result", async () => {
  const session = await (await newTenant()).open();
  const seen = [];
  const call = session.call("shop_held", tea, { onProgress: (progress) => seen.push(progress) });
  await until("progress is reported", () => seen.length);
  await session.call("shop_release");
  assert.deepEqual([(await call).ok, seen], [true, [{ progress: 1, total: 2, message: "ordered" }]]);
});

test("a call that is given up runs on, and its key fetches the result", async () => {
  const session = await (await newTenant()).open();
  const [stop, reason] = [new AbortController(), new Error("enough")];
  const options = { signal: stop.signal, onProgress: () => stop.abort(reason) };
  const { name, cause, idempotencyKey } = await session.call("shop_held", tea, options).catch((error) => error);
  assert.deepEqual([name, cause, reason.idempotencyKey], ["AbortError", reason, undefined]);
  let late;
  for (let n = 0; n < 20; n++) {
    late = await session.call("shop_held", tea, { idempotencyKey, timeoutMs: 50 }).catch((error) => error);
    assert.ok(late instanceof Timeout, late);
  }
  await session.call("shop_release");
  const result = await session.call("shop_held", tea, { idempotencyKey: late.idempotencyKey });
  assert.deepEqual([result.replayed, await orders(session)], [true, 1]);
});

test("a tool's question is answered, at once or in the background", async () => {
  const session = await (await newTenant()).open();
  const { outcome, result } = await session.call("shop_ask");
  assert.deepEqual([outcome, Object.keys(result.inputRequests)], ["input_required", ["colour"]]);
  const answered = await session.call("shop_ask", {}, { inputResponses: blue, requestState: result.requestState });
  assert.deepEqual(answered.data, { colour: "blue" });

  const { callId } = await session.start("shop_ask");
  assert.equal((await session.wait(callId)).outcome, "input_required");
  await session.resume(callId, blue);
  assert.deepEqual((await session.wait(callId)).data, { colour: "blue" });
});

test("a background call reports progress, and ends with its result", async () => {
  const session = await (await newTenant()).open();
  const { callId, outcome } = await session.start("shop_report", tea);
  assert.equal(outcome, "running");
  assert.equal((await session.wait(callId, { timeoutMs: 100 })).done, false);
  const seen = [];
  const waiting = session.wait(callId, { onProgress: ({ message }) => seen.push(message) });
  await until("progress is reported", () => seen.length);
  await session.call("shop_release");
  assert.deepEqual([(await waiting).data, seen], [{ item: "tea", orders: 1 }, ["ordered"]]);
  assert.equal((await session.getCall(callId)).ok, true);
});

test("a background call ends when it is cancelled or out of time", async () => {
  const session = await (await newTenant()).open();
  const { callId } = await session.start("shop_report", tea);
  await until("it runs", async () => (await session.getCall(callId)).progress);
  await session.cancel(callId);
  const cancelled = await session.wait(callId);
  assert.deepEqual([cancelled.outcome, cancelled.reason], ["unknown", "CANCELLED"]);
  const late = await session.start("shop_report", tea, { runTimeoutMs: 2000 });
  // If its time runs out before it has a child, that is a refusal.
  assert.equal((await session.wait(late.callId).catch((refusal) => refusal)).reason, "TIMEOUT");
});

test("another key approves or denies a call, and its caller hears of that", async () => {
  const { open, client, admin } = await newTenant();
  const session = await open();
  const { approvals } = new Client({ key: (await admin.createKey("backend")).secret });
  const [first, second] = [await session.call("shop_refund", tea), await session.call("shop_refund", tea)];
  assert.deepEqual([first.outcome, first.done, await orders(session)], ["pending", false, 0]);
  assert.deepEqual((await all(approvals.list())).map(({ callId }) => callId), [second.callId, first.callId]);
  await assert.rejects(client.approvals.approve(first.callId, { userId: "bob" }), PermissionDenied);

  const waiting = session.wait(first.callId);
  assert.equal((await approvals.approve(first.callId, { userId: "bob" })).data.orders, 1);
  assert.equal((await waiting).data.orders, 1);
  const { state, outcome, decider } = await approvals.get(first.callId);
  assert.deepEqual([state, outcome, decider.userId], ["done", "succeeded", "bob"]);

  assert.equal((await admin.approvals.deny(second.callId, { note: "Too late." })).state, "denied");
  const denied = await session.wait(second.callId);
  assert.deepEqual([denied.code, denied.message.endsWith("Too late.")], ["approval_denied", true]);
  await assert.rejects(admin.approvals.approve(second.callId), Conflict);
  assert.equal((await all(approvals.list({ decided: true }))).length, 2);
});
