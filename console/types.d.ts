// The parts of the API's messages that the console reads, as proto JSON: 64-bit integers and times are strings.

type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "good" | "warn" | "bad" | "info" | "plain";

interface JSON {
  parse(text: string, reviver: (key: string, value: any, context: { source: string }) => any): any;
  rawJSON(text: string): { rawJSON: string };
  isRawJSON(value: unknown): boolean;
}

/** What a page is drawn for. */
interface View {
  tenant: string;
  key: Key;
  isAdmin: boolean;
  /** The key is an admin's or an owner's. */
  canChange: boolean;
  /** The address after the page's own name. */
  path: string[];
  query: URLSearchParams;
  /** The address of a page of this tenant. */
  link(path: string[], query?: Record<string, string>): string;
  /** Opens an address. False if the user would rather stay. */
  go(href: string): boolean;
  /** Puts a filter into the address, without drawing the page again. */
  remember(query: Record<string, string>): void;
  /** Draws the page again, and keeps the focus. */
  refresh(): Promise<void>;
  /** Repeats `task` for as long as this drawing of the page is shown. */
  every(seconds: number, task: () => Promise<unknown>): void;
}

interface Key {
  id: string;
  kind: string;
  tenant: string;
  subject: string;
  label: string;
  createdAt: string;
  revokedAt?: string;
  expiresAt?: string;
}

interface Tenant {
  id: string;
  owner?: { fullName?: string; email?: string; timezone?: string };
  plan: string;
  directory: string;
}

interface Role {
  name: string;
  shared: boolean;
  capabilities: string[];
  permissions: string[];
  issuedBy: string[];
  revision: string;
}

interface Subject {
  subject: string;
  roles: string[];
  deny: string[];
  revision: string;
}

interface Capability {
  id: string;
  origin: string;
  title: string;
  version: string;
  status: string;
  problem: string;
  warnings: string[];
  tools: string[];
  drift: string[];
  enabled: boolean;
  withheld: { tool: string; acceptedJson: string; offeredJson: string }[];
  changeDigest: string;
  reach?: Reach;
  children: number;
  untried: boolean;
  missingSecrets: string[];
  quotas: { name: string; tenantWide: boolean; configKey: string; configScopes: string[] }[];
}

interface Reach {
  hostOps: string[];
  egress: string[];
  allowNet: boolean;
  remoteHost: string;
  secrets: string[];
  requires: string[];
  workspace: boolean;
  state: boolean;
  mounts: string[];
  perSubject: boolean;
  accountHolder: string;
}

interface Setting {
  key: string;
  label: string;
  type: string;
  description: string;
  defaultJson: string;
  min?: string;
  max?: string;
  operatorOnly: boolean;
  valueJson: string;
  isSet: boolean;
  source: string;
  sourceRole: string;
  problem: string;
  choices: string[];
}

interface Connector {
  name: string;
  kind: string;
  settingsJson: string;
  operations: string[];
  testedAt?: string;
  testError: string;
}

interface Quota {
  name: string;
  limit?: string;
  remaining?: string;
  used: string;
  resetsAt?: string;
}

interface Tool {
  name: string;
  declaredName: string;
  title: string;
  description: string;
  capabilityId: string;
  inputSchemaJson: string;
  annotationsJson: string;
  metaJson: string;
  appOnly: boolean;
  approvalRequired: boolean;
}

interface Listing {
  tools: Tool[];
  hiddenTools: { name: string; capabilityId: string; reason: string; detail: string }[];
  capabilities: { id: string; quotas: Quota[]; reason: string; detail: string }[];
  prompt: string;
}

/** Whose settings. With neither, the tenant's. */
type Scope = { role?: string; subject?: string };

/** Whom a session is for. */
interface Who {
  subject?: string;
  roles?: string[];
  owner?: boolean;
}

interface CallResult {
  callId: string;
  outcome: string;
  resultJson: string;
  replayed?: boolean;
}

interface Progress {
  progress: number;
  total?: number;
  message: string;
}

interface Approval {
  callId: string;
  subject: string;
  owner: boolean;
  capabilityId: string;
  tool: string;
  argumentsJson: string;
  inputResponsesJson: string;
  state: string;
  createdAt: string;
  expiresAt: string;
  decidedAt?: string;
  deciderKeyId: string;
  decider?: { kind: string; userId: string };
  makerKeyIds: string[];
  note: string;
  outcome: string;
}

interface AuditEntry {
  id: string;
  time: string;
  action: string;
  keyId: string;
  subject: string;
  caller?: { kind: string; userId: string };
  sessionId: string;
  conversationId: string;
  turnId: string;
  capabilityId: string;
  tool: string;
  result: string;
  detailJson: string;
}

interface CallStats {
  calls: number;
  succeeded: number;
  failed: number;
  refused: number;
  p50Ms?: number;
  p95Ms?: number;
}

