-- Leaves out the calls that have nothing to free or refund: those whose holds have all become rows, and that have no charge.
-- If no call is left, settling only reads, and so waits for no commit.
--
-- A call that is left out cannot take units again, because its reservation is there. One with a charge stays in, because
-- settling is what makes that charge final.
CREATE FUNCTION @.calls_to_settle(holder text, ids text[], refunded text[]) RETURNS text[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM unnest(ids) id
        WHERE id = ANY (refunded)
            OR (SELECT true FROM @.holds WHERE (tenant, call_id) = (holder, id) LIMIT 1)
            OR (SELECT charged FROM @.reservations WHERE (tenant, call_id) = (holder, id)) IS DISTINCT FROM '[]'
    );
END
$$;
