// The tenant's rules, and a box that tries arguments against all rules that hold for it.
/* oxlint-disable unicorn/no-thenable -- `then` is a field of the API's rules, and never a function. */
import { all, rpc } from "../api.js";
import { TenantList } from "../changes.js";
import { expectDialog, formDialog } from "../dialog.js";
import { code, div, fill, h, newId, redraw, span } from "../dom.js";
import { listEditor, pairsEditor, textEditor } from "../editors.js";
import { checklist, complaint, field, form, input, optional, select, submit } from "../form.js";
import { jsonBlock } from "../json.js";
import { schemaFields } from "../schema-form.js";
import { count, prose } from "../text.js";
import { badge, button, chips, empty, facts, header, iconButton, notice, panel, table } from "../ui.js";
import { whoFields } from "../who.js";

const KINDS = [["email", "Email addresses"], ["card", "Card numbers"], ["phone", "Phone numbers"], ["ssn", "US social security numbers"], ["iban", "Bank accounts"]];
/** @type {Rule} */
const NEW = { name: "", tool: "", roles: [], when: "", then: "deny", message: "", set: {}, redact: [], redactPatterns: [] };
/** @type {Record<string, [Tone, string]>} */
const DECISIONS = { allow: ["good", "The rules allow it."], approve: ["info", "It would wait for approval."], deny: ["warn", "It is denied."] };

/** @param {View} view */
export async function rules(view) {
  const body = div("");
  // Only the list is drawn again after a change, so the same arguments can be tried once more.
  const refresh = async () => {
    const { rules: { rules }, revision } = await rpc("GetTenant", { tenant: view.tenant });
    redraw(body, listOf(new TenantList({ ...view, refresh }, "rules", rules, revision)));
  };
  const [box] = await Promise.all([trial(view), refresh()]);
  return [header("Rules", "What a call may do, whichever server runs it."), body, box];
}

/** @param {TenantList<Rule>} list */
function listOf(list) {
  const rows = list.items.map((rule, at) => {
    const name = rule.name || `rules[${at}]`;
    const effects = [
      rule.then && div("", rule.then === "deny" ? badge("warn", "Deny") : badge("info", "Ask for approval"), " ", span("muted", rule.message)),
      Object.entries(rule.set).map(([argument, value]) => div("", "Set ", code(argument), " to ", code(value))),
      rule.redact.length + rule.redactPatterns.length > 0 && div("row", "Mask", chips([...rule.redact, ...rule.redactPatterns])),
    ];
    const up = at > 0 && iconButton("up", `Move ${name} up`, () => list.moveUp(at));
    return [
      div("name", h("strong", {}, name), div("muted mono", rule.tool === "*" ? "Every tool" : rule.tool)),
      chips(rule.roles, "Everyone"),
      rule.when ? code(rule.when) : span("muted", "Always"),
      div("stack tight", effects),
      list.actions(at, name, "Calls that it has denied, held or masked go through from now on.", () => edit(list, at), up),
    ];
  });
  const add = list.view.canChange && button("New rule", () => edit(list, list.items.length), { className: "primary" });
  const lead = "All that cover a call count, and a denial wins. Those of the plan and of the operator hold too, and show when you try a call.";
  const none = empty("filter", "No rules of its own yet", "A rule can deny a call, hold it for approval, pin an argument or mask the result.");
  return panel({ title: "This tenant's rules", lead, actions: add }, rows.length ? table(["Rule", "For", "When", "Then", ""], rows) : none);
}

/** An input that takes any text. @param {string[]} suggestions @param {Partial<HTMLInputElement>} properties */
function suggesting(suggestions, properties) {
  const [control, list] = [input(properties), h("datalist", { id: newId() }, suggestions.map((value) => h("option", { value })))];
  control.setAttribute("list", list.id);
  return { control, list };
}

