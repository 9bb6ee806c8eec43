// What has happened in the playground's session: calls, cards, and answers before the claim gate.
import { Refusal, refusedWith } from "./api.js";
import { CallEntry } from "./call-entry.js";
import { card } from "./card.js";
import { code, div, fill, h, span } from "./dom.js";
import { form, input, submit } from "./form.js";
import { button, empty, notice, panel } from "./ui.js";

const MAX_ENTRIES = 100;
/** In the `_meta` of a card's message: the call that would answer it, as `{name, arguments}`. */
const SUGGESTED_CALL = "capmesh/suggestedCall";

export class Transcript {
  #list = h("div", { className: "entries", role: "log" });
  /** @type {CallEntry[]} */
  #calls = [];

  /** @param {View} view @param {import("./session.js").Session} session @param {(tool: string, values?: Record<string, unknown>) => unknown} choose Opens a tool's form. */
  constructor(view, session, choose) {
    this.view = view;
    this.session = session;
    this.choose = choose;
    fill(this.#list, empty("inbox", "Nothing yet", "Results and their cards show here."));
    for (const call of session.state.calls) this.#entry(call).restore();
    const answer = input({ placeholder: "Try the model's answer against the claim gate", ariaLabel: "The model's answer" });
    const judge = form(async () => answer.value.trim() && (await this.#judge(answer.value), (answer.value = "")), answer, submit("Judge", { className: "" }));
    const actions = button("New turn", () => this.#newTurn(), { className: "quiet" });
    this.node = div("transcript", panel({ title: "Conversation", actions }, this.#list, judge));
  }

  /** @param {HTMLElement} entry */
  #add(entry) {
    this.#list.querySelector(".empty")?.remove();
    this.#list.append(entry);
    if (this.#list.childElementCount > MAX_ENTRIES) this.#list.firstElementChild?.remove();
    this.reveal(entry);
  }

  /** @param {HTMLElement} entry */
  reveal(entry) {
    if (!entry.nextElementSibling) this.#list.scrollTop = entry.offsetTop - 12;
  }

  /** @param {import("./session.js").Call} call */
  #entry(call) {
    const entry = new CallEntry(this, call);
    this.#add(entry.node);
    this.#calls = [...this.#calls.filter(({ node }) => node.parentNode), entry];
    return entry;
  }

  #newTurn() {
    this.#add(div("turn", `Turn ${++this.session.state.turn}`));
    this.session.store();
  }

  /** @param {string} answer */
  async #judge(answer) {
    const { violations } = await this.session.rpc("JudgeTurn", { turnId: this.session.turnId, answer });
    const verdicts = violations.map(({ phrase, tools, correction, earlierReceipt }) =>
      notice(
        "warn",
        h("strong", {}, "Unbacked claim. "),
        `“${phrase}” needs a success of `,
        tools.map((tool, at) => [at > 0 && " or ", code(tool)]),
        earlierReceipt ? " in this turn. The last one was in an earlier turn." : " in this turn.",
        div("muted", correction),
      ),
    );
    this.#add(div("stack tight", div("bubble", span("overline", "Model"), answer), verdicts.length ? verdicts : notice("good", "The answer passes the claim gate.")));
  }

  /** Asks what has become of the calls that wait for a person. */
  async checkWaiting() {
    for (const entry of this.#calls) await entry.check();
  }

  /** @param {import("./session.js").Request} request @param {string} [by] */
  #begin(request, by) {
    const call = { request, by };
    this.session.state.calls.push(call);
    return this.#entry(call);
  }

  /** Calls for the user. Arguments that are refused go back to the form. @param {import("./session.js").Request} request */
  async call(request) {
    const entry = this.#begin(request);
    try {
      await entry.run();
    } catch (error) {
      if (refusedWith(error, "INVALID_INPUT")) {
        entry.node.remove();
        this.session.state.calls = this.session.state.calls.filter((call) => call !== entry.call);
        this.session.store();
      } else if (error instanceof Refusal) return;
      throw error;
    }
  }

  /** A card shows how things were, so a call that may have changed them folds the capability's earlier ones. @param {CallEntry} later */
  outdateCards(later) {
    const { tool, capabilityId } = later.call.request;
    if (JSON.parse(this.tool(capabilityId, tool)?.annotationsJson || "{}").readOnlyHint) return;
    for (const entry of this.#calls.filter((each) => each !== later && each.call.request.capabilityId === capabilityId)) entry.foldCard(tool);
  }

  /** @type {Map<string, Tool>} Also those that have been hidden since. */
  #seen = new Map();

  /** @param {string} capabilityId @param {unknown} name */
  tool(capabilityId, name) {
    for (const tool of this.session.listing.tools) this.#seen.set(tool.name, tool);
    return [...this.#seen.values()].find((tool) => tool.capabilityId === capabilityId && [tool.declaredName, tool.name].includes(String(name)));
  }

  /** A card reaches only its own capability. @param {Tool} tool @param {string} uri @param {unknown} input @param {unknown} result */
  async card({ name, declaredName, capabilityId }, uri, input, result) {
    const read = async (/** @type {string} */ uri) => JSON.parse((await this.session.rpc("ReadResource", { uri, capabilityId })).resultJson);
    const [{ text, blob }] = (await read(uri)).contents;
    const html = text ?? new TextDecoder().decode(Uint8Array.from(atob(blob), (byte) => byte.charCodeAt(0)));
    /** @type {HTMLIFrameElement} */
    const frame = card({ title: `The card of ${name}`, tool: declaredName, html, input, result }, {
      "resources/read": (params) => read(params.uri),
      "tools/call": async (params) => {
        const visibility = JSON.parse(this.tool(capabilityId, params.name)?.metaJson || "{}").ui?.visibility;
        if (visibility && !visibility.includes("app")) throw new Error("this tool is not for cards");
        const entry = this.#begin({ tool: String(params.name), capabilityId, argumentsJson: JSON.stringify(params.arguments ?? {}) }, "called by a card");
        return JSON.parse((await entry.run()).resultJson || "{}");
      },
      // The user sees where it leads, and follows it or not.
      "ui/open-link": async ({ url }) => {
        if (document.activeElement !== frame || !/^https?:\/\//.test(url)) throw new Error("only a card that the user is using can offer a link, and only to the web");
        this.#add(div("bubble", span("overline", "A link from the card"), h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, String(url))));
        return {};
      },
      "ui/message": async (params) => {
        if (document.activeElement !== frame) throw new Error("only a card that the user is using can speak for them");
        const said = [params.content].flat().map((part) => String(part?.text ?? "")).join("\n");
        this.#newTurn();
        this.#add(div("bubble visitor", span("overline", "Visitor, through the card"), said));
        const suggested = params._meta?.[SUGGESTED_CALL];
        if (suggested) await this.choose(this.tool(capabilityId, suggested.name)?.name ?? String(suggested.name), { ...suggested.arguments });
        return {};
      },
    });
    return frame;
  }
}
