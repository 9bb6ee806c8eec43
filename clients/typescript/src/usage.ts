// What calls have cost, and what is left of budgets.

import { randomUUID } from "node:crypto";
import type { Client as Stub } from "@connectrpc/connect";
import type { Channel, RequestOptions } from "./channel.js";
import type { BudgetState } from "./generated/capmesh/common/v1/common_pb.js";
import * as wire from "./generated/capmesh/registry/v1/usage_pb.js";
import { paged, type Plain, plain } from "./plain.js";

export type Budget = Plain<BudgetState>;
export type UsageRow = Plain<wire.UsageRow>;

export interface UsageQuery extends RequestOptions {
  tenant?: string;
  /** UTC days, such as "2030-01-31". Both are included. */
  firstDay?: string;
  lastDay?: string;
  groupBy?: ("tenant" | "day" | "subject" | "capability" | "tool")[];
}

/** A session, or else the rest. */
export interface Spender {
  sessionId?: string;
  tenant?: string;
  subject?: string;
  conversationId?: string;
}

export interface ChargeOptions extends RequestOptions {
  /** Within a tenant, a key charges once. The default is a random one. */
  idempotencyKey?: string;
  /** What usage shows as the tool. The default is "model". */
  label?: string;
  /** Charge only this budget. */
  budget?: string;
  /** Charge the credits even if they do not fit. */
  alreadySpent?: boolean;
}

export class Usage {
  readonly #stub: Stub<typeof wire.UsageService>;
  readonly #tenant?: string;

  constructor(channel: Channel, tenant?: string) {
    this.#stub = channel.stub(wire.UsageService);
    this.#tenant = tenant;
  }

  rows(query: UsageQuery = {}): AsyncGenerator<UsageRow> {
    const page = (pageToken: string) => this.#stub.getUsage({ tenant: this.#tenant, ...query, pageToken }, query);
    return paged(page, ({ rows }) => plain(rows));
  }

  async budgets(spender: Spender & RequestOptions = {}): Promise<Budget[]> {
    return plain((await this.#stub.getBudgets(this.#named(spender), spender)).budgets);
  }

  /** Gives the budgets as they stand afterwards. Throws QuotaExhausted if the credits do not fit. */
  async charge(credits: number, options: Spender & ChargeOptions = {}): Promise<Budget[]> {
    const idempotencyKey = options.idempotencyKey || randomUUID();
    const request = { ...this.#named(options), credits: BigInt(credits), idempotencyKey };
    return plain((await this.#stub.chargeCredits(request, options)).budgets);
  }

  #named<T extends Spender>(spender: T): T {
    return spender.sessionId ? spender : { tenant: this.#tenant, ...spender };
  }
}
