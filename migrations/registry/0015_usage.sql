-- Calls only append here, so that they wait for no lock. The rows are moved to `usage` every few seconds.
CREATE TABLE new_usage (
    tenant     text COLLATE "C" NOT NULL,
    day        date NOT NULL,
    subject    text COLLATE "C" NOT NULL,
    capability text COLLATE "C" NOT NULL,
    tool       text COLLATE "C" NOT NULL,
    calls      bigint NOT NULL,
    credits    bigint NOT NULL
);

-- Everything is counted twice: for its subject, and for all of them. A report that names no subject reads far fewer rows.
CREATE TABLE usage (
    LIKE new_usage,
    by_subject boolean NOT NULL,
    PRIMARY KEY (tenant, by_subject, day, subject, capability, tool)
) WITH (fillfactor = 90);
CREATE INDEX usage_by_day ON usage (by_subject, day);

CREATE TABLE budget_tallies (
    tenant     text COLLATE "C" NOT NULL,
    -- The budget's name and scope, its window, and whose count it is.
    meter      text COLLATE "C" NOT NULL,
    used       bigint NOT NULL,
    -- Null for never.
    expires_at timestamptz,
    PRIMARY KEY (tenant, meter)
) WITH (fillfactor = 70);
CREATE INDEX budget_tallies_by_expiry ON budget_tallies (expires_at);

-- Recent charges, so that each is made once and given back once, however often that is asked for.
CREATE TABLE credit_charges (
    id          uuid PRIMARY KEY,
    tenant      text NOT NULL,
    -- Of what a backend has charged under an idempotency key; empty for a call.
    fingerprint text NOT NULL DEFAULT '',
    refunded    boolean NOT NULL DEFAULT false,
    expires_at  timestamptz NOT NULL
);
CREATE INDEX credit_charges_by_expiry ON credit_charges (expires_at);

-- Gives each charge all of its credits or none, in their order, and counts those that it makes as usage.
--
-- The first arrays are of the meters, sorted. The next are of the charges. A charge's demands are the `demanded`
-- meters, with their `limits`, up to its place in `last_demands`. `patience` is the longest wait for a lock.
CREATE FUNCTION charge_credits(
    holders text[], meters text[], ends timestamptz[], wanted bigint[],
    ids uuid[], tenants text[], days date[], subjects text[], capabilities text[], tools text[], amounts bigint[],
    fingerprints text[], seconds float8[], last_demands integer[], demanded integer[], limits bigint[], patience text
) RETURNS TABLE (verdict text, counts bigint[]) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    unseen uuid[];
    -- By meter: its level so far, and what its tally says meanwhile.
    levels bigint[];
    tallied bigint[];
    tally bigint;
    made boolean[];
    first_demand integer := 1;
BEGIN
    patience := set_config('lock_timeout', patience, true);
    -- Most charges fit. So all is written first, which also takes the locks, and the rest is undone below.
    WITH noted AS (
        INSERT INTO credit_charges (id, tenant, fingerprint, expires_at)
        SELECT id, tenant, fingerprint, now() + life * interval '1 second'
        FROM unnest(ids, tenants, fingerprints, seconds) charge (id, tenant, fingerprint, life)
        ON CONFLICT DO NOTHING RETURNING id
    ) SELECT coalesce(array_agg(id), '{}') INTO unseen FROM noted;
    FOR m IN 1 .. cardinality(meters) LOOP
        INSERT INTO budget_tallies AS t VALUES (holders[m], meters[m], wanted[m], ends[m])
        ON CONFLICT (tenant, meter) DO UPDATE SET used = t.used + excluded.used, expires_at = excluded.expires_at
        RETURNING used INTO tally;
        tallied[m] := tally;
        levels[m] := tally - wanted[m];
    END LOOP;

    FOR i IN 1 .. cardinality(ids) LOOP
        verdict := 'made';
        counts := '{}';
        IF ids[i] <> ALL (unseen) THEN
            SELECT CASE WHEN refunded OR fingerprint <> fingerprints[i] THEN 'other' ELSE 'repeated' END INTO verdict
            FROM credit_charges WHERE id = ids[i];
        END IF;
        FOR d IN first_demand .. last_demands[i] LOOP
            IF verdict = 'made' AND levels[demanded[d]] + amounts[i] > limits[d] THEN
                verdict := 'spent';
                DELETE FROM credit_charges WHERE id = ids[i];
            END IF;
        END LOOP;
        made[i] := verdict = 'made';
        FOR d IN first_demand .. last_demands[i] LOOP
            IF made[i] THEN
                levels[demanded[d]] := levels[demanded[d]] + amounts[i];
            END IF;
            counts := counts || levels[demanded[d]];
        END LOOP;
        first_demand := last_demands[i] + 1;
        RETURN NEXT;
    END LOOP;

    FOR m IN 1 .. cardinality(meters) LOOP
        CONTINUE WHEN tallied[m] = levels[m];
        UPDATE budget_tallies SET used = levels[m] WHERE (tenant, meter) = (holders[m], meters[m]);
    END LOOP;
    INSERT INTO new_usage
    SELECT tenant, day, subject, capability, tool, count(*) FILTER (WHERE capability <> ''), sum(amount)
    FROM unnest(made, tenants, days, subjects, capabilities, tools, amounts)
        charge (is_made, tenant, day, subject, capability, tool, amount)
    WHERE is_made GROUP BY 1, 2, 3, 4, 5;
END
$$;

-- Gives a call's credits back if it was charged, and keeps it from being charged later. `meters` are sorted.
CREATE FUNCTION refund_credits(
    call uuid, holder text, on_day date, spender text, capability text, tool text, amount bigint, meters text[], seconds float8
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    one text;
BEGIN
    INSERT INTO credit_charges VALUES (call, holder, '', true, now() + seconds * interval '1 second') ON CONFLICT DO NOTHING;
    UPDATE credit_charges SET refunded = true WHERE id = call AND NOT refunded;
    IF FOUND THEN
        FOREACH one IN ARRAY meters LOOP
            UPDATE budget_tallies SET used = used - amount WHERE (tenant, meter) = (holder, one);
        END LOOP;
        INSERT INTO new_usage VALUES (holder, on_day, spender, capability, tool, -1, -amount);
    END IF;
END
$$;
