import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { run } from "./support/mesh.mjs";
import { startModel } from "./support/model.mjs";

function runWith({ origin }, ...program) {
  const keys = { OPENAI_API_KEY: "none", ANTHROPIC_API_KEY: "none" };
  const env = { ...process.env, ...keys, OPENAI_BASE_URL: `${origin}/v1`, ANTHROPIC_BASE_URL: origin };
  return run(process.execPath, program, { env });
}

test("examples/ai-sdk saves a note in the demo tenant", async (t) => {
  const wanted = JSON.parse(readFileSync("example/package.json")).dependencies;
  const tested = JSON.parse(readFileSync("package.json")).dependencies;
  for (const name of ["ai", "@ai-sdk/openai"]) assert.equal(wanted[name], `^${tested[name]}`);

  const cli = (...args) => run(process.env.CAPMESH_BIN, args);
  await cli("apply", "-f", "demo.yaml");
  const model = await startModel(t, [["note_add", { text: "Buy milk" }]], "I've saved it.");
  const { stdout } = await runWith(model, "example/agent.mjs", "Remind me to buy milk.");
  assert.equal(stdout, "I've saved it.\n");
  assert.match(JSON.stringify(model.requests[0].input), /Remind me to buy milk/);
  assert.match((await cli("call", "note_list", "--tenant", "demo", "--subject", "code:spring")).stdout, /Buy milk/);
});

test("the README's examples run, one after the other", async (t) => {
  await run(process.env.CAPMESH_BIN, ["apply", "-f", "demo.yaml"]);
  const note = [["note_add", { text: "Buy tea" }]];
  const model = await startModel(t, note, "I've saved your note.", note, "Second.", note, "Third.");
  const { stdout } = await runWith(model, "compiled/readme.js");
  for (const line of ["Buy milk", "I've saved your note.", "Second.", "Third.", "/text", "succeeded"]) {
    assert.ok(stdout.includes(line), `${line} is not in:\n${stdout}`);
  }
  assert.equal(readFileSync("list.txt", "utf8"), "milk, tea");
});
