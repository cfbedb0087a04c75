-- Edges that `harness graph sync` read from a forge or from git. This table is their source, not a copy: the graph
-- reads it as it stands, a rebuild leaves it alone, and the journal's pruning does not touch it. `[graph] retention`
-- removes a row once its `until_us`, or for an edge other than `depends_on` its `since_us`, is that old.
--
-- One row for each (edge, from, to, since_us). Ids come from `aggregates.nodes.node_id`, and times from the source,
-- never from the clock, so that the graph's digest does not depend on when a sync ran.
--
--   opened       run (else branch) -> pull_request     reviewed     run (else harness) -> pull_request
--   merged_as    pull_request -> commit                depends_on   repo -> dependency
--   reverted_by  commit or pull_request -> commit
--
-- So that rules see it, whoever adds a row or sets its `until_us` appends an `edge_added` or `edge_ended` event in
-- the same `admitting` block: `append_events(db, events, "native")`, with an id that follows from the row, such as
-- `synced:<type>:<hash>`. The origin 'derived' would not do, since deriving a run again removes such rows. The graph
-- does not read those events back: of the journal's native edge events it takes only `queued`.
CREATE TABLE synced_edges (
    edge VARCHAR NOT NULL,
    "from" VARCHAR NOT NULL,
    "to" VARCHAR NOT NULL,
    repo VARCHAR NOT NULL,  -- callers that are confined to some repos see only their edges
    since_us BIGINT NOT NULL,
    until_us BIGINT,  -- NULL while it holds
    detail VARCHAR NOT NULL DEFAULT ''  -- shown beside the edge: a dependency's version, a review's state
);

-- Copies of the edges whose events the journal's pruning has taken, or was about to.
CREATE TABLE carried_edges (
    edge VARCHAR NOT NULL,
    "from" VARCHAR NOT NULL,
    "to" VARCHAR NOT NULL,
    repo VARCHAR NOT NULL,
    run VARCHAR NOT NULL,  -- empty for `queued`
    since_us BIGINT NOT NULL,
    until_us BIGINT
);
