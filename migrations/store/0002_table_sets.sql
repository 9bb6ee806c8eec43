-- One row for each capability that declares tables. The row is also the lock under which they are made and extended.
CREATE TABLE table_sets (
    schema text PRIMARY KEY,
    -- The login role that runs the capability's SQL. Roles belong to the whole cluster, so its name is random.
    -- Both are null only within the transaction that adds the row.
    role text,
    password text,
    -- Every table, column, key and index that any version has declared.
    declared jsonb NOT NULL DEFAULT '[]'
);
