// JSON that reaches the screen and the API exactly as it was written.
import { h, span } from "./dom.js";
import { count } from "./text.js";

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
/** What a model reads and a person cannot see. */
const INVISIBLE = /[\p{C}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}]/gu;
const MAX_SHOWN = 200_000;

/** Lays JSON out without parsing it, so that no number is rounded. Invisible characters are spelled out. @param {string} json */
export function pretty(json) {
  let depth = 0;
  const newLine = (step = 0) => `\n${"  ".repeat(Math.max(0, (depth += step)))}`;
  const escape = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const laidOut = (json.match(TOKENS) ?? []).map((token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    return token[0] === '"' ? token.replace(INVISIBLE, (hidden) => hidden.split("").map(escape).join("")) : token;
  });
  return laidOut.join("");
}

/** @param {string} json */
export function jsonBlock(json) {
  if (json.length > MAX_SHOWN) {
    const rest = span("muted", `\n… and ${count(json.length - MAX_SHOWN, "more character")}`);
    return h("pre", { tabIndex: 0 }, json.slice(0, MAX_SHOWN), rest);
  }
  const parts = pretty(json).split(/(?<=^ *)("(?:[^"\\]|\\.)*")(?=:)/m);
  return h("pre", { tabIndex: 0 }, parts.map((part, at) => (at % 2 ? span("json-key", part) : part)));
}

/** Each number keeps its digits, as a raw value that `JSON.stringify` writes back. @param {string} json @returns {any} */
export function parseExact(json) {
  return JSON.parse(json, (_, value, context) => (typeof value === "number" ? JSON.rawJSON(context.source) : value));
}

/** What was typed as a number, or `undefined` if it is none. @param {string} text */
export function exactNumber(text) {
  return /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/.test(text.trim()) ? JSON.rawJSON(text.trim()) : undefined;
}

/** @param {unknown} value @returns {value is Record<string, any>} */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);

/** @param {string[]} keys */
export function pointer(...keys) {
  return keys.map((key) => `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
}

/** JSON that is laid out only once somebody opens it. @param {string} label @param {string} json */
export function foldedJson(label, json) {
  const details = h("details", {}, h("summary", {}, label));
  details.addEventListener("toggle", () => details.append(jsonBlock(json)), { once: true });
  return details;
}
