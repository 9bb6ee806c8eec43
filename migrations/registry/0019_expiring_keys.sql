-- Null for a key that lasts until it is revoked. Earlier releases join keys with tables that have an `expires_at`.
ALTER TABLE keys ADD COLUMN ends_at timestamptz;
CREATE INDEX keys_by_end ON keys (ends_at) WHERE ends_at IS NOT NULL;
