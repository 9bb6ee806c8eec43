-- Charges the calls of a batch that clearly fit their quotas, and names the rest as `stopped`: take_units judges those.
-- The registry calls it, in the statement that claims the calls' idempotency keys. It counts only calls, not rows.
--
-- `passed_over` are calls that must not be charged. `counts` says what is used of each meter afterwards.
CREATE FUNCTION @.charge_calls(
    passed_over uuid[],
    -- The calls, each with what `reservations.charged` is to hold.
    ids uuid[], tenants text[], seconds float8[], charges jsonb[],
    -- The meters, sorted, each with the units that are wanted of it.
    holders text[], quotas text[], subjects text[], periods text[], ends float8[], wanted bigint[],
    -- The demands: a call takes so many units of the meter at this place. It clearly fits if the whole batch keeps to its limit.
    takers uuid[], units bigint[], places integer[], limits bigint[],
    OUT stopped uuid[], OUT counts bigint[]
) LANGUAGE plpgsql SET lock_timeout = '200ms'
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    reserved uuid[];
    undone record;
BEGIN
    -- Most batches fit whole. So all is written first, which also takes the locks, and the rest is undone below.
    -- The calls are new, and no other batch has them, so their order cannot cause a deadlock.
    WITH noted AS (
        INSERT INTO @.reservations (tenant, call_id, settled, expires_at, charged)
        SELECT tenant, id::text, false, statement_timestamp() + life * interval '1 second', charged
        FROM unnest(ids, tenants, seconds, charges) call (id, tenant, life, charged) WHERE id <> ALL (passed_over)
        ON CONFLICT DO NOTHING RETURNING call_id::uuid
    ) SELECT coalesce(array_agg(call_id), '{}') INTO reserved FROM noted;
    IF cardinality(reserved) < cardinality(ids) THEN
        wanted := ARRAY(
            SELECT coalesce(sum(unit) FILTER (WHERE taker = ANY (reserved)), 0)
            FROM unnest(takers, units, places) demand (taker, unit, place) GROUP BY place ORDER BY place
        );
    END IF;
    INSERT INTO @.tallies AS t (tenant, quota, subject, period, calls, expires_at)
    SELECT holder, quota, subject, period, calls, to_timestamp(ending)
    FROM unnest(holders, quotas, subjects, periods, wanted, ends) meter (holder, quota, subject, period, calls, ending) WHERE calls > 0
    ON CONFLICT (tenant, quota, subject, period) DO UPDATE SET calls = t.calls + excluded.calls;
    counts := ARRAY(
        SELECT coalesce((SELECT calls FROM @.tallies
                         WHERE (tenant, quota, subject, period) = (holders[m], quotas[m], subjects[m], periods[m])), 0)
        FROM generate_subscripts(holders, 1) m ORDER BY m
    );
    stopped := ARRAY(
        SELECT id FROM unnest(ids) id WHERE id <> ALL (reserved)
        UNION ALL SELECT taker FROM unnest(takers, places, limits) demand (taker, place, bound) WHERE counts[place] > bound
    );
    IF stopped = '{}' THEN
        RETURN;
    END IF;

    FOR undone IN SELECT * FROM unnest(ids, tenants) call (id, tenant) WHERE id = ANY (stopped) AND id = ANY (reserved) LOOP
        DELETE FROM @.reservations WHERE (tenant, call_id) = (undone.tenant, undone.id::text);
    END LOOP;
    FOR undone IN
        SELECT place, sum(unit) FROM unnest(takers, units, places) demand (taker, unit, place)
        WHERE taker = ANY (stopped) AND taker = ANY (reserved) AND unit > 0 GROUP BY place
    LOOP
        counts[undone.place] := counts[undone.place] - undone.sum;
        UPDATE @.tallies SET calls = counts[undone.place]
        WHERE (tenant, quota, subject, period) = (holders[undone.place], quotas[undone.place], subjects[undone.place], periods[undone.place]);
    END LOOP;
END
$$;
