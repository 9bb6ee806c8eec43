// A session's tools for a model: what all adapters share.

import type { Arguments } from "../calls.js";
import { AuthRequired } from "../errors.js";
import type { Dialect, InputSchema, SessionOptions } from "../listing.js";
import type { Client } from "../client.js";
import { checkOptions } from "../options.js";
import { type Progress, Result } from "../result.js";
import type { Judgement, Session } from "../session.js";
import { Keys } from "./keys.js";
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
  /** Tells this step from the turn's others, such as the id of the model's response. See `Keys`. */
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

/** Carries an error of `onProgress` out of the call, so that it is not taken for the mesh's refusal. */
class HookFailed extends Error {}

/** One conversation's, one turn at a time. */
export class Toolkit {
  readonly session: Session;
  readonly #settings: ToolkitSettings;
  #keys: Keys;

  constructor(session: Session, settings: ToolkitSettings = {}) {
    checkOptions("a toolkit", settings, "strictTools", "onApproval", "onConnect", "onProgress", "onResult");
    this.#keys = new Keys(session.conversationId);
    this.session = session;
    this.#settings = settings;
  }

  /** Opens a session for a model, in the dialect that the options name. */
  static async open(client: Client, options: ToolkitOptions = {}): Promise<Toolkit> {
    return new Toolkit(...(await openFor(client, undefined, options)));
  }

  /** The servers' instructions, for the system prompt. */
  get prompt(): string {
    return this.session.prompt;
  }

  /** Call this for each message of the person. It also takes up any change in the tools. */
  async newTurn(turnId?: string): Promise<void> {
    this.session.newTurn(turnId);
    this.#keys = new Keys(this.session.conversationId);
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

  /** Runs a model's call. Throws a hook's error, and what a model can do nothing about, such as an expired session. */
  async run(call: ToolCall, signal?: AbortSignal): Promise<Reply> {
    const [answered] = await this.runAll([call], signal);
    return answered!.reply;
  }

  /** Runs the calls of one message in order, each once the one before has ended. */
  async runAll(calls: ToolCall[], signal?: AbortSignal): Promise<{ id: string; reply: Reply }[]> {
    const [keys, answered] = [this.#keys, [] as { id: string; reply: Reply }[]];
    for (const [call, key] of keys.derive(calls, this.session.turnId)) {
      answered.push({ id: call.id, reply: await this.#reply(call, key, signal) });
    }
    keys.markAnswered(calls);
    return answered;
  }

  async #reply(call: ToolCall, key: string, signal?: AbortSignal): Promise<Reply> {
    const listed = this.session.tools.find(({ name, declaredName }) => [name, declaredName].includes(call.name));
    if (listed?.appOnly) return say(`The tool did not run. There is no tool ${call.name}.`, true);
    if (!listed && call.name === CONNECT_TOOL) return this.#connect(call.arguments);
    // An unlisted tool might be a card's, which only the mesh can tell.
    if (!listed && this.session.tools.some(({ name }) => name === CALL_TOOL)) {
      return say(`The tool did not run. ${call.name} is not listed: call it through ${CALL_TOOL}.`, true);
    }
    let result: Result;
    try {
      result = await this.#call(call, key, listed?.longRunning ?? false, signal);
    } catch (error) {
      if (error instanceof HookFailed) throw error.cause;
      return error instanceof AuthRequired ? this.#invite(error.capabilityId, true) : replyToRefusal(error);
    }
    const { onApproval, onResult } = this.#settings;
    const instead = result.outcome === "pending" && (await onApproval?.(this.session, result, signal));
    if (instead instanceof Result) result = instead;
    await onResult?.(result, call);
    return typeof instead === "string" ? say(instead, false) : replyTo(result);
  }

  async #call(call: ToolCall, idempotencyKey: string, inBackground: boolean, signal?: AbortSignal): Promise<Result> {
    const { session } = this;
    const { onProgress } = this.#settings;
    const report = (progress: Progress) => {
      try {
        onProgress?.(progress, call);
      } catch (cause) {
        throw new HookFailed("onProgress has failed", { cause });
      }
    };
    const waiting = { signal, onProgress: onProgress && report };
    // Nobody is there to answer a server's questions.
    const options = { signal, idempotencyKey, clientCapabilities: {} };
    const first = inBackground
      ? await session.start(call.name, call.arguments, options)
      : await session.call(call.name, call.arguments, { ...options, ...waiting });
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
    return this.#invite(id, false);
  }

  async #invite(capabilityId: string, isError: boolean): Promise<Reply> {
    const url = await this.session.connectLink(capabilityId).catch(replyToRefusal);
    if (typeof url !== "string") return url;
    const instead = await this.#settings.onConnect?.(this.session, capabilityId, url);
    const usual = `The user must connect an account for ${capabilityId} first. Give them this link: ${url}`;
    return say(instead || usual, isError);
  }
}

/** Opens a session as an adapter wants it, and gives a toolkit's arguments. The options win over these defaults. */
export async function openFor(
  client: Client, dialect: Dialect | undefined, options: ToolkitOptions,
): Promise<[Session, ToolkitSettings]> {
  const { strictTools, onApproval, onConnect, onProgress, onResult, ...rest } = options;
  // Frameworks raise on a tool that has left the list, and a model can tell the person of a spent quota.
  const session = await client.openSession({ dialect, keepSpentTools: true, omitHiddenTools: true, ...rest });
  return [session, { strictTools, onApproval, onConnect, onProgress, onResult }];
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
