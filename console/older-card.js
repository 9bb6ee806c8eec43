// Cards from before MCP Apps, which send `mcp-ui:*` messages. Each message becomes the request that means the same.

const MAX_STATE_KEYS = 100;
/** Such a card's names for the console's colours. */
const COLOURS = { ink: "--text", paper: "--surface", muted: "--muted", faint: "--muted", rule: "--line-strong" };

/**
 * @param {HTMLIFrameElement} frame
 * @param {{tool: string, result: unknown}} call
 * @param {(method: string, params: unknown) => Promise<unknown>} ask
 * @returns {(message: any) => Promise<void>}
 */
export function olderCard(frame, { tool, result }, ask) {
  const post = (/** @type {string} */ type, /** @type {object} */ fields) => frame.contentWindow?.postMessage({ type: `mcp-ui:${type}`, ...fields }, "*");
  /** @type {Map<string, unknown>} */
  const state = new Map();
  /** @type {Record<string, (message: any) => unknown>} */
  const handlers = {
    "mcp-ui:ready": () => post("data", { data: dataOf(result), tool, state: Object.fromEntries(state), theme: colours() }),
    "mcp-ui:height": ({ height }) => ask("ui/notifications/size-changed", { height }),
    "mcp-ui:submit": ({ value }) => ask("ui/message", { content: [{ type: "text", text: value }] }),
    "mcp-ui:link": ({ href }) => ask("ui/open-link", { url: href }),
    "mcp-ui:tool": async ({ name, args, requestId }) => {
      const failed = (/** @type {Error} */ error) => ({ ok: false, error: error.message });
      post("tool-result", { requestId, result: await ask("tools/call", { name, arguments: args }).then(dataOf, failed) });
    },
    "mcp-ui:state-set": ({ key, value, requestId }) => {
      if (state.size < MAX_STATE_KEYS || state.has(key)) state.set(key, value);
      post("state-ack", { requestId });
    },
  };
  return async (message) => {
    if (!Object.hasOwn(handlers, message?.type)) return;
    try {
      await handlers[message.type](message);
    } catch (error) {
      // These messages have no way to report an error.
      console.warn(error);
    }
  };
}

/** @param {any} result An MCP result. */
function dataOf(result) {
  try {
    return result.structuredContent ?? JSON.parse(result.content[0].text);
  } catch {
    return {};
  }
}

function colours() {
  const style = getComputedStyle(document.documentElement);
  return Object.fromEntries(Object.entries(COLOURS).map(([name, own]) => [name, style.getPropertyValue(own)]));
}
