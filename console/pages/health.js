// How a capability is doing for the tenant, in badges.
import { all } from "../api.js";
import { count, word } from "../text.js";
import { badge } from "../ui.js";
import { CONNECTORS } from "./connectors.js";

/** @type {Record<string, string>} */
const ORIGINS = { ORIGIN_BUILTIN: "Built in", ORIGIN_MANAGED: "Operator", ORIGIN_OWNER: "This tenant" };

/** @param {Capability} capability */
export const origin = (capability) => ORIGINS[capability.origin] ?? word(capability.origin, "ORIGIN_");

/** Whether the mesh is still finding out, so that a look in a moment may tell more. @param {Capability} capability */
export function isSettling({ status, enabled, untried, missingSecrets, reach }) {
  return status === "CAPABILITY_STATUS_LOADING" || (status === "CAPABILITY_STATUS_READY" && enabled && untried && !missingSecrets.length && !reach?.accountHolder);
}

/** @param {Capability} capability */
export function health({ status, problem, enabled, untried }) {
  if (status !== "CAPABILITY_STATUS_READY") return badge(status === "CAPABILITY_STATUS_LOADING" ? "info" : "bad", word(status, "CAPABILITY_STATUS_"));
  if (problem) return badge("warn", "Old version");
  if (!enabled) return badge("plain", "Off");
  return untried ? badge("plain", "Not started yet") : badge("good", "Ready");
}

/** Undefined in a mesh that runs without the shipped providers. @param {View} view */
export const connectorsOf = (view) => all("ListConnectors", "connectors", { tenant: view.tenant }).catch(() => undefined);

/** What is known to be wrong with a shipped connector that a requirement names. @param {string} requirement @param {Connector[] | undefined} connectors */
export function troubleOf(requirement, connectors) {
  const [given, operation] = requirement.split(":");
  const name = given === "smtp" ? "mail" : given;
  const connector = connectors?.find((each) => each.name === name);
  if (!connector) return connectors && Object.hasOwn(CONNECTORS, name) ? "missing" : undefined;
  if (connector.testError) return "failing";
  return operation && !connector.operations.includes(operation) ? "missing" : undefined;
}

/** @param {Capability} capability @param {Connector[] | undefined} connectors */
export function attention({ reach, withheld, warnings, drift, missingSecrets, untried }, connectors) {
  const having = (/** @type {string} */ trouble) => [...new Set(reach?.requires.filter((need) => troubleOf(need, connectors) === trouble).map((need) => need.split(":")[0]))];
  return [
    missingSecrets.length > 0 && badge("warn", `Needs ${count(missingSecrets.length, "secret")}`),
    untried && reach?.accountHolder && badge("warn", "Needs an account"),
    having("missing").map((name) => badge("warn", `Needs ${name}`)),
    having("failing").map((name) => badge("bad", `${word(name)} is failing`)),
    withheld.length > 0 && badge("warn", `${count(withheld.length, "change")} to review`),
    warnings.length > 0 && badge("plain", count(warnings.length, "warning")),
    drift.length > 0 && badge("plain", "Drift"),
  ];
}
