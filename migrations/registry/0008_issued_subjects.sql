-- The switch of a tenant that has set none, as the manifest declares it.
ALTER TABLE capabilities ADD off_by_default boolean NOT NULL DEFAULT false;

-- What `subject.issue` has issued. A row outlives its subject, so that repeating the key never brings that back.
CREATE TABLE issued_subjects (
    tenant     text COLLATE "C" NOT NULL,
    capability text NOT NULL,
    key        text NOT NULL,
    subject    text COLLATE "C" NOT NULL,
    role       text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, capability, key),
    UNIQUE (tenant, subject)
);
