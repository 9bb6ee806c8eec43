-- What subjects' secrets are bound to, and the first version that had it. Empty until the row is published again.
ALTER TABLE capabilities ADD binding text NOT NULL DEFAULT '', ADD bound_since text NOT NULL DEFAULT '';
