// Starts `capmesh up`, and gives each test a tenant of its own.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, openSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Client } from "capmesh";

export const run = promisify(execFile);

export async function until(what, condition, seconds = 60) {
  for (const deadline = Date.now() + seconds * 1000; Date.now() < deadline; await sleep(50)) {
    const value = await condition();
    if (value) return value;
  }
  assert.fail(`it never happened that ${what}`);
}

export async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

export async function startMesh(name, flags, listen = "127.0.0.1:0") {
  const [stateDir, logFile] = [resolve(name), resolve(`${name}.log`)];
  const log = openSync(logFile, "w");
  const command = [process.env.CAPMESH_BIN, "up", "--state-dir", stateDir, "--listen", listen, "--no-builtins"];
  const options = { stdio: ["ignore", log, log], env: { PATH: process.env.PATH } };
  // It dies with this process.
  const child = spawn("setpriv", ["--pdeathsig=KILL", ...command, ...flags], options);
  const ended = once(child, "exit");
  const logs = () => readFileSync(logFile, "utf8");
  await until("the mesh listens", () => {
    assert.equal(child.exitCode, null, `the mesh has ended:\n${logs()}`);
    return existsSync(`${stateDir}/address`);
  });
  return { stateDir, logs, stop: () => (child.kill(), ended) };
}

export function stateFile(name, stateDir = process.env.CAPMESH_STATE_DIR) {
  return readFileSync(`${stateDir}/${name}`, "utf8").trim();
}

/** `admin` and `client`, which has a backend key, name the tenant by default. `ann` opens a session for a member. */
export async function newTenant(file = {}, capabilities = ["shop"]) {
  const tenant = `t-${randomUUID()}`;
  const admin = new Client({ tenant });
  await admin.apply({ tenant, roles: { member: { capabilities } }, ...file });
  const { secret: key } = await admin.createKey("backend");
  const client = new Client({ key });
  const ann = { subject: "user:ann", roles: ["member"] };
  return { tenant, admin, key, client, ann, open: (options) => client.openSession({ ...ann, ...options }) };
}

export async function orders(session) {
  return (await session.call("shop_count")).data.orders;
}

/** Follows a link to the test issuer, which signs anyone in, and gives where the gateway then sends the browser. */
export async function signIn(url) {
  const next = async (from) => (await fetch(from, { redirect: "manual" })).headers.get("location");
  let at = new URL(url);
  for (let hops = 0; !at.searchParams.has("confirmation"); hops++) {
    assert.ok(hops < 4 && at.hostname === "127.0.0.1", `the sign-in has led to ${at}`);
    at = new URL(await next(at), at);
  }
  return at.searchParams.get("confirmation");
}

export async function connectAccount(client, holder) {
  const url = await client.connections.start("crm", { ...holder, returnUrl: "https://app.example.com/back" });
  return client.connections.confirm(await signIn(url), holder);
}
