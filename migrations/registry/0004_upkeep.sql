-- The secrets that a key had before it was rotated. They stay listed, so that none is ever adopted as a new key.
CREATE TABLE retired_secrets (
    hash        text PRIMARY KEY,
    key_id      text COLLATE "C" NOT NULL REFERENCES keys ON DELETE CASCADE,
    valid_until timestamptz NOT NULL
);
CREATE INDEX retired_secrets_by_key ON retired_secrets (key_id);

-- A tenant that is purged and made again must not repeat a revision, or a replica would keep its old copy.
ALTER TABLE tenants ALTER revision SET DEFAULT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;

-- None of its sessions lasts beyond this.
ALTER TABLE conversations ADD used_until timestamptz NOT NULL DEFAULT now() + interval '30 days';
CREATE INDEX conversations_by_age ON conversations (used_until);

CREATE INDEX audit_log_by_age ON audit_log (receipt, time);
