// Reads from a JSON Schema what a form needs to know of one value.
import { isObject } from "./json.js";

const MAX_REFERENCES = 16;

/**
 * @typedef {object} Shape
 * @property {"choice" | "string" | "number" | "integer" | "array" | "object" | "json"} kind
 * @property {boolean} nullable
 * @property {any} schema With its references followed.
 * @property {unknown[]} choices
 */

/** @param {unknown} given @param {unknown} root The tool's whole schema. @returns {Shape} */
export function shapeOf(given, root) {
  let schema = resolved(given, root);
  const variants = [schema.anyOf ?? schema.oneOf ?? []].flat().map((variant) => resolved(variant, root));
  const others = variants.filter((variant) => variant.type !== "null");
  if (others.length === 1) schema = { ...others[0], ...schema, required: [...others[0].required, ...schema.required] };
  const listed = (others.length > 1 ? others : [schema]).map(valuesOf);
  const choices = listed.every(Array.isArray) ? listed.flat() : [];
  const types = [schema.type ?? (schema.properties ? "object" : [])].flat();
  const [type, ...more] = types.filter((each) => each !== "null");
  const nullable = others.length < variants.length || types.includes("null") || choices.includes(null);
  const hasEditor = ["string", "number", "integer"].includes(type) || (type === "array" && isObject(schema.items) && !schema.prefixItems) || (type === "object" && isObject(schema.properties));
  const kind = choices.length ? "choice" : hasEditor && !more.length && others.length < 2 ? type : "json";
  return { kind, nullable, schema, choices: choices.filter((choice) => choice !== null) };
}

/** @param {any} schema @returns {unknown[] | undefined} */
function valuesOf(schema) {
  if (Array.isArray(schema.enum)) return schema.enum;
  return schema.const !== undefined ? [schema.const] : schema.type === "boolean" ? [true, false] : undefined;
}

/** With `$ref` followed, and the parts of `allOf` joined. A schema's own keys win. @param {unknown} given @param {unknown} root @returns {any} */
function resolved(given, root, budget = { left: MAX_REFERENCES }) {
  const { $ref, allOf, ...own } = isObject(given) ? given : {};
  const named = [typeof $ref === "string" ? [follow($ref, root)] : [], Array.isArray(allOf) ? allOf : []].flat();
  const parts = [...named.flatMap((part) => (budget.left-- > 0 ? [resolved(part, root, budget)] : [])), own];
  const joined = Object.fromEntries(parts.flatMap((part) => Object.entries(part)));
  if (parts.some((part) => isObject(part.properties))) joined.properties = Object.fromEntries(parts.flatMap((part) => Object.entries(part.properties ?? {})));
  return { ...joined, required: parts.flatMap((part) => (Array.isArray(part.required) ? part.required : [])) };
}

/** Only within the tool's own schema. @param {string} reference @param {unknown} root */
function follow(reference, root) {
  if (!/^#(\/|$)/.test(reference)) return undefined;
  const steps = reference.split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  const named = (/** @type {any} */ found, /** @type {string} */ step) => Object.keys(found ?? {}).find((key) => [key, encodeURIComponent(key)].includes(step));
  return steps.reduce((/** @type {any} */ found, step) => found?.[named(found, step) ?? ""], root);
}
