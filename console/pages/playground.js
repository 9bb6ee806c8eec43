// The user plays the model: picks tools, fills in their arguments, and sees what a real session gets.
import { all, rpc } from "../api.js";
import { div, fill, h, span } from "../dom.js";
import { explain, nameOf } from "../explain.js";
import { field, form, input, select, submit } from "../form.js";
import { schemaFields } from "../schema-form.js";
import { Session } from "../session.js";
import { Transcript } from "../transcript.js";
import { badge, button, dialog, empty, header, panel } from "../ui.js";
import { whyHidden } from "./access.js";
import { meters } from "./subjects.js";

/** Outlasts a visit to another page, so that the user can change something there and call again. @type {{session: Session, node: Child} | undefined} */
let current;

addEventListener("pagehide", () => void end());

async function end() {
  const ending = current;
  current = undefined;
  await ending?.session.close();
}

/** @param {View} view */
export async function playground(view) {
  if (current?.session.tenant !== view.tenant) await end();
  await current?.session.update().catch(end);
  if (!current) {
    const viewer = empty("play", "A viewer key cannot call tools", "Sign in with an owner key to use the playground.");
    return [header("Playground", "Play the model in a real session."), view.canChange ? await starter(view) : panel({}, viewer)];
  }
  const { session, node } = current;
  const prompt = () => dialog("The session's prompt", () => h("pre", { tabIndex: 0 }, session.listing.prompt || "No exposed server gives instructions."));
  const leave = button("End session", async () => (await end(), view.refresh()));
  const lead = ["Acting as ", h("strong", {}, nameOf(session.who)), ". Calls are real, and count against quotas."];
  return [header("Playground", lead, button("Show the prompt", prompt, { className: "quiet" }), leave), node];
}

/** @param {View} view */
async function starter(view) {
  const { tenant } = view;
  const [roles, { subjects }] = await Promise.all([all("ListRoles", "roles", { tenant }), rpc("ListSubjects", { tenant, pageSize: 1000 })]);
  const option = (/** @type {Who} */ who, /** @type {string[]} */ ...words) => [JSON.stringify(who), ...words];
  const who = select(
    [
      ...subjects.map(({ subject }) => option({ subject }, subject, "A subject")),
      ...roles.map(({ name }) => option({ roles: [name] }, name, "Someone with a role")),
      option({}, "An anonymous visitor", "Others"),
      option({ owner: true }, "The owner", "Others"),
    ],
    "",
  );
  const [name, email] = [input(), input({ type: "email" })];
  const help = "You get exactly the tools that their agent would. For all but the owner this makes a backend key, which is revoked when the session ends.";
  const fields = [
    field("Act as", who, { help }),
    field(["Visitor's name", span("muted", " optional")], name),
    field(["Visitor's email", span("muted", " optional")], email, { help: "Tools may write to this address." }),
  ];
  const start = async () => {
    const session = await Session.open(view, JSON.parse(who.value), { name: name.value, email: email.value });
    current = { session, node: workbench(view, session) };
    await view.refresh();
  };
  const lead = "Calls are real: they have their effects, count against quotas, and show in the audit log.";
  return panel({ title: "Start a session", lead }, div("wide", form(start, fields, submit("Start session"))));
}

/** @param {View} view @param {Session} session */
function workbench(view, session) {
  const [list, editor] = [div("tools"), div("editor")];
  let chosen = "";
  const why = (/** @type {string} */ name) => explain(view, name, session.who, session);
  const transcript = new Transcript(view, session, choose);

  /** @param {string} name @param {Record<string, unknown>} [values] */
  function choose(name, values) {
    const tool = session.listing.tools.find((each) => each.name === name);
    if (!tool) return why(name);
    chosen = name;
    const fields = schemaFields(JSON.parse(tool.inputSchemaJson), values);
    const call = form(() => transcript.call(tool, fields.json()), fields.node, fields.mode, submit("Call"));
    const marks = [tool.approvalRequired && badge("info", "Needs approval"), tool.appOnly && badge("plain", "For cards only")];
    const about = [tool.title && h("strong", {}, tool.title), h("p", { className: "muted description" }, tool.description)];
    fill(editor, panel({ title: [span("mono", name), marks] }, div("about", about), call));
    drawList();
    const controls = /** @type {HTMLInputElement[]} */ ([...call.querySelectorAll("input, select, textarea, button.primary")]);
    (controls.find((control) => control.required && !control.value) ?? controls.at(values ? -1 : 0))?.focus();
  }

  function drawList() {
    const { tools, hiddenTools } = session.listing;
    const groups = [...Map.groupBy(tools, (tool) => tool.capabilityId)].map(([id, members]) => [
      div("overline", id),
      members.map(({ name }) => button(span("mono clip", name), () => choose(name), { title: name, ariaCurrent: name === chosen ? "true" : null })),
    ]);
    const denied = (/** @type {{reason: string}} */ { reason }) => reason === "PERMISSION_DENIED";
    const hidden = (/** @type {Listing["hiddenTools"][0]} */ { name, reason }) =>
      button([span("mono clip", name), !denied({ reason }) && badge("warn", whyHidden(reason))], () => why(name), { className: "hidden-tool", ariaLabel: `Why ${name} is hidden: ${whyHidden(reason)}` });
    const [others, blocked] = [hiddenTools.filter(denied), hiddenTools.filter((tool) => !denied(tool))];
    const allowances = meters(session.listing);
    fill(
      list,
      allowances.length > 0 && div("meters", allowances),
      blocked.length > 0 && [div("overline", "Hidden"), blocked.map(hidden)],
      tools.length ? groups : h("p", { className: "muted" }, "This session has no tools."),
      others.length > 0 && h("details", {}, h("summary", {}, `${others.length} without access`), others.map(hidden)),
    );
  }

  session.onchange = drawList;
  drawList();
  fill(editor, panel({}, empty("play", "Pick a tool", "Its form is made from its input schema.")));
  return div("workbench", panel({ title: "Tools" }, list), editor, transcript.node);
}
