-- The identity provider's name for a person; empty for none. Applying a tenant file keeps these distinct.
ALTER TABLE subjects ADD oauth_sub text COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX subjects_by_oauth_sub ON subjects (tenant, oauth_sub);

-- Empty for a bearer key.
ALTER TABLE keys ADD public_key bytea NOT NULL DEFAULT '', ADD allow_unbound boolean NOT NULL DEFAULT false;

-- One row for each signed request, kept for longer than its timestamp can pass.
CREATE TABLE signatures (
    key_id      text COLLATE "C" NOT NULL,
    nonce       text NOT NULL,
    -- SHA-256 of the bearer token with which the gateway serves that request.
    ticket_hash text NOT NULL UNIQUE,
    used_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (key_id, nonce)
);
CREATE INDEX signatures_by_age ON signatures (used_at);
