-- Named things that a capability keeps for a tenant, and that roles grant one by one.
CREATE TABLE items (
    tenant      text COLLATE "C" NOT NULL REFERENCES tenants,
    capability  text NOT NULL,
    name        text COLLATE "C" NOT NULL,
    description text NOT NULL,
    -- A JSON object.
    meta        text NOT NULL,
    content     text NOT NULL,
    PRIMARY KEY (tenant, capability, name)
);
