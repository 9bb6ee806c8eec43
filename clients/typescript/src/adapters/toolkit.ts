// A session's tools for a model: what all adapters share.

import { createHash } from "node:crypto";
import type { Arguments } from "../calls.js";
import { AuthRequired } from "../errors.js";
import type { Dialect, InputSchema, SessionOptions } from "../listing.js";
import type { Client } from "../client.js";
import { type Progress, Result } from "../result.js";
import type { Judgement, Session } from "../session.js";
import { type Reply, replyTo, replyToRefusal, say } from "./reply.js";

/** The gateway's MCP endpoint lists a tool of the same name. */
const CONNECT_TOOL = "capmesh_connect";
/** The mesh lists it in search mode. */
const CALL_TOOL = "capmesh_call_tool";

export interface ModelTool {
  name: string;
  description: string;
  inputSchema: InputSchema;
  strict: boolean;
}

export interface ToolCall {
  /** The model's id for the call. */
  id: string;
  name: string;
  arguments: Arguments;
  /** Tells this step from the turn's others, such as the id of the model's response. */
  step?: string;
}

type Maybe<T> = T | undefined | void | Promise<T | undefined | void>;

export interface ToolkitSettings {
  /** Only these are sent as strict. The default is none for Anthropic, and otherwise all that can be. */
  strictTools?: string[];
  /** A call waits for approval, and the model is told so. Return other words, or what `session.wait` gives. */
  onApproval?: (session: Session, pending: Result, signal?: AbortSignal) => Maybe<Result | string>;
  /** An account must be connected, and the model is told to pass the link on. Return other words for it. */
  onConnect?: (session: Session, capabilityId: string, url: string) => Maybe<string>;
  onProgress?: (progress: Progress, call: ToolCall) => void;
  /** Gets each result as the mesh gave it, before the model does. */
  onResult?: (result: Result, call: ToolCall) => void | Promise<void>;
}

export interface ToolkitOptions extends SessionOptions, ToolkitSettings {}

/** One conversation's, one turn at a time. */
export class Toolkit {
  readonly session: Session;
  readonly #settings: ToolkitSettings;

  constructor(session: Session, settings: ToolkitSettings = {}) {
    this.session = session;
    this.#settings = settings;
  }

  /** Opens a session for a model, in the dialect that the options name. */
  static async open(client: Client, options: ToolkitOptions = {}): Promise<Toolkit> {
    return new Toolkit(await openFor(client, undefined, options), options);
  }

  /** The servers' instructions, for the system prompt. */
  get prompt(): string {
    return this.session.prompt;
  }

