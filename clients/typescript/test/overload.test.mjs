import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "capmesh";
import { startMesh, until } from "./support/mesh.mjs";

test("an overloaded mesh is asked again, even for what is not safe to repeat", async (t) => {
  const { stateDir, stop } = await startMesh("small", ["--max-requests", "1"]);
  t.after(stop);
  const [patient, hasty] = [new Client({ stateDir }), new Client({ stateDir, retries: 0 })];
  await patient.apply({ tenant: "acme" });
  const session = await patient.openSession({ tenant: "acme" });

  // An upload holds the one place.
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  t.after(finish);
  const upload = session.files.put("slow", (async function* () { yield await finished; })());
  await new Promise(setImmediate);
  await assert.rejects(until("the mesh is full", async () => void (await session.files.list({ timeoutMs: 900 }))), {
    name: "Overloaded",
    retryAfterMs: 1000,
  });
  const key = patient.createKey("viewer");
  await assert.rejects(hasty.createKey("viewer"), { name: "Overloaded" });
  finish("done");
  assert.equal((await upload).size, 4);
  assert.ok((await key).secret);
});
