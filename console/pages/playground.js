// The user plays the model: picks tools, fills in their arguments, and sees what a real session gets.
import { all, refusedWith } from "../api.js";
import { dialog } from "../dialog.js";
import { div, fill, h, redraw, span } from "../dom.js";
import { explain, whyHidden } from "../explain.js";
import { field, form, input, optional, searchBox, submit } from "../form.js";
import { hasReset, quotaMeter } from "../quota.js";
import { schemaFields } from "../schema-form.js";
import { Session } from "../session.js";
import { matches } from "../text.js";
import { Transcript } from "../transcript.js";
import { badge, button, empty, header, messageOf, notice, panel } from "../ui.js";
import { nameOf, whoFields } from "../who.js";

/** Holds the workbench while other pages show. It never leaves the document, since a card that returns to it starts again. */
export const stage = div("stage");
/** These say less about a tool than that it is not for this session. */
const NOT_OFFERED = ["PERMISSION_DENIED", "CAPABILITY_DISABLED"];

/** @type {{session: Session, transcript: Transcript} | undefined} */
let shown;
/** Counts the drawings of the page. Only the latest may fill the stage, since an earlier one may be of another tenant. */
let drawing = 0;

/** @param {View} view */
export async function playground(view) {
  const [{ tenant }, mine] = [view, ++drawing];
  const stored = Session.stored().find(({ state }) => state.tenant === tenant);
  const session = shown && shown.session.id === stored?.id ? shown.session : stored;
  /** @type {Child} */
  let ended;
  const trouble = div("in-session");
  const update = async () => {
    try {
      await session?.update();
      fill(trouble);
    } catch (error) {
      if (refusedWith(error, "SESSION_EXPIRED", "UNAUTHENTICATED")) {
        session?.forget();
        ended = notice("info", "Your last session has ended.");
      } else if (session === shown?.session) {
        fill(trouble, notice("warn", "The list of tools may be out of date. ", messageOf(error)));
      } else throw error;
    }
  };
  await update();
  if (!session || ended) {
    const viewer = empty("play", "A viewer key cannot call tools", "Sign in with an owner key to use the playground.");
    return [header("Playground", "Play the model in a real session."), ended, view.canChange ? await starter(view) : panel({}, viewer)];
  }
  if (shown?.session !== session) {
    const capabilities = await all("ListCapabilities", "capabilities", { tenant });
    if (mine !== drawing) return undefined;
    // One that is refused may have the id of another, which serves.
    shown = { session, transcript: workbench(view, session, capabilities.filter(({ reach }) => reach)) };
  }
  const { transcript } = shown;
  transcript.checkWaiting().catch(console.warn);
  view.every(3, () => transcript.checkWaiting());
  view.every(5, async () => (trouble.hasChildNodes() || hasReset(session.listing)) && (await update(), ended && view.refresh()));
  const prompt = () => dialog("The session's prompt", () => h("pre", { tabIndex: 0 }, session.listing.prompt || "No exposed server gives instructions."));
  const leave = button("End session", async () => {
    await session.close();
    shown = undefined;
    fill(stage);
    await view.refresh();
  });
  const lead = ["Acting as ", h("strong", {}, nameOf(session.who)), ". Calls are real, and count against quotas."];
  return [header("Playground", lead, button("Show the prompt", prompt, { className: "quiet" }), leave), trouble];
}

/** @param {View} view */
async function starter(view) {
  const [who, name, email] = [await whoFields(view, "Act as"), input(), input({ type: "email" })];
  const fields = [who.nodes, field(optional("Visitor's name"), name), field(optional("Visitor's email"), email, { help: "Tools may write to this address." })];
  const start = async () => {
    await Session.open(view, who.read(), { name: name.value, email: email.value });
    await view.refresh();
  };
  const lead = "Calls are real: they have their effects, count against quotas, and show in the audit log. For all but the owner this makes a backend key that lasts four hours.";
  return panel({ title: "Start a session", lead }, div("wide", form(start, fields, submit("Start session"))));
}

