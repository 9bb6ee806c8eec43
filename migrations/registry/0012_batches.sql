-- Stores the results of calls under their idempotency keys, and gives the calls for which it has. It waits for no lock,
-- since every tenant's audit entries are in the same statement.
--
-- The settings keep a plan that was made for an empty table good for a full one.
CREATE FUNCTION store_results(calls uuid[], outcomes text[], results text[]) RETURNS SETOF uuid LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY
    UPDATE idempotency_keys
    SET outcome = outcomes[array_position(calls, call_id)], result = results[array_position(calls, call_id)]
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM idempotency_keys WHERE call_id = ANY (calls) FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING call_id;
END
$$;

-- An operator with a long log makes it beforehand, with CONCURRENTLY.
CREATE INDEX IF NOT EXISTS audit_log_by_subject ON audit_log (subject, tenant, id);
