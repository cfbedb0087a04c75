-- What `harness graph sync` last saw of each repo. A repo's cursor commits together with what it covers.
CREATE TABLE synced_repos (
    repo VARCHAR NOT NULL,
    branch VARCHAR NOT NULL,
    "commit" VARCHAR NOT NULL,
    pulls_us BIGINT NOT NULL  -- pull requests that last changed before this time have been read
);

-- The tree of that commit.
CREATE TABLE synced_files (
    repo VARCHAR NOT NULL,
    "path" VARCHAR NOT NULL,
    blob VARCHAR NOT NULL,
    lines INTEGER NOT NULL  -- 0 for a file that is binary or too large to follow by line
);

CREATE TABLE synced_dependencies (
    repo VARCHAR NOT NULL,
    manifest VARCHAR NOT NULL,
    "name" VARCHAR NOT NULL,  -- `<ecosystem>/<module>`
    "version" VARCHAR NOT NULL
);

CREATE TABLE synced_pulls (
    repo VARCHAR NOT NULL,
    "number" BIGINT NOT NULL,
    branch VARCHAR NOT NULL,
    created_us BIGINT NOT NULL,
    merge_commit VARCHAR NOT NULL,  -- '' unless it is merged
    merged_us BIGINT NOT NULL,
    reverts BIGINT NOT NULL  -- the pull request that its description says it reverts, or 0
);

CREATE TABLE synced_reverts (
    repo VARCHAR NOT NULL,
    "commit" VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    landed VARCHAR NOT NULL,  -- the commit that brought `target` to the default branch
    at_us BIGINT NOT NULL
);
