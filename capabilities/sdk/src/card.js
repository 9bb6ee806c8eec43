// The card's side of MCP Apps: JSON-RPC with the chat, over postMessage.
const main = document.querySelector("main");
const pending = new Map();
let lastId = 0;

/** What the chat has said about itself: `locale`, `timeZone`, `theme` and more. */
const context = {};

/** Makes an element. Children that are strings become text, never markup; empty ones are left out. */
function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

function post(message) {
  parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
}

/** Asks the chat for something, such as `tools/call`. */
function request(method, params) {
  const id = ++lastId;
  post({ id, method, params });
  return new Promise((resolve, reject) => pending.set(id, { resolve, reject }));
}

/**
 * Sends `text` as the person's next message. The card's controls stay off unless the chat refuses it.
 * `call`, as `{name, arguments}`, is the call that would answer it, for a chat that has no model.
 */
async function say(text, call) {
  const controls = [...main.querySelectorAll("button, input")];
  for (const control of controls) control.disabled = true;
  main.querySelector(".problem")?.remove();
  const message = { role: "user", content: [{ type: "text", text }], ...(call && { _meta: { "capmesh/suggestedCall": call } }) };
  const reply = await request("ui/message", message).catch(() => null);
  if (reply && !reply.isError) return;
  for (const control of controls) control.disabled = false;
  main.append(problem(`The chat did not take this. Type it instead: ${text}`));
}

function problem(text) {
  return el("p", { className: "problem", role: "alert" }, text);
}

function adopt(changes) {
  Object.assign(context, changes);
  const style = document.documentElement.style;
  if (context.theme) style.colorScheme = context.theme;
  for (const [name, value] of Object.entries(context.styles?.variables ?? {})) style.setProperty(name, value ?? "");
}

function show({ structuredContent, content, isError }) {
  const text = content?.find((part) => part.type === "text")?.text;
  try {
    const result = structuredContent ?? JSON.parse(text);
    const failed = isError || result.ok === false;
    main.replaceChildren(el("div", {}, failed ? problem(result.detail ?? text) : render(result)));
  } catch (error) {
    console.error(error);
    main.replaceChildren(problem(text ?? "The tool gave no result."));
  }
}

const handlers = new Map([
  ["ui/notifications/tool-result", show],
  ["ui/notifications/tool-cancelled", () => main.replaceChildren(problem("Cancelled."))],
  ["ui/notifications/host-context-changed", adopt],
  ["ui/resource-teardown", () => {}],
  ["ping", () => {}],
]);

addEventListener("message", ({ source, data }) => {
  if (source !== parent || data?.jsonrpc !== "2.0") return;
  if (data.method === undefined) {
    const waiter = pending.get(data.id);
    pending.delete(data.id);
    if (data.error) waiter?.reject(data.error);
    else waiter?.resolve(data.result);
    return;
  }
  const handler = handlers.get(data.method);
  handler?.(data.params);
  if (data.id === undefined) return;
  post(handler ? { id: data.id, result: {} } : { id: data.id, error: { code: -32601, message: "Method not found" } });
});

main.append(el("p", { className: "muted" }, "Working…"));
request("ui/initialize", {
  protocolVersion: "2026-01-26",
  appInfo: { name: "capmesh-card", version: "1" },
  appCapabilities: {},
}).then(({ hostContext }) => {
  adopt(hostContext);
  post({ method: "ui/notifications/initialized" });
  new ResizeObserver(() => {
    const height = Math.ceil(main.getBoundingClientRect().height);
    post({ method: "ui/notifications/size-changed", params: { height } });
  }).observe(main);
});
