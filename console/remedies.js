// What the user can do about one explained tool. A remedy is offered only where it would help.
import { all, rpc } from "./api.js";
import { apply } from "./changes.js";
import { link, span } from "./dom.js";
import { button, toast } from "./ui.js";
import { registration } from "./who.js";

/** No change of the tenant's lifts these. */
const FOR_GOOD = ["audience", "machine", "options"];

/** @typedef {{view: View, who: Who, answer: Responses["Explain"], capability?: Capability, inSession: boolean, changed: () => unknown}} Case */

export class Remedies {
  /** @param {Case} about @param {Subject | undefined} subject @param {Role[]} roles Those that the session has, in order. */
  constructor(about, subject, roles) {
    this.about = about;
    this.subject = subject;
    this.roles = roles;
  }

  /** @param {Case} about */
  static async find(about) {
    const { view, who } = about;
    const [subject, known] = await Promise.all([who.subject ? registration(view, who.subject) : undefined, all("ListRoles", "roles", { tenant: view.tenant })]);
    const names = who.roles?.length ? who.roles : (subject?.roles ?? []);
    return new Remedies(about, subject, names.flatMap((name) => known.filter((role) => role.name === name)));
  }

  /** @param {Term} term @returns {Promise<Child>} */
  async ofTerm(term) {
    const { view, answer, capability, inSession } = this.about;
    if (!capability?.reach || !view.canChange || answer.terms.some(({ cause }) => FOR_GOOD.includes(cause))) return undefined;
    if (term.name === "acl" && term.value) return !inSession && this.#withdrawals();
    if (term.value !== false) return undefined;
    switch (term.name) {
      case "enabled":
        return this.#action("Switch it on", () => rpc("SetCapabilityEnabled", { tenant: view.tenant, capabilityId: capability.id, enabled: true }));
      case "acl":
        return [this.#grants(term), inSession && span("hint", "This session keeps the access that it opened with. Start a new one afterwards.")];
      case "dependencies":
        return this.#setUp(capability, capability.reach, term.detail);
      case "quota":
        return this.#limit(capability, term.detail);
      default:
        return link(view.link(["capabilities", capability.id]), "Open the capability");
    }
  }

  /** For a refusal that none of the terms accounts for. */
  ofReason() {
    const { view, answer } = this.about;
    if (answer.reason === "RULE_DENIED") return link(view.link(["rules"]), "Open the rules");
    if (answer.reason === "QUOTA_EXHAUSTED") return link(view.link(["usage", "budgets"], { subject: this.about.who.subject ?? "" }), "Open the budgets");
    if (answer.reason === "CREDENTIALS_REJECTED") return link(view.link(["settings"], { capability: answer.capabilityId }), "Change the secret");
    return link(view.link(["capabilities", answer.capabilityId]), answer.reason === "TOOL_WITHHELD" ? "Review the change" : "Open the capability");
  }

  /** @param {string} label @param {() => Promise<unknown>} work */
  #action(label, work) {
    const control = button(label, async () => {
      await work();
      control.closest("dialog")?.close();
      toast(`Done: ${label.charAt(0).toLowerCase()}${label.slice(1)}.`);
      await this.about.changed();
    });
    return control;
  }

  /** @param {string} label @param {Role} role @param {"capabilities" | "permissions"} key @param {string[]} names */
  #changeRole(label, role, key, names) {
    return this.#action(label, () => apply(this.about.view, { roles: { [role.name]: { [key]: { names }, ifRevision: role.revision } } }));
  }

  /** @param {string} label @param {Subject} subject @param {string[]} names */
  #changeDenials(label, { subject, revision }, names) {
    return this.#action(label, () => apply(this.about.view, { subjects: { [subject]: { deny: { names }, ifRevision: revision } } }));
  }

  /** @param {Term} term @returns {Child} */
  #grants({ cause, causeName }) {
    const { subject, roles, about: { view, who, answer } } = this;
    if (cause === "denial") {
      return subject && this.#changeDenials(`Lift the denial of ${causeName}`, subject, subject.deny.filter((name) => name !== causeName));
    }
    if (!roles.length) {
      if (!who.subject) return span("hint", "Without a role, a session gets only the tools that are open to all.");
      return link(view.link(["access", "subjects"], { search: who.subject }), subject ? "Give it a role" : "Register it with a role");
    }
    return roles.map((role) =>
      cause === "permission"
        ? this.#changeRole(`Give ${role.name} the permission ${causeName}`, role, "permissions", [...role.permissions, causeName])
        : this.#changeRole(`Grant it to the role ${role.name}`, role, "capabilities", [...role.capabilities, answer.grant]));
  }

  /** @returns {Child} */
  #withdrawals() {
    const { subject, roles: [role], about: { who, answer: { grant, capabilityId } } } = this;
    if (who.subject) return subject && this.#changeDenials(`Deny it to ${subject.subject}`, subject, [...subject.deny, grant]);
    const held = role?.capabilities.filter((name) => name === grant || name === capabilityId) ?? [];
    const label = `Take ${held.includes(capabilityId) ? `all of ${capabilityId}` : "it"} from the role ${role?.name}`;
    return held.length > 0 && this.#changeRole(label, role, "capabilities", role.capabilities.filter((name) => !held.includes(name)));
  }

  /** @param {Capability} capability @param {Reach} reach @param {string} detail @returns {Child} */
  #setUp({ id, missingSecrets }, { requires, accountHolder }, detail) {
    const { view, who } = this.about;
    const lacksConnector = requires.some((need) => detail.includes(`\`${need}\``));
    const mayConnect = accountHolder === "tenant" || (accountHolder && (who.subject || who.owner));
    if (lacksConnector || missingSecrets.length) {
      return [
        lacksConnector && link(view.link(["settings", "connectors"]), "Set up the connector"),
        missingSecrets.length > 0 && link(view.link(["settings"], { capability: id }), "Set the secrets"),
      ];
    }
    if (mayConnect) return link(view.link(["connections"], { capability: id, subject: accountHolder === "tenant" ? "" : (who.subject ?? "") }), "Connect an account");
    return accountHolder ? span("hint", "Each subject connects its own account.") : link(view.link(["settings"], { capability: id, subject: who.subject ?? "" }), "Open the settings");
  }

  /** The narrowest scope that can hold the limit, since that one wins. Of the roles, the last does. @param {Capability} capability @param {string} detail */
  async #limit({ id, quotas }, detail) {
    const { view, who, inSession } = this.about;
    const spent = quotas.find(({ name }) => detail.includes(`\`${name}\``));
    /** @type {[string, Record<string, string> | false][]} */
    const scopes = [["subject", !!who.subject && { subject: who.subject }], ["role", this.roles.length > 0 && { role: this.roles.at(-1)?.name ?? "" }], ["tenant", {}]];
    const scope = scopes.find(([name, scope]) => scope && spent?.configScopes.includes(name))?.[1];
    if (!scope) return undefined;
    const { settings } = await rpc("GetSettings", { tenant: view.tenant, capabilityId: id, scope });
    if (!view.isAdmin && settings.some(({ key, operatorOnly }) => key === spent?.configKey && operatorOnly)) return span("hint", "Only the operator can change this limit.");
    const frozen = inSession && scope.role && span("hint", "This session keeps its roles' limits. Start a new one afterwards.");
    return [link(view.link(["settings"], { ...scope, capability: id }), "Change the limit"), frozen];
  }
}