/** @param {TenantList<Rule>} list @param {number} at */
async function edit(list, at) {
  const [{ tenant }, rule] = [list.view, list.items[at] ?? NEW];
  const isWanted = expectDialog();
  const [capabilities, known] = await Promise.all([all("ListCapabilities", "capabilities", { tenant }), all("ListRoles", "roles", { tenant })]);
  if (!isWanted()) return;
  const tool = suggesting(["*", ...capabilities.flatMap(({ id, tools }) => [id, ...tools.map((name) => `${id}/${name}`)])], { value: rule.tool, placeholder: "shop/refund" });
  const [name, when, message] = [input({ value: rule.name }), textEditor(rule.when, { className: "mono", placeholder: "args.amount > 100" }), textEditor(rule.message)];
  const then = select([["deny", "Deny the call"], ["approve", "Ask for approval"], ["", "Let it run"]], rule.then);
  const roles = checklist([...new Set([...rule.roles, ...known.map((role) => role.name)])].map((role) => [role]), rule.roles, "There are no roles yet.");
  const set = pairsEditor(rule.set, { noun: "pin", name: "account_id", value: (text) => textEditor(text, { className: "mono", placeholder: "subject.id" }) });
  const [redact, patterns] = [checklist(KINDS, rule.redact), listEditor(rule.redactPatterns, (text) => textEditor(text ?? "", { className: "mono" }), { noun: "pattern" })];
  const key = (/** @type {string} */ name) => `/rules/${at}/${name}`;
  const fields = [
    field("Tool", tool.control, { at: key("tool"), after: tool.list, help: "A capability, capability/tool, or * for every tool." }),
    field(optional("When"), when.control, { at: key("when"), help: "A condition in CEL, over args, subject, roles, caller, tool and tenant. One that cannot be evaluated denies." }),
    field("Then", then, { at: key("then") }),
    field(optional("Message"), message.control, { at: key("message"), help: "What the caller reads." }),
    field(optional("Only for these roles"), roles.control, { at: key("roles") }),
    field(optional("Pinned arguments"), set.control, { at: key("set"), help: "Each value is a CEL expression, so a fixed text needs quotes." }),
    field(optional("Mask in results"), redact.control, { at: key("redact") }),
    field(optional("Also mask"), patterns.control, { at: key("redact_patterns"), help: "Regular expressions." }),
    field(optional("Name"), name, { at: key("name"), help: "For refusals and the audit log." }),
  ];
  formDialog(rule === NEW ? "New rule" : `Edit ${rule.name || `rules[${at}]`}`, fields, submit("Save"), () => {
    const saved = {
      name: name.value.trim(),
      tool: tool.control.value.trim(),
      roles: roles.chosen(),
      when: when.read(""),
      then: then.value,
      message: message.read(""),
      set: set.read(key("set")),
      redact: redact.chosen(),
      redactPatterns: patterns.read("").filter(Boolean),
    };
    if (!saved.then && ![Object.keys(saved.set), saved.redact, saved.redactPatterns].flat().length) {
      throw complaint(key("then"), "This rule would do nothing. Deny the call or ask for approval, or pin or mask something below.");
    }
    return list.put(at, saved);
  });
}

/** @param {View} view */
async function trial(view) {
  const { tenant } = view;
  const [who, { tools, hiddenTools }] = await Promise.all([whoFields(view, "For"), rpc("ListTools", { tenant })]);
  const tool = suggesting([...tools, ...hiddenTools].map(({ name }) => name).sort(), {});
  const [box, mode, verdict] = [div("body"), span(""), h("div", { className: "body", role: "status", hidden: true })];
  let [fields, schemaJson] = [schemaFields({}), ""];
  /** The form follows the tool's schema, where the session is shown one. What has been typed stays. */
  const follow = async () => {
    const name = tool.control.value.trim();
    const listed = (await rpc("ListTools", { tenant, ...who.read(), options: { omitHiddenTools: true } })).tools.find((each) => each.name === name);
    if (name !== tool.control.value.trim() || (listed?.inputSchemaJson ?? "") === schemaJson) return;
    const typed = fields.read();
    schemaJson = listed?.inputSchemaJson ?? "";
    show(schemaFields(JSON.parse(schemaJson || "{}"), typed));
  };
  const show = (/** @type {typeof fields} */ next) => {
    fields = next;
    if (!schemaJson) fields.toJson();
    fill(box, fields.node);
    fill(mode, fields.mode);
  };
  show(fields);
  let edits = 0;
  const run = async () => {
    if (!tool.control.value.trim()) throw complaint("/tool", "Name a tool.");
    verdict.hidden = true;
    const asked = edits;
    const answer = await rpc("Explain", { tenant, ...who.read(), tool: tool.control.value.trim(), argumentsJson: fields.json() });
    // A verdict never stands under other arguments than its own.
    if (asked !== edits) return;
    fill(verdict, outcome(answer)).hidden = false;
    verdict.scrollIntoView({ block: "nearest" });
  };
  const chosen = div("fields", who.nodes, field("Tool", tool.control, { at: "/tool", after: tool.list, help: "By the name that a model sees." }));
  // Until both are named there is no schema to follow, and Try says what is missing.
  chosen.onchange = () => follow().catch(() => {});
  const whole = form(run, [chosen, box], mode, submit("Try"));
  whole.addEventListener("input", () => (edits++, (verdict.hidden = true)));
  return panel({ title: "Try a call", lead: "Nothing runs, and nothing is counted. The arguments are not checked against the tool's schema." }, div("wide", whole), verdict);
}

/** @param {Responses["Explain"]} answer */
function outcome({ decision, decidingRule, rules, reason, message, argumentsJson, credits }) {
  const [tone, words] = DECISIONS[decision] ?? [];
  return [
    tone && notice(tone, h("strong", {}, words), decidingRule && [" By the rule ", code(decidingRule), "."], reason === "RULE_DENIED" && div("", prose(message))),
    reason && reason !== "RULE_DENIED" && notice("warn", "A call would be refused with ", code(reason), ". ", message ? prose(message) : "There is no such tool."),
    tone && facts([["Rules that cover it", chips(rules)], ["Cost", count(Number(credits), "credit")], ["The tool gets", decision !== "deny" && argumentsJson && jsonBlock(argumentsJson)]]),
  ];
}
