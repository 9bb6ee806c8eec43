-- The role's password, encrypted. A role that has a plain `password` is replaced, and that column is then null.
ALTER TABLE table_sets ADD sealed_password bytea;
