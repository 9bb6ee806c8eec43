import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { InvalidInput, NotFound } from "capmesh";
import { newTenant, run } from "./support/mesh.mjs";

test("a file goes up, through a tool, and down", async () => {
  const session = await (await newTenant({}, ["papers"])).open();
  const folder = mkdtempSync("files-");
  writeFileSync(`${folder}/quiet.txt`, "hello");
  const { path, size } = await session.files.upload(`${folder}/quiet.txt`);
  assert.deepEqual([path, size], ["/files/quiet.txt", 5]);
  const { filesWritten, filesSkipped } = await session.call("papers_shout", { path });
  assert.deepEqual([filesWritten, filesSkipped], [["loud.txt"], []]);
  await session.files.download("loud.txt", `${folder}/loud.txt`);
  assert.equal(readFileSync(`${folder}/loud.txt`, "utf8"), "HELLO");

  await session.files.delete("loud.txt");
  assert.deepEqual((await session.files.list()).map(({ name }) => name), ["quiet.txt"]);
  await assert.rejects(session.files.download("loud.txt", `${folder}/loud.txt`), NotFound);
  assert.equal(readFileSync(`${folder}/loud.txt`, "utf8"), "HELLO");
  assert.deepEqual(readdirSync(folder).sort(), ["loud.txt", "quiet.txt"]);
});

test("a file's path does as well as its name", async () => {
  const { files } = await (await newTenant()).open();
  const { path } = await files.put("a.txt", "old");
  assert.equal((await files.put(path, "new")).name, "a.txt");
  assert.equal(await text(files.stream(path)), "new");
  const local = `${mkdtempSync("files-")}/a.txt`;
  await files.download(path, local);
  await files.delete(path);
  assert.deepEqual([readFileSync(local, "utf8"), await files.list()], ["new", []]);
});

test("put takes text, bytes, blobs and streams", async () => {
  const { files } = await (await newTenant()).open();
  const sources = ["é!", Buffer.from("é!"), new Blob(["é", "!"]), Readable.from(["é", "!"]), new Response("é!").body];
  for (const [n, source] of sources.entries()) {
    await files.put(`${n}`, source);
    assert.equal(await text(files.stream(`${n}`)), "é!");
  }
  assert.equal((await files.put("empty", "")).size, 0);
  const large = randomBytes(21 << 20);
  assert.equal((await files.put("large", large)).sha256, createHash("sha256").update(large).digest("hex"));
  await assert.rejects(files.put("../up", large), InvalidInput);
  await assert.rejects(files.put("short", Readable.from(["abc"]), { size: 4 }), InvalidInput);
  await assert.rejects(files.put("object", {}), TypeError);
  await assert.rejects(files.put("objects", Readable.from([{}])), TypeError);
});

test("an upload that fails or is stopped leaves the earlier file", async () => {
  const { files } = await (await newTenant()).open();
  await files.put("kept", "whole");
  const broken = new Error("the disk has gone");
  for (let round = 0; round < 20; round++) {
    const stop = new AbortController();
    async function* source() {
      yield "half";
      await (round % 4 < 2 ? tick() : files.list());
      if (round % 2) throw broken;
      stop.abort(broken);
    }
    await assert.rejects(files.put("kept", source(), { signal: stop.signal }), (error) => error === broken);
  }
  await files.put("later", "so that the mesh has dealt with the others");
  assert.equal(await text(files.stream("kept")), "whole");
});

test("a large file passes both ways in little memory, and a stream that ends early is let go", async () => {
  const { open, key } = await newTenant();
  const program = `import { Client } from "capmesh";
    const { files } = await new Client().resumeSession(process.argv[1]);
    let [size, most] = [0, 0];
    const measure = () => (gc(), (most = Math.max(most, process.memoryUsage().arrayBuffers)));
    async function* source() {
      for (let n = 0; n < 64; n++) yield (measure(), Buffer.alloc(1 << 20, n));
    }
    await files.put("large", source());
    for await (const chunk of files.stream("large")) size += (measure(), chunk.length);
    // A stream that stayed open would keep this process alive.
    for await (const chunk of files.stream("large")) break;
    await files.put("../refused", source()).catch(() => {});
    console.log(JSON.stringify([size >> 20, most >> 20]));`;
  const flags = ["--expose-gc", "--input-type=module", "-e", program, (await open()).id];
  const env = { ...process.env, CAPMESH_KEY: key };
  const { stdout } = await run(process.execPath, flags, { env, timeout: 150_000 });
  const [size, most] = JSON.parse(stdout);
  assert.equal(size, 64);
  assert.ok(most < 24, `it held ${most} MiB`);
});