interface Term {
  name: string;
  value?: boolean;
  detail: string;
  cause: string;
  causeName: string;
}

interface Rule {
  name: string;
  tool: string;
  roles: string[];
  when: string;
  then: string;
  message: string;
  set: Record<string, string>;
  redact: string[];
  redactPatterns: string[];
}

interface Budget {
  name: string;
  credits: string;
  window: string;
  scope: string;
}

interface BudgetState {
  name: string;
  scope: string;
  credits: string;
  used: string;
  remaining: string;
  resetsAt?: string;
}

interface Webhook {
  name: string;
  host?: string;
  url: string;
  secret: string;
  events: string[];
}

interface Delivery {
  id: string;
  capabilityId: string;
  webhook: string;
  event?: { source: string; type: string; time: string; payloadJson: string };
  hook?: string;
  attempts: number;
  dead: boolean;
  nextAttemptAt?: string;
  problem: string;
}

interface Connection {
  capabilityId: string;
  subject: string;
  usable: boolean;
  problem: string;
  issuer: string;
  scopes: string[];
  missingScopes: string[];
  connectedAt: string;
  tenantHeld: boolean;
}

interface UsageRow {
  day: string;
  subject: string;
  capabilityId: string;
  tool: string;
  calls: string;
  credits: string;
}

interface Paged {
  nextPageToken: string;
}

interface Responses {
  AcceptToolChanges: {};
  AddServer: { capability: Capability };
  Apply: { changes: string[] };
  ApproveCall: { approval: Approval; resultJson: string };
  CloseSession: {};
  CreateKey: { key: Key; secret: string };
  DeleteCapability: {};
  DeleteConnection: { revoked: boolean; problem: string };
  DeleteConnector: {};
  DeleteRole: {};
  DeleteSubject: {};
  DenyCall: {};
  Explain: {
    tool: string;
    capabilityId: string;
    exposed: boolean;
    reason: string;
    terms: Term[];
    capabilityProblem: string;
    quotas: Quota[];
    rules: string[];
    decidingRule: string;
    decision: string;
    message: string;
    argumentsJson: string;
    credits: string;
    grant: string;
  };
  GetApproval: { approval: Approval };
  GetBudgets: { budgets: BudgetState[] };
  GetCall: CallResult & {
    tenant: string;
    subject: string;
    sessionId: string;
    turnId: string;
    capabilityId: string;
    tool: string;
    reason: string;
    time: string;
    code: string;
    message: string;
    argumentsJson: string;
    truncated: boolean;
    progress?: Progress;
  };
  GetCallStats: {
    total: CallStats;
    periods: { start: string; stats: CallStats }[];
    tools: { capabilityId: string; tool: string; stats: CallStats }[];
    refusals: Record<string, number>;
    truncated: boolean;
    toolCount: number;
  };
  GetCapability: { capability: Capability };
  GetLogs: { lines: { time: string; stream: string; text: string }[] };
  GetOwnKey: { key: Key };
  GetQuota: { quotas: Quota[] };
  GetSession: Listing;
  GetSettings: { settings: Setting[] };
  GetTenant: {
    tenant: Tenant;
    rules: { rules: Rule[] };
    costs: { credits: Record<string, number> };
    budgets: { budgets: Budget[] };
    webhooks: { webhooks: Webhook[] };
    record?: { arguments: boolean; results: boolean; ttl?: string };
    revision: string;
  };
  GetUsage: Paged & { rows: UsageRow[] };
  JudgeTurn: {
    verdict: string;
    violations: { phrase: string; tools: string[]; correction: string; earlierReceipt?: { tool: string } }[];
  };
  ListApprovals: Paged & { approvals: Approval[] };
  ListAuditEntries: Paged & { entries: AuditEntry[] };
  ListCapabilities: Paged & { capabilities: Capability[] };
  ListConnections: Paged & { connections: Connection[] };
  ListConnectors: Paged & { connectors: Connector[] };
  ListDeliveries: Paged & { deliveries: Delivery[] };
  ListKeys: Paged & { keys: Key[] };
  ListRoles: Paged & { roles: Role[] };
  ListSubjects: Paged & { subjects: Subject[] };
  ListTenants: Paged & { tenants: Tenant[] };
  ListTools: Listing;
  OpenSession: Listing & { sessionId: string };
  ReadResource: { resultJson: string };
  ReloadCapabilities: {};
  RetryDelivery: {};
  RevokeKey: { sessionsClosed: string };
  SetCapabilityEnabled: {};
  SetConnectors: { changed: string[]; connectors: Connector[] };
  SetSettings: { changed: string[] };
  SignOut: {};
  StartConnection: { url: string; expiresAt: string };
  StreamToolCall: { progress?: Progress; result?: CallResult };
  TestConnector: { connector: Connector };
}
