// One call in the playground's conversation, from its start to its result or its card.
import { Refusal, refusedWith } from "./api.js";
import { content } from "./content.js";
import { div, fill, h, link, span } from "./dom.js";
import { form, submit } from "./form.js";
import { foldedJson } from "./json.js";
import { schemaFields } from "./schema-form.js";
import { duration, prose } from "./text.js";
import { badge, button, messageOf, notice, resultBadge } from "./ui.js";

const WAITING = ["OUTCOME_PENDING", "OUTCOME_RUNNING"];

export class CallEntry {
  #state = span("row");
  #body = div("stack tight");
  /** @type {HTMLDetailsElement | undefined} */
  #card;
  #took = "";

  /** @param {import("./transcript.js").Transcript} transcript @param {import("./session.js").Call} call */
  constructor(transcript, call) {
    const { tool, capabilityId, argumentsJson } = call.request;
    this.transcript = transcript;
    this.call = call;
    this.tool = transcript.tool(capabilityId, tool);
    const head = div("row wrap", h("strong", { className: "mono clip" }, tool), span("muted grow", call.by), this.#state);
    this.node = h("article", { className: "call", ariaLabel: tool }, head, this.#body, foldedJson("Arguments", argumentsJson));
  }

  /** Sends the request. Sent again after a lost answer, it gets the first one's result. */
  async run() {
    const { call, transcript: { session } } = this;
    const report = (/** @type {Progress} */ { progress, total, message }) =>
      fill(this.#body, h("progress", total ? { max: total, value: progress } : {}), span("muted", message));
    fill(this.#state, badge("info", "Running"));
    fill(this.#body, h("progress"));
    const started = performance.now();
    try {
      const result = await session.call(call.request, report);
      this.#took = duration(performance.now() - started);
      await this.#settle(result);
      return result;
    } catch (error) {
      if (error instanceof Refusal && error.reason) call.refusal = { reason: error.reason, message: error.message };
      await this.#draw(false);
      throw error;
    } finally {
      session.store();
      await session.update().catch(console.warn);
    }
  }

  /** After a reload. A card may call tools when it opens, so it waits to be asked for. */
  restore() {
    this.#draw(false);
  }

  async check() {
    const { call: { result }, transcript: { session } } = this;
    if (!result || !WAITING.includes(result.outcome)) return;
    const now = await session.rpc("GetCall", { callId: result.callId, turnId: session.turnId }).catch((error) => {
      if (!refusedWith(error, "NOT_FOUND")) throw error;
      return { ...result, outcome: "OUTCOME_UNKNOWN" };
    });
    if (now.outcome === result.outcome || this.call.result !== result) return;
    this.#took = "";
    await this.#settle({ callId: now.callId, outcome: now.outcome, resultJson: now.resultJson });
    session.store();
    await session.update();
  }

  /** @param {string} later The tool that has run since. */
  foldCard(later) {
    if (!this.#card) return;
    this.#card.open = false;
    Object.assign(/** @type {HTMLElement} */ (this.#card.firstElementChild), { hidden: false, textContent: `Its card, as it was before ${later} ran` });
  }

  /** @param {CallResult} result */
  async #settle({ callId, outcome, resultJson, replayed }) {
    this.call.result = { callId, outcome, resultJson, replayed };
    if (outcome === "OUTCOME_SUCCEEDED" && !this.call.by) this.transcript.outdateCards(this);
    await this.#draw(!this.call.by);
  }

  /** @param {boolean} withCard */
  async #draw(withCard) {
    const { result, refusal } = this.call;
    const whole = result && link(this.transcript.view.link(["monitor", "call", result.callId]), "Details");
    const verdict = result || refusal ? resultBadge(result?.outcome ?? refusal?.reason ?? "") : badge("warn", "No answer");
    fill(this.#body, result ? await this.#result(result, withCard) : refusal ? h("p", { className: "lines" }, prose(refusal.message)) : this.#lost());
    fill(this.#state, whole, span("muted nowrap", this.#took), verdict);
    this.transcript.reveal(this.node);
  }

  #lost() {
    const { session } = this.transcript;
    const ask = () => {
      // Once the same request has been answered elsewhere, its key is used up and this would be a new call.
      if (session.isUnanswered(this.call.request)) return this.run().catch((error) => error instanceof Refusal || Promise.reject(error));
      return fill(this.#body, span("muted", "Its answer is that of the same call further down."));
    };
    return div("row spread", span("", "The tool may have run. Asking again does not run it twice."), button("Ask again", ask));
  }

  /** @param {CallResult} result @param {boolean} withCard @returns {Promise<Child>} */
  async #result({ outcome, resultJson, replayed }, withCard) {
    const approvals = link(this.transcript.view.link(["approvals"]), "Approvals");
    if (outcome === "OUTCOME_PENDING") return span("", "It waits for a decision in ", approvals, ".");
    if (outcome === "OUTCOME_RUNNING") return h("progress");
    if (outcome === "OUTCOME_UNKNOWN") return span("", "The tool may have had its effect, but gave no result.");
    if (!resultJson) return span("muted", "The result was too large to keep over the reload.");
    if (outcome === "OUTCOME_INPUT_REQUIRED") return this.#questions(JSON.parse(resultJson));
    const meta = JSON.parse(this.tool?.metaJson || "{}");
    const uri = !this.call.by && (meta.ui?.resourceUri ?? meta["ui/resourceUri"] ?? meta.ui_resource);
    const ask = uri && div("", button("Show its card", () => this.#draw(true), { className: "text" }));
    const shown = uri && withCard ? await this.#openCard(uri, resultJson) : [content(resultJson), ask];
    return [replayed && span("hint", "This is the result of the call whose answer was lost. The tool did not run again."), shown, foldedJson("Result", resultJson)];
  }

  /** @param {string} uri @param {string} resultJson @returns {Promise<Child>} */
  async #openCard(uri, resultJson) {
    try {
      const frame = await this.transcript.card(/** @type {Tool} */ (this.tool), uri, JSON.parse(this.call.request.argumentsJson), JSON.parse(resultJson));
      return (this.#card = h("details", { open: true }, h("summary", { hidden: true }), frame));
    } catch (error) {
      return [notice("warn", "Its card cannot be shown. ", messageOf(error)), content(resultJson)];
    }
  }

  /** @param {any} result @returns {Child} */
  #questions({ inputRequests = {}, requestState }) {
    const asked = Object.entries(inputRequests).map(([key, { method, params }]) => ({ key, method, message: String(params?.message ?? ""), ...schemaFields(params?.requestedSchema) }));
    if (asked.some(({ method }) => method !== "elicitation/create")) return notice("warn", "The tool asks for input that only an agent loop can give.");
    const { call, transcript } = this;
    const done = () => [asked.map(({ message }) => h("p", { className: "lines" }, message)), span("muted", call.settled)];
    if (call.settled) return done();
    const reply = async (/** @type {string} */ settled, /** @type {(read: () => unknown) => object} */ response) => {
      const inputResponsesJson = JSON.stringify(Object.fromEntries(asked.map(({ key, read }) => [key, response(read)])));
      call.settled = settled;
      fill(this.#body, done());
      try {
        await transcript.call({ ...call.request, requestState, inputResponsesJson });
      } catch (error) {
        call.settled = undefined;
        transcript.session.store();
        fill(this.#body, whole);
        throw error;
      }
    };
    const fields = asked.map(({ message, node }) => [h("p", { className: "lines" }, message), node]);
    const decline = button("Decline", () => reply("You declined.", () => ({ action: "decline" })));
    /** @type {HTMLFormElement} */
    const whole = form(() => reply("You answered.", (read) => ({ action: "accept", content: read() })), fields, decline, submit("Answer"));
    return whole;
  }
}
