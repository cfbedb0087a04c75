-- Where each root session stands, so that its next events can be given their run without reading the others.
-- Every session with observations has a row here, or a note in `stale_sessions`.
CREATE TABLE session_tails (
    "session" VARCHAR NOT NULL,
    harness VARCHAR NOT NULL DEFAULT '',
    run VARCHAR NOT NULL DEFAULT '',
    phase VARCHAR NOT NULL DEFAULT '',  -- see `fleet_memory.derive.tails.Phase`
    first_at BIGINT NOT NULL DEFAULT 0,
    last_at BIGINT NOT NULL,
    hooked BOOLEAN NOT NULL DEFAULT false,
    withheld VARCHAR[] NOT NULL DEFAULT []  -- the starts that waited for their hook when it was last attributed
);
INSERT INTO session_tails ("session", last_at)
SELECT coalesce(root, "session"), max(at_us) FROM observations LEFT JOIN subagents USING ("session") GROUP BY 1;
