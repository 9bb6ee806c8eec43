-- The writes on the way of a call, each for a batch of calls in one statement. So a store that is frozen or cut off
-- holds no lock. `@.` stands for the schema.
--
-- Locks are taken in one order: the tenant's row in `usage`, then reservations, then tallies, each kind sorted.
-- The settings keep a plan that was made for an empty table good for a full one.

-- The tallies that the call has added to, as a list of {quota, subject, period}, until it is settled.
-- A call that keeps its charges is never settled. This takes the place of the table `charges`.
ALTER TABLE @.reservations ADD charged jsonb;
CREATE INDEX reservations_by_expiry ON @.reservations (expires_at);

-- A meter is {tenant, quota, subject}, with a `collection` or a `period`. Only rows have holds.
CREATE FUNCTION @.read_meter(meter jsonb, OUT used bigint, OUT held bigint) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    IF meter ? 'collection' THEN
        SELECT (SELECT records FROM @.counts
                WHERE (tenant, subject, collection) = (meter->>'tenant', meter->>'subject', meter->>'collection')),
               count(*)
        INTO used, held FROM @.holds
        WHERE (tenant, quota, subject) = (meter->>'tenant', meter->>'quota', meter->>'subject') AND expires_at > clock_timestamp();
    ELSE
        SELECT calls INTO used FROM @.tallies
        WHERE (tenant, quota, subject, period) = (meter->>'tenant', meter->>'quota', meter->>'subject', meter->>'period');
    END IF;
    used := coalesce(used, 0);
    held := coalesce(held, 0);
END
$$;

-- Gives each call all of its units or none, in the calls' order.
--
-- `meters` are sorted, and each says how many units are `wanted` of it. A call is {tenant, id, ttl, charged, demands}, without
-- an id if it takes nothing. A demand is {meter, limit, consume}, where `meter` counts from 0.
-- `holder` is the tenant of all calls if any takes a hold. `patience` is the longest wait for a lock, if there is one.
CREATE FUNCTION @.take_units(meters jsonb, requests jsonb, holder text, patience text)
RETURNS TABLE (verdict text, obstacle integer, counts bigint[]) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    meter jsonb;
    request jsonb;
    demand jsonb;
    m integer;
    level record;
    tally bigint;
    -- By meter: its level so far, and what its tally says meanwhile.
    used bigint[];
    held bigint[];
    tallied bigint[];
    unseen text[];
    label text;
