-- One row for each tenant that has written here. Locking it serialises the checks of a tenant's limits.
CREATE TABLE tenant_locks (
    tenant text NOT NULL,
    purpose text NOT NULL,
    PRIMARY KEY (tenant, purpose)
);

CREATE TABLE connectors (
    tenant text NOT NULL,
    name text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    -- All of the settings, so that nobody can point a stored password at another host.
    sealed bytea NOT NULL,
    shown_json text NOT NULL,
    operations text[] NOT NULL,
    -- The collection that the connection test found; empty for kinds that have none.
    location text NOT NULL,
    tested_at timestamptz NOT NULL,
    test_error text NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- The built-in calendar, and the times of the events that were written to a CalDAV one.
CREATE TABLE calendar_events (
    tenant text NOT NULL,
    id text NOT NULL,
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL,
    summary text NOT NULL,
    description text NOT NULL,
    attendee text NOT NULL,
    -- The collection that holds the event; empty for the built-in calendar.
    location text NOT NULL DEFAULT '',
    PRIMARY KEY (tenant, id)
);
CREATE INDEX ON calendar_events (tenant, ends_at);

-- Inserts that were begun and have no known outcome, so that their event may still appear.
CREATE TABLE calendar_attempts (
    id uuid PRIMARY KEY,
    tenant text NOT NULL,
    event_id text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON calendar_attempts (tenant, event_id);

CREATE TABLE outbox (
    id uuid PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY,
    tenant text NOT NULL,
    connector text NOT NULL,
    verb text NOT NULL,
    target text NOT NULL,
    -- Pending entries with the same key run one after another.
    order_key text,
    -- Erased once delivered.
    write_json text NOT NULL,
    capability_id text NOT NULL,
    call_id text NOT NULL,
    state text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    attempts integer NOT NULL DEFAULT 0,
    last_error text NOT NULL DEFAULT '',
    created_at timestamptz NOT NULL DEFAULT now(),
    next_attempt_at timestamptz NOT NULL DEFAULT now(),
    leased_until timestamptz NOT NULL DEFAULT '-infinity'
);
CREATE INDEX ON outbox (tenant, position);
CREATE INDEX ON outbox (next_attempt_at) WHERE state = 'pending';
CREATE INDEX ON outbox (tenant, order_key, position) WHERE state = 'pending';

CREATE TABLE notes (
    tenant text NOT NULL,
    path text COLLATE "C" NOT NULL,
    id uuid NOT NULL UNIQUE,
    genre text NOT NULL,
    title text NOT NULL,
    summary text NOT NULL,
    published boolean NOT NULL,
    aliases text[] NOT NULL,
    -- Link targets as written, not as resolved: what they lead to depends on the reader's scope.
    links text[] NOT NULL,
    lead text NOT NULL,
    headings text[] NOT NULL,
    body text NOT NULL,
    search tsvector NOT NULL,
    digest text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    -- A later version was refused, and may have been meant to hide the note.
    withheld boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, path)
);
CREATE INDEX ON notes USING gin (search);
CREATE INDEX ON notes USING gin (links);

CREATE TABLE conversations (
    tenant text NOT NULL,
    id text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, id)
);
CREATE INDEX ON conversations (updated_at);

CREATE TABLE turns (
    tenant text NOT NULL,
    conversation_id text NOT NULL,
    position bigint GENERATED ALWAYS AS IDENTITY,
    id text,
    role text NOT NULL,
    content text NOT NULL,
    PRIMARY KEY (tenant, conversation_id, position),
    UNIQUE (tenant, conversation_id, id),
    FOREIGN KEY (tenant, conversation_id) REFERENCES conversations ON DELETE CASCADE
);

CREATE TABLE reports (
    tenant text NOT NULL,
    id uuid NOT NULL,
    conversation_id text NOT NULL,
    subject text NOT NULL,
    capability_id text NOT NULL,
    html text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, id)
);
CREATE INDEX ON reports (tenant, conversation_id);
CREATE INDEX ON reports (created_at);

CREATE TABLE inference_usage (
    tenant text NOT NULL,
    day date NOT NULL,
    tokens bigint NOT NULL,
    PRIMARY KEY (tenant, day)
);

-- A reservation that is never settled counts as used from expires_at on: its call may have run.
CREATE TABLE inference_reservations (
    id uuid PRIMARY KEY,
    tenant text NOT NULL,
    day date NOT NULL,
    tokens bigint NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON inference_reservations (tenant, day);
