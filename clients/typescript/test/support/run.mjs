// Runs the test files against one mesh, which has the folder `capabilities` and an OAuth issuer.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { resolve } from "node:path";
import { Client } from "capmesh";
import { CatalogueService, CapabilityStatus } from "capmesh/stubs/registry/v1/catalogue_pb";
import { startMesh, until } from "./mesh.mjs";

const NEED_FRAMEWORKS = /^(ai-sdk|formats|examples)\./;

const issuer = createServer((request, response) => {
  const { pathname, searchParams: query } = new URL(request.url, "http://issuer");
  if (pathname === "/authorize") {
    const back = `${query.get("redirect_uri")}?${new URLSearchParams({ code: "c", state: query.get("state") })}`;
    return response.writeHead(302, { location: back }).end();
  }
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify({ access_token: "the-token", token_type: "Bearer", expires_in: 3600 }));
});
await once(issuer.listen(0, "127.0.0.1").unref(), "listening");
const manifest = "capabilities/crm/manifest.yaml";
const origin = `http://127.0.0.1:${issuer.address().port}`;
writeFileSync(manifest, readFileSync(manifest, "utf8").replaceAll("@ISSUER@", origin));

for (const name of Object.keys(process.env)) if (/^CAPMESH_(?!BIN$)/.test(name)) delete process.env[name];
const mesh = await startMesh("state", ["--capabilities", resolve("capabilities"), "--http", "127.0.0.1:0"]);
try {
  process.env.CAPMESH_STATE_DIR = mesh.stateDir;
  const admin = new Client();
  await until("the capabilities are ready", async () => {
    const { capabilities } = await admin.stub(CatalogueService).listCapabilities({});
    assert.deepEqual(capabilities.filter(({ problem }) => problem), []);
    return capabilities.length && capabilities.every(({ status }) => status === CapabilityStatus.READY);
  }, 180);
  await admin.apply({ tenant: "*", capabilities: { crm: { config: { oauth_client_id: "tests" } } } });

  const named = process.argv.slice(2);
  const files = named.length ? named : readdirSync(".").filter((name) => name.endsWith(".test.mjs"));
  for (const [node, some] of [
    [process.env.CLIENT_NODE ?? process.execPath, files.filter((name) => !NEED_FRAMEWORKS.test(name))],
    [process.execPath, files.filter((name) => NEED_FRAMEWORKS.test(name))],
  ].filter(([, some]) => some.length)) {
    const flags = ["--test", "--test-reporter=spec", "--test-concurrency=3", "--test-timeout=180000"];
    const [code] = await once(spawn(node, [...flags, ...some], { stdio: "inherit" }), "exit");
    if (code !== 0) process.exitCode = 1;
  }
  if (process.exitCode) console.error(`The end of the mesh's log:\n${mesh.logs().slice(-4000)}`);
} finally {
  await mesh.stop();
}