BEGIN
    IF patience IS NOT NULL THEN
        patience := set_config('lock_timeout', patience, true);
    END IF;
    IF holder IS NOT NULL THEN
        INSERT INTO @.usage (tenant) VALUES (holder) ON CONFLICT (tenant) DO UPDATE SET bytes = 0 WHERE false;
    END IF;
    -- Most calls get their units. So all is written first, which also takes the locks, and the rest is undone below.
    WITH reserved AS (
        INSERT INTO @.reservations (tenant, call_id, settled, expires_at, charged)
        SELECT r->>'tenant', r->>'id', false, statement_timestamp() + make_interval(secs => (r->'ttl')::float8), r->'charged'
        FROM jsonb_array_elements(requests) r WHERE r ? 'id' ORDER BY r->>'tenant' COLLATE "C", r->>'id' COLLATE "C"
        ON CONFLICT DO NOTHING RETURNING tenant, call_id
    ) SELECT coalesce(array_agg(tenant || ' ' || call_id), '{}') INTO unseen FROM reserved;
    FOR i IN 0 .. jsonb_array_length(meters) - 1 LOOP
        meter := meters->i;
        IF meter ? 'period' AND (meter->'wanted')::bigint > 0 THEN
            INSERT INTO @.tallies AS t (tenant, quota, subject, period, calls, expires_at)
            VALUES (meter->>'tenant', meter->>'quota', meter->>'subject', meter->>'period', (meter->'wanted')::bigint,
                    to_timestamp((meter->>'ends')::float8))
            ON CONFLICT (tenant, quota, subject, period) DO UPDATE SET calls = t.calls + excluded.calls RETURNING calls INTO tally;
            tallied[i] := tally;
            used[i] := tally - (meter->'wanted')::bigint;
            held[i] := 0;
        ELSE
            level := @.read_meter(meter);
            used[i] := level.used;
            held[i] := level.held;
        END IF;
    END LOOP;

    FOR i IN 0 .. jsonb_array_length(requests) - 1 LOOP
        request := requests->i;
        label := (request->>'tenant') || ' ' || (request->>'id');
        verdict := 'taken';
        obstacle := 0;
        counts := '{}';
        IF label <> ALL (unseen) AND label IS NOT NULL THEN
            SELECT CASE WHEN bool_or(NOT settled) THEN 'repeated' ELSE 'ended' END INTO verdict FROM @.reservations
            WHERE (tenant, call_id) = (request->>'tenant', request->>'id');
        END IF;
        unseen := array_remove(unseen, label);
        -- A spent quota comes before a held one, so that no call waits only to be refused.
        FOR j IN 0 .. jsonb_array_length(request->'demands') - 1 LOOP
            demand := request->'demands'->j;
            m := (demand->'meter')::integer;
            IF verdict IN ('taken', 'held') AND used[m] >= (demand->>'limit')::bigint THEN
                verdict := 'spent';
                obstacle := j;
            ELSIF verdict = 'taken' AND (demand->'consume')::boolean AND used[m] + held[m] >= (demand->>'limit')::bigint THEN
                verdict := 'held';
                obstacle := j;
            END IF;
        END LOOP;
        FOR j IN 0 .. jsonb_array_length(request->'demands') - 1 LOOP
            demand := request->'demands'->j;
            m := (demand->'meter')::integer;
            IF verdict = 'taken' AND (demand->'consume')::boolean AND tallied[m] IS NOT NULL THEN
                used[m] := used[m] + 1;
            ELSIF verdict = 'taken' AND (demand->'consume')::boolean THEN
                held[m] := held[m] + 1;
                INSERT INTO @.holds (tenant, call_id, quota, subject, expires_at)
                VALUES (holder, request->>'id', meters->m->>'quota', meters->m->>'subject',
                        clock_timestamp() + make_interval(secs => (request->'ttl')::float8));
            END IF;
            counts := counts || used[m];
        END LOOP;
        IF verdict IN ('spent', 'held') AND label IS NOT NULL THEN
            DELETE FROM @.reservations WHERE (tenant, call_id) = (request->>'tenant', request->>'id');
        END IF;
        RETURN NEXT;
    END LOOP;

    FOR i IN 0 .. jsonb_array_length(meters) - 1 LOOP
        CONTINUE WHEN coalesce(tallied[i] = used[i], true);
        meter := meters->i;
        UPDATE @.tallies SET calls = used[i]
        WHERE (tenant, quota, subject, period) = (meter->>'tenant', meter->>'quota', meter->>'subject', meter->>'period');
    END LOOP;
END
$$;

-- Frees the calls' holds, refunds those in `refunded`, and keeps all of them from taking units for `remembered`.
-- Gives what is then used of each meter.
CREATE FUNCTION @.settle_units(holder text, ids text[], refunded text[], remembered interval, meters jsonb)
RETURNS bigint[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    id text;
    freed jsonb := '[]';
    charge jsonb;
    refund record;
    counts bigint[] := '{}';
BEGIN
    INSERT INTO @.reservations AS r (tenant, call_id, settled, expires_at)
    SELECT holder, one, true, statement_timestamp() + remembered FROM unnest(ids) one GROUP BY one ORDER BY one COLLATE "C"
    ON CONFLICT (tenant, call_id) DO UPDATE
    SET settled = true, expires_at = excluded.expires_at, charged = CASE WHEN r.call_id = ANY (refunded) THEN r.charged END;
    FOREACH id IN ARRAY ids LOOP
        -- A hold that is locked is being turned into a row, and waiting for that could be a deadlock.
        DELETE FROM @.holds
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM @.holds WHERE tenant = holder AND call_id = id FOR UPDATE SKIP LOCKED));
    END LOOP;
    FOREACH id IN ARRAY refunded LOOP
        SELECT charged INTO charge FROM @.reservations WHERE tenant = holder AND call_id = id;
        UPDATE @.reservations SET charged = NULL WHERE tenant = holder AND call_id = id AND charged IS NOT NULL;
        WITH earlier AS (DELETE FROM @.charges WHERE tenant = holder AND call_id = id RETURNING quota, subject, period)
        SELECT freed || coalesce(charge, '[]') || coalesce(jsonb_agg(earlier), '[]') INTO freed FROM earlier;
    END LOOP;
    IF freed <> '[]' THEN
        FOR refund IN
            SELECT quota, subject, period, count(*) FROM jsonb_to_recordset(freed) AS (quota text, subject text, period text)
            GROUP BY 1, 2, 3 ORDER BY quota COLLATE "C", subject COLLATE "C", period COLLATE "C"
        LOOP
            UPDATE @.tallies SET calls = greatest(calls - refund.count, 0)
            WHERE (tenant, quota, subject, period) = (holder, refund.quota, refund.subject, refund.period);
        END LOOP;
    END IF;
    FOR i IN 0 .. jsonb_array_length(meters) - 1 LOOP
        counts := counts || (@.read_meter(meters->i)).used;
    END LOOP;
    RETURN counts;
