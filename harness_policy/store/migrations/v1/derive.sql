-- What the transcript readers saw, one row for each id. The journal's transcript rows are made from these.
CREATE TABLE observations (
    id VARCHAR NOT NULL,
    "type" VARCHAR NOT NULL,
    at_us BIGINT NOT NULL,
    adapter VARCHAR NOT NULL,
    "session" VARCHAR NOT NULL,
    project VARCHAR NOT NULL,
    claim VARCHAR NOT NULL,
    repo VARCHAR NOT NULL,
    branch VARCHAR NOT NULL,
    tokens BIGINT NOT NULL,
    tool VARCHAR NOT NULL,
    "action" VARCHAR NOT NULL,
    result VARCHAR NOT NULL,
    digest VARCHAR NOT NULL,
    paths VARCHAR[] NOT NULL,
    programs VARCHAR[] NOT NULL,
    flags VARCHAR[] NOT NULL,
    mark VARCHAR NOT NULL,
    repo_key VARCHAR NOT NULL,  -- `repo` as it was read, before `repo_aliases`
    edition INTEGER NOT NULL
);

-- How transcripts are read now. `edition` rises whenever `readers`, their version and settings, changes.
CREATE TABLE reading (edition INTEGER NOT NULL, readers VARCHAR NOT NULL);
INSERT INTO reading VALUES (0, '');

-- The `[repos]` table that `observations` follows.
CREATE TABLE repo_aliases (repo_key VARCHAR NOT NULL, alias VARCHAR NOT NULL);

-- Each subagent's session, the one that spawned it, and the one at the top of that chain.
CREATE TABLE subagents ("session" VARCHAR NOT NULL, parent VARCHAR NOT NULL, root VARCHAR NOT NULL);

-- Ids of native rows that stand for a row which would otherwise be made here.
CREATE TABLE stand_ins (id VARCHAR NOT NULL);

-- Times that enclose all of a run's rows, so that finding them reads little of the journal.
CREATE TABLE run_extents (run VARCHAR NOT NULL, since BIGINT NOT NULL, until BIGINT NOT NULL);

-- A run is on a file or a branch from `since` to just before `until`.
CREATE TABLE presences (
    node VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL,
    lapses BOOLEAN NOT NULL,  -- silence ends it, not an event
    run_since BIGINT NOT NULL,  -- the run's first event
    harness VARCHAR NOT NULL,
    "session" VARCHAR NOT NULL,
    unsupervised BOOLEAN NOT NULL,
    repo VARCHAR NOT NULL,
    branch VARCHAR NOT NULL,
    "path" VARCHAR NOT NULL  -- empty on a branch
);

-- The presence window that `presences` was made with.
CREATE TABLE derivation (presence_window BIGINT NOT NULL);
INSERT INTO derivation VALUES (0);

-- What must be derived again. Work with a `due` waits for that time; `weight` is about how many rows it reads.
CREATE TABLE stale_sessions ("session" VARCHAR NOT NULL, since BIGINT NOT NULL, due BIGINT);
CREATE TABLE stale_runs (run VARCHAR NOT NULL, since BIGINT NOT NULL, until BIGINT NOT NULL, weight BIGINT NOT NULL);
CREATE TABLE stale_nodes (
    node VARCHAR NOT NULL,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL,
    weight BIGINT NOT NULL,
    due BIGINT
);
