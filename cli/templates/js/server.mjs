// An MCP server with no dependencies. Standard output carries the protocol, so log with console.error.

import { createInterface } from "node:readline";

const tools = [
  {
    name: "greet",
    description: "Greet someone by name.",
    // capmesh checks a call's arguments against this before the server sees them.
    inputSchema: { type: "object", properties: { name: { type: "string" } }, required: ["name"] },
    run: async ({ name }) => ({ greeting: `Hello, ${name}!` }),
  },
];

async function call(params) {
  const tool = tools.find(({ name }) => name === params.name);
  if (!tool) return { error: { code: -32602, message: "unknown tool" } };
  try {
    const result = await tool.run(params.arguments ?? {});
    return { result: { content: [{ type: "text", text: JSON.stringify(result) }], structuredContent: result } };
  } catch (error) {
    return { result: { content: [{ type: "text", text: String(error) }], isError: true } };
  }
}

async function answer(method, params) {
  switch (method) {
    case "initialize": {
      const serverInfo = { name: "@ID@", version: "0.1.0" };
      return { result: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo } };
    }
    case "ping":
      return { result: {} };
    case "tools/list":
      return { result: { tools: tools.map(({ run, ...tool }) => tool) } };
    case "tools/call":
      return call(params);
    default:
      return { error: { code: -32601, message: `unknown method ${method}` } };
  }
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || method === undefined) return;
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(await answer(method, params ?? {})) }));
});
