-- Rows are ordered by (time_us, seq). `id` is unique, kept so by admission: an index would cost more
-- memory and time than the rest of an import.
CREATE TABLE journal (
    seq BIGINT NOT NULL,
    time_us BIGINT NOT NULL,  -- journal time: a rule's `now`
    at_us BIGINT NOT NULL,  -- when the source says that it happened
    live BOOLEAN NOT NULL DEFAULT false,
    id_hash UBIGINT NOT NULL,  -- far quicker to search than `id`
    origin VARCHAR NOT NULL,  -- 'native', 'transcript' or 'derived'
    "id" VARCHAR NOT NULL,
    "kind" VARCHAR NOT NULL,
    "type" VARCHAR NOT NULL,
    "harness" VARCHAR NOT NULL DEFAULT '',
    "run" VARCHAR NOT NULL DEFAULT '',
    "adapter" VARCHAR NOT NULL DEFAULT '',
    "repo" VARCHAR NOT NULL DEFAULT '',
    "branch" VARCHAR NOT NULL DEFAULT '',
    "session" VARCHAR NOT NULL DEFAULT '',
    "unsupervised" BOOLEAN NOT NULL DEFAULT false,
    "tokens" BIGINT NOT NULL DEFAULT 0,
    "tool" VARCHAR NOT NULL DEFAULT '',
    "action" VARCHAR NOT NULL DEFAULT '',
    "result" VARCHAR NOT NULL DEFAULT '',
    "is_error" BOOLEAN NOT NULL DEFAULT false,
    "digest" VARCHAR NOT NULL DEFAULT '',
    "paths" VARCHAR[] NOT NULL DEFAULT [],
    "path" VARCHAR NOT NULL DEFAULT '',
    "programs" VARCHAR[] NOT NULL DEFAULT [],
    "flags" VARCHAR[] NOT NULL DEFAULT [],
    "mark" VARCHAR NOT NULL DEFAULT '',
    "trigger" VARCHAR NOT NULL DEFAULT '',
    "outcome" VARCHAR NOT NULL DEFAULT '',
    "reason" VARCHAR NOT NULL DEFAULT '',
    "cause_digest" VARCHAR NOT NULL DEFAULT '',
    "exit_code" BIGINT NOT NULL DEFAULT 0,
    "cost_cents" BIGINT NOT NULL DEFAULT 0,
    "duration_ms" BIGINT NOT NULL DEFAULT 0,
    "edge" VARCHAR NOT NULL DEFAULT '',
    "from" VARCHAR NOT NULL DEFAULT '',
    "to" VARCHAR NOT NULL DEFAULT '',
    "scope" VARCHAR NOT NULL DEFAULT '',
    "harnesses" VARCHAR[] NOT NULL DEFAULT [],
    "runs" VARCHAR[] NOT NULL DEFAULT [],
    "fact" VARCHAR NOT NULL DEFAULT '',
    "fact_kind" VARCHAR NOT NULL DEFAULT '',
    "predicate" VARCHAR NOT NULL DEFAULT '',
    "status" VARCHAR NOT NULL DEFAULT '',
    "previous_status" VARCHAR NOT NULL DEFAULT '',
    "stance" VARCHAR NOT NULL DEFAULT '',
    "subject" VARCHAR NOT NULL DEFAULT '',
    "untrusted" BOOLEAN NOT NULL DEFAULT false
);

-- A seq is never given twice, even after the rows that held it were derived again.
CREATE TABLE admission (last_seq BIGINT NOT NULL);
INSERT INTO admission VALUES (0);
