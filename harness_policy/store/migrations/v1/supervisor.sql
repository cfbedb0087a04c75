-- The lines of Harness's run ledger. NULL stands for a key that the line leaves out.
CREATE TABLE ledger_lines (
    run VARCHAR NOT NULL,
    harness VARCHAR NOT NULL,
    seq BIGINT NOT NULL,
    "type" VARCHAR NOT NULL,
    at_us BIGINT NOT NULL,
    started_us BIGINT,
    ended_us BIGINT,
    "trigger" VARCHAR,
    outcome VARCHAR,
    reason VARCHAR,
    exit_code BIGINT,
    duration_ms BIGINT,
    cost_cents BIGINT,
    tokens BIGINT,
    log VARCHAR,
    sessions VARCHAR[]
);

-- Those lines, folded. The journal's `opened` and `closed` rows of these runs are made from this.
CREATE TABLE ledger_runs (
    run VARCHAR NOT NULL,
    harness VARCHAR NOT NULL,
    opened_us BIGINT,  -- NULL if no process started, or no line says when
    closed_us BIGINT,
    "trigger" VARCHAR NOT NULL,
    outcome VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    exit_code BIGINT NOT NULL,
    duration_ms BIGINT NOT NULL,
    cost_cents BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    log VARCHAR NOT NULL,
    sessions VARCHAR[] NOT NULL,
    cause_digest VARCHAR NOT NULL
);

-- Sessions that worked for a run whose `opened` and `closed` are native events.
CREATE TABLE session_ties (
    "session" VARCHAR NOT NULL,
    harness VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    tied_us BIGINT NOT NULL
);

-- Runs of the ledger whose `closed` row must be made again.
CREATE TABLE stale_closes (run VARCHAR NOT NULL);
