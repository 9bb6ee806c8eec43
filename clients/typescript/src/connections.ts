// Accounts that are connected with OAuth, by a flow that leads back to your own application.

import type { Client as Stub } from "@connectrpc/connect";
import type { Channel, RequestOptions } from "./channel.js";
import * as wire from "./generated/capmesh/config/v1/connections_pb.js";
import { checkRequest } from "./options.js";
import { paged, type Plain, plain, present } from "./plain.js";

export type Connection = Plain<wire.Connection>;

/** Without a subject, this is about the tenant's connection or the owner's. */
export interface Holder extends RequestOptions {
  tenant?: string;
  subject?: string;
}

export class Connections {
  readonly #stub: Stub<typeof wire.ConnectionService>;
  readonly #tenant?: string;

  constructor(channel: Channel, tenant?: string) {
    this.#stub = channel.stub(wire.ConnectionService);
    this.#tenant = tenant;
  }

  /** The link at which the person signs in. The browser then comes to `returnUrl`, with `confirmation` in its query. */
  async start(capabilityId: string, options: Holder & { returnUrl?: string } = {}): Promise<string> {
    checkRequest("connections.start", options, "tenant", "subject", "returnUrl");
    return (await this.#stub.startConnection({ tenant: this.#tenant, ...options, capabilityId }, options)).url;
  }

  /** Name the subject that is signed in to your application in that browser. Never take it from the URL. */
  async confirm(confirmation: string, holder: Holder = {}): Promise<Connection> {
    checkRequest("connections.confirm", holder, "tenant", "subject");
    const request = { tenant: this.#tenant, ...holder, confirmation };
    return plain(present((await this.#stub.confirmConnection(request, holder)).connection));
  }

  list(query: Holder & { capabilityId?: string } = {}): AsyncGenerator<Connection> {
    checkRequest("connections.list", query, "tenant", "subject", "capabilityId");
    const request = { tenant: this.#tenant, ...query };
    const page = (pageToken: string) => this.#stub.listConnections({ ...request, pageToken }, query);
    return paged(page, ({ connections }) => plain(connections));
  }

  /** Removes the tokens. Says whether the issuer has confirmed their end. */
  async delete(capabilityId: string, holder: Holder = {}): Promise<boolean> {
    checkRequest("connections.delete", holder, "tenant", "subject");
    return (await this.#stub.deleteConnection({ tenant: this.#tenant, ...holder, capabilityId }, holder)).revoked;
  }
}
