import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "capmesh";
import { startMesh, until } from "./support/mesh.mjs";

test("an overloaded mesh is asked again, even for what is not safe to repeat", async (t) => {
  const { stateDir, stop } = await startMesh("small", ["--max-requests", "1"]);
  t.after(stop);
  const client = new Client({ stateDir, tenant: "acme" });
  await client.apply({ tenant: "acme" });
  const patient = await client.openSession();
  const hasty = await new Client({ stateDir, retries: 0 }).resumeSession(patient.id);
  await patient.files.put("old", "");

  // An upload holds the one place. It has that once more has been taken from it than the connection buffers.
  let finish;
  async function* source() {
    yield Buffer.alloc(12 << 20);
    await new Promise((resolve) => (finish = resolve));
  }
  const upload = patient.files.put("slow", source());
  await until("the upload is under way", () => finish);
  const deleted = patient.files.delete("old");
  await assert.rejects(hasty.files.delete("old"), { name: "Overloaded", retryAfterMs: 1000 });
  finish();
  await Promise.all([upload, deleted]);
  assert.deepEqual((await patient.files.list()).map(({ name }) => name), ["slow"]);
});