END
$$;

-- Inserts each of one tenant's documents, with its counts, or says which bound it would pass.
--
-- A request is {id, call, subject, collection, stamp, quotas}, and a quota is {quota, subject, limit}.
-- `bounds` is {collections, document, tenant, overhead}, of which the last three are bytes.
CREATE FUNCTION @.insert_records(holder text, requests jsonb, docs text[], bounds jsonb)
RETURNS TABLE (verdict text, obstacle integer) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    request jsonb;
    gate jsonb;
    document jsonb;
    size bigint;
    total bigint;
    latest bigint;
    taken bigint;
BEGIN
    INSERT INTO @.usage (tenant) VALUES (holder) ON CONFLICT (tenant) DO UPDATE SET bytes = 0 WHERE false;
    SELECT bytes, last_position INTO total, latest FROM @.usage WHERE tenant = holder;
    <<next_request>>
    FOR i IN 0 .. jsonb_array_length(requests) - 1 LOOP
        request := requests->i;
        FOR j IN 0 .. jsonb_array_length(request->'quotas') - 1 LOOP
            gate := request->'quotas'->j;
            -- A call without a hold must leave room for those that have one.
            SELECT coalesce((SELECT records FROM @.counts
                             WHERE (tenant, subject, collection) = (holder, gate->>'subject', request->>'collection')), 0)
                   + CASE WHEN bool_or(call_id = request->>'call') THEN 0 ELSE count(*) END
            INTO taken FROM @.holds
            WHERE (tenant, quota, subject) = (holder, gate->>'quota', gate->>'subject') AND expires_at > clock_timestamp();
            IF taken >= (gate->'limit')::bigint THEN
                verdict := 'quota';
                obstacle := j;
                RETURN NEXT;
                CONTINUE next_request;
            END IF;
        END LOOP;
        document := docs[i + 1]::jsonb || (request->'stamp');
        size := octet_length(document::text) + (bounds->'overhead')::bigint;
        obstacle := 0;
        SELECT CASE
            WHEN NOT EXISTS (SELECT FROM @.counts WHERE (tenant, subject, collection) = (holder, '', request->>'collection'))
                AND (SELECT count(*) FROM @.counts WHERE tenant = holder AND subject = '') >= (bounds->'collections')::bigint
                THEN 'collections'
            WHEN size - (bounds->'overhead')::bigint > (bounds->'document')::bigint THEN 'document'
            WHEN total + size > (bounds->'tenant')::bigint THEN 'tenant'
            ELSE 'inserted' END INTO verdict;
        IF verdict = 'inserted' THEN
            total := total + size;
            latest := latest + 1;
            INSERT INTO @.records (id, tenant, subject, collection, doc, position, bytes)
            VALUES ((request->>'id')::uuid, holder, request->>'subject', request->>'collection', document, latest, size);
            INSERT INTO @.counts AS c (tenant, subject, collection, records)
            SELECT holder, whose, request->>'collection', 1 FROM unnest(array_remove(ARRAY[request->>'subject'], '') || ''::text) whose
            ON CONFLICT (tenant, subject, collection) DO UPDATE SET records = c.records + 1;
            FOR j IN 0 .. jsonb_array_length(request->'quotas') - 1 LOOP
                DELETE FROM @.holds WHERE (tenant, call_id, quota) = (holder, request->>'call', request->'quotas'->j->>'quota');
            END LOOP;
        END IF;
        RETURN NEXT;
    END LOOP;
    UPDATE @.usage SET bytes = total, last_position = latest WHERE tenant = holder AND last_position < latest;
END
$$;
