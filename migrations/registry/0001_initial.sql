-- A capability is named "<origin>:<id>" wherever a tenant refers to one, so that a later capability
-- with the same id and another origin inherits nothing.

CREATE TABLE tenants (
    id         text COLLATE "C" PRIMARY KEY,
    full_name  text,
    email      text,
    timezone   text,
    -- Grows with every change to what the tenant sees. Replicas compare it to keep their copies.
    revision   bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO tenants (id) VALUES ('*');

CREATE TABLE switches (
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants,
    capability text NOT NULL,
    enabled    boolean NOT NULL,
    PRIMARY KEY (tenant, capability)
);

CREATE TABLE roles (
    tenant text COLLATE "C" NOT NULL REFERENCES tenants,
    name   text COLLATE "C" NOT NULL,
    spec   jsonb NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE subjects (
    tenant  text COLLATE "C" NOT NULL REFERENCES tenants,
    subject text COLLATE "C" NOT NULL,
    roles   text[] NOT NULL,
    deny    jsonb NOT NULL,
    PRIMARY KEY (tenant, subject)
);

CREATE TABLE keys (
    id         text COLLATE "C" PRIMARY KEY,
    -- SHA-256 of the secret, which is random and so needs no slow hash.
    hash       text NOT NULL UNIQUE,
    kind       text NOT NULL,
    -- Empty for a key that reaches every tenant.
    tenant     text NOT NULL,
    subject    text NOT NULL,
    label      text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);
CREATE INDEX keys_by_tenant ON keys (tenant, id);

CREATE TABLE conversations (
    tenant     text NOT NULL,
    id         text NOT NULL,
    -- The subject that first used it; "owner"; or empty for an anonymous one.
    holder     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, id)
);

CREATE TABLE sessions (
    id         text PRIMARY KEY,
    tenant     text NOT NULL,
    subject    text NOT NULL,
    roles      text[] NOT NULL,
    key_id     text COLLATE "C" NOT NULL,
    -- Everything that froze when it opened.
    frozen     jsonb NOT NULL,
    expires_at timestamptz NOT NULL,
    closed     boolean NOT NULL DEFAULT false
);
CREATE INDEX sessions_by_subject ON sessions (tenant, subject);
CREATE INDEX sessions_by_key ON sessions (key_id);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);

CREATE TABLE capabilities (
    origin   text NOT NULL,
    -- Empty unless the origin is "owner".
    tenant   text NOT NULL,
    -- The folder's name for a managed capability; otherwise the id.
    source   text NOT NULL,
    id       text NOT NULL,
    -- Both are null for a refused capability.
    version  text,
    manifest text,
    -- Its host ops are checked and its storage exists.
    resolved boolean NOT NULL,
    problem  text NOT NULL,
    warnings text[] NOT NULL,
    PRIMARY KEY (tenant, origin, source)
);

CREATE TABLE packages (
    version text PRIMARY KEY,
    used_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE package_chunks (
    version  text NOT NULL REFERENCES packages ON DELETE CASCADE,
    position integer NOT NULL,
    bytes    bytea NOT NULL,
    PRIMARY KEY (version, position)
);
ALTER TABLE package_chunks ALTER bytes SET STORAGE EXTERNAL;

-- What a version's server offers, as encoded capmesh.supervisor.v1.Listing messages.
CREATE TABLE listings (
    version      text NOT NULL,
    -- Empty for the listing of a child that served no tenant. A tenant's own row wins over that one.
    tenant       text NOT NULL,
    offered      bytea NOT NULL,
    -- Counts only for a remote server or a tenant's own capability, whose changes are withheld.
    accepted     bytea NOT NULL,
    with_secrets boolean NOT NULL,
    updated_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (version, tenant)
);

CREATE TABLE idempotency_keys (
    tenant        text NOT NULL,
    capability    text NOT NULL,
    tool          text NOT NULL,
    key           text NOT NULL,
    -- SHA-256 of the subject and the arguments.
    fingerprint   text NOT NULL,
    call_id       uuid NOT NULL UNIQUE,
    -- Renewed while the call runs. Once it has passed without a result, the outcome is unknown.
    running_until timestamptz NOT NULL,
    outcome       text,
    result        text,
    expires_at    timestamptz NOT NULL,
    PRIMARY KEY (tenant, capability, tool, key)
);
CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires_at);

CREATE TABLE audit_log (
    -- UUID version 7, so in order of time.
    id              uuid PRIMARY KEY,
    time            timestamptz NOT NULL,
    tenant          text NOT NULL,
    action          text NOT NULL,
    key_id          text NOT NULL,
    subject         text NOT NULL,
    caller_kind     text NOT NULL,
    caller_user_id  text NOT NULL,
    session_id      text NOT NULL,
    conversation_id text NOT NULL,
    turn_id         text NOT NULL,
    capability_id   text NOT NULL,
    tool            text NOT NULL,
    result          text NOT NULL,
    -- A successful call of a tool that backs a claim gate.
    receipt         boolean NOT NULL,
    -- JSON. Not jsonb, which would refuse an entry that quotes a NUL character.
    detail          text NOT NULL
);
CREATE INDEX audit_log_by_tenant ON audit_log (tenant, id);
CREATE INDEX audit_log_receipts ON audit_log (tenant, conversation_id, id) WHERE receipt;