/** Fills the stage. @param {View} view @param {Session} session @param {Capability[]} capabilities */
function workbench(view, session, capabilities) {
  const [list, editor, others] = [div("tools"), div("editor"), h("details")];
  const search = searchBox("Filter tools", "", drawList);
  /** What has been typed for each tool stays while another is open. @type {Map<string, {schemaJson: string, node: HTMLElement}>} */
  const forms = new Map();
  let [chosen, drawn] = ["", ""];
  const why = (/** @type {string} */ name) => explain(view, name, session.who, { session, changed: () => session.update() });
  const transcript = new Transcript(view, session, choose);

  /** @param {string} name @param {Record<string, unknown>} [values] */
  function choose(name, values) {
    const tool = session.listing.tools.find((each) => each.name === name);
    if (!tool) return why(name);
    chosen = name;
    if (values || forms.get(name)?.schemaJson !== tool.inputSchemaJson) forms.set(name, { schemaJson: tool.inputSchemaJson, node: formOf(tool, values) });
    const call = /** @type {{node: HTMLElement}} */ (forms.get(name)).node;
    const marks = [tool.approvalRequired && badge("info", "Needs approval"), tool.appOnly && badge("plain", "For cards only")];
    const about = [tool.title && h("strong", {}, tool.title), h("p", { className: "muted description" }, tool.description)];
    fill(editor, panel({ title: [span("mono", name), marks] }, div("about", about), call));
    drawList();
    const controls = /** @type {HTMLInputElement[]} */ ([...call.querySelectorAll("input, select:not(.blank), textarea, button.primary")]);
    (controls.find((control) => control.ariaRequired && !control.value) ?? controls.at(values ? -1 : 0))?.focus();
  }

  /** @param {Tool} tool @param {Record<string, unknown>} [values] */
  function formOf({ name, capabilityId, inputSchemaJson }, values) {
    const fields = schemaFields(JSON.parse(inputSchemaJson), values);
    return form(() => transcript.call({ tool: name, capabilityId, argumentsJson: fields.json() }), fields.node, fields.mode, submit("Call"));
  }

  function drawList() {
    const { listing } = session;
    // The list is not drawn again for nothing, which could take a button from under the pointer.
    const state = JSON.stringify([listing, chosen, search.value]);
    if (state === drawn) return;
    drawn = state;
    const found = (/** @type {{name: string, capabilityId: string}} */ tool) => matches(search.value.trim(), tool.name, tool.capabilityId);
    const groups = [...Map.groupBy(listing.tools.filter(found), (tool) => tool.capabilityId)].map(([id, members]) => [
      div("overline", id),
      members.map(({ name }) => button(span("mono clip", name), () => choose(name), { title: name, ariaCurrent: name === chosen ? "true" : null })),
    ]);
    const hidden = (/** @type {Listing["hiddenTools"][0]} */ { name, reason }) =>
      button([span("mono clip", name), reason !== NOT_OFFERED[0] && badge("warn", whyHidden(reason))], () => why(name), { className: "hidden-tool", ariaLabel: `Why ${name} is hidden: ${whyHidden(reason)}` });
    const { blocked = [], rest = [] } = Object.groupBy(listing.hiddenTools.filter(found), ({ reason }) => (NOT_OFFERED.includes(reason) ? "rest" : "blocked"));
    const meters = capabilities.flatMap((capability) => {
      const quotas = listing.capabilities.find(({ id }) => id === capability.id)?.quotas ?? [];
      return quotas.filter(({ limit, used }) => limit !== undefined || used !== "0").map((quota) => quotaMeter(capability, quota, session.who));
    });
    redraw(
      list,
      meters.length > 0 && div("meters", meters),
      groups.length ? groups : h("p", { className: "muted" }, search.value ? "No exposed tool matches." : "This session has no tools."),
      blocked.length > 0 && [div("overline", "Hidden"), blocked.map(hidden)],
      rest.length > 0 && fill(others, h("summary", {}, `${rest.length} without access, or off`), rest.map(hidden)),
    );
  }

  session.onchange = drawList;
  drawList();
  fill(editor, panel({}, empty("play", "Pick a tool", "Its form is made from its input schema.")));
  fill(stage, div("workbench", panel({ title: "Tools" }, div("tool-filter", search), list), editor, transcript.node));
  return transcript;
}
