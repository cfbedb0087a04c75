-- Change these tables only through `fleet_memory.facts`, which gives each change its `fact_event`.
-- A fact is never deleted: a retraction and a family's record are read from what has ended.
CREATE TABLE facts (
    id VARCHAR PRIMARY KEY,
    kind VARCHAR NOT NULL CHECK (kind IN ('observed', 'synced', 'asserted', 'operator')),
    subject VARCHAR NOT NULL,
    predicate VARCHAR NOT NULL,
    "value" VARCHAR NOT NULL,
    claim VARCHAR NOT NULL,  -- the same for the same subject, predicate and normalised value
    scope VARCHAR NOT NULL,  -- 'project:<repo>' or 'fleet'
    repo VARCHAR NOT NULL,  -- where it was recorded, also once it is promoted
    status VARCHAR NOT NULL CHECK (status IN ('live', 'suspect', 'pending_promotion', 'ended', 'retracted')),
    reason VARCHAR NOT NULL,  -- of the latest change
    distrust VARCHAR NOT NULL,  -- why it is untrusted; '' if it is trusted
    evidence VARCHAR[] NOT NULL,
    harness VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    since_us BIGINT NOT NULL,
    until_us BIGINT,  -- when it ended or was retracted
    expires_us BIGINT,  -- NULL if time does not age it
    commits INTEGER NOT NULL DEFAULT 0,  -- that have touched its anchors since they were resolved
    suspect_us BIGINT,  -- since when it is suspect
    pending_us BIGINT,  -- when it qualified for promotion; kept while it is suspect
    told_us BIGINT,  -- when the operator first learnt of that
    paused_us BIGINT NOT NULL DEFAULT 0,  -- how long it has been suspect since then
    promoted_us BIGINT,
    retracted_us BIGINT
);

CREATE TABLE fact_anchors (
    fact VARCHAR NOT NULL,
    "position" INTEGER NOT NULL,
    kind VARCHAR NOT NULL CHECK (kind IN ('span', 'file', 'dependency', 'agent', 'pull_request')),
    repo VARCHAR NOT NULL,
    "name" VARCHAR NOT NULL,  -- a path, `<ecosystem>/<module>`, an adapter, or a pull request's number
    first_line INTEGER NOT NULL,  -- 0 unless it is a span
    last_line INTEGER NOT NULL,
    "version" VARCHAR NOT NULL,  -- a file's blob, or the version of a dependency or an agent
    "commit" VARCHAR NOT NULL  -- of the default branch, at which all this held
);

CREATE TABLE fact_votes (
    fact VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    harness VARCHAR NOT NULL,
    repo VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    stance VARCHAR NOT NULL CHECK (stance IN ('support', 'contradict')),
    reason VARCHAR NOT NULL,
    stated BOOLEAN NOT NULL,  -- the run recorded the fact in its own words, so its repo may see it
    counted BOOLEAN NOT NULL,  -- the run had not been shown the fact
    distrust VARCHAR NOT NULL,
    at_us BIGINT NOT NULL,
    PRIMARY KEY (fact, run)
);

-- By claim, so that a run cannot echo a fact that has ended since. By session too, since a resumed session
-- is a new run that remembers.
CREATE TABLE fact_exposures (
    claim VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    "session" VARCHAR NOT NULL,
    at_us BIGINT NOT NULL
);

CREATE TABLE fact_reverifications (fact VARCHAR NOT NULL, run VARCHAR NOT NULL, at_us BIGINT NOT NULL);

-- Each `fact_event`, kept after the journal has pruned it.
CREATE TABLE fact_changes (
    fact VARCHAR NOT NULL,
    "number" INTEGER NOT NULL,
    at_us BIGINT NOT NULL,
    "type" VARCHAR NOT NULL,
    status VARCHAR NOT NULL,
    scope VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    detail VARCHAR NOT NULL,
    stance VARCHAR NOT NULL,
    run VARCHAR NOT NULL
);

-- A trigger's body must write somewhere. This table stays empty.
CREATE TABLE refusals (message VARCHAR);

CREATE TRIGGER facts_keep_their_kind BEFORE UPDATE OF id, kind ON facts FOR EACH STATEMENT
INSERT INTO refusals SELECT error('a fact keeps its id and its kind');

-- Deleting a fact and inserting it again would change its kind as well.
CREATE TRIGGER facts_stay BEFORE DELETE ON facts FOR EACH STATEMENT
INSERT INTO refusals SELECT error('a fact is ended or retracted, never deleted');

CREATE TRIGGER votes_need_an_asserted_fact AFTER INSERT ON fact_votes FOR EACH STATEMENT
INSERT INTO refusals SELECT error('only an asserted fact takes votes') FROM fact_votes
WHERE fact NOT IN (SELECT id FROM facts WHERE kind = 'asserted');

CREATE TRIGGER votes_keep_their_fact BEFORE UPDATE OF fact ON fact_votes FOR EACH STATEMENT
INSERT INTO refusals SELECT error('a vote stays with its fact');

-- Sessions in which the model's provider searched the web. That is no tool call, so no event tells of it.
CREATE TABLE web_sessions ("session" VARCHAR NOT NULL);
