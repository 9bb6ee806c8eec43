-- The config service's OAuth connections, clients and unfinished authorizations. The store cannot open them.
CREATE TABLE sealed_rows (
    tenant     text NOT NULL,
    kind       text NOT NULL,
    name       text COLLATE "C" NOT NULL,
    capability text NOT NULL,
    holder     text NOT NULL,
    sealed     bytea NOT NULL,
    expires_at timestamptz,
    PRIMARY KEY (tenant, kind, name)
);
CREATE INDEX ON sealed_rows (tenant, kind, holder);
CREATE INDEX ON sealed_rows (expires_at) WHERE expires_at IS NOT NULL;
