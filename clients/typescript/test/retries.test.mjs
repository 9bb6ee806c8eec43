import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, Unreachable } from "capmesh";
import { AccessService } from "capmesh/stubs/registry/v1/access_pb";
import { newTenant, orders, stateFile, until } from "./support/mesh.mjs";
import { startProxy } from "./support/proxy.mjs";

async function behindProxy(t, options) {
  const [{ key, ann, open }, proxy] = await Promise.all([newTenant(), startProxy(t)]);
  const session = await new Client({ address: proxy.address, key, ...options }).openSession(ann);
  return { proxy, session, direct: await open() };
}

test("a call whose answer is lost is sent again, and runs once", async (t) => {
  const { proxy, session, direct } = await behindProxy(t);
  proxy.cutAt = "marmalade";
  const result = await session.call("shop_order", { item: "marmalade" });
  assert.deepEqual([result.ok, result.replayed, proxy.connections, await orders(direct)], [true, true, 2, 1]);
});

for (const [how, options] of [["a call", {}], ["a call with progress", { onProgress() {} }]]) {
  test(`${how} that is cut off while its tool runs is sent again, and runs once`, async (t) => {
    const { proxy, session, direct } = await behindProxy(t);
    const call = session.call("shop_held", { item: "tea" }, options);
    await until("the tool runs", () => orders(direct));
    proxy.cut();
    await until("the client is back", () => proxy.connections === 2);
    await direct.call("shop_release");
    assert.deepEqual([(await call).replayed, await orders(direct)], [true, 1]);
  });
}

test("retries end, and the error has the key for a later try", async (t) => {
  const { proxy, session, direct } = await behindProxy(t, { retries: 2 });
  Object.assign(proxy, { cutAt: "marmalade", refusing: true });
  const error = await session.call("shop_order", { item: "marmalade" }).catch((thrown) => thrown);
  assert.deepEqual([error instanceof Unreachable, proxy.connections], [true, 3]);
  proxy.refusing = false;
  await session.call("shop_order", { item: "marmalade" }, { idempotencyKey: error.idempotencyKey });
  assert.equal(await orders(direct), 1);
});

test("a request that would have its effect twice is not sent again", async (t) => {
  const [{ admin, tenant }, proxy] = await Promise.all([newTenant(), startProxy(t)]);
  const client = new Client({ address: proxy.address, key: stateFile("admin.key"), tenant });
  proxy.cutAt = "only-one";
  await assert.rejects(client.createKey("viewer", { label: "only-one" }), Unreachable);
  const { keys } = await admin.stub(AccessService).listKeys({ tenant });
  assert.equal(keys.filter(({ label }) => label === "only-one").length, 1);
});

test("a signal ends the retries", async (t) => {
  const { proxy, session } = await behindProxy(t, { retries: 1000 });
  proxy.refusing = true;
  proxy.cut();
  const stop = new AbortController();
  const call = session.call("shop_count", {}, { signal: stop.signal });
  await until("it has tried again", () => proxy.connections > 2);
  stop.abort();
  await assert.rejects(call, { name: "AbortError" });
});
