CREATE TABLE approvals (
    -- The id of the call that is pending.
    id               uuid PRIMARY KEY,
    tenant           text NOT NULL,
    -- The subject; "owner"; or empty for an anonymous session.
    holder           text NOT NULL,
    -- The key that made the call, which need not be the one that opened the session.
    key_id           text NOT NULL,
    -- The session as it was. It may have ended by the time of the decision.
    session          jsonb NOT NULL,
    -- The session's roles were the subject's registered ones, so they are read again on approval.
    registered_roles boolean NOT NULL,
    turn_id          text NOT NULL,
    capability       text NOT NULL,
    tool             text NOT NULL,
    exposed_name     text NOT NULL,
    arguments        text NOT NULL,
    input_responses  text NOT NULL,
    request_state    text,
    idempotency_key  text NOT NULL,
    -- The tool backs a claim gate.
    receipt          boolean NOT NULL,
    created_at       timestamptz NOT NULL DEFAULT now(),
    expires_at       timestamptz NOT NULL,
    kept_until       timestamptz NOT NULL,
    -- Null until it is decided.
    approved         boolean,
    decided_at       timestamptz,
    decider_key_id   text NOT NULL DEFAULT '',
    decider_kind     text NOT NULL DEFAULT '',
    decider_user_id  text NOT NULL DEFAULT '',
    note             text NOT NULL DEFAULT '',
    -- Renewed while the approved call runs. Once it has passed without an outcome, the outcome is unknown.
    running_until    timestamptz,
    outcome          text,
    result           text
);
CREATE INDEX approvals_by_tenant ON approvals (tenant, id);
CREATE INDEX approvals_undecided ON approvals (tenant, holder, expires_at) WHERE approved IS NULL;
CREATE INDEX approvals_by_age ON approvals (kept_until);

CREATE TABLE events (
    id       uuid PRIMARY KEY,
    serial   bigint GENERATED ALWAYS AS IDENTITY,
    -- Its place in the stream. Given only after it is committed, so no event ever appears behind a cursor.
    position bigint UNIQUE,
    tenant   text NOT NULL,
    source   text NOT NULL,
    type     text NOT NULL,
    payload  text NOT NULL,
    time     timestamptz NOT NULL,
    call_id  text NOT NULL,
    -- The call that started the chain of calls and events which led to this one.
    chain    text NOT NULL
);
CREATE INDEX events_unplaced ON events (serial) WHERE position IS NULL;
CREATE INDEX events_by_tenant ON events (tenant, position);
CREATE INDEX events_by_chain ON events (chain);

-- One row: the last position given. Whoever gives positions locks it.
CREATE TABLE event_head (
    single   boolean PRIMARY KEY DEFAULT true CHECK (single),
    position bigint NOT NULL
);
INSERT INTO event_head (position) VALUES (0);

-- The last position that retention has removed for each tenant.
CREATE TABLE event_trims (
    tenant   text PRIMARY KEY,
    position bigint NOT NULL
);

-- An event or a hook that a capability has yet to take. The row goes when it has.
CREATE TABLE deliveries (
    id         uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    serial     bigint GENERATED ALWAYS AS IDENTITY,
    tenant     text NOT NULL,
    capability text NOT NULL,
    -- Exactly one of the two is set. The event is a copy, which its retention cannot take away.
    hook       text,
    event      jsonb,
    chain      text NOT NULL DEFAULT '',
    depth      integer NOT NULL DEFAULT 0,
    attempts   integer NOT NULL DEFAULT 0,
    -- Set while an attempt runs, which keeps moving `due_at` on.
    attempt_id uuid UNIQUE,
    due_at     timestamptz NOT NULL DEFAULT now(),
    dead_at    timestamptz,
    problem    text NOT NULL DEFAULT '',
    CHECK ((hook IS NULL) <> (event IS NULL))
);
CREATE INDEX deliveries_by_tenant ON deliveries (tenant, serial);
CREATE INDEX deliveries_waiting ON deliveries (tenant, capability, serial) WHERE dead_at IS NULL;
CREATE INDEX deliveries_due ON deliveries (due_at) WHERE dead_at IS NULL;

-- The hooks that the manifest declares.
ALTER TABLE capabilities ADD hooks text[] NOT NULL DEFAULT '{}';

-- Each switch as its capability's hooks were last told. Without a row, that is "off".
CREATE TABLE hook_states (
    tenant     text COLLATE "C" NOT NULL,
    capability text NOT NULL,
    enabled    boolean NOT NULL,
    PRIMARY KEY (tenant, capability)
);
