-- The capability whose users are the tenant's `user:` subjects.
ALTER TABLE tenants ADD directory text;
CREATE INDEX keys_by_subject ON keys (tenant, subject) WHERE subject <> '';

-- As the manifest declares it.
ALTER TABLE capabilities ADD resident boolean NOT NULL DEFAULT false;

CREATE TABLE residents (
    tenant       text COLLATE "C" NOT NULL,
    capability   text NOT NULL,
    -- A row that is no longer wanted stays until its lease has run out, so that no second child can start beside the first.
    wanted       boolean NOT NULL DEFAULT true,
    lease_id     uuid UNIQUE,
    leased_until timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, capability)
);
CREATE INDEX residents_due ON residents (leased_until) WHERE wanted;
