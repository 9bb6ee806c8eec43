// An MCP server on the official SDK. Standard output carries the protocol, so log with console.error.

import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";
import { Call } from "./capability.mjs";

serveStdio(() => {
  const server = new McpServer({ name: "@ID@", version: "0.1.0" });

  server.registerTool(
    "greet",
    { description: "Greet someone by name.", inputSchema: z.object({ name: z.string() }) },
    async ({ name }, context) => {
      const call = new Call(context);
      const { greeting } = await call.settings();
      const visits = call.collection("visits");
      await visits.insert({ subject: call.subject, name });
      const result = { greeting: `${greeting}, ${name}!`, visits: await visits.count({ subject: call.subject }) };
      return { content: [{ type: "text", text: JSON.stringify(result) }], structuredContent: result };
    },
  );

  return server;
});
