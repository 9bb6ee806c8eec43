// Runs the conformance suite: run.mjs CAPMESH SUITE.
// Its server scenarios go through a gateway to a sandboxed fixture. They fail on any failure that the revision's file
// here does not list, and on any listed one that passes. In its client scenarios the mesh signs in, and all must pass.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

const [capmesh, suite] = process.argv.slice(2);
const state = mkdtempSync(join(tmpdir(), "capmesh-conformance-"));
const env = { PATH: process.env.PATH, CAPMESH_STATE_DIR: state, CAPMESH_BIN: capmesh };
const cli = (args, input) => execFileSync(capmesh, args, { env, input, encoding: "utf8" }).trim();

// Extensions of MCP that capmesh does not have.
const OTHER_GRANTS = /enterprise-managed|dpop|wif/;
const failed = [];

async function runSuite(...args) {
  const [code] = await once(spawn(process.execPath, [suite, ...args], { cwd: state, env, stdio: "inherit" }), "exit");
  if (code === 0) return;
  failed.push(args.at(-1));
  process.exitCode = 1;
}

async function ready(mesh) {
  for await (const line of createInterface(mesh.stderr)) {
    if (!line.startsWith("{")) throw new Error(line);
    if (JSON.parse(line).message === "ready") return;
  }
  throw new Error("the mesh ended before it was ready");
}

// The suite sends no credentials. Everything else, Host and Origin too, goes through as it is.
async function signingProxy(port, key) {
  const proxy = createServer((asked, answer) => {
    const headers = { ...asked.headers, authorization: `Bearer ${key}` };
    const forwarded = request({ host: "127.0.0.1", port, path: asked.url, method: asked.method, headers }, (response) => {
      response.pipe(answer.writeHead(response.statusCode, response.headers));
    });
    asked.pipe(forwarded.on("error", () => answer.destroy()));
    answer.on("close", () => answer.writableEnded || forwarded.destroy());
  });
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${proxy.address().port}/mcp`;
}

cpSync(join(import.meta.dirname, "../fixtures/conformance"), join(state, "capabilities/conformance"), { recursive: true });
const flags = ["--no-builtins", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json"];
// The suite's issuers are on loopback, and know this document without fetching it.
flags.push("--allow-private", "127.0.0.1,::1", "--oauth-client-document", "https://conformance-test.local/client-metadata.json");
const mesh = spawn(capmesh, ["up", ...flags], { env, stdio: ["ignore", "inherit", "pipe"] });
const ended = once(mesh, "exit");
try {
  await ready(mesh);
  const { port } = new URL(readFileSync(join(state, "url"), "utf8"));
  mesh.stderr.pipe(process.stderr);
  cli(["apply", "-f", "-"], "tenant: suite");
  const url = await signingProxy(port, cli(["keys", "create", "--tenant", "suite", "--subject", "code:suite"]));
  for (const revision of ["2025-11-25", "2026-07-28"]) {
    const args = ["--url", url, "--requirements", revision, "--expected-failures", join(import.meta.dirname, `${revision}.yaml`)];
    await runSuite("server", ...args);
  }
  const listed = execFileSync(process.execPath, [suite, "list", "--client"], { encoding: "utf8" });
  const scenarios = listed.match(/auth\/[\w.-]+/g).filter((name) => !OTHER_GRANTS.test(name));
  const client = `${process.execPath} ${join(import.meta.dirname, "client.mjs")}`;
  for (const scenario of scenarios) await runSuite("client", "--command", client, "--scenario", scenario);
  console.log(`${scenarios.length} client scenarios were run. Failed: ${failed.join(", ") || "nothing"}`);
} finally {
  mesh.kill();
  await ended;
  rmSync(state, { recursive: true, force: true });
}
