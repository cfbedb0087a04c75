-- What each provider has been given. This, not the provider's word, says which repo an episode belongs to.
CREATE TABLE episode_ledger (
    provider VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    last_seq BIGINT NOT NULL,  -- of the run's events; a later one has its episodes built again
    closed_us BIGINT NOT NULL,
    id VARCHAR NOT NULL,  -- this and the rest are '' for a run that named no repo, and so has no episode
    repo VARCHAR NOT NULL,
    outcome VARCHAR NOT NULL
);

-- The built-in provider's.
CREATE TABLE episodes (
    id VARCHAR NOT NULL,
    repo VARCHAR NOT NULL,
    closed_us BIGINT NOT NULL,
    "text" VARCHAR NOT NULL,
    folded VARCHAR NOT NULL  -- the run and the text in lower case, which is what is searched
);
