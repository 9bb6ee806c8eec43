// The host's side of MCP Apps. A card runs in card.html, which has no origin and may load nothing.
import { h } from "./dom.js";
import { olderCard } from "./older-card.js";
import { theme } from "./theme.js";

const PROTOCOL = "2026-01-26";
const MAX_HEIGHT = 640;
/** Of one card. */
const MAX_OPEN_REQUESTS = 4;
/** The standard's names for the console's colours. */
const VARIABLES = {
  "--color-background-primary": "--surface",
  "--color-text-primary": "--text",
  "--color-text-secondary": "--muted",
  "--color-border-primary": "--line-strong",
  "--font-sans": "--sans",
};

/** @type {WeakMap<HTMLIFrameElement, (message: any) => void>} */
const receivers = new WeakMap();
const frames = () => [...document.querySelectorAll("iframe")];

addEventListener("message", ({ source, data }) => {
  const frame = frames().find((each) => each.contentWindow === source);
  if (frame) receivers.get(frame)?.(data);
});

addEventListener("themechange", () => {
  for (const frame of frames()) post(frame, { method: "ui/notifications/host-context-changed", params: { theme: theme() } });
});

/** A frame without an origin can only be addressed as "*". @param {HTMLIFrameElement} frame @param {object} message */
function post(frame, message) {
  frame.contentWindow?.postMessage({ jsonrpc: "2.0", ...message }, "*");
}

/**
 * @param {{title: string, tool: string, html: string, input: unknown, result: unknown}} call
 * @param {Record<string, (params: any) => Promise<unknown>>} services What the card may ask for, by method.
 */
export function card({ title, tool, html, input, result }, services) {
  const frame = h("iframe", { className: "card", title, referrerPolicy: "no-referrer" });
  frame.sandbox.add("allow-scripts");
  frame.src = "card.html";
  const notify = (/** @type {string} */ name, /** @type {unknown} */ params) => post(frame, { method: `ui/notifications/${name}`, params });
  /** @type {Record<string, (params: any) => unknown>} */
  const methods = {
    ...services,
    ping: () => ({}),
    "ui/initialize": greeting,
    "ui/request-display-mode": () => ({ mode: "inline" }),
    "ui/notifications/sandbox-proxy-ready": () => notify("sandbox-resource-ready", { html }),
    "ui/notifications/initialized": () => (notify("tool-input", { arguments: input }), notify("tool-result", result)),
    "ui/notifications/size-changed": ({ height }) => (frame.style.height = `${Math.min(Number(height), MAX_HEIGHT)}px`),
  };
  let open = 0;
  const ask = async (/** @type {string} */ method, /** @type {unknown} */ params) => {
    try {
      if (++open > MAX_OPEN_REQUESTS) throw new Error(`over the limit of ${MAX_OPEN_REQUESTS} open requests`);
      return await methods[method](params ?? {});
    } finally {
      open--;
    }
  };
  const older = olderCard(frame, { tool, result }, ask);
  receivers.set(frame, async (received) => {
    if (received?.jsonrpc !== "2.0") return older(received);
    const { id, method, params } = received;
    const reply = (/** @type {object} */ message) => id !== undefined && method !== undefined && post(frame, { id, ...message });
    if (!Object.hasOwn(methods, method)) return reply({ error: { code: -32601, message: "Method not found" } });
    try {
      reply({ result: await ask(method, params) });
    } catch (error) {
      reply({ error: { code: -32000, message: /** @type {Error} */ (error).message } });
    }
  });
  return frame;
}

function greeting() {
  const style = getComputedStyle(document.documentElement);
  const variables = Object.fromEntries(Object.entries(VARIABLES).map(([name, own]) => [name, style.getPropertyValue(own)]));
  return {
    protocolVersion: PROTOCOL,
    hostInfo: { name: "capmesh-console", version: "1" },
    hostCapabilities: { serverTools: {}, serverResources: {}, message: { text: {} }, openLinks: {} },
    hostContext: {
      theme: theme(),
      styles: { variables },
      displayMode: "inline",
      availableDisplayModes: ["inline"],
      containerDimensions: { maxHeight: MAX_HEIGHT },
      locale: navigator.language,
      timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone,
      platform: "web",
    },
  };
}
