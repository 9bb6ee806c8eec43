import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { createServer } from "node:http2";
import { test } from "node:test";
import { Client, Timeout } from "capmesh";
import { SessionService } from "capmesh/stubs/registry/v1/session_pb";
import { run } from "./support/mesh.mjs";

/** A server that is no mesh. It keeps each request's headers, and answers with this gRPC status. */
async function stranger(t, status) {
  const [requests, sessions] = [[], []];
  const server = createServer().on("session", (session) => sessions.push(session));
  server.on("stream", (stream, headers) => {
    requests.push(headers);
    stream.on("error", () => {}).resume();
    stream.respond({ "content-type": "application/grpc", "grpc-status": status }, { endStream: true });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => (server.close(), sessions.forEach((session) => session.destroy())));
  return { requests, address: `127.0.0.1:${server.address().port}` };
}

test("the admin key goes to a state directory's address only while its lock is held", async (t) => {
  const { requests, address } = await stranger(t, 2);
  const stateDir = mkdtempSync("dead-");
  const files = { address, "admin.key": "secret", lock: "" };
  for (const [name, text] of Object.entries(files)) writeFileSync(`${stateDir}/${name}`, text);
  const connect = () => new Client({ stateDir, retries: 0 });
  assert.throws(connect, { name: "NotConfigured", message: /no mesh is running/ });

  const holder = spawn("flock", [`${stateDir}/lock`, "cat"]);
  t.after(() => holder.stdin.end());
  holder.stdin.write("held");
  await once(holder.stdout, "data");
  const [early, late] = [connect(), connect()];
  await assert.rejects(early.openSession(), { name: "Unreachable" });
  writeFileSync(`${stateDir}/address`, "unix:elsewhere");
  await assert.rejects(late.openSession(), /has a new address/);
  writeFileSync(`${stateDir}/address`, address);
  holder.stdin.end();
  await once(holder, "exit");
  await assert.rejects(late.openSession(), /no mesh is running/);
  assert.deepEqual(requests.map(({ authorization }) => authorization), ["Bearer secret"]);
});

test("without flock, a state directory is not trusted", async () => {
  const program = ["--input-type=module", "-e", 'import { Client } from "capmesh"; new Client();'];
  const env = { ...process.env, PATH: "/no-such-folder" };
  await assert.rejects(run(process.execPath, program, { env }), /NotConfigured: cannot tell.*flock/);
});

test("a call has 1350 s, and a deadline that the mesh did not report is a Timeout too", async (t) => {
  const { requests, address } = await stranger(t, 4);
  t.mock.method(performance, "now", () => 0);
  await assert.rejects(new Client({ address, key: "k" }).stub(SessionService).callTool({}), Timeout);
  assert.deepEqual(requests.map((headers) => headers["grpc-timeout"]), ["1350000m"]);
});
