-- One row for each capability's schema. The row is also the lock under which that schema is made, migrated and dropped.
CREATE TABLE schemas (
    name text PRIMARY KEY,
    origin text NOT NULL,
    -- The installing tenant, for the origin 'owner'.
    tenant text NOT NULL,
    capability_id text NOT NULL,
    -- How many of the files in layout/ have run in it.
    layout integer NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (origin, tenant, capability_id)
);
