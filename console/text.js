// Turns the API's names and times into text for people.
import { code, h } from "./dom.js";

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
  return sentence.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? code(part) : part));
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

/** Names, one a line. Space around them means nothing. @param {string} text */
export function lines(text) {
  return text.split("\n").map((line) => line.trim()).filter(Boolean);
}

/** Whether each word of a search is in one of the texts. @param {string} search @param {string[]} texts */
export function matches(search, ...texts) {
  const whole = texts.join(" ").toLowerCase();
  return search.toLowerCase().split(/\s+/).every((part) => whole.includes(part));
}
