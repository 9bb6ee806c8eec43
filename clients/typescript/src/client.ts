// The way in: a connection to a mesh, with one key.

import type { DescService } from "@bufbuild/protobuf";
import type { Client as Stub } from "@connectrpc/connect";
import { Approvals } from "./approvals.js";
import { Channel, type RequestOptions } from "./channel.js";
import { Connections } from "./connections.js";
import { type EndpointOptions, findEndpoint, variable } from "./endpoint.js";
import { ConnectorService } from "./generated/capmesh/providers/v1/connectors_pb.js";
import { AccessService, KeyKind } from "./generated/capmesh/registry/v1/access_pb.js";
import { SessionService } from "./generated/capmesh/registry/v1/session_pb.js";
import { openRequest, type SessionOptions } from "./listing.js";
import { checkOptions, checkRequest } from "./options.js";
import { present } from "./plain.js";
import { Session } from "./session.js";
import { applyRequest, type TenantFile } from "./tenant-file.js";
import { type Budget, type Spender, Usage, type UsageQuery, type UsageRow } from "./usage.js";

const KEY_KINDS = {
  admin: KeyKind.ADMIN,
  viewer: KeyKind.VIEWER,
  backend: KeyKind.BACKEND,
  owner: KeyKind.OWNER,
  subject: KeyKind.SUBJECT,
};

const SERVICES = ["config", "quota", "store", "providers"] as const;

export interface ClientOptions extends EndpointOptions {
  /** For the requests that name none. The default is CAPMESH_TENANT. */
  tenant?: string;
  /** Those of the services that run apart from the registry. The defaults are CAPMESH_CONFIG_ADDRESS and so on. */
  addresses?: Partial<Record<(typeof SERVICES)[number], string>>;
  /** How often a request is sent again, where that is safe. The default is 5. */
  retries?: number;
}

export interface ApplyOptions extends RequestOptions {
  /** Remove all that the file omits. */
  prune?: boolean;
  dryRun?: boolean;
}

export interface KeyOptions extends RequestOptions {
  /** A backend or viewer key without one reaches every tenant. The default is the Client's `tenant`. */
  tenant?: string;
  subject?: string;
  label?: string;
}

/** It connects at its first request. Make one, and share it. */
export class Client {
  readonly approvals: Approvals;
  readonly connections: Connections;
  readonly #tenant?: string;
  readonly #registry: Channel;
  readonly #apart = new Map<string, Channel>();

  constructor(options: ClientOptions = {}) {
    checkOptions("Client", options, "address", "key", "stateDir", "caFile", "tenant", "addresses", "retries");
    const { retries = 5, addresses } = options;
    checkOptions("addresses", addresses, ...SERVICES);
    if (!Number.isInteger(retries) || retries < 0) throw new RangeError(`retries is ${retries}, not a whole number`);
    const endpoint = findEndpoint(options);
    this.#tenant = options.tenant ?? variable("CAPMESH_TENANT");
    this.#registry = new Channel(endpoint, retries);
    // The environment's addresses belong to the environment's mesh, and must not get another's key.
    const fromEnvironment = options.address === undefined && options.stateDir === undefined;
    for (const name of SERVICES) {
      const address = addresses?.[name] ?? (fromEnvironment && variable(`CAPMESH_${name.toUpperCase()}_ADDRESS`));
      if (address) this.#apart.set(name, new Channel({ ...endpoint, address }, retries));
    }
    this.approvals = new Approvals(this.#registry, this.#tenant);
    this.connections = new Connections(this.#apart.get("config") ?? this.#registry, this.#tenant);
  }

  async openSession(session: SessionOptions = {}, options?: RequestOptions): Promise<Session> {
    checkRequest("openSession", options);
    const request = openRequest({ ...session, tenant: session.tenant ?? this.#tenant });
    return new Session(this.#registry, await this.stub(SessionService).openSession(request, options));
  }

  /** A session that is still open, with the options that it was opened with. */
  async resumeSession(sessionId: string, options?: RequestOptions): Promise<Session> {
    checkRequest("resumeSession", options);
    return new Session(this.#registry, await this.stub(SessionService).getSession({ sessionId }, options));
  }

  /** Closes every session of a subject or of a role, and gives their number. */
  async closeSessions(of: { tenant?: string; subject?: string; role?: string } & RequestOptions): Promise<number> {
    checkRequest("closeSessions", of, "tenant", "subject", "role");
    return Number((await this.stub(SessionService).closeSessions({ tenant: this.#tenant, ...of }, of)).closed);
  }

  /** Makes a tenant match a tenant file's contents, and creates it if need be. Gives a line for each change. */
  async apply(file: TenantFile, options: ApplyOptions = {}): Promise<string[]> {
    checkRequest("apply", options, "prune", "dryRun");
    const { prune = false, dryRun = false } = options;
    const request = { ...applyRequest(file), prune, dryRun };
    const setConnectors = async (validateOnly: boolean) => {
      if (file.connectors === undefined) return [];
      const connectors = { tenant: file.tenant, connectorsJson: JSON.stringify(file.connectors), validateOnly, prune };
      const { changed, deleted } = await this.stub(ConnectorService).setConnectors(connectors, options);
      return [...changed.map((name) => `set connector ${name}`), ...deleted.map((name) => `remove connector ${name}`)];
    };
    // Connectors need their tenant, so they are stored last. They are tested first, so that a bad one changes nothing.
    const tested = await setConnectors(true);
    const { changes } = await this.stub(AccessService).apply(request, options);
    return [...changes, ...(dryRun ? tested : await setConnectors(false))];
  }

  /** The mesh keeps only a hash of the secret. */
  async createKey(kind: keyof typeof KEY_KINDS, options: KeyOptions = {}): Promise<{ id: string; secret: string }> {
    checkRequest("createKey", options, "tenant", "subject", "label");
    const { subject, label, tenant = kind === "admin" ? undefined : this.#tenant } = options;
    const request = { kind: KEY_KINDS[kind], tenant, subject, label };
    const { key, secret } = await this.stub(AccessService).createKey(request, options);
    return { id: present(key).id, secret };
  }

  /** Also closes the sessions that the key opened. */
  async revokeKey(keyId: string, options?: RequestOptions): Promise<void> {
    checkRequest("revokeKey", options);
    await this.stub(AccessService).revokeKey({ keyId }, options);
  }

  /** Calls and credits. */
  usage(query?: UsageQuery): AsyncGenerator<UsageRow> {
    checkRequest("usage", query, "tenant", "firstDay", "lastDay", "groupBy");
    return new Usage(this.#registry, this.#tenant).rows(query);
  }

  /** The budgets that hold for a spender. Without a subject, that is an anonymous visitor. */
  async budgets(spender?: Spender & RequestOptions): Promise<Budget[]> {
    checkRequest("budgets", spender, "sessionId", "tenant", "subject", "conversationId");
    return new Usage(this.#registry, this.#tenant).budgets(spender);
  }

  /** The generated client of any service in "capmesh/stubs/...", with this Client's key, retries and errors. */
  stub<Service extends DescService>(service: Service): Stub<Service> {
    return (this.#apart.get(service.typeName.split(".")[1] ?? "") ?? this.#registry).stub(service);
  }

  /** Drops the connections. Sessions stay open. An idle connection does not keep the process alive. */
  close(): void {
    for (const channel of [this.#registry, ...this.#apart.values()]) channel.close();
  }
}
