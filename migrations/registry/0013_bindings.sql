-- A binding is a digest of a version's code and destinations. Subjects' secrets are sealed to the first version that had it.
ALTER TABLE capabilities
    ADD binding text,
    -- The version that `binding` was computed for. The first release changes `version` alone.
    ADD bound_version text,
    -- The latest bindings, newest first, each followed by its first version. So going back to earlier code keeps secrets too.
    ADD bindings text[] NOT NULL DEFAULT '{}';
