-- The writes of idempotency keys, each for a batch of several tenants' calls. The settings keep a plan that was made for
-- an empty table good for a full one.

-- Gives the calls whose keys are new, and are theirs now. A known key is passed over without a wait for its lock.
CREATE FUNCTION claim_keys(
    tenants text[], capabilities text[], tools text[], keys text[], fingerprints text[], calls uuid[], lease interval, seconds float8
) RETURNS SETOF uuid LANGUAGE plpgsql SET lock_timeout = '200ms'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY
    INSERT INTO idempotency_keys (tenant, capability, tool, key, fingerprint, call_id, running_until, expires_at)
    SELECT claim.*, now() + lease, now() + seconds * interval '1 second'
    FROM unnest(tenants, capabilities, tools, keys, fingerprints, calls) claim (tenant, capability, tool, key, fingerprint, id)
    WHERE (SELECT true FROM idempotency_keys known
           WHERE (known.tenant, known.capability, known.tool, known.key) = (claim.tenant, claim.capability, claim.tool, claim.key)) IS NULL
    -- So that two replicas which claim the same keys cannot wait for each other.
    ORDER BY 1, 2, 3, 4, 6
    ON CONFLICT DO NOTHING RETURNING call_id;
END
$$;

-- Stores the results of calls under their idempotency keys, and gives the calls for which it has. It waits for no lock,
-- since every tenant's audit entries are in the same statement.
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
