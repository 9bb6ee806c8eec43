CREATE ROLE capmesh_82438f4ae718436da81bbc5e03556c10;
ALTER ROLE capmesh_82438f4ae718436da81bbc5e03556c10 WITH NOSUPERUSER NOINHERIT NOCREATEROLE NOCREATEDB LOGIN NOREPLICATION NOBYPASSRLS PASSWORD 'SCRAM-SHA-256$4096:xXzmG3G4b0GIxWZja0BGRQ==$KVWsxaSB2vqw7pYBnbSTD70f7RMCOEepKzA9c8ZR3cU=:DaC1219C8be4aZU8vL0ahxIF95kYd/VWRNkePzEbdQY=';
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA capmesh_providers;
CREATE SCHEMA capmesh_registry;
CREATE SCHEMA capmesh_store;
CREATE SCHEMA mcp_own_bc69810e492356ef6aae1ea69e4c2abe;
CREATE SCHEMA mcp_shop_5f8ad15286e46a6746906be4beef4e66;
CREATE SCHEMA mcp_shop_78643f5cc85215083d9ae866d6031225;
CREATE SCHEMA mcp_slip_1df6b1a189943e3011a79ec5c5363421;
CREATE FUNCTION capmesh_registry.notify_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_notify('capmesh_changes', TG_ARGV[0] || ' ' || OLD.id);
    RETURN NULL;
END
$$;
CREATE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_bytes() RETURNS bigint
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'mcp_shop_5f8ad15286e46a6746906be4beef4e66', 'pg_temp'
    AS $$
    SELECT coalesce((SELECT bytes FROM _host_usage WHERE tenant = _host_tenant()), 0)
$$;
CREATE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_count() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'mcp_shop_5f8ad15286e46a6746906be4beef4e66', 'pg_temp'
    AS $$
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
CREATE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_enter(who text, writes boolean) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'mcp_shop_5f8ad15286e46a6746906be4beef4e66', 'pg_temp'
    AS $$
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
CREATE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_size(anyelement) RETURNS bigint
    LANGUAGE sql STABLE
    SET "TimeZone" TO 'UTC'
    AS $_$
    SELECT octet_length(to_jsonb($1)::text) + 64
