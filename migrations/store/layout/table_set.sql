-- Runs once in the schema of a capability's declared tables. The capability's role can reach these two tables only
-- through the functions, which run as their owner.

-- Whose rows a connection's present transaction may touch. A setting would not do: any statement can change one.
CREATE UNLOGGED TABLE _host_bindings (pid integer PRIMARY KEY, xid xid8 NOT NULL, tenant text NOT NULL);

-- Every write of a tenant locks its row here first. So they run one at a time, and each sees all before it.
CREATE TABLE _host_usage (tenant text PRIMARY KEY, bytes bigint NOT NULL DEFAULT 0);

CREATE FUNCTION _host_tenant() RETURNS text LANGUAGE sql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT tenant FROM _host_bindings WHERE pid = pg_backend_pid() AND xid = pg_current_xact_id_if_assigned()
$$;

CREATE FUNCTION _host_bytes() RETURNS bigint LANGUAGE sql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT coalesce((SELECT bytes FROM _host_usage WHERE tenant = _host_tenant()), 0)
$$;

-- Works once in a transaction, and the store is always the first to call it.
CREATE FUNCTION _host_enter(who text, writes boolean) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO _host_bindings AS bound VALUES (pg_backend_pid(), pg_current_xact_id(), who)
    ON CONFLICT (pid) DO UPDATE SET xid = excluded.xid, tenant = excluded.tenant WHERE bound.xid <> excluded.xid;
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = 'this transaction already has its tenant';
    END IF;
    IF writes THEN
        INSERT INTO _host_usage AS used (tenant) VALUES (who) ON CONFLICT (tenant) DO UPDATE SET bytes = used.bytes;
    END IF;
    RETURN _host_bytes();
END $$;

-- A row's text, and about what PostgreSQL spends on any row.
CREATE FUNCTION _host_size(anyelement) RETURNS bigint LANGUAGE sql STABLE SET timezone = 'UTC' AS $$
    SELECT octet_length(to_jsonb($1)::text) + 64
$$;

CREATE FUNCTION _host_count() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP <> 'DELETE' THEN
        UPDATE _host_usage SET bytes = bytes + change.size
        FROM (SELECT tenant_id, sum(_host_size(_row)) AS size FROM _added _row GROUP BY 1) change
        WHERE tenant = change.tenant_id;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        UPDATE _host_usage SET bytes = bytes - change.size
        FROM (SELECT tenant_id, sum(_host_size(_row)) AS size FROM _removed _row GROUP BY 1) change
        WHERE tenant = change.tenant_id;
    END IF;
    RETURN NULL;
END $$;