  /** Call this for each message of the person. It also takes up any change in the tools. */
  async newTurn(turnId?: string): Promise<void> {
    this.session.newTurn(turnId);
    // The listing's hash does not cover why a capability is hidden.
    await this.session.refresh({ force: this.#unconnected().length > 0 });
  }

  /** Checks the model's final answer against this turn's calls. */
  judge(answer: string): Promise<Judgement> {
    return this.session.judge(answer);
  }

  /** The tools that a model may see. Only the session's own dialect is ever strict. */
  listing(dialect: Dialect | undefined = this.session.dialect): ModelTool[] {
    const fits = dialect !== undefined && dialect === this.session.dialect;
    // Anthropic compiles a request's strict tools into one grammar, and refuses the request if that is too large.
    const wanted = (name: string) => this.#settings.strictTools?.includes(name) ?? dialect !== "anthropic";
    const tools = this.session.tools
      .filter(({ appOnly }) => !appOnly)
      .map(({ name, description, inputSchema, strict }) => {
        return { name, description, inputSchema, strict: strict && fits && wanted(name) };
      });
    const unconnected = this.#unconnected();
    if (unconnected.length && !tools.some(({ name }) => name === CONNECT_TOOL)) tools.push(connectTool(unconnected));
    return tools;
  }

  /** Runs a model's call. Throws only what a model can do nothing about, such as an expired session. */
  async run(call: ToolCall, signal?: AbortSignal): Promise<Reply> {
    try {
      const listed = this.session.tools.find(({ name, declaredName }) => [name, declaredName].includes(call.name));
      if (listed?.appOnly) return say(`The tool did not run. There is no tool ${call.name}.`, true);
      if (!listed && call.name === CONNECT_TOOL) return await this.#connect(call.arguments);
      // An unlisted tool might be a card's, which only the mesh can tell.
      if (!listed && this.session.tools.some(({ name }) => name === CALL_TOOL)) {
        return say(`The tool did not run. ${call.name} is not listed: call it through ${CALL_TOOL}.`, true);
      }
      let result = await this.#call(call, listed?.longRunning ?? false, signal);
      const { onApproval, onResult } = this.#settings;
      const instead = result.outcome === "pending" && (await onApproval?.(this.session, result, signal));
      if (instead instanceof Result) result = instead;
      await onResult?.(result, call);
      return typeof instead === "string" ? say(instead, false) : replyTo(result);
    } catch (error) {
      if (!(error instanceof AuthRequired)) return replyToRefusal(error);
      return say(await this.#invitation(error.capabilityId), true);
    }
  }

  async #call(call: ToolCall, inBackground: boolean, signal?: AbortSignal): Promise<Result> {
    const { session } = this;
    const report = this.#settings.onProgress;
    const waiting = { signal, onProgress: report && ((progress: Progress) => report(progress, call)) };
    // Some models number their calls from 0 in every response, so the id alone would replay another call's result.
    const identity = [session.conversationId, session.turnId, call.step, call.id, call.name, call.arguments];
    const idempotencyKey = call.id ? createHash("sha256").update(JSON.stringify(identity)).digest("hex") : undefined;
    // Nobody is there to answer a server's questions.
    const options = { ...waiting, idempotencyKey, clientCapabilities: {} };
    const first = await session[inBackground ? "start" : "call"](call.name, call.arguments, options);
    if (first.outcome !== "running") return first;
    try {
      return await session.wait(first.callId, waiting);
    } catch (error) {
      if (signal?.aborted) await session.cancel(first.callId);
      throw error;
    }
  }

  #unconnected(): string[] {
    return this.session.capabilities.filter(({ reason }) => reason === AuthRequired.reason).map(({ id }) => id);
  }

  async #connect(args: Arguments): Promise<Reply> {
    const unconnected = this.#unconnected();
    const id = unconnected.find((each) => each === capabilityIn(args));
    if (id === undefined) return say(`\`capability\` must be one of ${JSON.stringify(unconnected)}.`, true);
    return say(await this.#invitation(id), false);
  }

  async #invitation(capabilityId: string): Promise<string> {
    const url = await this.session.connectLink(capabilityId);
    const instead = await this.#settings.onConnect?.(this.session, capabilityId, url);
    return instead || `The user must connect an account for ${capabilityId} first. Give them this link: ${url}`;
  }
}

/** Opens a session as an adapter wants it. The options win over these defaults. */
export function openFor(client: Client, dialect: Dialect | undefined, options: ToolkitOptions): Promise<Session> {
  const { strictTools, onApproval, onConnect, onProgress, onResult, ...session } = options;
  // Frameworks raise on a tool that has left the list, and a model can tell the person of a spent quota.
  return client.openSession({ dialect, keepSpentTools: true, omitHiddenTools: true, ...session });
}

function connectTool(ids: string[]): ModelTool {
  return {
    name: CONNECT_TOOL,
    description: `Gives a link at which the user connects an account. These need one: ${ids.join(", ")}.`,
    inputSchema: {
      type: "object",
      properties: { capability: { type: "string", enum: ids } },
      required: ["capability"],
    },
    strict: false,
  };
}

function capabilityIn(args: Arguments): unknown {
  try {
    return (typeof args === "string" ? JSON.parse(args) : args).capability;
  } catch {
    return undefined;
  }
}