$_$;
CREATE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_tenant() RETURNS text
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'mcp_shop_5f8ad15286e46a6746906be4beef4e66', 'pg_temp'
    AS $$
    SELECT tenant FROM _host_bindings WHERE pid = pg_backend_pid() AND xid = pg_current_xact_id_if_assigned()
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE capmesh_providers._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE capmesh_providers.calendar_attempts (
    id uuid NOT NULL,
    tenant text NOT NULL,
    event_id text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE capmesh_providers.calendar_events (
    tenant text NOT NULL,
    id text NOT NULL,
    starts_at timestamp with time zone NOT NULL,
    ends_at timestamp with time zone NOT NULL,
    summary text NOT NULL,
    description text NOT NULL,
    attendee text NOT NULL,
    location text DEFAULT ''::text NOT NULL
);
CREATE TABLE capmesh_providers.connectors (
    tenant text NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    sealed bytea NOT NULL,
    shown_json text NOT NULL,
    operations text[] NOT NULL,
    location text NOT NULL,
    tested_at timestamp with time zone NOT NULL,
    test_error text NOT NULL
);
CREATE TABLE capmesh_providers.conversations (
    tenant text NOT NULL,
    id text NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_providers.inference_reservations (
    id uuid NOT NULL,
    tenant text NOT NULL,
    day date NOT NULL,
    tokens bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE capmesh_providers.inference_usage (
    tenant text NOT NULL,
    day date NOT NULL,
    tokens bigint NOT NULL
);
CREATE TABLE capmesh_providers.notes (
    tenant text NOT NULL,
    path text NOT NULL COLLATE pg_catalog."C",
    id uuid NOT NULL,
    genre text NOT NULL,
    title text NOT NULL,
    summary text NOT NULL,
    published boolean NOT NULL,
    aliases text[] NOT NULL,
    links text[] NOT NULL,
    lead text NOT NULL,
    headings text[] NOT NULL,
    body text NOT NULL,
    search tsvector NOT NULL,
    digest text NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL,
    withheld boolean DEFAULT false NOT NULL
);
CREATE TABLE capmesh_providers.outbox (
    id uuid NOT NULL,
    "position" bigint NOT NULL,
    tenant text NOT NULL,
    connector text NOT NULL,
    verb text NOT NULL,
    target text NOT NULL,
    order_key text,
    write_json text NOT NULL,
    capability_id text NOT NULL,
    call_id text NOT NULL,
    state text DEFAULT 'pending'::text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    last_error text DEFAULT ''::text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    next_attempt_at timestamp with time zone DEFAULT now() NOT NULL,
    leased_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    CONSTRAINT outbox_state_check CHECK ((state = ANY (ARRAY['pending'::text, 'delivered'::text, 'failed'::text])))
);
ALTER TABLE capmesh_providers.outbox ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME capmesh_providers.outbox_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE capmesh_providers.reports (
    tenant text NOT NULL,
    id uuid NOT NULL,
    conversation_id text NOT NULL,
    subject text NOT NULL,
    capability_id text NOT NULL,
    html text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_providers.tenant_locks (
    tenant text NOT NULL,
    purpose text NOT NULL
);
CREATE TABLE capmesh_providers.turns (
    tenant text NOT NULL,
    conversation_id text NOT NULL,
    "position" bigint NOT NULL,
    id text,
    role text NOT NULL,
    content text NOT NULL
);
ALTER TABLE capmesh_providers.turns ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME capmesh_providers.turns_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE capmesh_registry._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE capmesh_registry.approvals (
    id uuid NOT NULL,
    tenant text NOT NULL,
    holder text NOT NULL,
    key_id text NOT NULL,
    session jsonb NOT NULL,
    turn_id text NOT NULL,
    capability text NOT NULL,
    tool text NOT NULL,
    exposed_name text NOT NULL,
    arguments text NOT NULL,
    input_responses text NOT NULL,
    request_state text,
    idempotency_key text NOT NULL,
    receipt boolean NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    kept_until timestamp with time zone NOT NULL,
    approved boolean,
    decided_at timestamp with time zone,
    decider_key_id text DEFAULT ''::text NOT NULL,
    decider_kind text DEFAULT ''::text NOT NULL,
    decider_user_id text DEFAULT ''::text NOT NULL,
    note text DEFAULT ''::text NOT NULL,
    running_until timestamp with time zone,
    outcome text,
    result text
);
CREATE TABLE capmesh_registry.audit_log (
    id uuid NOT NULL,
    "time" timestamp with time zone NOT NULL,
    tenant text NOT NULL,
    action text NOT NULL,
    key_id text NOT NULL,
    subject text NOT NULL,
    caller_kind text NOT NULL,
    caller_user_id text NOT NULL,
    session_id text NOT NULL,
    conversation_id text NOT NULL,
    turn_id text NOT NULL,
    capability_id text NOT NULL,
    tool text NOT NULL,
    result text NOT NULL,
    receipt boolean NOT NULL,
    detail text NOT NULL
);
CREATE TABLE capmesh_registry.capabilities (
    origin text NOT NULL,
    tenant text NOT NULL,
    source text NOT NULL,
    id text NOT NULL,
    version text,
    manifest text,
    resolved boolean NOT NULL,
    problem text NOT NULL,
    warnings text[] NOT NULL,
    hooks text[] DEFAULT '{}'::text[] NOT NULL,
    off_by_default boolean DEFAULT false NOT NULL
);
CREATE TABLE capmesh_registry.conversations (
    tenant text NOT NULL,
    id text NOT NULL,
    holder text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    used_until timestamp with time zone DEFAULT (now() + '30 days'::interval) NOT NULL
);
CREATE TABLE capmesh_registry.deliveries (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    serial bigint NOT NULL,
    tenant text NOT NULL,
    capability text NOT NULL,
    hook text,
    event jsonb,
    chain text DEFAULT ''::text NOT NULL,
    depth integer DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    attempt_id uuid,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    dead_at timestamp with time zone,
    problem text DEFAULT ''::text NOT NULL,
    CONSTRAINT deliveries_check CHECK (((hook IS NULL) <> (event IS NULL)))
);
ALTER TABLE capmesh_registry.deliveries ALTER COLUMN serial ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME capmesh_registry.deliveries_serial_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE capmesh_registry.event_head (
    single boolean DEFAULT true NOT NULL,
    "position" bigint NOT NULL,
    CONSTRAINT event_head_single_check CHECK (single)
);
CREATE TABLE capmesh_registry.event_trims (
    tenant text NOT NULL,
    "position" bigint NOT NULL
);
CREATE TABLE capmesh_registry.events (
    id uuid NOT NULL,
    serial bigint NOT NULL,
    "position" bigint,
    tenant text NOT NULL,
    source text NOT NULL,
    type text NOT NULL,
    payload text NOT NULL,
    "time" timestamp with time zone NOT NULL,
    call_id text NOT NULL,
    chain text NOT NULL
);
ALTER TABLE capmesh_registry.events ALTER COLUMN serial ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME capmesh_registry.events_serial_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE capmesh_registry.hook_states (
    tenant text NOT NULL COLLATE pg_catalog."C",
    capability text NOT NULL,
    enabled boolean NOT NULL
);
CREATE TABLE capmesh_registry.idempotency_keys (
    tenant text NOT NULL,
    capability text NOT NULL,
    tool text NOT NULL,
    key text NOT NULL,
    fingerprint text NOT NULL,
    call_id uuid NOT NULL,
    running_until timestamp with time zone NOT NULL,
    outcome text,
    result text,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE capmesh_registry.issued_subjects (
    tenant text NOT NULL COLLATE pg_catalog."C",
    capability text NOT NULL,
    key text NOT NULL,
    subject text NOT NULL COLLATE pg_catalog."C",
    role text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_registry.items (
    tenant text NOT NULL COLLATE pg_catalog."C",
    capability text NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    description text NOT NULL,
    meta text NOT NULL,
    content text NOT NULL
);
CREATE TABLE capmesh_registry.keys (
    id text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL,
    kind text NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    label text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    revoked_at timestamp with time zone,
    public_key bytea DEFAULT '\x'::bytea NOT NULL,
    allow_unbound boolean DEFAULT false NOT NULL
);
CREATE TABLE capmesh_registry.listings (
    version text NOT NULL,
    tenant text NOT NULL,
    offered bytea NOT NULL,
    accepted bytea NOT NULL,
    with_secrets boolean NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_registry.package_chunks (
    version text NOT NULL,
    "position" integer NOT NULL,
    bytes bytea NOT NULL
);
ALTER TABLE ONLY capmesh_registry.package_chunks ALTER COLUMN bytes SET STORAGE EXTERNAL;
CREATE TABLE capmesh_registry.packages (
    version text NOT NULL,
    used_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_registry.purges (
    id text NOT NULL
);
CREATE TABLE capmesh_registry.reloads (
    count bigint NOT NULL
);
CREATE TABLE capmesh_registry.retired_secrets (
    hash text NOT NULL,
    key_id text NOT NULL COLLATE pg_catalog."C",
    valid_until timestamp with time zone NOT NULL
);
CREATE TABLE capmesh_registry.roles (
    tenant text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    spec jsonb NOT NULL
);
CREATE TABLE capmesh_registry.sessions (
    id text NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    roles text[] NOT NULL,
    key_id text NOT NULL COLLATE pg_catalog."C",
    frozen jsonb NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    closed boolean DEFAULT false NOT NULL
);
CREATE TABLE capmesh_registry.sign_in_links (
    code_hash text NOT NULL,
    key_hash text NOT NULL,
    token_hash text,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE capmesh_registry.signatures (
    key_id text NOT NULL COLLATE pg_catalog."C",
    nonce text NOT NULL,
    ticket_hash text NOT NULL,
    used_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_registry.subjects (
    tenant text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    roles text[] NOT NULL,
    deny jsonb NOT NULL,
    oauth_sub text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE capmesh_registry.switches (
    tenant text NOT NULL COLLATE pg_catalog."C",
    capability text NOT NULL,
    enabled boolean NOT NULL
);
CREATE TABLE capmesh_registry.tenants (
    id text NOT NULL COLLATE pg_catalog."C",
    full_name text,
    email text,
    timezone text,
    revision bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * (1000000)::numeric))::bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_store._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE capmesh_store.schemas (
    name text NOT NULL,
    origin text NOT NULL,
    tenant text NOT NULL,
    capability_id text NOT NULL,
    layout integer DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE capmesh_store.table_sets (
    schema text NOT NULL,
    role text,
    password text,
    declared jsonb DEFAULT '[]'::jsonb NOT NULL
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.charges (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.claims (
    tenant text NOT NULL,
    collection text NOT NULL,
    key text NOT NULL,
    holder text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.counts (
    tenant text NOT NULL,
    subject text NOT NULL,
    collection text NOT NULL,
    records bigint NOT NULL,
    CONSTRAINT counts_records_check CHECK ((records >= 0))
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.holds (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.records (
    id uuid NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    collection text NOT NULL,
    doc jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    "position" bigint NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.reservations (
    tenant text NOT NULL,
    call_id text NOT NULL,
    settled boolean NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.settings (
    tenant text NOT NULL,
    scope text NOT NULL,
    key text NOT NULL,
    value jsonb NOT NULL
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.tallies (
    tenant text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    calls bigint NOT NULL,
    expires_at timestamp with time zone,
    CONSTRAINT tallies_calls_check CHECK ((calls >= 0))
);
CREATE TABLE mcp_own_bc69810e492356ef6aae1ea69e4c2abe.usage (
    tenant text NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    last_position bigint DEFAULT 0 NOT NULL
);
CREATE UNLOGGED TABLE mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_bindings (
    pid integer NOT NULL,
    xid xid8 NOT NULL,
    tenant text NOT NULL
);
CREATE TABLE mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_usage (
    tenant text NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL
);
CREATE TABLE mcp_shop_5f8ad15286e46a6746906be4beef4e66.items (
    tenant_id text DEFAULT mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_tenant() NOT NULL,
    name text
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.charges (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.claims (
    tenant text NOT NULL,
    collection text NOT NULL,
    key text NOT NULL,
    holder text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.counts (
    tenant text NOT NULL,
    subject text NOT NULL,
    collection text NOT NULL,
    records bigint NOT NULL,
    CONSTRAINT counts_records_check CHECK ((records >= 0))
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.holds (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.records (
    id uuid NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    collection text NOT NULL,
    doc jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    "position" bigint NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.reservations (
    tenant text NOT NULL,
    call_id text NOT NULL,
    settled boolean NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.settings (
    tenant text NOT NULL,
    scope text NOT NULL,
    key text NOT NULL,
    value jsonb NOT NULL
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.tallies (
    tenant text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    calls bigint NOT NULL,
    expires_at timestamp with time zone,
    CONSTRAINT tallies_calls_check CHECK ((calls >= 0))
);
CREATE TABLE mcp_shop_78643f5cc85215083d9ae866d6031225.usage (
    tenant text NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    last_position bigint DEFAULT 0 NOT NULL
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.charges (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.claims (
    tenant text NOT NULL,
    collection text NOT NULL,
    key text NOT NULL,
    holder text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.counts (
    tenant text NOT NULL,
    subject text NOT NULL,
    collection text NOT NULL,
    records bigint NOT NULL,
    CONSTRAINT counts_records_check CHECK ((records >= 0))
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.holds (
    tenant text NOT NULL,
    call_id text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.records (
    id uuid NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    collection text NOT NULL,
    doc jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    "position" bigint NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.reservations (
    tenant text NOT NULL,
    call_id text NOT NULL,
    settled boolean NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.settings (
    tenant text NOT NULL,
    scope text NOT NULL,
    key text NOT NULL,
    value jsonb NOT NULL
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.tallies (
    tenant text NOT NULL,
    quota text NOT NULL,
    subject text NOT NULL,
    period text NOT NULL,
    calls bigint NOT NULL,
    expires_at timestamp with time zone,
    CONSTRAINT tallies_calls_check CHECK ((calls >= 0))
);
CREATE TABLE mcp_slip_1df6b1a189943e3011a79ec5c5363421.usage (
    tenant text NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    last_position bigint DEFAULT 0 NOT NULL
);
COPY capmesh_providers._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	providers	2026-12-27 07:43:50.713659+00	t	\\xd6f78363264988cd95f88d366ef182895fa628f54e37c2c221ae96db770823dbb26e76dd8c5f16cf7025315236b2bd8c	309541391
\.
COPY capmesh_providers.calendar_attempts (id, tenant, event_id, expires_at) FROM stdin;
\.
COPY capmesh_providers.calendar_events (tenant, id, starts_at, ends_at, summary, description, attendee, location) FROM stdin;
\.
COPY capmesh_providers.connectors (tenant, name, kind, sealed, shown_json, operations, location, tested_at, test_error) FROM stdin;
acme	calendar	builtin	\\x017f12d1b72924a7b3a1762eddf77ecd401dd3c5b7d914b32efed7db124e1e11f0fd209a06304d00a9d103af0da7f8ec146711	{}	{events.insert,events.delete}		2026-12-27 07:43:55.436854+00	
\.
COPY capmesh_providers.conversations (tenant, id, updated_at) FROM stdin;
\.
COPY capmesh_providers.inference_reservations (id, tenant, day, tokens, expires_at) FROM stdin;
\.
COPY capmesh_providers.inference_usage (tenant, day, tokens) FROM stdin;
\.
COPY capmesh_providers.notes (tenant, path, id, genre, title, summary, published, aliases, links, lead, headings, body, search, digest, updated_at, withheld) FROM stdin;
acme	hours	76aea8fb-e00e-4624-bfdc-a02c4a1b297b	wiki	hours	Open on Mondays.	f	{}	{}	Open on Mondays.	{}	Open on Mondays.	'hour':1A,2B 'hours':1A,2B 'monday':5 'mondays':5 'on':4 'open':3	c0ea7c059c9663297420e9b2367707d56344286dad92c4aeb6b6e835c3a3a82c	2026-12-27 07:43:57.432779+00	f
\.
COPY capmesh_providers.outbox (id, "position", tenant, connector, verb, target, order_key, write_json, capability_id, call_id, state, attempts, last_error, created_at, next_attempt_at, leased_until) FROM stdin;
\.
COPY capmesh_providers.reports (tenant, id, conversation_id, subject, capability_id, html, created_at) FROM stdin;
\.
COPY capmesh_providers.tenant_locks (tenant, purpose) FROM stdin;
acme	connectors
acme	corpus
\.
COPY capmesh_providers.turns (tenant, conversation_id, "position", id, role, content) FROM stdin;
\.
COPY capmesh_registry._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	initial	2026-12-27 07:43:51.296657+00	t	\\x3732acbf43448c4cdf2a18cb4ed065a2f3582c9068710839c911de96f262387103880d5e8c63daebd8d1bf1946d63867	382474971
2	sign in	2026-12-27 07:43:51.690735+00	t	\\x14a2a702eab0ef1d274d90c0cec4c6f9d029bb58c01f5466856ffbf0a884f102ec9631c07b31d4c6360110da7ba9aa38	67915080
3	commands	2026-12-27 07:43:51.778784+00	t	\\x324d621c94bc5575182e51dfdcd097297c503941f9ee1a19242377716d1dc968e59a4dd1fb8398a7b3ddab7ae1d4f94b	205381438
4	upkeep	2026-12-27 07:43:51.991166+00	t	\\x9de17b3769980c5f2300b24c265a6802f6fdd20355e6692dd85cd73df2962a680947b8d05afb28eb760475f9ee995668	52064367
5	reloads	2026-12-27 07:43:52.049131+00	t	\\x434cca6135aca8726519072a8590e8886381f53510c21466b5188607a4499335d9e88de70edf89faa53f75c400df311c	13444190
6	sign in links	2026-12-27 07:43:52.061236+00	t	\\xc112f8060939efb32791c1424e5c4374908c214261f05c8956f378fb12b4d403c5ab2624186b20b5debc0bb83bbe7fb4	23945822
7	items	2026-12-27 07:43:52.091318+00	t	\\xfeb5addaa10431ed14da3ff375fceb7f707f72eb183689af1e9cf6083fde0620a8d161abc69fe9d844f7489cf03994c2	24500261
8	issued subjects	2026-12-27 07:43:52.119229+00	t	\\x3ec6c3f3711d5fb0721cded2c5b8b6a0e4c6618f071905883842aa7da8a335822d30570d57d6c482aba2b80763ba6d8a	28002279
9	notices	2026-12-27 07:43:52.154779+00	t	\\xe69fc45d9047935f5861be03b0db89276e0891fc4475ec8b3759859bbfe65a6df87aedc43a20c2a88c68892d69914b28	17229117
10	purges	2026-12-27 07:43:52.170722+00	t	\\xba1e868b0845361c8b6dd4c1141e96d21e3b3ce1b4458beb25b7c4a94718afab22a86e4b7335675ac6ffcd071ca268b2	33249197
\.
COPY capmesh_registry.approvals (id, tenant, holder, key_id, session, turn_id, capability, tool, exposed_name, arguments, input_responses, request_state, idempotency_key, receipt, created_at, expires_at, kept_until, approved, decided_at, decider_key_id, decider_kind, decider_user_id, note, running_until, outcome, result) FROM stdin;
01a2b674-ef22-73d8-96d2-120d421468ff	acme	user:ann	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_2EGILJoZjzgLwye2eA6H67Br5FpwreCLxBRHX8GjPIs", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:06.293266291Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-ee95-7104-8d1f-d6fbf67ec614"}		managed:shop	spend	shop_spend	{"steps":[{"op":"capstore.insert","collection":"notes","doc":{"text":"approved"}}]}		\N		f	2026-12-27 07:44:06.532342+00	2026-12-28 07:44:06.532342+00	2027-01-04 07:44:06.532342+00	\N	\N					\N	\N	\N
01a2b674-eb97-7372-ab53-cc5192d2f218	acme	user:ann	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_Q0EdNP6z6RTykv3xvOeGLz2zSXSsHeApnBEhuYJRPK8", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:05.393765498Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-eb11-7664-8a52-00c3dba12cf9"}		managed:shop	spend	shop_spend	{"steps":[{"op":"capstore.insert","collection":"notes","doc":{"text":"denied"}}]}		\N		f	2026-12-27 07:44:05.606734+00	2026-12-28 07:44:05.606734+00	2027-01-04 07:44:05.606734+00	f	2026-12-27 07:44:07.143287+00	01a2b674-cecf-75b5-836d-8e3a329c2c57	operator		Out of warranty.	2026-12-27 07:44:17.143287+00	\N	\N
\.
COPY capmesh_registry.audit_log (id, "time", tenant, action, key_id, subject, caller_kind, caller_user_id, session_id, conversation_id, turn_id, capability_id, tool, result, receipt, detail) FROM stdin;
01a2b674-bb02-711a-94a8-ee6f2b385b8e	2026-12-27 07:43:53.090222+00	*	capabilities.reload	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{}
01a2b674-c3b4-7135-b1ef-b7ab40fa6129	2026-12-27 07:43:55.316138+00	acme	tenant.apply	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"changes":["create tenant acme","set the owner","add role buyer: capabilities [shop], permissions [data:write]","add subject user:ann: roles [buyer], deny []","add subject user:bob: roles [buyer], deny [shop/look]","setting greeting of shop: set to \\"hello\\"","setting token of shop: set (secret)","setting looks of shop for role buyer: set to 3","setting notes of shop for user:ann: set to 3","setting token of shop for user:bob: set (secret)"]}
01a2b674-c531-735d-88de-95107549220a	2026-12-27 07:43:55.697839+00	acme	connectors.set	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"changed":["calendar"],"deleted":[]}
01a2b674-c699-72f2-b9d9-8b81cf3cbd59	2026-12-27 07:43:56.057515+00	closed	tenant.apply	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"changes":["create tenant closed","switch shop off"]}
01a2b674-cb06-7431-b293-ee8f877230c2	2026-12-27 07:43:57.190956+00	acme	capability.install	01a2b674-b7b8-73cc-8a28-a86fa1623276							own			f	{"version":"351f636b7793f392ef3c6fd98bcf4d09649079a0f4438a3944735d42ec82efbb"}
01a2b674-cc30-7396-a5bc-b89f0dbb3819	2026-12-27 07:43:57.488173+00	acme	corpus.put	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"created":1,"updated":0,"refused":0}
01a2b674-ccd8-760d-a8e5-003eefb020ec	2026-12-27 07:43:57.656522+00	acme	key.create	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"key":"01a2b674-cccf-71db-80d0-d5018e3dfce3","kind":"subject","subject":"user:ann"}
01a2b674-cdc0-766e-a7aa-6f8d2bb48a85	2026-12-27 07:43:57.888814+00	acme	key.create	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"key":"01a2b674-cdbf-73c5-9835-8a890ff8ac1e","kind":"backend","subject":""}
01a2b674-ced0-7194-be08-905f69129593	2026-12-27 07:43:58.160485+00	acme	key.create	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"key":"01a2b674-cecf-75b5-836d-8e3a329c2c57","kind":"owner","subject":""}
01a2b674-cf78-737e-b558-b08ce0808aa7	2026-12-27 07:43:58.328742+00	acme	key.create	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"key":"01a2b674-cf70-7341-bb79-922a049fc8b9","kind":"owner","subject":""}
01a2b674-d241-74c1-8611-a2eb0247ea7c	2026-12-27 07:43:59.041934+00	acme	key.revoke	01a2b674-b7b8-73cc-8a28-a86fa1623276										f	{"key":"01a2b674-cf70-7341-bb79-922a049fc8b9","sessions":0}
01a2b674-d634-77ab-920b-f0dea5cf550a	2026-12-27 07:44:00.05281+00	acme	session.open	01a2b674-cdbf-73c5-9835-8a890ff8ac1e	user:ann	ai		s_RzHNCPkj-qInzbwqTIXLoIp5NWatRuadxuRNYowP5c8	01a2b674-d39c-730e-be3e-5278ddbe16ac					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-d848-731c-8c54-fd52b87cfd3e	2026-12-27 07:44:00.584106+00	acme	session.open	01a2b674-cdbf-73c5-9835-8a890ff8ac1e	user:cy	ai		s_gMn7Yhc7_csS4kkp6S3fbzr29xLAhfw_9AA7AuHDhnY	01a2b674-d7d8-70ff-ab62-282ccfbe3583					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-d9b0-716f-b386-e5ca9b43cc29	2026-12-27 07:44:00.944063+00	acme	session.open	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_sdSQJcRbyAqr-rAb3gluOVmYx_kJDTH_UPP50oJ7o9M	01a2b674-d969-7783-a47e-ab955cc66554					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-dc73-7389-b6ec-075580b44a50	2026-12-27 07:44:01.651206+00	acme	call			machine			d138939a-2704-43a3-8e29-0fb95294f87e		shop	absent	UNKNOWN_TOOL	f	{"version":"1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a","ms":0,"delivery":"d138939a-2704-43a3-8e29-0fb95294f87e"}
01a2b674-d9e1-7749-a2bd-5c33dc71b18b	2026-12-27 07:44:00.993798+00	acme	call	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_sdSQJcRbyAqr-rAb3gluOVmYx_kJDTH_UPP50oJ7o9M	01a2b674-d969-7783-a47e-ab955cc66554		shop	run	SUCCEEDED	f	{"version":"1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a","ms":706}
01a2b674-dcf3-715a-9c2c-91bbae89e462	2026-12-27 07:44:01.779391+00	acme	session.close	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_sdSQJcRbyAqr-rAb3gluOVmYx_kJDTH_UPP50oJ7o9M	01a2b674-d969-7783-a47e-ab955cc66554					f	{}
01a2b674-de50-7607-8e1d-c85bac387ff1	2026-12-27 07:44:02.128693+00	acme	session.open	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_fqFMiCqP3G2WHu3upCo4q3mGEii6n-T00Mtmz-K7ecw	01a2b674-dde5-77e9-8853-ae00ad2101f6					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-de7b-74a8-bc1e-19b210c21351	2026-12-27 07:44:02.171955+00	acme	call	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_fqFMiCqP3G2WHu3upCo4q3mGEii6n-T00Mtmz-K7ecw	01a2b674-dde5-77e9-8853-ae00ad2101f6		own	run	SUCCEEDED	f	{"version":"351f636b7793f392ef3c6fd98bcf4d09649079a0f4438a3944735d42ec82efbb","ms":375}
01a2b674-e01d-773f-8834-17b33033b488	2026-12-27 07:44:02.589467+00	acme	session.close	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_fqFMiCqP3G2WHu3upCo4q3mGEii6n-T00Mtmz-K7ecw	01a2b674-dde5-77e9-8853-ae00ad2101f6					f	{}
01a2b674-e1cd-757f-b391-f661700d1956	2026-12-27 07:44:03.021828+00	acme	session.open	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_BLyRQfV8a1T8dqTrvWNsmLDUDsmGqyx2kah5DuVmPI4	01a2b674-e169-7201-8cfa-a8c1b886cefd					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-e1fa-772e-8487-f6b5ebe295c2	2026-12-27 07:44:03.066424+00	acme	call	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_BLyRQfV8a1T8dqTrvWNsmLDUDsmGqyx2kah5DuVmPI4	01a2b674-e169-7201-8cfa-a8c1b886cefd		shop	run	SUCCEEDED	f	{"version":"1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a","ms":283}
01a2b674-e348-7121-b457-b390ae2e3fd1	2026-12-27 07:44:03.400714+00	acme	session.close	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_BLyRQfV8a1T8dqTrvWNsmLDUDsmGqyx2kah5DuVmPI4	01a2b674-e169-7201-8cfa-a8c1b886cefd					f	{}
01a2b674-e5f8-749b-9664-f5359120e88d	2026-12-27 07:44:04.088605+00	acme	session.open	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_mh2qP3zWOxX_x3xSCE7lRXZ8jKySUsUm6NbilmuMVAY	01a2b674-e58d-7350-b28e-46a8b6bc02a8					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-e62c-773e-8927-e17c026a7392	2026-12-27 07:44:04.140027+00	acme	call	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_mh2qP3zWOxX_x3xSCE7lRXZ8jKySUsUm6NbilmuMVAY	01a2b674-e58d-7350-b28e-46a8b6bc02a8		shop	look	SUCCEEDED	f	{"version":"1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a","ms":179}
01a2b674-e70b-76fe-912e-d07c1936826d	2026-12-27 07:44:04.363472+00	acme	session.close	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_mh2qP3zWOxX_x3xSCE7lRXZ8jKySUsUm6NbilmuMVAY	01a2b674-e58d-7350-b28e-46a8b6bc02a8					f	{}
01a2b674-e8ac-70b9-ba0f-d27fe82154ee	2026-12-27 07:44:04.780645+00	acme	session.open	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_KM9mRLlk2v_jsIocOrEWl6pqewp5fbf21ux5tKjywqo	01a2b674-e835-77c1-970c-2dc96024b0f0					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-e8d0-75e7-8eae-b74507ea0753	2026-12-27 07:44:04.816517+00	acme	call	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_KM9mRLlk2v_jsIocOrEWl6pqewp5fbf21ux5tKjywqo	01a2b674-e835-77c1-970c-2dc96024b0f0		shop	look	SUCCEEDED	f	{"version":"1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a","ms":185}
01a2b674-e9c2-77ed-8866-d830bbe95f4f	2026-12-27 07:44:05.058807+00	acme	session.close	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_KM9mRLlk2v_jsIocOrEWl6pqewp5fbf21ux5tKjywqo	01a2b674-e835-77c1-970c-2dc96024b0f0					f	{}
01a2b674-efbf-77db-a2e8-3f292ac2a894	2026-12-27 07:44:06.591272+00	acme	session.close	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_2EGILJoZjzgLwye2eA6H67Br5FpwreCLxBRHX8GjPIs	01a2b674-ee95-7104-8d1f-d6fbf67ec614					f	{}
01a2b674-eb71-760a-88e1-432a0843adbf	2026-12-27 07:44:05.489476+00	acme	session.open	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_Q0EdNP6z6RTykv3xvOeGLz2zSXSsHeApnBEhuYJRPK8	01a2b674-eb11-7664-8a52-00c3dba12cf9					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-f1f3-7590-8b29-c2d5209a8885	2026-12-27 07:44:07.155604+00	acme	approval.deny	01a2b674-cecf-75b5-836d-8e3a329c2c57	user:ann	operator		s_Q0EdNP6z6RTykv3xvOeGLz2zSXSsHeApnBEhuYJRPK8	01a2b674-eb11-7664-8a52-00c3dba12cf9		shop	spend		f	{"call_id":"01a2b674-eb97-7372-ab53-cc5192d2f218","note":"Out of warranty."}
01a2b674-eb97-7372-ab53-cc5192d2f218	2026-12-27 07:44:05.528005+00	acme	call	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_Q0EdNP6z6RTykv3xvOeGLz2zSXSsHeApnBEhuYJRPK8	01a2b674-eb11-7664-8a52-00c3dba12cf9		shop	spend	PENDING	f	{"version":"1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a","ms":114}
01a2b674-ec4b-7526-a6e0-119246bbcf32	2026-12-27 07:44:05.707459+00	acme	session.close	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_Q0EdNP6z6RTykv3xvOeGLz2zSXSsHeApnBEhuYJRPK8	01a2b674-eb11-7664-8a52-00c3dba12cf9					f	{}
01a2b674-eef1-75d6-b780-426e814fd932	2026-12-27 07:44:06.385842+00	acme	session.open	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_2EGILJoZjzgLwye2eA6H67Br5FpwreCLxBRHX8GjPIs	01a2b674-ee95-7104-8d1f-d6fbf67ec614					f	{"roles":["buyer"],"owner":false,"tools":["shop_run","shop_spend","shop_look","slip_run","slip_spend","slip_look","own_run","own_spend","own_look"],"hidden":[],"prompt_hash":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
01a2b674-ef22-73d8-96d2-120d421468ff	2026-12-27 07:44:06.434107+00	acme	call	01a2b674-b7b8-73cc-8a28-a86fa1623276	user:ann	ai		s_2EGILJoZjzgLwye2eA6H67Br5FpwreCLxBRHX8GjPIs	01a2b674-ee95-7104-8d1f-d6fbf67ec614		shop	spend	PENDING	f	{"version":"1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a","ms":107}
\.
COPY capmesh_registry.capabilities (origin, tenant, source, id, version, manifest, resolved, problem, warnings, hooks, off_by_default) FROM stdin;
managed		slip	slip	16ee45b3d255858b3beb75f130931432536b80258d5a205ec9cdca1f38c5d4f0	{"id":"slip","title":"","shape":"both","acl":"always","off_by_default":false,"raw_tool_names":false,"requires":[],"visitor_tools":[{"name":"spend","rules":{"requires":[],"idempotency_required":false,"approval_required":false,"permission":null,"rbac_permission":null}}],"owner_tools":[],"config":[],"role_config":[],"code_config":[],"quotas":[],"claim_gate":null,"connectors":null,"permissions":[],"tables":[],"calls":[],"events":{"publishes":[],"subscribes":[]},"hooks":{},"transport":{"server":{"process":{"command":"python3","args":["/plugin/server.py"],"env":{},"sandbox":{"plugin_dir":"","host_ops":[],"allow_net":false,"workspace":false,"state":false,"per_subject":false,"egress":[],"limits":{"memory_mb":null,"processes":null,"workspace_mb":null},"mounts":[]}}},"timeout_s":100.0,"outcome_by_is_error":false,"multiplex":false,"secrets":{}}}	t		{"slip/manifest.yaml:3: warning: visitor_tools[0].aproval: unknown key; did you mean `approval`?"}	{}	f
managed		shop	shop	1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a	{"id":"shop","title":"","shape":"both","acl":"role_granted","off_by_default":false,"raw_tool_names":false,"requires":[],"visitor_tools":[{"name":"run","rules":{"requires":[],"idempotency_required":false,"approval_required":false,"permission":"data:write","rbac_permission":null}},{"name":"spend","rules":{"requires":[],"idempotency_required":false,"approval_required":true,"permission":null,"rbac_permission":null}},{"name":"look","rules":{"requires":[],"idempotency_required":false,"approval_required":false,"permission":null,"rbac_permission":null}}],"owner_tools":[],"config":[{"key":"greeting","label":"","kind":"string","description":"","default":"unset","min":null,"max":null,"choices":[],"operator_only":false,"lists_egress":false},{"key":"token","label":"","kind":"secret","description":"","default":null,"min":null,"max":null,"choices":[],"operator_only":false,"lists_egress":false}],"role_config":[{"key":"looks","label":"","kind":"int","description":"","default":null,"min":null,"max":null,"choices":[],"operator_only":false,"lists_egress":false}],"code_config":[{"key":"notes","label":"","kind":"int","description":"","default":null,"min":null,"max":null,"choices":[],"operator_only":false,"lists_egress":false},{"key":"token","label":"","kind":"secret","description":"","default":null,"min":null,"max":null,"choices":[],"operator_only":false,"lists_egress":false}],"quotas":[{"name":"notes","config_key":"notes","tools":["spend"],"scope":"subject","meter":{"rows":{"collection":"notes","subject_field":"by"}},"zero_is_unlimited":true},{"name":"looks","config_key":"looks","tools":["look"],"scope":"subject","meter":{"calls":{"window":null}},"zero_is_unlimited":false}],"claim_gate":null,"connectors":null,"permissions":["data:write"],"tables":[{"name":"items","columns":[{"name":"name","kind":"string","required":false,"default":null}],"unique":[["name"]],"indexes":[]}],"calls":[],"events":{"publishes":["sold"],"subscribes":[{"source":"shop","event_type":"sold","tool":"absent"}]},"hooks":{},"transport":{"server":{"process":{"command":"python3","args":["/plugin/server.py"],"env":{},"sandbox":{"plugin_dir":"","host_ops":["capstore.insert","capstore.query","capconfig.get","data.query","events.publish","owner.meta"],"allow_net":false,"workspace":false,"state":true,"per_subject":false,"egress":[],"limits":{"memory_mb":null,"processes":null,"workspace_mb":null},"mounts":[]}}},"timeout_s":100.0,"outcome_by_is_error":false,"multiplex":false,"secrets":{"AUTH":"{token}"}}}	t		{}	{}	f
owner	acme	own	own	351f636b7793f392ef3c6fd98bcf4d09649079a0f4438a3944735d42ec82efbb	{"id":"own","title":"","shape":"both","acl":"always","off_by_default":false,"raw_tool_names":false,"requires":[],"visitor_tools":[],"owner_tools":[],"config":[],"role_config":[],"code_config":[],"quotas":[],"claim_gate":null,"connectors":null,"permissions":[],"tables":[],"calls":[],"events":{"publishes":[],"subscribes":[]},"hooks":{},"transport":{"server":{"process":{"command":"python3","args":["/plugin/server.py"],"env":{},"sandbox":{"plugin_dir":"","host_ops":[],"allow_net":false,"workspace":false,"state":true,"per_subject":true,"egress":[],"limits":{"memory_mb":null,"processes":null,"workspace_mb":null},"mounts":[]}}},"timeout_s":100.0,"outcome_by_is_error":false,"multiplex":false,"secrets":{}}}	t		{}	{}	f
\.
COPY capmesh_registry.conversations (tenant, id, holder, created_at, used_until) FROM stdin;
acme	01a2b674-d39c-730e-be3e-5278ddbe16ac	user:ann	2026-12-27 07:43:59.402826+00	2027-01-26 07:43:59.402826+00
acme	01a2b674-d7d8-70ff-ab62-282ccfbe3583	user:cy	2026-12-27 07:44:00.484881+00	2027-01-26 07:44:00.484881+00
acme	01a2b674-d969-7783-a47e-ab955cc66554	user:ann	2026-12-27 07:44:00.89138+00	2027-01-26 07:44:00.89138+00
acme	01a2b674-dde5-77e9-8853-ae00ad2101f6	user:ann	2026-12-27 07:44:02.031146+00	2027-01-26 07:44:02.031146+00
acme	01a2b674-e169-7201-8cfa-a8c1b886cefd	user:ann	2026-12-27 07:44:02.93917+00	2027-01-26 07:44:02.93917+00
acme	01a2b674-e58d-7350-b28e-46a8b6bc02a8	user:ann	2026-12-27 07:44:03.982547+00	2027-01-26 07:44:03.982547+00
acme	01a2b674-e835-77c1-970c-2dc96024b0f0	user:ann	2026-12-27 07:44:04.670781+00	2027-01-26 07:44:04.670781+00
acme	01a2b674-eb11-7664-8a52-00c3dba12cf9	user:ann	2026-12-27 07:44:05.415527+00	2027-01-26 07:44:05.415527+00
acme	01a2b674-ee95-7104-8d1f-d6fbf67ec614	user:ann	2026-12-27 07:44:06.303596+00	2027-01-26 07:44:06.303596+00
\.
COPY capmesh_registry.deliveries (id, serial, tenant, capability, hook, event, chain, depth, attempts, attempt_id, due_at, dead_at, problem) FROM stdin;
d138939a-2704-43a3-8e29-0fb95294f87e	1	acme	managed:shop	\N	{"id": "01a2b674-dc27-74fa-9049-9c7d8432c084", "time": "2026-12-27T07:44:01.575708Z", "source": "shop", "tenant": "acme", "call_id": "01a2b674-d9e1-7749-a2bd-5c33dc71b18b", "payload": "{\\"order\\":17}", "event_type": "sold"}	01a2b674-d9e1-7749-a2bd-5c33dc71b18b	1	1	\N	2026-12-27 07:44:02.661408+00	2026-12-27 07:44:01.661408+00	UNKNOWN_TOOL: the manifest of `shop` names `absent`, but its server has none
\.
COPY capmesh_registry.event_head (single, "position") FROM stdin;
t	1
\.
COPY capmesh_registry.event_trims (tenant, "position") FROM stdin;
\.
COPY capmesh_registry.events (id, serial, "position", tenant, source, type, payload, "time", call_id, chain) FROM stdin;
01a2b674-dc27-74fa-9049-9c7d8432c084	1	1	acme	shop	sold	{"order":17}	2026-12-27 07:44:01.575708+00	01a2b674-d9e1-7749-a2bd-5c33dc71b18b	01a2b674-d9e1-7749-a2bd-5c33dc71b18b
\.
COPY capmesh_registry.hook_states (tenant, capability, enabled) FROM stdin;
\.
COPY capmesh_registry.idempotency_keys (tenant, capability, tool, key, fingerprint, call_id, running_until, outcome, result, expires_at) FROM stdin;
acme	managed:shop	run	order-17	431f6384f42636fe0355402ae74424747284f7de66efa135d9dbd6ae476b508e	01a2b674-e1fa-772e-8487-f6b5ebe295c2	2026-12-27 07:44:13.088011+00	SUCCEEDED	{"content": [{"type": "text", "text": "{\\"replies\\": [{\\"id\\": \\"01a2b674-e278-710f-8a54-8724d74abc15\\"}]}"}]}	2027-01-03 07:44:03.088011+00
\.
COPY capmesh_registry.issued_subjects (tenant, capability, key, subject, role, created_at) FROM stdin;
\.
COPY capmesh_registry.items (tenant, capability, name, description, meta, content) FROM stdin;
\.
COPY capmesh_registry.keys (id, hash, kind, tenant, subject, label, created_at, revoked_at, public_key, allow_unbound) FROM stdin;
01a2b674-b7b8-73cc-8a28-a86fa1623276	3dbc5dd0a7e53350fe4dd3e5c22bd4a0290d688a91ecfc80db350738a6fa202a	admin			start-up	2026-12-27 07:43:52.266733+00	\N	\\x	f
01a2b674-cccf-71db-80d0-d5018e3dfce3	af18f88a77ce093aff048593c72b84d6fd2f457a8737d5a76314ea340e758b11	subject	acme	user:ann		2026-12-27 07:43:57.64278+00	\N	\\x	f
01a2b674-cdbf-73c5-9835-8a890ff8ac1e	c41e379018ad4ccb23fcf8f10ba45451524a559404397cea02d8b6ec13c221e1	backend	acme			2026-12-27 07:43:57.887806+00	\N	\\x	f
01a2b674-cecf-75b5-836d-8e3a329c2c57	8132900a891a01244bea2dcab2b2cf9b6c9c21b874daae71b13c8c615c0e61ca	owner	acme			2026-12-27 07:43:58.159279+00	\N	\\x	f
01a2b674-cf70-7341-bb79-922a049fc8b9	d65dfca0d297600ffc18e5c92bd6b0f0672897089ae53ffd5d181c4dd03f1b88	owner	acme			2026-12-27 07:43:58.320406+00	2026-12-27 07:43:59.039935+00	\\x	f
\.
COPY capmesh_registry.listings (version, tenant, offered, accepted, with_secrets, updated_at) FROM stdin;
16ee45b3d255858b3beb75f130931432536b80258d5a205ec9cdca1f38c5d4f0		\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	f	2026-12-27 07:43:54.514784+00
1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a		\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	f	2026-12-27 07:43:54.514783+00
351f636b7793f392ef3c6fd98bcf4d09649079a0f4438a3944735d42ec82efbb	acme	\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	f	2026-12-27 07:43:56.987728+00
1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a	acme	\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	\\x0af0015b7b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c7b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c7b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20747275657d7d5d1a025b5d22025b5d2a025b5d3240353765366466383464343530336132326535343837666561333262653038343766373866376431323631376536633837366365666630326333396265633934623a0a323032352d30362d3138	t	2026-12-27 07:43:59.814807+00
\.
COPY capmesh_registry.package_chunks (version, "position", bytes) FROM stdin;
16ee45b3d255858b3beb75f130931432536b80258d5a205ec9cdca1f38c5d4f0	0	\\x6d616e69666573742e79616d6c0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000003030303036343400303030303030300030303030303030003030303030303030323435003135333134313430363535003030313034343300300000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000075737461722020000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000069643a20736c69700a61636c3a20616c776179730a76697369746f725f746f6f6c733a205b7b6e616d653a207370656e642c206170726f76616c3a2072657175697265647d5d0a7472616e73706f72743a207b6b696e643a2073616e64626f785f737464696f2c20636f6d6d616e643a20707974686f6e332c20617267733a205b2f706c7567696e2f7365727665722e70795d2c2074696d656f75745f733a203130307d0a00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000007365727665722e70790000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000030303030363434003030303030303000303030303030300030303030303030373235350031353331343134303635350030303037363431003000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000757374617220200000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000222222416e204d4350207365727665722077686f736520746f6f6c7320616c6c2072756e207468652060737465707360207468617420746865697220617267756d656e7473206c6973742c20616e642072657475726e206f6e65207265706c7920666f7220656163682e2222220a0a696d706f727420686173686c69620a696d706f7274206a736f6e0a696d706f7274206f730a696d706f727420736f636b65740a696d706f7274207379730a696d706f727420746872656164696e670a696d706f72742074696d650a66726f6d20636f6e63757272656e742e6675747572657320696d706f727420546872656164506f6f6c4578656375746f720a66726f6d20706174686c696220696d706f727420506174680a0a544f4f4c53203d205b0a202020207b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c0a202020207b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c0a202020207b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20547275657d7d2c0a5d0a4f5554505554203d20746872656164696e672e4c6f636b28290a0a0a6465662065786368616e6765286c696e65293a0a202020207769746820736f636b65742e736f636b657428736f636b65742e41465f554e49582920617320686f73743a0a2020202020202020686f73742e636f6e6e656374286f732e656e7669726f6e5b224341504d4553485f484f53545f534f434b4554225d290a2020202020202020686f73742e73656e64616c6c286c696e652e656e636f64652829202b2062225c6e22290a202020202020202072657475726e20686f73742e6d616b6566696c6528656e636f64696e673d227574662d3822292e726561646c696e6528292e72737472697028225c6e22290a0a0a64656620706572666f726d28737465702c2073657373696f6e293a0a20202020746f6b656e203d207b2263616c6c5f746f6b656e223a2073657373696f6e5b2263616c6c5f746f6b656e225d7d206966206f732e656e7669726f6e2e676574282253454e445f544f4b454e222920656c7365207b7d0a20202020696620226f702220696e20737465703a0a202020202020202072657475726e206a736f6e2e6c6f6164732865786368616e6765286a736f6e2e64756d707328746f6b656e207c20737465702929290a2020202028286b696e642c2076616c7565292c29203d20737465702e6974656d7328290a202020206966206b696e64203d3d2022726177223a0a202020202020202072657475726e2065786368616e67652876616c7565290a202020206966206b696e64203d3d20226c696e655f6f66223a0a202020202020202072657475726e206a736f6e2e6c6f6164732865786368616e676528277b226f70223a22636170636f6e6669672e676574227d272e6c6a7573742876616c75652929290a202020206966206b696e64203d3d2022736c656570223a0a202020202020202072657475726e2074696d652e736c6565702876616c7565290a202020206966206b696e64203d3d2022756e74696c5f73746f726564223a0a20202020202020207768696c65206e6f7420706572666f726d287b226f70223a202263617073746f72652e636f756e74222c2022636f6c6c656374696f6e223a2076616c75657d2c2073657373696f6e295b22636f756e74225d3a0a20202020202020202020202074696d652e736c65657028302e3035290a202020202020202072657475726e204e6f6e650a202020206966206b696e64203d3d2022706172616c6c656c223a0a20202020202020207769746820546872656164506f6f6c4578656375746f72286c656e2876616c7565292920617320706f6f6c3a0a20202020202020202020202072657475726e206c69737428706f6f6c2e6d6170286c616d62646120656163683a20706572666f726d28656163682c2073657373696f6e292c2076616c756529290a202020206966206b696e64203d3d20226b6565705f747279696e67223a0a202020202020202072657475726e20746872656164696e672e546872656164287461726765743d6b6565705f747279696e672c20617267733d2876616c75652c2073657373696f6e292c206461656d6f6e3d54727565292e737461727428290a202020206966206b696e64203d3d202273657373696f6e223a0a202020202020202072657475726e2073657373696f6e5b76616c75655d0a202020206966206b696e64203d3d20227772697465223a0a202020202020202072657475726e20506174682876616c75655b305d292e77726974655f746578742876616c75655b315d202a2076616c75655b325d290a202020206966206b696e64203d3d202272656164223a0a202020202020202072657475726e20506174682876616c7565292e726561645f74657874282920696620506174682876616c7565292e657869737473282920656c7365204e6f6e650a202020206966206b696e64203d3d20226c696e6b223a0a202020202020202072657475726e206f732e73796d6c696e6b282a76616c7565290a202020206966206b696e64203d3d2022646967657374223a0a202020202020202072657475726e20686173686c69622e736861323536286f732e656e7669726f6e5b76616c75655d2e656e636f64652829292e68657864696765737428290a202020206966206b696e64203d3d20226c6f67223a0a202020202020202072657475726e207072696e742866226d79207b76616c75657d206973207b6f732e656e7669726f6e5b76616c75655d7d222c2066696c653d7379732e7374646572722c20666c7573683d54727565290a202020206966206b696e64203d3d202265786974223a0a202020202020202072657475726e206f732e5f657869742876616c7565290a202020206966206b696e64203d3d20227261697365223a0a202020202020202072616973652052756e74696d654572726f722866227b6f732e656e7669726f6e5b76616c75655d7d20776173207265667573656422290a2020202072616973652056616c75654572726f72286622756e6b6e6f776e2073746570207b6b696e647d22290a0a0a646566206b6565705f747279696e6728737465702c2073657373696f6e293a0a20202020666f72205f20696e2072616e67652831303030293a0a2020202020202020706572666f726d28737465702c2073657373696f6e290a202020202020202074696d652e736c65657028302e3032290a0a0a6465662063616c6c28706172616d73293a0a20202020617267756d656e74732c2073657373696f6e203d20706172616d732e6765742822617267756d656e7473222c207b7d292c20706172616d732e67657428225f6d657461222c207b7d292e67657428226361706d6573682f73657373696f6e22290a202020207472793a0a2020202020202020726573756c74203d207b227265706c696573223a205b706572666f726d28737465702c2073657373696f6e2920666f72207374657020696e20617267756d656e74732e67657428227374657073222c205b5d295d7d0a2020202065786365707420457863657074696f6e206173206572726f723a0a202020202020202072657475726e207b22636f6e74656e74223a205b7b2274797065223a202274657874222c202274657874223a2072657072286572726f72297d5d2c202269734572726f72223a20547275657d0a2020202072657475726e207b22636f6e74656e74223a205b7b2274797065223a202274657874222c202274657874223a206a736f6e2e64756d707328726573756c74207c20617267756d656e74732e6765742822726573756c74222c207b7d29297d5d7d0a0a0a64656620616e73776572286d657373616765293a0a202020206d6574686f642c20706172616d73203d206d6573736167655b226d6574686f64225d2c206d6573736167652e6765742822706172616d73222c207b7d290a202020206966206d6574686f64203d3d2022696e697469616c697a65223a0a2020202020202020696e666f203d207b226e616d65223a2022657272616e64222c202276657273696f6e223a202231227d0a20202020202020207265706c79203d207b22726573756c74223a207b2270726f746f636f6c56657273696f6e223a2022323032352d30362d3138222c20226361706162696c6974696573223a207b22746f6f6c73223a207b7d7d2c2022736572766572496e666f223a20696e666f7d7d0a20202020656c6966206d6574686f64203d3d2022746f6f6c732f6c697374223a0a20202020202020207265706c79203d207b22726573756c74223a207b22746f6f6c73223a20544f4f4c537d7d0a20202020656c6966206d6574686f64203d3d2022746f6f6c732f63616c6c223a0a20202020202020207265706c79203d207b22726573756c74223a2063616c6c28706172616d73297d0a20202020656c73653a0a20202020202020207265706c79203d207b226572726f72223a207b22636f6465223a202d33323630312c20226d657373616765223a20226e6f2073756368206d6574686f64227d7d0a2020202077697468204f55545055543a0a20202020202020207072696e74286a736f6e2e64756d7073287b226a736f6e727063223a2022322e30222c20226964223a206d6573736167655b226964225d7d207c207265706c79292c20666c7573683d54727565290a0a0a666f7220726563656976656420696e206d6170286a736f6e2e6c6f6164732c207379732e737464696e293a0a202020206966202269642220696e20726563656976656420616e6420226d6574686f642220696e2072656365697665643a0a2020202020202020746872656164696e672e546872656164287461726765743d616e737765722c20617267733d2872656365697665642c292c206461656d6f6e3d54727565292e737461727428290a00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000
1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a	0	\\x6d616e69666573742e79616d6c0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000003030303036343400303030303030300030303030303030003030303030303031353137003135333134313430363535003030313034343600300000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000075737461722020000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000069643a2073686f700a7065726d697373696f6e733a205b646174613a77726974655d0a76697369746f725f746f6f6c733a205b7b6e616d653a2072756e2c207065726d697373696f6e3a20646174613a77726974657d2c207b6e616d653a207370656e642c20617070726f76616c3a2072657175697265647d2c206c6f6f6b5d0a636f6e6669673a205b7b6b65793a206772656574696e672c2064656661756c743a20756e7365747d2c207b6b65793a20746f6b656e2c20747970653a207365637265747d5d0a726f6c655f636f6e6669673a205b7b6b65793a206c6f6f6b732c20747970653a20696e747d5d0a636f64655f636f6e6669673a205b7b6b65793a206e6f7465732c20747970653a20696e747d2c207b6b65793a20746f6b656e2c20747970653a207365637265747d5d0a71756f74613a207b636f6e6669675f6b65793a206e6f7465732c20636f6c6c656374696f6e3a206e6f7465732c207375626a6563745f6669656c643a2062792c20746f6f6c733a205b7370656e645d7d0a71756f7461733a205b7b636f6e6669675f6b65793a206c6f6f6b732c207065723a2063616c6c2c20746f6f6c733a205b6c6f6f6b5d7d5d0a7461626c65733a205b7b6e616d653a206974656d732c20636f6c756d6e733a205b7b6e616d653a206e616d652c20747970653a20737472696e677d5d2c20756e697175653a205b6e616d655d7d5d0a6576656e74733a207b7075626c69736865733a205b736f6c645d2c20737562736372696265733a205b7b747970653a20736f6c642c20746f6f6c3a20616273656e747d5d7d0a7472616e73706f72743a0a20206b696e643a2073616e64626f785f737464696f0a2020636f6d6d616e643a20707974686f6e330a2020617267733a205b2f706c7567696e2f7365727665722e70795d0a202074696d656f75745f733a203130300a2020736563726574733a207b415554483a20227b746f6b656e7d227d0a202073616e64626f783a0a2020202073746174653a20747275650a20202020686f73745f6f70733a205b63617073746f72652e696e736572742c2063617073746f72652e71756572792c20636170636f6e6669672e6765742c20646174612e71756572792c206576656e74732e7075626c6973682c206f776e65722e6d6574615d0a0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000007365727665722e70790000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000030303030363434003030303030303000303030303030300030303030303030373235350031353331343134303635350030303037363431003000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000757374617220200000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000222222416e204d4350207365727665722077686f736520746f6f6c7320616c6c2072756e207468652060737465707360207468617420746865697220617267756d656e7473206c6973742c20616e642072657475726e206f6e65207265706c7920666f7220656163682e2222220a0a696d706f727420686173686c69620a696d706f7274206a736f6e0a696d706f7274206f730a696d706f727420736f636b65740a696d706f7274207379730a696d706f727420746872656164696e670a696d706f72742074696d650a66726f6d20636f6e63757272656e742e6675747572657320696d706f727420546872656164506f6f6c4578656375746f720a66726f6d20706174686c696220696d706f727420506174680a0a544f4f4c53203d205b0a202020207b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c0a202020207b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c0a202020207b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20547275657d7d2c0a5d0a4f5554505554203d20746872656164696e672e4c6f636b28290a0a0a6465662065786368616e6765286c696e65293a0a202020207769746820736f636b65742e736f636b657428736f636b65742e41465f554e49582920617320686f73743a0a2020202020202020686f73742e636f6e6e656374286f732e656e7669726f6e5b224341504d4553485f484f53545f534f434b4554225d290a2020202020202020686f73742e73656e64616c6c286c696e652e656e636f64652829202b2062225c6e22290a202020202020202072657475726e20686f73742e6d616b6566696c6528656e636f64696e673d227574662d3822292e726561646c696e6528292e72737472697028225c6e22290a0a0a64656620706572666f726d28737465702c2073657373696f6e293a0a20202020746f6b656e203d207b2263616c6c5f746f6b656e223a2073657373696f6e5b2263616c6c5f746f6b656e225d7d206966206f732e656e7669726f6e2e676574282253454e445f544f4b454e222920656c7365207b7d0a20202020696620226f702220696e20737465703a0a202020202020202072657475726e206a736f6e2e6c6f6164732865786368616e6765286a736f6e2e64756d707328746f6b656e207c20737465702929290a2020202028286b696e642c2076616c7565292c29203d20737465702e6974656d7328290a202020206966206b696e64203d3d2022726177223a0a202020202020202072657475726e2065786368616e67652876616c7565290a202020206966206b696e64203d3d20226c696e655f6f66223a0a202020202020202072657475726e206a736f6e2e6c6f6164732865786368616e676528277b226f70223a22636170636f6e6669672e676574227d272e6c6a7573742876616c75652929290a202020206966206b696e64203d3d2022736c656570223a0a202020202020202072657475726e2074696d652e736c6565702876616c7565290a202020206966206b696e64203d3d2022756e74696c5f73746f726564223a0a20202020202020207768696c65206e6f7420706572666f726d287b226f70223a202263617073746f72652e636f756e74222c2022636f6c6c656374696f6e223a2076616c75657d2c2073657373696f6e295b22636f756e74225d3a0a20202020202020202020202074696d652e736c65657028302e3035290a202020202020202072657475726e204e6f6e650a202020206966206b696e64203d3d2022706172616c6c656c223a0a20202020202020207769746820546872656164506f6f6c4578656375746f72286c656e2876616c7565292920617320706f6f6c3a0a20202020202020202020202072657475726e206c69737428706f6f6c2e6d6170286c616d62646120656163683a20706572666f726d28656163682c2073657373696f6e292c2076616c756529290a202020206966206b696e64203d3d20226b6565705f747279696e67223a0a202020202020202072657475726e20746872656164696e672e546872656164287461726765743d6b6565705f747279696e672c20617267733d2876616c75652c2073657373696f6e292c206461656d6f6e3d54727565292e737461727428290a202020206966206b696e64203d3d202273657373696f6e223a0a202020202020202072657475726e2073657373696f6e5b76616c75655d0a202020206966206b696e64203d3d20227772697465223a0a202020202020202072657475726e20506174682876616c75655b305d292e77726974655f746578742876616c75655b315d202a2076616c75655b325d290a202020206966206b696e64203d3d202272656164223a0a202020202020202072657475726e20506174682876616c7565292e726561645f74657874282920696620506174682876616c7565292e657869737473282920656c7365204e6f6e650a202020206966206b696e64203d3d20226c696e6b223a0a202020202020202072657475726e206f732e73796d6c696e6b282a76616c7565290a202020206966206b696e64203d3d2022646967657374223a0a202020202020202072657475726e20686173686c69622e736861323536286f732e656e7669726f6e5b76616c75655d2e656e636f64652829292e68657864696765737428290a202020206966206b696e64203d3d20226c6f67223a0a202020202020202072657475726e207072696e742866226d79207b76616c75657d206973207b6f732e656e7669726f6e5b76616c75655d7d222c2066696c653d7379732e7374646572722c20666c7573683d54727565290a202020206966206b696e64203d3d202265786974223a0a202020202020202072657475726e206f732e5f657869742876616c7565290a202020206966206b696e64203d3d20227261697365223a0a202020202020202072616973652052756e74696d654572726f722866227b6f732e656e7669726f6e5b76616c75655d7d20776173207265667573656422290a2020202072616973652056616c75654572726f72286622756e6b6e6f776e2073746570207b6b696e647d22290a0a0a646566206b6565705f747279696e6728737465702c2073657373696f6e293a0a20202020666f72205f20696e2072616e67652831303030293a0a2020202020202020706572666f726d28737465702c2073657373696f6e290a202020202020202074696d652e736c65657028302e3032290a0a0a6465662063616c6c28706172616d73293a0a20202020617267756d656e74732c2073657373696f6e203d20706172616d732e6765742822617267756d656e7473222c207b7d292c20706172616d732e67657428225f6d657461222c207b7d292e67657428226361706d6573682f73657373696f6e22290a202020207472793a0a2020202020202020726573756c74203d207b227265706c696573223a205b706572666f726d28737465702c2073657373696f6e2920666f72207374657020696e20617267756d656e74732e67657428227374657073222c205b5d295d7d0a2020202065786365707420457863657074696f6e206173206572726f723a0a202020202020202072657475726e207b22636f6e74656e74223a205b7b2274797065223a202274657874222c202274657874223a2072657072286572726f72297d5d2c202269734572726f72223a20547275657d0a2020202072657475726e207b22636f6e74656e74223a205b7b2274797065223a202274657874222c202274657874223a206a736f6e2e64756d707328726573756c74207c20617267756d656e74732e6765742822726573756c74222c207b7d29297d5d7d0a0a0a64656620616e73776572286d657373616765293a0a202020206d6574686f642c20706172616d73203d206d6573736167655b226d6574686f64225d2c206d6573736167652e6765742822706172616d73222c207b7d290a202020206966206d6574686f64203d3d2022696e697469616c697a65223a0a2020202020202020696e666f203d207b226e616d65223a2022657272616e64222c202276657273696f6e223a202231227d0a20202020202020207265706c79203d207b22726573756c74223a207b2270726f746f636f6c56657273696f6e223a2022323032352d30362d3138222c20226361706162696c6974696573223a207b22746f6f6c73223a207b7d7d2c2022736572766572496e666f223a20696e666f7d7d0a20202020656c6966206d6574686f64203d3d2022746f6f6c732f6c697374223a0a20202020202020207265706c79203d207b22726573756c74223a207b22746f6f6c73223a20544f4f4c537d7d0a20202020656c6966206d6574686f64203d3d2022746f6f6c732f63616c6c223a0a20202020202020207265706c79203d207b22726573756c74223a2063616c6c28706172616d73297d0a20202020656c73653a0a20202020202020207265706c79203d207b226572726f72223a207b22636f6465223a202d33323630312c20226d657373616765223a20226e6f2073756368206d6574686f64227d7d0a2020202077697468204f55545055543a0a20202020202020207072696e74286a736f6e2e64756d7073287b226a736f6e727063223a2022322e30222c20226964223a206d6573736167655b226964225d7d207c207265706c79292c20666c7573683d54727565290a0a0a666f7220726563656976656420696e206d6170286a736f6e2e6c6f6164732c207379732e737464696e293a0a202020206966202269642220696e20726563656976656420616e6420226d6574686f642220696e2072656365697665643a0a2020202020202020746872656164696e672e546872656164287461726765743d616e737765722c20617267733d2872656365697665642c292c206461656d6f6e3d54727565292e737461727428290a00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000
351f636b7793f392ef3c6fd98bcf4d09649079a0f4438a3944735d42ec82efbb	0	\\x6d616e69666573742e79616d6c0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000003030303036343400303030303030300030303030303030003030303030303030323432003030303030303030303030003030313033373500300000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000075737461722020000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000069643a206f776e0a61636c3a20616c776179730a7472616e73706f72743a0a20206b696e643a2073616e64626f785f737464696f0a2020636f6d6d616e643a20707974686f6e330a2020617267733a205b2f706c7567696e2f7365727665722e70795d0a202074696d656f75745f733a203130300a202073616e64626f783a207b73746174653a20747275652c2069736f6c6174696f6e3a207375626a6563747d0a00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000007365727665722e70790000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000030303030363434003030303030303000303030303030300030303030303030373235350031353331343134303635350030303037363431003000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000757374617220200000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000222222416e204d4350207365727665722077686f736520746f6f6c7320616c6c2072756e207468652060737465707360207468617420746865697220617267756d656e7473206c6973742c20616e642072657475726e206f6e65207265706c7920666f7220656163682e2222220a0a696d706f727420686173686c69620a696d706f7274206a736f6e0a696d706f7274206f730a696d706f727420736f636b65740a696d706f7274207379730a696d706f727420746872656164696e670a696d706f72742074696d650a66726f6d20636f6e63757272656e742e6675747572657320696d706f727420546872656164506f6f6c4578656375746f720a66726f6d20706174686c696220696d706f727420506174680a0a544f4f4c53203d205b0a202020207b226e616d65223a202272756e222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374222c202270726f70657274696573223a207b227374657073223a207b2274797065223a20226172726179227d7d7d7d2c0a202020207b226e616d65223a20227370656e64222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d7d2c0a202020207b226e616d65223a20226c6f6f6b222c2022696e707574536368656d61223a207b2274797065223a20226f626a656374227d2c2022616e6e6f746174696f6e73223a207b22726561644f6e6c7948696e74223a20547275657d7d2c0a5d0a4f5554505554203d20746872656164696e672e4c6f636b28290a0a0a6465662065786368616e6765286c696e65293a0a202020207769746820736f636b65742e736f636b657428736f636b65742e41465f554e49582920617320686f73743a0a2020202020202020686f73742e636f6e6e656374286f732e656e7669726f6e5b224341504d4553485f484f53545f534f434b4554225d290a2020202020202020686f73742e73656e64616c6c286c696e652e656e636f64652829202b2062225c6e22290a202020202020202072657475726e20686f73742e6d616b6566696c6528656e636f64696e673d227574662d3822292e726561646c696e6528292e72737472697028225c6e22290a0a0a64656620706572666f726d28737465702c2073657373696f6e293a0a20202020746f6b656e203d207b2263616c6c5f746f6b656e223a2073657373696f6e5b2263616c6c5f746f6b656e225d7d206966206f732e656e7669726f6e2e676574282253454e445f544f4b454e222920656c7365207b7d0a20202020696620226f702220696e20737465703a0a202020202020202072657475726e206a736f6e2e6c6f6164732865786368616e6765286a736f6e2e64756d707328746f6b656e207c20737465702929290a2020202028286b696e642c2076616c7565292c29203d20737465702e6974656d7328290a202020206966206b696e64203d3d2022726177223a0a202020202020202072657475726e2065786368616e67652876616c7565290a202020206966206b696e64203d3d20226c696e655f6f66223a0a202020202020202072657475726e206a736f6e2e6c6f6164732865786368616e676528277b226f70223a22636170636f6e6669672e676574227d272e6c6a7573742876616c75652929290a202020206966206b696e64203d3d2022736c656570223a0a202020202020202072657475726e2074696d652e736c6565702876616c7565290a202020206966206b696e64203d3d2022756e74696c5f73746f726564223a0a20202020202020207768696c65206e6f7420706572666f726d287b226f70223a202263617073746f72652e636f756e74222c2022636f6c6c656374696f6e223a2076616c75657d2c2073657373696f6e295b22636f756e74225d3a0a20202020202020202020202074696d652e736c65657028302e3035290a202020202020202072657475726e204e6f6e650a202020206966206b696e64203d3d2022706172616c6c656c223a0a20202020202020207769746820546872656164506f6f6c4578656375746f72286c656e2876616c7565292920617320706f6f6c3a0a20202020202020202020202072657475726e206c69737428706f6f6c2e6d6170286c616d62646120656163683a20706572666f726d28656163682c2073657373696f6e292c2076616c756529290a202020206966206b696e64203d3d20226b6565705f747279696e67223a0a202020202020202072657475726e20746872656164696e672e546872656164287461726765743d6b6565705f747279696e672c20617267733d2876616c75652c2073657373696f6e292c206461656d6f6e3d54727565292e737461727428290a202020206966206b696e64203d3d202273657373696f6e223a0a202020202020202072657475726e2073657373696f6e5b76616c75655d0a202020206966206b696e64203d3d20227772697465223a0a202020202020202072657475726e20506174682876616c75655b305d292e77726974655f746578742876616c75655b315d202a2076616c75655b325d290a202020206966206b696e64203d3d202272656164223a0a202020202020202072657475726e20506174682876616c7565292e726561645f74657874282920696620506174682876616c7565292e657869737473282920656c7365204e6f6e650a202020206966206b696e64203d3d20226c696e6b223a0a202020202020202072657475726e206f732e73796d6c696e6b282a76616c7565290a202020206966206b696e64203d3d2022646967657374223a0a202020202020202072657475726e20686173686c69622e736861323536286f732e656e7669726f6e5b76616c75655d2e656e636f64652829292e68657864696765737428290a202020206966206b696e64203d3d20226c6f67223a0a202020202020202072657475726e207072696e742866226d79207b76616c75657d206973207b6f732e656e7669726f6e5b76616c75655d7d222c2066696c653d7379732e7374646572722c20666c7573683d54727565290a202020206966206b696e64203d3d202265786974223a0a202020202020202072657475726e206f732e5f657869742876616c7565290a202020206966206b696e64203d3d20227261697365223a0a202020202020202072616973652052756e74696d654572726f722866227b6f732e656e7669726f6e5b76616c75655d7d20776173207265667573656422290a2020202072616973652056616c75654572726f72286622756e6b6e6f776e2073746570207b6b696e647d22290a0a0a646566206b6565705f747279696e6728737465702c2073657373696f6e293a0a20202020666f72205f20696e2072616e67652831303030293a0a2020202020202020706572666f726d28737465702c2073657373696f6e290a202020202020202074696d652e736c65657028302e3032290a0a0a6465662063616c6c28706172616d73293a0a20202020617267756d656e74732c2073657373696f6e203d20706172616d732e6765742822617267756d656e7473222c207b7d292c20706172616d732e67657428225f6d657461222c207b7d292e67657428226361706d6573682f73657373696f6e22290a202020207472793a0a2020202020202020726573756c74203d207b227265706c696573223a205b706572666f726d28737465702c2073657373696f6e2920666f72207374657020696e20617267756d656e74732e67657428227374657073222c205b5d295d7d0a2020202065786365707420457863657074696f6e206173206572726f723a0a202020202020202072657475726e207b22636f6e74656e74223a205b7b2274797065223a202274657874222c202274657874223a2072657072286572726f72297d5d2c202269734572726f72223a20547275657d0a2020202072657475726e207b22636f6e74656e74223a205b7b2274797065223a202274657874222c202274657874223a206a736f6e2e64756d707328726573756c74207c20617267756d656e74732e6765742822726573756c74222c207b7d29297d5d7d0a0a0a64656620616e73776572286d657373616765293a0a202020206d6574686f642c20706172616d73203d206d6573736167655b226d6574686f64225d2c206d6573736167652e6765742822706172616d73222c207b7d290a202020206966206d6574686f64203d3d2022696e697469616c697a65223a0a2020202020202020696e666f203d207b226e616d65223a2022657272616e64222c202276657273696f6e223a202231227d0a20202020202020207265706c79203d207b22726573756c74223a207b2270726f746f636f6c56657273696f6e223a2022323032352d30362d3138222c20226361706162696c6974696573223a207b22746f6f6c73223a207b7d7d2c2022736572766572496e666f223a20696e666f7d7d0a20202020656c6966206d6574686f64203d3d2022746f6f6c732f6c697374223a0a20202020202020207265706c79203d207b22726573756c74223a207b22746f6f6c73223a20544f4f4c537d7d0a20202020656c6966206d6574686f64203d3d2022746f6f6c732f63616c6c223a0a20202020202020207265706c79203d207b22726573756c74223a2063616c6c28706172616d73297d0a20202020656c73653a0a20202020202020207265706c79203d207b226572726f72223a207b22636f6465223a202d33323630312c20226d657373616765223a20226e6f2073756368206d6574686f64227d7d0a2020202077697468204f55545055543a0a20202020202020207072696e74286a736f6e2e64756d7073287b226a736f6e727063223a2022322e30222c20226964223a206d6573736167655b226964225d7d207c207265706c79292c20666c7573683d54727565290a0a0a666f7220726563656976656420696e206d6170286a736f6e2e6c6f6164732c207379732e737464696e293a0a202020206966202269642220696e20726563656976656420616e6420226d6574686f642220696e2072656365697665643a0a2020202020202020746872656164696e672e546872656164287461726765743d616e737765722c20617267733d2872656365697665642c292c206461656d6f6e3d54727565292e737461727428290a00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000
\.
COPY capmesh_registry.packages (version, used_at) FROM stdin;
1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a	2026-12-27 07:43:54.485018+00
16ee45b3d255858b3beb75f130931432536b80258d5a205ec9cdca1f38c5d4f0	2026-12-27 07:43:54.488251+00
351f636b7793f392ef3c6fd98bcf4d09649079a0f4438a3944735d42ec82efbb	2026-12-27 07:43:56.487394+00
\.
COPY capmesh_registry.purges (id) FROM stdin;
\.
COPY capmesh_registry.reloads (count) FROM stdin;
1
\.
COPY capmesh_registry.retired_secrets (hash, key_id, valid_until) FROM stdin;
\.
COPY capmesh_registry.roles (tenant, name, spec) FROM stdin;
acme	buyer	{"grants": [{"tool": null, "capability": "managed:shop"}], "issued_by": null, "permissions": ["data:write"], "corpus_scope": null}
\.
COPY capmesh_registry.sessions (id, tenant, subject, roles, key_id, frozen, expires_at, closed) FROM stdin;
s_RzHNCPkj-qInzbwqTIXLoIp5NWatRuadxuRNYowP5c8	acme	user:ann	{buyer}	01a2b674-cdbf-73c5-9835-8a890ff8ac1e	{"id": "s_RzHNCPkj-qInzbwqTIXLoIp5NWatRuadxuRNYowP5c8", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-cdbf-73c5-9835-8a890ff8ac1e", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-28T07:43:59.388675139Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-d39c-730e-be3e-5278ddbe16ac"}	2026-12-28 07:43:59.388675+00	f
s_gMn7Yhc7_csS4kkp6S3fbzr29xLAhfw_9AA7AuHDhnY	acme	user:cy	{buyer}	01a2b674-cdbf-73c5-9835-8a890ff8ac1e	{"id": "s_gMn7Yhc7_csS4kkp6S3fbzr29xLAhfw_9AA7AuHDhnY", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-cdbf-73c5-9835-8a890ff8ac1e", "tenant": "acme", "secrets": {"managed:shop": "7b22746f6b656e223a7b22736563726574223a7b226369706865725f74657874223a22415838533062652f4a64466668542f7a72684f6a2f624745323167417a32504b727a7539684d5867503679495457784749316b3d222c2276657273696f6e223a2231626466306233383839383564306563396431343038366637303936303666333465616636366536303439313334316363633730633163393232323637623961227d7d7d"}, "subject": "user:cy", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-28T07:44:00.473782990Z", "caller_kind": "ai", "named_roles": true, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-d7d8-70ff-ab62-282ccfbe3583"}	2026-12-28 07:44:00.473782+00	f
s_sdSQJcRbyAqr-rAb3gluOVmYx_kJDTH_UPP50oJ7o9M	acme	user:ann	{buyer}	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_sdSQJcRbyAqr-rAb3gluOVmYx_kJDTH_UPP50oJ7o9M", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:00.873569553Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-d969-7783-a47e-ab955cc66554"}	2026-12-27 07:59:00.873569+00	t
s_fqFMiCqP3G2WHu3upCo4q3mGEii6n-T00Mtmz-K7ecw	acme	user:ann	{buyer}	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_fqFMiCqP3G2WHu3upCo4q3mGEii6n-T00Mtmz-K7ecw", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:02.021287847Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-dde5-77e9-8853-ae00ad2101f6"}	2026-12-27 07:59:02.021287+00	t
s_BLyRQfV8a1T8dqTrvWNsmLDUDsmGqyx2kah5DuVmPI4	acme	user:ann	{buyer}	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_BLyRQfV8a1T8dqTrvWNsmLDUDsmGqyx2kah5DuVmPI4", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:02.922033594Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-e169-7201-8cfa-a8c1b886cefd"}	2026-12-27 07:59:02.922033+00	t
s_mh2qP3zWOxX_x3xSCE7lRXZ8jKySUsUm6NbilmuMVAY	acme	user:ann	{buyer}	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_mh2qP3zWOxX_x3xSCE7lRXZ8jKySUsUm6NbilmuMVAY", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:03.981346756Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-e58d-7350-b28e-46a8b6bc02a8"}	2026-12-27 07:59:03.981346+00	t
s_KM9mRLlk2v_jsIocOrEWl6pqewp5fbf21ux5tKjywqo	acme	user:ann	{buyer}	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_KM9mRLlk2v_jsIocOrEWl6pqewp5fbf21ux5tKjywqo", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:04.661864587Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-e835-77c1-970c-2dc96024b0f0"}	2026-12-27 07:59:04.661864+00	t
s_Q0EdNP6z6RTykv3xvOeGLz2zSXSsHeApnBEhuYJRPK8	acme	user:ann	{buyer}	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_Q0EdNP6z6RTykv3xvOeGLz2zSXSsHeApnBEhuYJRPK8", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:05.393765498Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-eb11-7664-8a52-00c3dba12cf9"}	2026-12-27 07:59:05.393765+00	t
s_2EGILJoZjzgLwye2eA6H67Br5FpwreCLxBRHX8GjPIs	acme	user:ann	{buyer}	01a2b674-b7b8-73cc-8a28-a86fa1623276	{"id": "s_2EGILJoZjzgLwye2eA6H67Br5FpwreCLxBRHX8GjPIs", "deny": [], "owner": false, "roles": ["buyer"], "grants": [{"tool": null, "capability": "managed:shop"}], "key_id": "01a2b674-b7b8-73cc-8a28-a86fa1623276", "tenant": "acme", "secrets": {}, "subject": "user:ann", "settings": {"managed:shop": {"role_values": "{\\"looks\\":3}", "capability_config": "{\\"looks\\":3}"}}, "expires_at": "2026-12-27T07:59:06.293266291Z", "caller_kind": "ai", "named_roles": false, "permissions": ["data:write"], "corpus_scope": null, "visitor_name": "", "claimed_roles": [], "visitor_email": "", "caller_user_id": "", "conversation_id": "01a2b674-ee95-7104-8d1f-d6fbf67ec614"}	2026-12-27 07:59:06.293266+00	t
\.
COPY capmesh_registry.sign_in_links (code_hash, key_hash, token_hash, expires_at) FROM stdin;
\.
COPY capmesh_registry.signatures (key_id, nonce, ticket_hash, used_at) FROM stdin;
\.
COPY capmesh_registry.subjects (tenant, subject, roles, deny, oauth_sub) FROM stdin;
acme	user:ann	{buyer}	[]	
acme	user:bob	{buyer}	[{"tool": "look", "capability": "managed:shop"}]	
\.
COPY capmesh_registry.switches (tenant, capability, enabled) FROM stdin;
closed	managed:shop	f
\.
COPY capmesh_registry.tenants (id, full_name, email, timezone, revision, created_at) FROM stdin;
*	\N	\N	\N	8	2026-12-27 07:43:51.296657+00
closed	\N	\N	\N	1798357436051694	2026-12-27 07:43:56.046779+00
acme	Ann Acme	\N	\N	1798357435161682	2026-12-27 07:43:55.161155+00
\.
COPY capmesh_store._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	schemas	2026-12-27 07:43:50.50728+00	t	\\x4c5d7c813fd6509ec02968ccbeb994a538e5309fbf166ec564be5381d9621f55ef12291840ae8204ee8f5012fae2ef35	35693900
2	table sets	2026-12-27 07:43:50.574764+00	t	\\x446c5bdb347f3af419dc43b1d05b5ce1d351d68ae37394e0e1f608e379cb0238b5bc6384f638483e1eac902d3560fb3b	25777637
\.
COPY capmesh_store.schemas (name, origin, tenant, capability_id, layout, created_at) FROM stdin;
mcp_slip_1df6b1a189943e3011a79ec5c5363421	managed		slip	1	2026-12-27 07:43:53.59477+00
mcp_shop_78643f5cc85215083d9ae866d6031225	managed		shop	1	2026-12-27 07:43:53.662798+00
mcp_own_bc69810e492356ef6aae1ea69e4c2abe	owner	acme	own	1	2026-12-27 07:43:57.031603+00
\.
COPY capmesh_store.table_sets (schema, role, password, declared) FROM stdin;
mcp_shop_5f8ad15286e46a6746906be4beef4e66	capmesh_82438f4ae718436da81bbc5e03556c10	OP-LfqLlg1rf17GNAIXBhJ1-DPmBH0OP86sl0sYHyEw	[{"name": "items", "unique": [["name"]], "columns": [{"kind": "string", "name": "name", "default": null, "required": false}], "indexes": []}]
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.charges (tenant, call_id, quota, subject, period, expires_at) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.claims (tenant, collection, key, holder, expires_at) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.counts (tenant, subject, collection, records) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.holds (tenant, call_id, quota, subject, expires_at) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.records (id, tenant, subject, collection, doc, created_at, "position", bytes) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.reservations (tenant, call_id, settled, expires_at) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.settings (tenant, scope, key, value) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.tallies (tenant, quota, subject, period, calls, expires_at) FROM stdin;
\.
COPY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.usage (tenant, bytes, last_position) FROM stdin;
\.
COPY mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_usage (tenant, bytes) FROM stdin;
acme	102
\.
COPY mcp_shop_5f8ad15286e46a6746906be4beef4e66.items (tenant_id, name) FROM stdin;
acme	anvil
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.charges (tenant, call_id, quota, subject, period, expires_at) FROM stdin;
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.claims (tenant, collection, key, holder, expires_at) FROM stdin;
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.counts (tenant, subject, collection, records) FROM stdin;
acme		notes	1
acme	user:ann	notes	1
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.holds (tenant, call_id, quota, subject, expires_at) FROM stdin;
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.records (id, tenant, subject, collection, doc, created_at, "position", bytes) FROM stdin;
01a2b674-e278-710f-8a54-8724d74abc15	acme	user:ann	notes	{"by": "ann", "text": "keyed"}	2026-12-27 07:44:03.219563+00	1	286
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.reservations (tenant, call_id, settled, expires_at) FROM stdin;
acme	01a2b674-d9e1-7749-a2bd-5c33dc71b18b	t	2026-12-27 08:04:01.655666+00
acme	01a2b674-e1fa-772e-8487-f6b5ebe295c2	t	2026-12-27 08:04:03.287553+00
acme	01a2b674-e62c-773e-8927-e17c026a7392	t	2026-12-27 08:04:04.280606+00
acme	01a2b674-e8d0-75e7-8eae-b74507ea0753	t	2026-12-27 08:04:04.968631+00
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.settings (tenant, scope, key, value) FROM stdin;
acme		greeting	{"plain": "hello"}
acme		token	{"secret": {"version": null, "cipher_text": "AX8S0bf5QXI7aVzAObfaJovE0yaamft+M0bvpfn7/E+HmoqchnKrTQ=="}}
acme	role:buyer	looks	{"plain": 3}
acme	user:ann	notes	{"plain": 3}
acme	user:bob	token	{"secret": {"version": "1bdf0b388985d0ec9d14086f709606f34eaf66e60491341ccc70c1c922267b9a", "cipher_text": "AX8S0bcs6Cp4DyzHfq2V+aTUZZaIY7EDFxtUZWIFqEtMZ7fYSVBy"}}
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.tallies (tenant, quota, subject, period, calls, expires_at) FROM stdin;
acme	looks	user:ann		2	\N
\.
COPY mcp_shop_78643f5cc85215083d9ae866d6031225.usage (tenant, bytes, last_position) FROM stdin;
acme	286	1
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.charges (tenant, call_id, quota, subject, period, expires_at) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.claims (tenant, collection, key, holder, expires_at) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.counts (tenant, subject, collection, records) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.holds (tenant, call_id, quota, subject, expires_at) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.records (id, tenant, subject, collection, doc, created_at, "position", bytes) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.reservations (tenant, call_id, settled, expires_at) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.settings (tenant, scope, key, value) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.tallies (tenant, quota, subject, period, calls, expires_at) FROM stdin;
\.
COPY mcp_slip_1df6b1a189943e3011a79ec5c5363421.usage (tenant, bytes, last_position) FROM stdin;
\.
SELECT pg_catalog.setval('capmesh_providers.outbox_position_seq', 1, false);
SELECT pg_catalog.setval('capmesh_providers.turns_position_seq', 1, false);
SELECT pg_catalog.setval('capmesh_registry.deliveries_serial_seq', 1, true);
SELECT pg_catalog.setval('capmesh_registry.events_serial_seq', 1, true);
ALTER TABLE ONLY capmesh_providers._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY capmesh_providers.calendar_attempts
    ADD CONSTRAINT calendar_attempts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_providers.calendar_events
    ADD CONSTRAINT calendar_events_pkey PRIMARY KEY (tenant, id);
ALTER TABLE ONLY capmesh_providers.connectors
    ADD CONSTRAINT connectors_pkey PRIMARY KEY (tenant, name);
ALTER TABLE ONLY capmesh_providers.conversations
    ADD CONSTRAINT conversations_pkey PRIMARY KEY (tenant, id);
ALTER TABLE ONLY capmesh_providers.inference_reservations
    ADD CONSTRAINT inference_reservations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_providers.inference_usage
    ADD CONSTRAINT inference_usage_pkey PRIMARY KEY (tenant, day);
ALTER TABLE ONLY capmesh_providers.notes
    ADD CONSTRAINT notes_id_key UNIQUE (id);
ALTER TABLE ONLY capmesh_providers.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (tenant, path);
ALTER TABLE ONLY capmesh_providers.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_providers.reports
    ADD CONSTRAINT reports_pkey PRIMARY KEY (tenant, id);
ALTER TABLE ONLY capmesh_providers.tenant_locks
    ADD CONSTRAINT tenant_locks_pkey PRIMARY KEY (tenant, purpose);
ALTER TABLE ONLY capmesh_providers.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (tenant, conversation_id, "position");
ALTER TABLE ONLY capmesh_providers.turns
    ADD CONSTRAINT turns_tenant_conversation_id_id_key UNIQUE (tenant, conversation_id, id);
ALTER TABLE ONLY capmesh_registry._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY capmesh_registry.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_registry.audit_log
    ADD CONSTRAINT audit_log_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_registry.capabilities
    ADD CONSTRAINT capabilities_pkey PRIMARY KEY (tenant, origin, source);
ALTER TABLE ONLY capmesh_registry.conversations
    ADD CONSTRAINT conversations_pkey PRIMARY KEY (tenant, id);
ALTER TABLE ONLY capmesh_registry.deliveries
    ADD CONSTRAINT deliveries_attempt_id_key UNIQUE (attempt_id);
ALTER TABLE ONLY capmesh_registry.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_registry.event_head
    ADD CONSTRAINT event_head_pkey PRIMARY KEY (single);
ALTER TABLE ONLY capmesh_registry.event_trims
    ADD CONSTRAINT event_trims_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY capmesh_registry.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_registry.events
    ADD CONSTRAINT events_position_key UNIQUE ("position");
ALTER TABLE ONLY capmesh_registry.hook_states
    ADD CONSTRAINT hook_states_pkey PRIMARY KEY (tenant, capability);
ALTER TABLE ONLY capmesh_registry.idempotency_keys
    ADD CONSTRAINT idempotency_keys_call_id_key UNIQUE (call_id);
ALTER TABLE ONLY capmesh_registry.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (tenant, capability, tool, key);
ALTER TABLE ONLY capmesh_registry.issued_subjects
    ADD CONSTRAINT issued_subjects_pkey PRIMARY KEY (tenant, capability, key);
ALTER TABLE ONLY capmesh_registry.issued_subjects
    ADD CONSTRAINT issued_subjects_tenant_subject_key UNIQUE (tenant, subject);
ALTER TABLE ONLY capmesh_registry.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (tenant, capability, name);
ALTER TABLE ONLY capmesh_registry.keys
    ADD CONSTRAINT keys_hash_key UNIQUE (hash);
ALTER TABLE ONLY capmesh_registry.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_registry.listings
    ADD CONSTRAINT listings_pkey PRIMARY KEY (version, tenant);
ALTER TABLE ONLY capmesh_registry.package_chunks
    ADD CONSTRAINT package_chunks_pkey PRIMARY KEY (version, "position");
ALTER TABLE ONLY capmesh_registry.packages
    ADD CONSTRAINT packages_pkey PRIMARY KEY (version);
ALTER TABLE ONLY capmesh_registry.purges
    ADD CONSTRAINT purges_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_registry.retired_secrets
    ADD CONSTRAINT retired_secrets_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY capmesh_registry.roles
    ADD CONSTRAINT roles_pkey PRIMARY KEY (tenant, name);
ALTER TABLE ONLY capmesh_registry.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_registry.sign_in_links
    ADD CONSTRAINT sign_in_links_pkey PRIMARY KEY (code_hash);
ALTER TABLE ONLY capmesh_registry.sign_in_links
    ADD CONSTRAINT sign_in_links_token_hash_key UNIQUE (token_hash);
ALTER TABLE ONLY capmesh_registry.signatures
    ADD CONSTRAINT signatures_pkey PRIMARY KEY (key_id, nonce);
ALTER TABLE ONLY capmesh_registry.signatures
    ADD CONSTRAINT signatures_ticket_hash_key UNIQUE (ticket_hash);
ALTER TABLE ONLY capmesh_registry.subjects
    ADD CONSTRAINT subjects_pkey PRIMARY KEY (tenant, subject);
ALTER TABLE ONLY capmesh_registry.switches
    ADD CONSTRAINT switches_pkey PRIMARY KEY (tenant, capability);
ALTER TABLE ONLY capmesh_registry.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY capmesh_store._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY capmesh_store.schemas
    ADD CONSTRAINT schemas_origin_tenant_capability_id_key UNIQUE (origin, tenant, capability_id);
ALTER TABLE ONLY capmesh_store.schemas
    ADD CONSTRAINT schemas_pkey PRIMARY KEY (name);
ALTER TABLE ONLY capmesh_store.table_sets
    ADD CONSTRAINT table_sets_pkey PRIMARY KEY (schema);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (tenant, call_id, quota);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (tenant, collection, key);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (tenant, subject, collection);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (tenant, call_id, quota);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (tenant, call_id);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (tenant, scope, key);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (tenant, quota, subject, period);
ALTER TABLE ONLY mcp_own_bc69810e492356ef6aae1ea69e4c2abe.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_bindings
    ADD CONSTRAINT _host_bindings_pkey PRIMARY KEY (pid);
ALTER TABLE ONLY mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_usage
    ADD CONSTRAINT _host_usage_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (tenant, call_id, quota);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (tenant, collection, key);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (tenant, subject, collection);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (tenant, call_id, quota);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (tenant, call_id);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (tenant, scope, key);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (tenant, quota, subject, period);
ALTER TABLE ONLY mcp_shop_78643f5cc85215083d9ae866d6031225.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (tenant, call_id, quota);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (tenant, collection, key);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (tenant, subject, collection);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (tenant, call_id, quota);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (tenant, call_id);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (tenant, scope, key);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (tenant, quota, subject, period);
ALTER TABLE ONLY mcp_slip_1df6b1a189943e3011a79ec5c5363421.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (tenant);
CREATE INDEX calendar_attempts_tenant_event_id_idx ON capmesh_providers.calendar_attempts USING btree (tenant, event_id);
CREATE INDEX calendar_events_tenant_ends_at_idx ON capmesh_providers.calendar_events USING btree (tenant, ends_at);
CREATE INDEX conversations_updated_at_idx ON capmesh_providers.conversations USING btree (updated_at);
CREATE INDEX inference_reservations_tenant_day_idx ON capmesh_providers.inference_reservations USING btree (tenant, day);
CREATE INDEX notes_links_idx ON capmesh_providers.notes USING gin (links);
CREATE INDEX notes_search_idx ON capmesh_providers.notes USING gin (search);
CREATE INDEX outbox_next_attempt_at_idx ON capmesh_providers.outbox USING btree (next_attempt_at) WHERE (state = 'pending'::text);
CREATE INDEX outbox_tenant_order_key_position_idx ON capmesh_providers.outbox USING btree (tenant, order_key, "position") WHERE (state = 'pending'::text);
CREATE INDEX outbox_tenant_position_idx ON capmesh_providers.outbox USING btree (tenant, "position");
CREATE INDEX reports_created_at_idx ON capmesh_providers.reports USING btree (created_at);
CREATE INDEX reports_tenant_conversation_id_idx ON capmesh_providers.reports USING btree (tenant, conversation_id);
CREATE INDEX approvals_by_age ON capmesh_registry.approvals USING btree (kept_until);
CREATE INDEX approvals_by_tenant ON capmesh_registry.approvals USING btree (tenant, id);
CREATE INDEX approvals_undecided ON capmesh_registry.approvals USING btree (tenant, holder, expires_at) WHERE (approved IS NULL);
CREATE INDEX audit_log_by_age ON capmesh_registry.audit_log USING btree (receipt, "time");
CREATE INDEX audit_log_by_tenant ON capmesh_registry.audit_log USING btree (tenant, id);
CREATE INDEX audit_log_receipts ON capmesh_registry.audit_log USING btree (tenant, conversation_id, id) WHERE receipt;
CREATE INDEX conversations_by_age ON capmesh_registry.conversations USING btree (used_until);
CREATE INDEX deliveries_by_tenant ON capmesh_registry.deliveries USING btree (tenant, serial);
CREATE INDEX deliveries_due ON capmesh_registry.deliveries USING btree (due_at) WHERE (dead_at IS NULL);
CREATE INDEX deliveries_waiting ON capmesh_registry.deliveries USING btree (tenant, capability, serial) WHERE (dead_at IS NULL);
CREATE INDEX events_by_chain ON capmesh_registry.events USING btree (chain);
CREATE INDEX events_by_tenant ON capmesh_registry.events USING btree (tenant, "position");
CREATE INDEX events_unplaced ON capmesh_registry.events USING btree (serial) WHERE ("position" IS NULL);
CREATE INDEX idempotency_keys_by_expiry ON capmesh_registry.idempotency_keys USING btree (expires_at);
CREATE INDEX keys_by_tenant ON capmesh_registry.keys USING btree (tenant, id);
CREATE INDEX retired_secrets_by_key ON capmesh_registry.retired_secrets USING btree (key_id);
CREATE INDEX sessions_by_expiry ON capmesh_registry.sessions USING btree (expires_at);
CREATE INDEX sessions_by_key ON capmesh_registry.sessions USING btree (key_id);
CREATE INDEX sessions_by_subject ON capmesh_registry.sessions USING btree (tenant, subject);
CREATE INDEX sign_in_links_by_key ON capmesh_registry.sign_in_links USING btree (key_hash);
CREATE INDEX signatures_by_age ON capmesh_registry.signatures USING btree (used_at);
CREATE INDEX subjects_by_oauth_sub ON capmesh_registry.subjects USING btree (tenant, oauth_sub);
CREATE INDEX holds_by_meter ON mcp_own_bc69810e492356ef6aae1ea69e4c2abe.holds USING btree (tenant, quota, subject);
CREATE INDEX records_by_content ON mcp_own_bc69810e492356ef6aae1ea69e4c2abe.records USING gin (doc jsonb_path_ops);
CREATE UNIQUE INDEX records_in_order ON mcp_own_bc69810e492356ef6aae1ea69e4c2abe.records USING btree (tenant, collection, "position");
CREATE INDEX _host_3c22349f8d0b6077e455e7638fb49a4e ON mcp_shop_5f8ad15286e46a6746906be4beef4e66.items USING btree (tenant_id);
CREATE UNIQUE INDEX _host_ee34c80b8cb3df10d73f9293e08826a7 ON mcp_shop_5f8ad15286e46a6746906be4beef4e66.items USING btree (tenant_id, name);
CREATE INDEX holds_by_meter ON mcp_shop_78643f5cc85215083d9ae866d6031225.holds USING btree (tenant, quota, subject);
CREATE INDEX records_by_content ON mcp_shop_78643f5cc85215083d9ae866d6031225.records USING gin (doc jsonb_path_ops);
CREATE UNIQUE INDEX records_in_order ON mcp_shop_78643f5cc85215083d9ae866d6031225.records USING btree (tenant, collection, "position");
CREATE INDEX holds_by_meter ON mcp_slip_1df6b1a189943e3011a79ec5c5363421.holds USING btree (tenant, quota, subject);
CREATE INDEX records_by_content ON mcp_slip_1df6b1a189943e3011a79ec5c5363421.records USING gin (doc jsonb_path_ops);
CREATE UNIQUE INDEX records_in_order ON mcp_slip_1df6b1a189943e3011a79ec5c5363421.records USING btree (tenant, collection, "position");
CREATE TRIGGER changed AFTER DELETE OR UPDATE ON capmesh_registry.keys FOR EACH ROW EXECUTE FUNCTION capmesh_registry.notify_change('key');
CREATE TRIGGER changed AFTER DELETE OR UPDATE ON capmesh_registry.sessions FOR EACH ROW WHEN (((NOT old.closed) AND (old.expires_at > (now() - '00:01:00'::interval)))) EXECUTE FUNCTION capmesh_registry.notify_change('session');
CREATE TRIGGER changed AFTER DELETE OR UPDATE ON capmesh_registry.tenants FOR EACH ROW EXECUTE FUNCTION capmesh_registry.notify_change('tenant');
CREATE TRIGGER _host_delete AFTER DELETE ON mcp_shop_5f8ad15286e46a6746906be4beef4e66.items REFERENCING OLD TABLE AS _removed FOR EACH STATEMENT EXECUTE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_count();
CREATE TRIGGER _host_insert AFTER INSERT ON mcp_shop_5f8ad15286e46a6746906be4beef4e66.items REFERENCING NEW TABLE AS _added FOR EACH STATEMENT EXECUTE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_count();
CREATE TRIGGER _host_update AFTER UPDATE ON mcp_shop_5f8ad15286e46a6746906be4beef4e66.items REFERENCING OLD TABLE AS _removed NEW TABLE AS _added FOR EACH STATEMENT EXECUTE FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_count();
ALTER TABLE ONLY capmesh_providers.turns
    ADD CONSTRAINT turns_tenant_conversation_id_fkey FOREIGN KEY (tenant, conversation_id) REFERENCES capmesh_providers.conversations(tenant, id) ON DELETE CASCADE;
ALTER TABLE ONLY capmesh_registry.items
    ADD CONSTRAINT items_tenant_fkey FOREIGN KEY (tenant) REFERENCES capmesh_registry.tenants(id);
ALTER TABLE ONLY capmesh_registry.package_chunks
    ADD CONSTRAINT package_chunks_version_fkey FOREIGN KEY (version) REFERENCES capmesh_registry.packages(version) ON DELETE CASCADE;
ALTER TABLE ONLY capmesh_registry.retired_secrets
    ADD CONSTRAINT retired_secrets_key_id_fkey FOREIGN KEY (key_id) REFERENCES capmesh_registry.keys(id) ON DELETE CASCADE;
ALTER TABLE ONLY capmesh_registry.roles
    ADD CONSTRAINT roles_tenant_fkey FOREIGN KEY (tenant) REFERENCES capmesh_registry.tenants(id);
ALTER TABLE ONLY capmesh_registry.subjects
    ADD CONSTRAINT subjects_tenant_fkey FOREIGN KEY (tenant) REFERENCES capmesh_registry.tenants(id);
ALTER TABLE ONLY capmesh_registry.switches
    ADD CONSTRAINT switches_tenant_fkey FOREIGN KEY (tenant) REFERENCES capmesh_registry.tenants(id);
ALTER TABLE mcp_shop_5f8ad15286e46a6746906be4beef4e66.items ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rows ON mcp_shop_5f8ad15286e46a6746906be4beef4e66.items USING ((tenant_id = ( SELECT mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_tenant() AS _host_tenant)));
GRANT USAGE ON SCHEMA mcp_shop_5f8ad15286e46a6746906be4beef4e66 TO capmesh_82438f4ae718436da81bbc5e03556c10;
GRANT ALL ON FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_bytes() TO capmesh_82438f4ae718436da81bbc5e03556c10;
GRANT ALL ON FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_count() TO capmesh_82438f4ae718436da81bbc5e03556c10;
GRANT ALL ON FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_enter(who text, writes boolean) TO capmesh_82438f4ae718436da81bbc5e03556c10;
GRANT ALL ON FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_size(anyelement) TO capmesh_82438f4ae718436da81bbc5e03556c10;
GRANT ALL ON FUNCTION mcp_shop_5f8ad15286e46a6746906be4beef4e66._host_tenant() TO capmesh_82438f4ae718436da81bbc5e03556c10;
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE mcp_shop_5f8ad15286e46a6746906be4beef4e66.items TO capmesh_82438f4ae718436da81bbc5e03556c10;
