// The server of every test capability. Its argument chooses the tools.

import { readFile, writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { acceptedContent, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";
import { Call } from "./capability.mjs";

const json = (data) => ({ content: [{ type: "text", text: JSON.stringify(data) }], structuredContent: data });
const text = (said) => ({ content: [{ type: "text", text: said }] });
async function order({ item, note }, context) {
  const orders = new Call(context).collection("orders");
  await orders.insert({ item, note });
  return json({ item, note, orders: await orders.count() });
}

/** Orders, reports that, and answers once `release` has been called. */
async function held(args, context) {
  const { _meta, notify } = context.mcpReq;
  const result = await order(args, context);
  const params = { progressToken: _meta.progressToken, progress: 1, total: 2, message: "ordered" };
  if (params.progressToken !== undefined) await notify({ method: "notifications/progress", params });
  // A background call has a process of its own, so the store carries the signal.
  const releases = new Call(context).collection("releases");
  while (!(await releases.count())) await sleep(50);
  return result;
}

async function storage(_, context) {
  const call = new Call(context);
  const things = call.collection("things");
  const [first, second] = [await things.insert({ n: 1 }), await things.insert({ n: 2 })];
  const seen = { replaced: await things.replace(first, { n: 3, text: "é".repeat(200_000) }), found: [] };
  for await (const { id, doc } of things.find({ n: 3 })) seen.found.push([id === first, doc.text.length]);
  seen.deleted = [await things.delete(second), await things.delete(second), await things.deleteWhere({})];
  seen.claims = [await things.claim("a"), await things.release("a"), await things.release("a")];
  seen.rows = await call.sql("INSERT INTO stock (item) VALUES ($1) RETURNING item", "anvil");
  seen.refusal = await call.op("owner.meta", { field: "email" }).catch(({ name, code }) => [name, code]);
  return json(seen);
}

async function pages(_, context) {
  const rows = new Call(context).collection("rows");
  for (let n = 0; n < 101; n++) await rows.insert({ n });
  const found = [];
  for await (const { doc } of rows.find()) found.push(doc.n);
  return json({ found });
}

function ask(_, { mcpReq }) {
  const requestedSchema = z.object({ colour: z.string() });
  const answer = acceptedContent(mcpReq.inputResponses, "colour", requestedSchema);
  if (answer) return json(answer);
  return inputRequired({ inputRequests: { colour: inputRequired.elicit({ message: "Which?", requestedSchema }) } });
}

function shop(tool) {
  const item = { item: z.string(), note: z.string().optional() };
  tool("order", item, order, { description: "Order an item." });
  tool("refund", item, order, { description: "Give a customer their money back." });
  tool("slow", item, (args, context) => sleep(300).then(() => order(args, context)));
  tool("bare", {}, () => ({ content: [], structuredContent: { price: 3 } }));
  tool("held", item, held);
  tool("report", item, held, { _meta: { long_running: true } });
  tool("release", {}, async (_, context) => text(await new Call(context).collection("releases").insert({})));
  tool("count", {}, async (_, context) => json({ orders: await new Call(context).collection("orders").count() }));
  tool("coupon", {}, () => text("10% off"));
  tool("echo", { text: z.string(), times: z.number() }, (args) => text(args.text.repeat(args.times)));
  tool("picture", {}, () => ({ content: [{ type: "image", mimeType: "image/png", data: "iVBORw0KGgo=" }] }));
  tool("fail", {}, () => ({ ...text("out of stock"), isError: true }));
  tool("crash", {}, () => process.exit(1));
  tool("card", {}, () => text("for a card"), { _meta: { ui: { visibility: ["app"] } } });
  tool("ask", {}, ask);
  tool("storage", {}, storage);
  tool("pages", {}, pages);
  tool("who", {}, async (_, context) => {
    const call = new Call(context);
    return json({ tenant: call.tenant, subject: call.subject, session: call.session, settings: await call.settings() });
  });
}

const sets = {
  shop,
  crm: (tool) => tool("token", {}, () => text(process.env.TOKEN)),
  papers: (tool) =>
    tool("shout", { path: z.string() }, async ({ path }) => {
      await writeFile("/files/loud.txt", (await readFile(path, "utf8")).toUpperCase());
      return text("done");
    }),
};

serveStdio(() => {
  const server = new McpServer({ name: process.argv[2], version: "1" }, { instructions: "Prices are in euros." });
  sets[process.argv[2]]((name, shape, run, more) => {
    server.registerTool(name, { description: name, inputSchema: z.object(shape), ...more }, run);
  });
  return server;
});
