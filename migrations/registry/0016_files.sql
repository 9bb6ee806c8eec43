-- A conversation's files and its stored results. The bytes are in the object store, under the row's id. A row comes
-- before its object and goes after it, so no object is left without one.
CREATE TABLE files (
    id              uuid PRIMARY KEY,
    tenant          text COLLATE "C" NOT NULL,
    conversation_id text COLLATE "C" NOT NULL,
    holder          text COLLATE "C" NOT NULL,
    is_result       boolean NOT NULL,
    -- Null while it is being uploaded, and once it has been replaced or deleted.
    name            text COLLATE "C",
    size            bigint NOT NULL DEFAULT 0,
    -- What it takes of its tenant's share: during an upload, more than has arrived.
    counted         bigint NOT NULL,
    sha256          text NOT NULL DEFAULT '',
    capability_id   text NOT NULL,
    created_at      timestamptz NOT NULL DEFAULT now(),
    expires_at      timestamptz NOT NULL
);
CREATE UNIQUE INDEX files_by_name ON files (tenant, conversation_id, is_result, name) WHERE name IS NOT NULL;
CREATE INDEX files_by_tenant ON files (tenant, expires_at) INCLUDE (holder, counted);
CREATE INDEX files_by_expiry ON files (expires_at);
