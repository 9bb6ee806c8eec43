// An MCP result, for people.
import { code, div, h, span } from "./dom.js";
import { isObject, jsonBlock, parseExact } from "./json.js";
import { count } from "./text.js";
import { button } from "./ui.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_SHOWN = 200_000;

/** @param {string} resultJson @returns {Child} */
export function content(resultJson) {
  const result = parseExact(resultJson || "{}");
  const parts = [result?.content ?? []].flat();
  const structured = JSON.stringify(result?.structuredContent);
  // Servers are asked to repeat their structured content as text.
  const isRepeated = parts.some((part) => part?.type === "text" && asJson(part.text) === structured);
  if (!parts.length && !structured) return span("muted", "The result has no content.");
  return [parts.map(block), structured && !isRepeated && jsonBlock(structured)];
}

/** The first words of a result, as for the cause of a failure. @param {string} resultJson @returns {string} */
export function firstText(resultJson) {
  const text = [JSON.parse(resultJson || "{}")?.content ?? []].flat().find((part) => part?.type === "text")?.text;
  return typeof text === "string" ? text.slice(0, 300) : "";
}

/** Lets the browser save a file. @param {string} name @param {BlobPart} data */
export function download(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {any} part @returns {Child} */
function block(part) {
  if (part?.type === "text") return text(String(part.text));
  if (part?.type === "image" || part?.type === "audio") return binary(part.type, part.mimeType, part.data);
  if (part?.type === "resource_link") {
    return div("", span("overline", "A link to a resource"), String(part.title ?? part.name ?? ""), " ", code(String(part.uri)), div("muted", String(part.description ?? "")));
  }
  if (part?.type !== "resource" || !isObject(part.resource)) return jsonBlock(JSON.stringify(part));
  const { uri, mimeType, blob } = part.resource;
  const inner = blob === undefined ? text(String(part.resource.text)) : binary(String(uri).split("/").at(-1) || "resource", mimeType, blob);
  return div("stack tight", span("overline", String(uri)), inner);
}

/** @param {unknown} text */
function asJson(text) {
  try {
    return JSON.stringify(parseExact(String(text)));
  } catch {
    return undefined;
  }
}

/** @param {string} words */
function text(words) {
  if (/^\s*[[{]/.test(words) && asJson(words)) return jsonBlock(words);
  const rest = words.length > MAX_SHOWN && span("muted", `\n… and ${count(words.length - MAX_SHOWN, "more character")}`);
  return h("pre", { tabIndex: 0 }, words.slice(0, MAX_SHOWN), rest);
}

/** @param {string} name @param {unknown} mimeType @param {unknown} base64 */
function binary(name, mimeType, base64) {
  const [type, data] = [String(mimeType ?? "application/octet-stream"), String(base64)];
  if (PICTURES.includes(type)) return h("img", { src: `data:${type};base64,${data}`, alt: "A picture from the tool" });
  const save = button("Save", () => download(name, Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0))), { className: "text" });
  const about = div("row wrap", span("muted", `${type}, ${count(Math.floor((data.replace(/=+$/, "").length * 3) / 4), "byte")}`), save);
  const sound = /^audio\/[\w.+-]+/.exec(type)?.[0];
  return [sound && h("audio", { controls: true, src: `data:${sound};base64,${data}`, ariaLabel: "A sound from the tool" }), about];
}
