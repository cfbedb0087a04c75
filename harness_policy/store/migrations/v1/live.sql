-- Rows, ticks, removals and changes of rules all take their seq from one counter. That order, with the tables
-- below, is enough to rebuild what any live evaluation saw.

-- Rows that were derived again after the service may have seen them. `gone_at` is the seq of the removal.
CREATE TABLE superseded AS SELECT *, 0::BIGINT AS gone_at FROM journal LIMIT 0;

CREATE TABLE live_ticks (seq BIGINT NOT NULL, time_us BIGINT NOT NULL);

-- Every rule that the service has run, and for how long. `has_served` never turns false again.
CREATE TABLE rule_versions (
    rule VARCHAR NOT NULL,
    hash VARCHAR NOT NULL,
    text VARCHAR NOT NULL,
    first_run_us BIGINT NOT NULL,
    served_us BIGINT NOT NULL,
    has_served BOOLEAN NOT NULL
);

-- What was in force from `seq` on.
CREATE TABLE rulesets (
    seq BIGINT NOT NULL,
    time_us BIGINT NOT NULL,
    rules STRUCT(rule VARCHAR, hash VARCHAR, mode VARCHAR)[] NOT NULL,
    enforce VARCHAR[] NOT NULL
);

-- Cooldowns are read from here too.
CREATE TABLE fires (
    id VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    hash VARCHAR NOT NULL,
    time_us BIGINT NOT NULL,
    seq BIGINT NOT NULL,  -- of the row or the live tick
    event_id VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    mode VARCHAR NOT NULL,
    declared_level VARCHAR NOT NULL,
    level VARCHAR NOT NULL,
    "action" VARCHAR NOT NULL,
    aggregates JSON NOT NULL,
    message VARCHAR NOT NULL,
    harness VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    repo VARCHAR NOT NULL,
    branch VARCHAR NOT NULL,
    "path" VARCHAR NOT NULL
);

CREATE TABLE holds (
    fire_id VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    hash VARCHAR NOT NULL,
    level VARCHAR NOT NULL,
    scope VARCHAR NOT NULL,  -- what is held: the 'harness', or only the 'session'
    harness VARCHAR NOT NULL,
    "session" VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    message VARCHAR NOT NULL,
    seq BIGINT NOT NULL,  -- of the firing event, in held_events
    since_us BIGINT NOT NULL,
    false_since_us BIGINT,  -- the first of the latest ticks at which the rule was false
    ended_us BIGINT,
    end_reason VARCHAR
);

-- The firing events of standing holds, which outlive pruning and derivation.
CREATE TABLE held_events AS FROM journal LIMIT 0;

-- What is still to be done outside the store, and what became of it. Written with the fire, done afterwards.
CREATE TABLE actions (
    fire_id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,  -- 'notify', 'stop', or 'release' when the hold of a stop has ended
    created_us BIGINT NOT NULL,
    state VARCHAR NOT NULL DEFAULT 'pending',
    attempts INTEGER NOT NULL DEFAULT 0,
    due_us BIGINT NOT NULL DEFAULT 0,
    detail VARCHAR NOT NULL DEFAULT ''
);

CREATE TABLE pruning (
    before_us BIGINT NOT NULL,  -- rows from before this time may be gone
    unread_before_us BIGINT NOT NULL DEFAULT 0  -- the same, since the transcripts were last all read again
);
INSERT INTO pruning VALUES (0, 0);
