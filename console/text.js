// Turns the API's names, times and JSON into text for people.
import { code, h, span } from "./dom.js";

/** `QUOTA_EXHAUSTED` is "Quota exhausted". @param {string} name */
export function word(name, prefix = "") {
  const words = name.slice(prefix.length).replaceAll("_", " ").toLowerCase();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** @param {number} number @param {string} one */
export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString()} ${number === 1 ? one : many}`;
}

/** A message of the API, whose names stand in backticks. @param {string} message */
export function prose(message) {
  const sentence = message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
  return sentence.split(/`([^`]+)`/).map((part, at) => (at % 2 ? code(part) : part));
}

/** @param {number | undefined} ms */
export function duration(ms) {
  if (ms === undefined) return "–";
  return ms < 1000 ? `${ms < 10 ? +ms.toFixed(1) : Math.round(ms)} ms` : `${+(ms / 1000).toFixed(1)} s`;
}

/** @param {string} time @param {Intl.DateTimeFormatOptions} [options] */
export function moment(time, options = { dateStyle: "medium", timeStyle: "medium" }) {
  return new Date(time).toLocaleString(undefined, options);
}

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

/** "5 minutes ago", or "in 2 days". @param {string} time */
export function relative(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  const near = seconds > 1 ? "within a minute" : "just now";
  const text = unit ? new Intl.RelativeTimeFormat("en").format(Math.round(seconds / unit[1]), unit[0]) : near;
  return h("time", { dateTime: time, title: moment(time) }, text);
}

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

/** An object from keys and JSON texts. @param {string[][]} entries */
export function jsonObject(entries) {
  return `{${entries.map(([key, json]) => `${JSON.stringify(key)}:${json}`).join(",")}}`;
}

/** JSON for what was typed as a number. Anything else goes as a string, for the API to refuse. @param {string} text */
export function jsonNumber(text) {
  return /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/.test(text.trim()) ? text.trim() : JSON.stringify(text);
}

/** The lines that are not empty. @param {string} text */
export function lines(text) {
  return text.split("\n").map((line) => line.trim()).filter(Boolean);
}

/** @param {string[]} keys */
export function pointer(...keys) {
  return keys.map((key) => `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
}
