CREATE TABLE background_calls (
    id              uuid PRIMARY KEY,
    -- The id in the audit log. It is another after an approval, and after the answers to a question.
    run_id          uuid NOT NULL,
    tenant          text COLLATE "C" NOT NULL,
    holder          text COLLATE "C" NOT NULL,
    roles           text[] NOT NULL,
    -- The key that started it, and the one that opened its session.
    key_id          text NOT NULL,
    session_key_id  text NOT NULL,
    session_id      text NOT NULL,
    conversation_id text NOT NULL,
    turn_id         text NOT NULL,
    capability_id   text NOT NULL,
    tool            text NOT NULL,
    receipt         boolean NOT NULL,
    created_at      timestamptz NOT NULL DEFAULT now(),
    updated_at      timestamptz NOT NULL DEFAULT now(),
    -- The lease of the registry that runs it. Once it has run out, the outcome is UNKNOWN for good.
    running_until   timestamptz NOT NULL,
    kept_until      timestamptz NOT NULL,
    cancelled       boolean NOT NULL DEFAULT false,
    -- A ToolProgress message.
    progress        bytea,
    -- Null while it runs, and empty if the tool did not run.
    outcome         text,
    reason          text NOT NULL DEFAULT '',
    message         text NOT NULL DEFAULT '',
    result          text,
    -- A StartCallRequest message, while the call waits for answers.
    request         bytea,
    -- Its answers have needed approval, and it goes on as that call.
    continued_as    uuid
);
CREATE INDEX background_calls_by_tenant ON background_calls (tenant);
CREATE INDEX background_calls_running ON background_calls (run_id) WHERE outcome IS NULL;
CREATE INDEX background_calls_continued ON background_calls (continued_as) WHERE continued_as IS NOT NULL;
CREATE INDEX background_calls_by_expiry ON background_calls (kept_until);

-- For a call that is to run in the background once it is approved.
ALTER TABLE approvals ADD background_timeout_s double precision;
