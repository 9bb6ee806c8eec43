// What has happened in the playground's session: calls, cards, and answers before the claim gate.
import { Refusal } from "./api.js";
import { card } from "./card.js";
import { code, div, fill, h, link, span } from "./dom.js";
import { form, input, submit } from "./form.js";
import { schemaFields } from "./schema-form.js";
import { duration, jsonBlock, jsonObject } from "./text.js";
import { badge, button, empty, messageOf, notice, panel, resultBadge } from "./ui.js";

const MAX_ENTRIES = 100;
/** In the `_meta` of a card's message: the call that would answer it, as `{name, arguments}`. */
const SUGGESTED_CALL = "capmesh/suggestedCall";
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** @typedef {Pick<Tool, "name" | "capabilityId"> & Partial<Tool>} Callee */

export class Transcript {
  #entries = h("div", { className: "entries", role: "log" });

  /** @param {View} view @param {import("./session.js").Session} session @param {(tool: string, values?: Record<string, unknown>) => unknown} choose Opens a tool's form. */
  constructor(view, session, choose) {
    this.view = view;
    this.session = session;
    this.choose = choose;
    fill(this.#entries, empty("inbox", "Nothing yet", "Results and their cards show here."));
    const answer = input({ placeholder: "Try the model's answer against the claim gate", ariaLabel: "The model's answer" });
    const judge = form(async () => answer.value.trim() && (await this.#judge(answer.value), (answer.value = "")), answer, submit("Judge", { className: "" }));
    const actions = button("New turn", () => this.#newTurn(), { className: "quiet" });
    this.node = div("transcript", panel({ title: "Conversation", actions }, this.#entries, judge));
  }

  /** @template {HTMLElement} E @param {E} entry */
  #add(entry) {
    this.#entries.querySelector(".empty")?.remove();
    this.#entries.append(entry);
    if (this.#entries.childElementCount > MAX_ENTRIES) this.#entries.firstElementChild?.remove();
    this.#reveal(entry);
    return entry;
  }

  /** @param {HTMLElement} entry */
  #reveal(entry) {
    if (!entry.nextElementSibling) this.#entries.scrollTop = entry.offsetTop - 12;
  }

  #newTurn() {
    this.#add(div("turn", `Turn ${++this.session.turn}`));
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

  /** Calls for the user. Arguments that are refused go back to the form. @param {Callee} tool @param {string} argumentsJson @param {object} [more] */
  async call(tool, argumentsJson, more) {
    const { entry, body, answered } = this.#start(tool, argumentsJson, more);
    try {
      await this.#show(tool, argumentsJson, await answered, body);
    } catch (error) {
      if (error instanceof Refusal && error.reason !== "INVALID_INPUT") return;
      if (error instanceof Refusal) entry.remove();
      throw error;
    }
    this.#reveal(entry);
  }

  /** @param {Callee} tool @param {string} argumentsJson @param {object} [more] @param {string} [by] */
  #start({ name, capabilityId }, argumentsJson, more, by) {
    const [state, body] = [span("row", badge("info", "Running")), div("stack tight", h("progress"))];
    const head = div("row", h("strong", { className: "mono clip" }, name), span("muted grow", by), state);
    const entry = this.#add(h("article", { className: "call", ariaLabel: name }, head, body, fold("Arguments", argumentsJson)));
    const report = (/** @type {Progress} */ { progress, total, message }) =>
      fill(body, h("progress", total ? { max: total, value: progress } : {}), span("muted", message));
    const started = performance.now();
    const answer = async () => {
      try {
        const result = await this.session.call({ tool: name, capabilityId, argumentsJson, ...more }, report);
        fill(state, span("muted nowrap", duration(performance.now() - started)), resultBadge(result.outcome));
        return result;
      } catch (error) {
        fill(state, resultBadge((error instanceof Refusal && error.reason) || "UNKNOWN"));
        fill(body, h("p", {}, messageOf(error)));
        throw error;
      } finally {
        await this.session.update().catch(console.warn);
      }
    };
    return { entry, body, answered: answer() };
  }

  /** @param {Callee} tool @param {string} argumentsJson @param {CallResult} call @param {HTMLElement} body */
  async #show(tool, argumentsJson, { callId, outcome, resultJson }, body) {
    const result = JSON.parse(resultJson || "{}");
    if (outcome === "OUTCOME_INPUT_REQUIRED") return fill(body, this.#questions(tool, argumentsJson, result));
    if (outcome === "OUTCOME_PENDING") {
      const check = async () => {
        const call = await this.session.rpc("GetCall", { callId, turnId: this.session.turnId });
        body.parentElement?.querySelector(".badge")?.replaceWith(resultBadge(call.outcome));
        if (call.outcome !== outcome) await this.#show(tool, argumentsJson, call, body);
        await this.session.update();
      };
      return fill(body, div("row spread", span("", "It waits for a decision in ", link(this.view.link(["approvals"]), "Approvals"), "."), button("Check", check)));
    }
    const meta = JSON.parse(tool.metaJson || "{}");
    const uri = meta.ui?.resourceUri ?? meta["ui/resourceUri"] ?? meta.ui_resource;
    const shown = uri ? this.#card(tool, uri, JSON.parse(argumentsJson || "{}"), result) : Promise.resolve(content(result));
    const unread = (/** @type {unknown} */ error) => [notice("warn", "Its card cannot be shown. ", messageOf(error)), content(result)];
    fill(body, await shown.catch(unread), resultJson && fold("Result", resultJson));
  }

  /** @param {Callee} tool @param {string} argumentsJson @param {any} result */
  #questions(tool, argumentsJson, { inputRequests = {}, requestState }) {
    const asked = Object.entries(inputRequests).map(([key, { method, params }]) => ({ key, method, message: params?.message, ...schemaFields(params?.requestedSchema) }));
    if (asked.some(({ method }) => method !== "elicitation/create")) return notice("warn", "The tool asks for input that only an agent loop can give.");
    const go = (/** @type {(json: () => string) => string} */ response) =>
      this.call(tool, argumentsJson, { requestState, inputResponsesJson: jsonObject(asked.map(({ key, json }) => [key, response(json)])) });
    const fields = asked.map(({ message, node }) => [h("p", {}, String(message ?? "")), node]);
    return form(() => go((json) => `{"action":"accept","content":${json()}}`), fields, button("Decline", () => go(() => `{"action":"decline"}`)), submit("Answer"));
  }

  /** A card reaches only its own capability. @param {Callee} tool @param {string} uri @param {unknown} input @param {unknown} result @returns {Promise<Child>} */
  async #card({ name, declaredName, capabilityId }, uri, input, result) {
    const read = async (/** @type {string} */ uri) => JSON.parse((await this.session.rpc("ReadResource", { uri, capabilityId })).resultJson);
    const named = (/** @type {unknown} */ wanted) =>
      this.session.listing.tools.find((tool) => tool.capabilityId === capabilityId && [tool.declaredName, tool.name].includes(String(wanted)));
    const [{ text, blob }] = (await read(uri)).contents;
    const html = text ?? new TextDecoder().decode(Uint8Array.from(atob(blob), (byte) => byte.charCodeAt(0)));
    const frame = card({ title: `The card of ${name}`, tool: declaredName ?? name, html, input, result }, {
      "resources/read": (params) => read(params.uri),
      "tools/call": async (params) => {
        const visibility = JSON.parse(named(params.name)?.metaJson || "{}").ui?.visibility;
        if (visibility && !visibility.includes("app")) throw new Error("this tool is not for cards");
        const { body, answered } = this.#start({ name: String(params.name), capabilityId }, JSON.stringify(params.arguments ?? {}), {}, "called by a card");
        const resultJson = (await answered).resultJson || "{}";
        fill(body, fold("Result", resultJson));
        return JSON.parse(resultJson);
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
        if (suggested) await this.choose(named(suggested.name)?.name ?? String(suggested.name), { ...suggested.arguments });
        return {};
      },
    });
    return frame;
  }
}

/** @param {string} label @param {string} json */
function fold(label, json) {
  const details = h("details", {}, h("summary", {}, label));
  details.addEventListener("toggle", () => details.append(jsonBlock(json)), { once: true });
  return details;
}

/** @param {any} result An MCP result. @returns {Child} */
function content(result) {
  return [result.content ?? []].flat().map((part) => {
    if (part?.type === "image" && PICTURES.includes(part.mimeType)) return h("img", { src: `data:${part.mimeType};base64,${part.data}`, alt: "A picture from the tool" });
    if (part?.type !== "text") return jsonBlock(JSON.stringify(part));
    try {
      JSON.parse(part.text);
      return jsonBlock(part.text);
    } catch {
      return h("pre", { tabIndex: 0 }, String(part.text));
    }
  });
}
