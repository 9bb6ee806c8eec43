// Plain JavaScript has no compiler to catch a misspelt option, and ignoring `dry_run` would apply the change.

import type { RequestOptions } from "./channel.js";

/** Throws a TypeError if `options` has any key but these. `what` names the method for the message. */
export function checkOptions<T extends object>(what: string, options: T | undefined, ...keys: (keyof T)[]): void {
  if (options === undefined) return;
  if (typeof options !== "object" || options === null) throw new TypeError(`the options of ${what} must be an object`);
  const unknown = Object.keys(options).find((key) => !keys.includes(key as keyof T));
  if (unknown !== undefined) throw new TypeError(`${what} has no option \`${unknown}\`. It takes ${keys.join(", ")}.`);
}

/** The same for a method that also takes `signal` and `timeoutMs`. */
export function checkRequest<T extends RequestOptions>(what: string, options?: T, ...keys: (keyof T)[]): void {
  checkOptions(what, options, ...keys, "signal", "timeoutMs");
}
