// A session: its listing, and all that is done in it.

import { buffer } from "node:stream/consumers";
import type { Client as Stub } from "@connectrpc/connect";
import { Calls } from "./calls.js";
import { type Channel, reading, type RequestOptions } from "./channel.js";
import { Files } from "./files.js";
import { FileService } from "./generated/capmesh/registry/v1/files_pb.js";
import * as wire from "./generated/capmesh/registry/v1/session_pb.js";
import { type CapabilityState, type Contribution, type Dialect, dialectOf, type HiddenTool, type Tool, toolOf } from "./listing.js";
import { checkRequest } from "./options.js";
import { type Plain, plain, present } from "./plain.js";
import type { McpResult } from "./result.js";
import { type Budget, type ChargeOptions, Usage } from "./usage.js";

type Listing = wire.OpenSessionResponse | wire.GetSessionResponse;

export interface Judgement {
  /** False if the answer claims what no call of the turn has done. */
  ok: boolean;
  violations: Plain<wire.Violation>[];
  /** Text to show the person, or to hand back to the model. */
  correction: string;
}

export class Session extends Calls {
  readonly conversationId: string;
  readonly expiresAt: Date;
  readonly dialect?: Dialect;
  readonly files: Files;
  /** This and the next four are as of the opening, or of the last `refresh`. */
  tools: Tool[] = [];
  hiddenTools: HiddenTool[] = [];
  capabilities: CapabilityState[] = [];
  /** Buttons and panels for your own interface. */
  contributions: Contribution[] = [];
  /** The servers' instructions, for the model's system prompt. */
  prompt = "";
  #listingHash = "";
  readonly #channel: Channel;
  readonly #stub: Stub<typeof wire.SessionService>;

  constructor(channel: Channel, listing: Listing) {
    super(channel, listing.sessionId);
    this.#channel = channel;
    this.#stub = channel.stub(wire.SessionService);
    this.conversationId = listing.conversationId;
    this.expiresAt = plain(present(listing.expiresAt));
    this.dialect = dialectOf(listing.options?.dialect);
    this.files = new Files(channel, this.id);
    this.#show(listing);
  }

  /** Lists again if the tools or the prompt have changed, and says whether they have. With `force`, always. */
  async refresh(options: RequestOptions & { force?: boolean } = {}): Promise<boolean> {
    checkRequest("refresh", options, "force");
    const known = { sessionId: this.id, listingHash: this.#listingHash };
    if (!options.force && !(await this.#stub.checkListing(known, options)).changed) return false;
    this.#show(await this.#stub.getSession({ sessionId: this.id }, options));
    return this.#listingHash !== known.listingHash;
  }

  /** The tools that fit a query, the best first. The default limit is 5. */
  async search(query: string, options: RequestOptions & { limit?: number } = {}): Promise<Tool[]> {
    checkRequest("search", options, "limit");
    const { tools } = await this.#stub.searchTools({ sessionId: this.id, query, limit: options.limit }, options);
    return tools.map(toolOf);
  }

  /** Checks a model's final answer against the calls that succeeded in this turn. */
  async judge(answer: string, options?: RequestOptions): Promise<Judgement> {
    checkRequest("judge", options);
    const request = { sessionId: this.id, turnId: this.turnId, answer };
    const { verdict, violations } = await this.#stub.judgeTurn(request, options);
    const correction = [...new Set(violations.map((each) => each.correction))].join("\n");
    return { ok: verdict === wire.Verdict.OK, violations: plain(violations), correction };
  }

  /** A link at which the session's person connects an account. It ends on a page of the gateway. */
  async connectLink(capabilityId: string, options?: RequestOptions): Promise<string> {
    checkRequest("connectLink", options);
    return (await this.#stub.requestConnection({ sessionId: this.id, capabilityId }, options)).url;
  }

  /** The whole of a result that was over `maxResultBytes`. It holds at most 16 MiB. */
  async storedResult(storedResultId: string, options: RequestOptions = {}): Promise<McpResult> {
    checkRequest("storedResult", options);
    const [stub, request] = [this.#channel.stub(FileService), { sessionId: this.id, storedResultId }];
    async function* chunks() {
      for await (const { chunk } of reading(options, (each) => stub.getFile(request, each))) yield chunk;
    }
    return JSON.parse((await buffer(chunks())).toString()) as McpResult;
  }

  /** The budgets that hold for this session. */
  async budgets(options?: RequestOptions): Promise<Budget[]> {
    checkRequest("budgets", options);
    return new Usage(this.#channel).budgets({ ...options, sessionId: this.id });
  }

  /** Charges this session's budgets for what the mesh does not see, such as a model's tokens. */
  async charge(credits: number, options?: ChargeOptions): Promise<Budget[]> {
    checkRequest("charge", options, "idempotencyKey", "label", "budget", "alreadySpent");
    return new Usage(this.#channel).charge(credits, { ...options, sessionId: this.id });
  }

  async close(options?: RequestOptions): Promise<void> {
    checkRequest("close", options);
    await this.#stub.closeSession({ sessionId: this.id }, options);
  }

  #show(listing: Listing): void {
    this.tools = listing.tools.map(toolOf);
    this.hiddenTools = plain(listing.hiddenTools);
    this.capabilities = plain(listing.capabilities);
    this.contributions = plain(listing.contributions);
    this.prompt = listing.prompt;
    this.#listingHash = listing.listingHash;
  }
}
