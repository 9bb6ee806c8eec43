-- Runs once in each capability's schema. A released layout never changes: add the next file, and list it in schema.rs.

-- Every write of a tenant locks its row here first.
CREATE TABLE usage (
    tenant text PRIMARY KEY,
    bytes bigint NOT NULL DEFAULT 0,
    last_position bigint NOT NULL DEFAULT 0
);

CREATE TABLE records (
    id uuid PRIMARY KEY,
    tenant text NOT NULL,
    -- With its kind; '' for none. Only the host writes it, and nothing changes it.
    subject text NOT NULL,
    collection text NOT NULL,
    doc jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- Given out under the tenant's lock, so it follows commit order and paging skips no row.
    position bigint NOT NULL,
    -- What the row adds to usage.bytes.
    bytes bigint NOT NULL
);
CREATE UNIQUE INDEX records_in_order ON records (tenant, collection, position);
CREATE INDEX records_by_content ON records USING gin (doc jsonb_path_ops);

-- Kept for every collection, so that a quota which an upgrade adds is right at once.
CREATE TABLE counts (
    tenant text NOT NULL,
    -- '' is the whole tenant, here and in the tables below.
    subject text NOT NULL,
    collection text NOT NULL,
    records bigint NOT NULL CHECK (records >= 0),
    PRIMARY KEY (tenant, subject, collection)
);

CREATE TABLE claims (
    tenant text NOT NULL,
    collection text NOT NULL,
    key text NOT NULL,
    -- The id of the call that won.
    holder text NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, collection, key)
);

-- A call that has taken its units, or is settled and may take none.
CREATE TABLE reservations (
    tenant text NOT NULL,
    call_id text NOT NULL,
    settled boolean NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, call_id)
);

CREATE TABLE holds (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, call_id, quota)
);
CREATE INDEX holds_by_meter ON holds (tenant, quota, subject);

-- Calls counted in a period. expires_at is null for a count that never resets.
CREATE TABLE tallies (
    tenant text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    calls bigint NOT NULL CHECK (calls >= 0),
    expires_at timestamptz,
    PRIMARY KEY (tenant, quota, subject, period)
);

-- What an unsettled call added to the tallies, so that a refund goes to the period that was charged.
CREATE TABLE charges (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, call_id, quota)
);

-- Apart from the records, so that no document query can reach a setting. One row for each key.
CREATE TABLE settings (
    tenant text NOT NULL,
    scope text NOT NULL,
    key text NOT NULL,
    value jsonb NOT NULL,
    PRIMARY KEY (tenant, scope, key)
);
