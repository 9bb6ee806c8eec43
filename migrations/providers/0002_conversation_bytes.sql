-- What each tenant's turns take together. Triggers keep it true, also for a replica that does not know of it.
CREATE TABLE conversation_bytes (
    tenant text PRIMARY KEY,
    bytes bigint NOT NULL
);

-- A turn counts for 256 bytes beside its text, so that empty ones are bounded too.
CREATE FUNCTION count_turns() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO conversation_bytes AS known SELECT tenant, sum(256 + octet_length(content)) FROM changed GROUP BY tenant
        ON CONFLICT (tenant) DO UPDATE SET bytes = known.bytes + excluded.bytes;
    ELSE
        UPDATE conversation_bytes known SET bytes = known.bytes - gone.bytes
        FROM (SELECT tenant, sum(256 + octet_length(content)) AS bytes FROM changed GROUP BY tenant) gone
        WHERE known.tenant = gone.tenant;
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER added AFTER INSERT ON turns REFERENCING NEW TABLE AS changed EXECUTE FUNCTION count_turns();
CREATE TRIGGER removed AFTER DELETE ON turns REFERENCING OLD TABLE AS changed EXECUTE FUNCTION count_turns();

INSERT INTO conversation_bytes SELECT tenant, sum(256 + octet_length(content)) FROM turns GROUP BY tenant;
