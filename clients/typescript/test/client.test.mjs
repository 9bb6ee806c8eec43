import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import * as capmesh from "capmesh";
import { AuditService } from "capmesh/stubs/registry/v1/audit_pb";
import { AccessService } from "capmesh/stubs/registry/v1/access_pb";
import { all, newTenant, run, startMesh, stateFile } from "./support/mesh.mjs";

const { Client } = capmesh;
const ownKey = async (client) => (await client.stub(AccessService).getOwnKey({})).key;

test("the environment names the mesh, the key and the tenant", async () => {
  const { tenant } = await newTenant();
  const env = { CAPMESH_SERVER: stateFile("address"), CAPMESH_KEY: stateFile("admin.key"), CAPMESH_TENANT: tenant };
  // It also shows that an open connection lets the process end.
  const program = `import { Client } from "capmesh";
    const session = await new Client().openSession({ roles: ["member"] });
    console.log((await session.call("shop_who")).data.tenant);`;
  const { stdout } = await run(process.execPath, ["--input-type=module", "-e", program], { env });
  assert.equal(stdout.trim(), tenant);
});

test("a missing or malformed setting is named", () => {
  const refused = (options, message) => assert.throws(() => new Client(options), { name: "NotConfigured", message });
  refused({ address: stateFile("address") }, /CAPMESH_KEY/);
  refused({ stateDir: "no-such-folder" }, /no mesh is running in no-such-folder/);
  refused({ address: "ftp://127.0.0.1", key: "k" }, /host:port/);
  refused({ address: stateFile("address"), key: "two\nlines" }, /key/);
  refused({ address: stateFile("address"), key: "k", caFile: "no-such.pem" }, /no-such.pem/);
});

test("TLS needs the right authority, and a state directory leads to the unix socket", async (t) => {
  const extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"];
  const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"];
  await run("openssl", ["req", "-x509", ...key, ...extensions, "-subj", "/CN=test", "-out", "cert.pem"]);
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const address = `127.0.0.1:${probe.address().port}`;
  await once(probe.close(), "close");
  const { stateDir, stop } = await startMesh("tls", ["--tls-cert", "cert.pem", "--tls-key", "key.pem"], address);
  t.after(stop);

  assert.match(stateFile("address", stateDir), /^unix:/);
  const { id } = await ownKey(new Client({ stateDir }));
  const admin = { key: stateFile("admin.key", stateDir), retries: 0 };
  assert.equal((await ownKey(new Client({ ...admin, address, caFile: "cert.pem" }))).id, id);
  const untrusting = new Client({ ...admin, address: `https://${address}` });
  await assert.rejects(ownKey(untrusting), { name: "Unreachable", message: /certificate/ });
});

test("each reason of the API has its class", () => {
  const reasons = [...readFileSync("errors.proto", "utf8").matchAll(/ERROR_REASON_(\w+) = [1-9]/g)];
  const classes = Object.values(capmesh).filter((each) => each.prototype instanceof capmesh.Refusal);
  assert.deepEqual(classes.map(({ reason }) => reason).sort(), reasons.map(([, reason]) => reason).sort());
});

