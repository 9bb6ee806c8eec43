// The difference between two JSON texts, line by line.
import { h, span } from "./dom.js";
import { pretty } from "./json.js";

/** Past this many pairs of lines, all from the first difference on may count as changed. */
const MAX_PAIRS = 4_000_000;

/** @param {string} beforeJson @param {string} afterJson */
export function diff(beforeJson, afterJson) {
  const [before, after] = [beforeJson, afterJson].map((json) => (json ? pretty(json).split("\n") : []));
  const shared = sharedLines(before, after);
  const shown = [];
  for (let old = 0, now = 0; old < before.length || now < after.length; ) {
    if (before[old] === after[now]) shown.push(span("", `  ${before[(now++, old++)]}`));
    else if (now === after.length || (old < before.length && shared(old + 1, now) >= shared(old, now + 1))) {
      shown.push(h("del", {}, `- ${before[old++]}`));
    } else shown.push(h("ins", {}, `+ ${after[now++]}`));
  }
  return h("pre", { className: "diff", tabIndex: 0 }, shown);
}

/** The length of the longest common subsequence, from each pair of lines on. @param {string[]} before @param {string[]} after @returns {(old: number, now: number) => number} */
function sharedLines(before, after) {
  if (before.length * after.length > MAX_PAIRS) return () => 0;
  const lengths = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let old = before.length - 1; old >= 0; old--) {
    for (let now = after.length - 1; now >= 0; now--) {
      const skipping = Math.max(lengths[old + 1][now], lengths[old][now + 1]);
      lengths[old][now] = before[old] === after[now] ? lengths[old + 1][now + 1] + 1 : skipping;
    }
  }
  return (old, now) => lengths[old][now];
}
