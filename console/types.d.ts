// The parts of the API's messages that the console reads, as proto JSON: 64-bit integers and times are strings.

type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "good" | "warn" | "bad" | "info" | "plain";

/** What a page is drawn for. */
interface View {
  tenant: string;
  key: Key;
  /** The key is an admin's or an owner's. */
  canChange: boolean;
  /** The address after the page's own name. */
  path: string[];
  query: URLSearchParams;
  /** The address of a page of this tenant. */
  link(path: string[], query?: Record<string, string>): string;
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
}

interface Tenant {
  id: string;
  owner?: { fullName?: string; email?: string; timezone?: string };
}

interface Role {
  name: string;
  shared: boolean;
  capabilities: string[];
  permissions: string[];
  issuedBy: string[];
}

interface Subject {
  subject: string;
  roles: string[];
  deny: string[];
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
  metaJson: string;
  appOnly: boolean;
  approvalRequired: boolean;
}

interface Listing {
  tools: Tool[];
  hiddenTools: { name: string; capabilityId: string; reason: string; detail: string }[];
  capabilities: { id: string; quotas: Quota[] }[];
  prompt: string;
}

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
  message?: string;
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

interface Paged {
  nextPageToken: string;
}

interface Responses {
  AcceptToolChanges: {};
  Apply: { changes: string[] };
  ApproveCall: { approval: Approval };
  CloseSession: {};
  CreateKey: { key: Key; secret: string };
  DeleteConnector: {};
  DeleteRole: {};
  DeleteSubject: {};
  DenyCall: {};
  Explain: {
    tool: string;
    capabilityId: string;
    exposed: boolean;
    reason: string;
    terms: { name: string; value?: boolean; detail: string }[];
    capabilityProblem: string;
    quotas: Quota[];
  };
  GetCall: CallResult;
  GetCallStats: {
    total: CallStats;
    periods: { start: string; stats: CallStats }[];
    tools: { capabilityId: string; tool: string; stats: CallStats }[];
    refusals: Record<string, number>;
    truncated: boolean;
  };
  GetCapability: { capability: Capability };
  GetLogs: { lines: { time: string; stream: string; text: string }[] };
  GetOwnKey: { key: Key };
  GetSession: Listing;
  GetSettings: { settings: Setting[] };
  GetTenant: { tenant: Tenant };
  JudgeTurn: {
    verdict: string;
    violations: { phrase: string; tools: string[]; correction: string; earlierReceipt?: { tool: string } }[];
  };
  ListApprovals: Paged & { approvals: Approval[] };
  ListAuditEntries: Paged & { entries: AuditEntry[] };
  ListCapabilities: Paged & { capabilities: Capability[] };
  ListConnectors: Paged & { connectors: Connector[] };
  ListKeys: Paged & { keys: Key[] };
  ListRoles: Paged & { roles: Role[] };
  ListSubjects: Paged & { subjects: Subject[] };
  ListTenants: Paged & { tenants: Tenant[] };
  ListTools: Listing;
  OpenSession: Listing & { sessionId: string };
  ReadResource: { resultJson: string };
  ReloadCapabilities: {};
  RevokeKey: { sessionsClosed: string };
  SetCapabilityEnabled: {};
  SetConnectors: {};
  SetSettings: { changed: string[] };
  StreamToolCall: { progress?: Progress; result?: CallResult };
  TestConnector: { connector: Connector };
}
