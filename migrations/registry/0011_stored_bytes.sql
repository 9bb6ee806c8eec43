-- How much a tenant, or one of its keys, has stored that stays until about one time. The sum of the rows whose time has
-- not come is what it has now, so nothing need be counted when retention removes the data.
CREATE TABLE stored_bytes (
    tenant     text COLLATE "C" NOT NULL,
    -- Empty for the tenant as a whole.
    key_id     text COLLATE "C" NOT NULL,
    kind       text COLLATE "C" NOT NULL,
    kept_until timestamptz NOT NULL,
    bytes      bigint NOT NULL,
    PRIMARY KEY (tenant, key_id, kind, kept_until)
);
CREATE INDEX stored_bytes_by_age ON stored_bytes (kept_until);
