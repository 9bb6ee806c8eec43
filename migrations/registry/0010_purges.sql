-- Tenants whose purge has begun and not ended. Their names stay taken, or a newcomer would inherit what is left.
CREATE TABLE purges (id text PRIMARY KEY);

-- A session says itself where its roles came from.
UPDATE approvals SET session = session || jsonb_build_object('named_roles', NOT registered_roles);
ALTER TABLE approvals DROP registered_roles;
