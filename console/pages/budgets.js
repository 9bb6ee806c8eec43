// The tenant's budgets, and what is left of all that hold for it.
import { rpc } from "../api.js";
import { TenantList } from "../changes.js";
import { formDialog } from "../dialog.js";
import { code, div, h, span } from "../dom.js";
import { numberEditor } from "../editors.js";
import { complaint, field, input, select, submit } from "../form.js";
import { meter } from "../quota.js";
import { button, empty, panel, table } from "../ui.js";
import { subjectFinder } from "../who.js";

const WINDOWS = [["month", "Each month"], ["day", "Each day"], ["hour", "Each hour"], ["minute", "Each minute"], ["", "Never"]];
const SCOPES = [["tenant", "The whole tenant"], ["subject", "Each subject"], ["conversation", "Each conversation"], ["anonymous", "All anonymous visitors together"]];
const MAX_CREDITS = 1e15;

/** @param {string[][]} options @param {string} value */
const labelOf = (options, value) => options.find(([each]) => each === value)?.[1] ?? value;

/** @param {View} view @returns {Promise<Child>} */
export async function budgets(view) {
  const [{ tenant }, subject] = [view, view.query.get("subject") ?? ""];
  const [{ budgets: own, costs, revision }, left] = await Promise.all([rpc("GetTenant", { tenant }), rpc("GetBudgets", { tenant, subject })]);
  const list = new TenantList(view, "budgets", own.budgets, revision);
  const rows = list.items.map(({ name, credits, window, scope }, at) => [
    h("strong", {}, name),
    BigInt(credits).toLocaleString(),
    labelOf(SCOPES, scope),
    labelOf(WINDOWS, window),
    list.actions(at, name, "Calls are no longer held to it.", () => edit(list, at)),
  ]);
  const add = view.canChange && button("New budget", () => edit(list, list.items.length), { className: "primary" });
  const whose = (/** @type {string} */ scope) => (scope === "subject" ? subject : labelOf(SCOPES, scope).toLowerCase());
  const meters = left.budgets.filter(({ scope }) => scope !== "conversation").map((it) => meter([it.name, span("muted", ` for ${whose(it.scope)}`)], { ...it, limit: it.credits }));
  const finder = subjectFinder(view, "For a subject", (name) => view.link(["usage", "budgets"], { subject: name }));
  const priced = Object.entries(costs.credits).map(([tool, credits]) => [tool === "*" ? "Every other tool" : code(tool), credits]);
  return [
    panel(
      { title: "What is left", lead: "With the budgets of the plan and of the operator. Those for each conversation are not shown.", actions: finder },
      div("body", meters.length ? meters : span("muted", subject ? `No budget holds for ${subject}.` : "No budget holds for the tenant as a whole. Name a subject to see its own.")),
    ),
    panel(
      { title: "This tenant's budgets", lead: "A call runs only if its cost fits in every budget that holds for it.", actions: add },
      rows.length ? table(["Budget", "Credits", "For", "Starts again", ""], rows) : empty("gauge", "No budgets of its own yet", "A call costs one credit, unless the operator has set another cost."),
    ),
    priced.length > 0 && panel({ title: "This tenant's costs", lead: "The operator sets these. They come before those of the plan." }, table(["Tool", "Credits a call"], priced)),
  ];
}

/** @param {TenantList<Budget>} list @param {number} at */
function edit(list, at) {
  const [budget, key] = [list.items.at(at), (/** @type {string} */ name) => `/budgets/${at}/${name}`];
  const [name, credits] = [input({ value: budget?.name ?? "", placeholder: "monthly" }), numberEditor(budget?.credits ?? "")];
  const [scope, window] = [select(SCOPES, budget?.scope ?? "tenant"), select(WINDOWS, budget?.window ?? "month")];
  const fields = [
    field("Name", name, { at: key("name") }),
    field("Credits", credits.control, { at: key("credits") }),
    field("For", scope),
    field("Starts again", window, { help: "By the UTC clock." }),
    span("hint", "A count belongs to the name, to whom it is for and to its period. With another of these it starts at zero."),
  ];
  formDialog(budget ? `Edit ${budget.name}` : "New budget", fields, submit("Save"), () => {
    const number = Number(credits.control.value);
    if (!credits.read(key("credits")) || number < 0 || number > MAX_CREDITS) throw complaint(key("credits"), `Write a whole number from 0 to ${MAX_CREDITS.toLocaleString()}.`);
    return list.put(at, { name: name.value.trim(), credits: String(number), scope: scope.value, window: window.value });
  });
}
