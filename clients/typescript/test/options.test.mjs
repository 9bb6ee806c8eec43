import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, Toolkit } from "capmesh";
import { all, newTenant, orders } from "./support/mesh.mjs";

test("a misspelt option is refused before anything happens", async () => {
  const { admin, tenant, open } = await newTenant();
  const session = await open();
  const file = { tenant, costs: { "shop/order": 4 } };
  await assert.rejects(admin.apply(file, { dry_run: true }), { name: "TypeError", message: /`dry_run`.*dryRun/ });
  assert.equal((await admin.apply(file, { dryRun: true })).length, 1);
  await assert.rejects(session.call("shop_order", { item: "tea" }, { idempotency_key: "k" }), /`idempotency_key`/);
  await assert.rejects(session.call("shop_order", { item: "tea" }, "k"), /must be an object/);
  assert.equal(await orders(session), 0);
});

test("every method that takes options refuses an unknown one", async () => {
  const { client, open, ann } = await newTenant();
  const session = await open();
  const oops = { oops: 1 };
  const refused = (run) => assert.rejects(async () => run(), { name: "TypeError", message: /no option `oops`/ });
  // Each method, with the number of its arguments before the options.
  for (const [object, methods] of [
    [client, { openSession: 0, resumeSession: 1, closeSessions: 0, createKey: 1, revokeKey: 1, usage: 0, budgets: 0 }],
    [client.approvals, { list: 0, get: 1, approve: 1, deny: 1 }],
    [client.connections, { start: 1, confirm: 1, list: 0, delete: 1 }],
    [session, { call: 2, start: 2, getCall: 1, wait: 1, resume: 2, cancel: 1, refresh: 0, search: 1, judge: 1 }],
    [session, { connectLink: 1, storedResult: 1, budgets: 0, charge: 1, close: 0 }],
    [session.files, { put: 2, upload: 2, download: 2, list: 0, delete: 1 }],
  ]) {
    for (const [name, n] of Object.entries(methods)) await refused(() => object[name](...Array(n).fill("x"), oops));
  }
  await refused(() => all(session.files.stream("x", oops)));
  await refused(() => client.openSession(ann, oops));
  for (const options of [oops, { addresses: oops }]) await refused(() => new Client(options));
  for (const options of [oops, { caller: oops }, { visitor: oops }]) await refused(() => Toolkit.open(client, options));
  await refused(() => new Toolkit(session, oops));
});
