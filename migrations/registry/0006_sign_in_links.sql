-- A code that can be traded once for a token, which then stands in for a key. All three are kept as SHA-256.
CREATE TABLE sign_in_links (
    code_hash  text PRIMARY KEY,
    -- The secret and not the id, so that the link ends when the key gets another secret.
    key_hash   text NOT NULL,
    -- Null until the code is used.
    token_hash text UNIQUE,
    -- The code's end, and then the token's.
    expires_at timestamptz NOT NULL
);
CREATE INDEX sign_in_links_by_key ON sign_in_links (key_hash);
