// A scripted model behind the HTTP APIs of OpenAI and Anthropic, so that their real clients are used.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const usage = { input_tokens: 1, output_tokens: 1 };

// Like some real servers, it numbers its calls from 0 in each response.
const FORMATS = {
  "/v1/responses": (text, calls) => ({
    object: "response",
    created_at: 1,
    usage,
    output: text
      ? [{ type: "message", id: "m", role: "assistant", content: [{ type: "output_text", text, annotations: [] }] }]
      : calls.map(([name, args], n) => {
          const call = { name, arguments: JSON.stringify(args), status: "completed" };
          return { type: "function_call", id: `fc_${n}`, call_id: `call_${n}`, ...call };
        }),
  }),
  "/v1/chat/completions": (text, calls) => {
    const tool_calls = calls?.map(([name, args], n) => {
      return { id: `call_${n}`, type: "function", function: { name, arguments: JSON.stringify(args) } };
    });
    return { choices: [{ index: 0, message: { role: "assistant", content: text, tool_calls } }] };
  },
  "/v1/messages": (text, calls) => ({
    type: "message",
    role: "assistant",
    usage,
    stop_reason: text ? "end_turn" : "tool_use",
    content: text
      ? [{ type: "text", text }]
      : calls.map(([name, input], n) => ({ type: "tool_use", id: `call_${n}`, name, input })),
  }),
};

/** Each step is the answer to one request: a text, or a list of [tool, arguments]. `requests` has what was sent. */
export async function startModel(t, ...steps) {
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push(await json(request));
    const [step, format] = [steps.shift(), FORMATS[request.url]];
    if (!step || !format) return response.writeHead(400).end(`the script has no answer for ${request.url}`);
    const answer = typeof step === "string" ? format(step) : format(undefined, step);
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ id: randomUUID(), model: "scripted", ...answer }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const origin = `http://127.0.0.1:${server.address().port}`;
  return { requests, origin, settings: { baseURL: `${origin}/v1`, apiKey: "none" } };
}