test("apply makes of a tenant file what the command line does", async () => {
  const { tenant, admin } = await newTenant();
  const secret = `whsec_${Buffer.alloc(24, 1).toString("base64")}`;
  const file = {
    tenant,
    owner: { full_name: "Acme", timezone: "Europe/Berlin" },
    capabilities: { shop: { enabled: true, config: { coupons: 3 } } },
    roles: {
      member: { capabilities: ["shop"], permissions: ["data:read"], config: { shop: { tier: "gold" } } },
      reader: { capabilities: [], corpus_scope: { granted: ["*://*"], published_only: true }, issued_by: ["shop"] },
    },
    subjects: {
      "user:ann": { role: "member", deny: ["shop/fail"], oauth_sub: "a", config: { greeter: { daily_calls: 1 } } },
      "user:bob": { roles: ["member", "reader"] },
    },
    rules: [
      { tool: "shop/echo", roles: ["member"], set: { times: 2, text: "subject" } },
      { tool: "shop", redact: ["email", { pattern: "x+" }] },
    ],
    costs: { "shop/order": 5 },
    budgets: [{ name: "monthly", credits: 100, window: "month" }],
    record: { arguments: true, ttl: "2d" },
    webhooks: [{ url: `${stateFile("url")}/hook`, secret, events: ["shop/never"] }],
    connectors: { calendar: { kind: "builtin" } },
  };
  writeFileSync(`${tenant}.json`, JSON.stringify(file));
  const cli = async () => {
    const { stdout } = await run(process.env.CAPMESH_BIN, ["apply", "--dry-run", "--json", "-f", `${tenant}.json`]);
    return JSON.parse(stdout).changes;
  };
  const changes = await cli();
  assert.ok(changes.length > 10);
  assert.deepEqual(await admin.apply(file, { dryRun: true }), changes);
  assert.deepEqual(await admin.apply(file), changes);
  assert.deepEqual(await cli(), []);
  assert.notDeepEqual(await admin.apply({ tenant }, { prune: true }), []);
  const plans = { pro: { roles: file.roles, costs: file.costs } };
  assert.match((await admin.apply({ tenant: "*", plans }, { dryRun: true })).join(), /pro/);
});

test("apply refuses a slip that would leave a guard out", async () => {
  const { tenant, admin } = await newTenant();
  for (const [slip, message] of [
    [{ subjects: { "user:ann": { denny: ["shop"] } } }, /denny/],
    [{ subjects: { "user:ann": { deny: null } } }, /user:ann\/deny: has no value/],
    [{ subjects: { "user:ann": { deny: "shop" } } }, /deny: must be a list/],
    [{ subjects: { "user:ann": { role: "member", roles: [] } } }, /not both/],
    [{ subjects: { "user:ann": { role: "nobody" } } }, /nobody/],
    [{ rules: [{ tool: "shop", roles: [], redact: ["email"] }] }, /rules\/0\/roles/],
    [{ record: { ttl: "soon" } }, /record\/ttl/],
    [{ prune: true }, /prune/],
  ]) {
    await assert.rejects(admin.apply({ tenant, ...slip }), { name: "InvalidInput", message });
  }
});

test("a key does what its kind allows, until it is revoked", async () => {
  const { admin, tenant } = await newTenant();
  const { id, secret } = await admin.createKey("backend", { label: "agent" });
  const client = new Client({ key: secret });
  assert.equal((await ownKey(client)).tenant, tenant);
  await assert.rejects(client.apply({ tenant }), capmesh.PermissionDenied);
  await admin.revokeKey(id);
  await assert.rejects(client.openSession(), capmesh.Unauthenticated);
});

test("usage and budgets count calls and charges", async () => {
  const budgets = [{ name: "all", credits: 10, window: "month" }];
  const { client, admin, tenant, open } = await newTenant({ costs: { "shop/order": 4 }, budgets });
  const session = await open();
  await session.call("shop_order", { item: "tea" });
  await session.charge(3, { idempotencyKey: "once" });
  assert.equal((await session.charge(3, { idempotencyKey: "once" }))[0].remaining, 3);
  await assert.rejects(session.call("shop_order", { item: "tea" }), { name: "QuotaExhausted", budget: "all" });
  const [budget] = await session.budgets();
  assert.deepEqual([budget.used, budget.resetsAt > new Date()], [7, true]);
  assert.deepEqual(await client.budgets({ subject: "user:ann" }), [budget]);
  const rows = await all(admin.usage({ groupBy: ["tool"] }));
  assert.deepEqual(rows.map(({ tool, credits }) => [tool, credits]), [["model", 3], ["order", 4]]);
  const { entries } = await admin.stub(AuditService).listAuditEntries({ tenant });
  assert.ok(entries.some(({ subject }) => subject === "user:ann"));
});
