-- A plan keeps its switches, roles and policy as a tenant does, under the id '*:<name>', which no tenant can have.
ALTER TABLE tenants ADD plan text COLLATE "C" REFERENCES tenants;
CREATE INDEX tenants_by_plan ON tenants (plan) WHERE plan IS NOT NULL;

-- The ids whose rows count for a tenant, the widest first. The second is null without a plan.
CREATE FUNCTION lineage(own text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY['*', (SELECT plan FROM tenants WHERE id = own), own COLLATE "C"] COLLATE "default"
$$;

-- The operator has switched it on although the tenant's plan has it off.
ALTER TABLE switches ADD over_plan boolean NOT NULL DEFAULT false;

-- The narrowest switch wins, but what a plan has off stays off.
CREATE FUNCTION switches_of(own text, plan text) RETURNS TABLE (capability text, enabled boolean) LANGUAGE sql STABLE AS $$
    SELECT DISTINCT ON (capability) capability, enabled FROM switches WHERE tenant IN ('*', plan, own)
    ORDER BY capability,
        CASE WHEN tenant = own AND over_plan THEN 0 WHEN tenant = plan AND NOT enabled THEN 1
             WHEN tenant = own THEN 2 WHEN tenant = plan THEN 3 ELSE 4 END
$$;

-- Rules, costs, budgets and what is recorded.
CREATE TABLE policies (
    tenant text COLLATE "C" PRIMARY KEY REFERENCES tenants,
    spec   jsonb NOT NULL
);

-- That of the rule which asked for the approval.
ALTER TABLE approvals ADD message text NOT NULL DEFAULT '';

-- Each is sealed by config. A tenant has several if they were made at once, or if an encryption key was lost.
CREATE TABLE data_keys (
    tenant text COLLATE "C" NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (tenant, sealed)
);

CREATE TABLE webhooks (
    tenant text COLLATE "C" NOT NULL REFERENCES tenants,
    name   text COLLATE "C" NOT NULL,
    events text[] NOT NULL,
    -- Its URL and its secret, under a data key.
    sealed bytea NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE call_records (
    tenant     text COLLATE "C" NOT NULL,
    call_id    uuid NOT NULL,
    expires_at timestamptz NOT NULL,
    -- Arguments and result, under a data key.
    sealed     bytea NOT NULL,
    PRIMARY KEY (tenant, call_id)
);
ALTER TABLE call_records ALTER sealed SET STORAGE EXTERNAL;
CREATE INDEX call_records_by_expiry ON call_records (expires_at);
