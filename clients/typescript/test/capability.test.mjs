import assert from "node:assert/strict";
import { test } from "node:test";
import { Call } from "capmesh/capability";
import { newTenant } from "./support/mesh.mjs";

test("the template greets with its tenant's setting, and counts each subject's visits", async () => {
  const { open } = await newTenant({ capabilities: { greeter: { config: { greeting: "Hej" } } } }, ["greeter"]);
  const greet = async (subject) => (await (await open({ subject })).call("greeter_greet", { name: "Ann" })).data;
  assert.deepEqual(await greet("user:ann"), { greeting: "Hej, Ann!", visits: 1 });
  assert.deepEqual([(await greet("user:ann")).visits, (await greet("user:bob")).visits], [2, 1]);
});

test("calls that run at once each have their own session and settings", async () => {
  const { open, tenant } = await newTenant();
  const subjects = ["user:ann", "code:spring", ""];
  const seen = await Promise.all(subjects.map(async (subject) => (await open({ subject })).call("shop_who")));
  assert.deepEqual(seen.map(({ data }) => data.subject), subjects);
  const { data } = seen[0];
  assert.deepEqual([data.tenant, data.settings], [tenant, { coupons: 1 }]);
  assert.deepEqual(data.session.capability_config, { tier: "basic" });
});

test("storage, locks and tables work, and a refusal has its code", async () => {
  const session = await (await newTenant()).open();
  assert.deepEqual((await session.call("shop_storage")).data, {
    replaced: true,
    found: [[true, 200_000]],
    deleted: [true, false, 1],
    claims: [true, true, false],
    rows: [{ item: "anvil" }],
    refusal: ["HostError", "not_declared"],
  });
  assert.deepEqual((await session.call("shop_pages")).data.found, [...Array(101).keys()]);
});

test("outside a sandbox, the error says what is missing", async () => {
  assert.throws(() => new Call({ mcpReq: {} }), { code: "no_call", message: /host op/ });
  const call = new Call({ _meta: { "capmesh/session": {} } });
  await assert.rejects(call.settings(), { code: "unavailable", message: /CAPMESH_HOST_SOCKET/ });
});
