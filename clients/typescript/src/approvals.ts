// The calls that wait for a person. The key that made a call can never decide it.

import type { Client as Stub } from "@connectrpc/connect";
import type { Channel, RequestOptions } from "./channel.js";
import * as wire from "./generated/capmesh/registry/v1/approvals_pb.js";
import { checkRequest } from "./options.js";
import { paged, type Plain, plain, present } from "./plain.js";
import { Result, type Outcome, outcomeOf } from "./result.js";

const STATES = {
  [wire.ApprovalState.UNSPECIFIED]: "pending",
  [wire.ApprovalState.PENDING]: "pending",
  [wire.ApprovalState.RUNNING]: "running",
  [wire.ApprovalState.DONE]: "done",
  [wire.ApprovalState.DENIED]: "denied",
  [wire.ApprovalState.EXPIRED]: "expired",
} as const;

export interface Approval extends Omit<Plain<wire.Approval>, "state" | "outcome"> {
  state: (typeof STATES)[keyof typeof STATES];
  /** Once the state is "done". */
  outcome?: Outcome;
}

export interface ApprovalQuery extends RequestOptions {
  tenant?: string;
  subject?: string;
  /** Also the calls that are no longer pending. */
  decided?: boolean;
}

export interface Decision extends RequestOptions {
  /** The tenant's id for the person who decides. A backend key must give one. */
  userId?: string;
  /** Whoever made the call reads a denial's note. */
  note?: string;
}

export class Approvals {
  readonly #stub: Stub<typeof wire.ApprovalService>;
  readonly #tenant?: string;

  constructor(channel: Channel, tenant?: string) {
    this.#stub = channel.stub(wire.ApprovalService);
    this.#tenant = tenant;
  }

  /** Newest first. */
  list(query: ApprovalQuery = {}): AsyncGenerator<Approval> {
    checkRequest("approvals.list", query, "tenant", "subject", "decided");
    const { tenant = this.#tenant, subject, decided: all } = query;
    const page = (pageToken: string) => this.#stub.listApprovals({ tenant, subject, all, pageToken }, query);
    return paged(page, ({ approvals }) => approvals.map(approvalOf));
  }

  async get(callId: string, options?: RequestOptions): Promise<Approval> {
    checkRequest("approvals.get", options);
    return approvalOf(present((await this.#stub.getApproval({ callId }, options)).approval));
  }

  /** Runs the call, and waits for it. */
  async approve(callId: string, decision: Decision = {}): Promise<Result> {
    checkRequest("approvals.approve", decision, "userId", "note");
    const { approval, resultJson } = await this.#stub.approveCall(request(callId, decision), decision);
    return new Result({ callId, outcome: present(approval).outcome, resultJson });
  }

  async deny(callId: string, decision: Decision = {}): Promise<Approval> {
    checkRequest("approvals.deny", decision, "userId", "note");
    return approvalOf(present((await this.#stub.denyCall(request(callId, decision), decision)).approval));
  }
}

function request(callId: string, { userId, note }: Decision) {
  return { callId, note, decider: userId === undefined ? undefined : { kind: "user", userId } };
}

function approvalOf(approval: wire.Approval): Approval {
  return { ...plain(approval), state: STATES[approval.state], outcome: outcomeOf(approval.outcome) };
}
