-- Rules that miners suggest. Nothing that loads or evaluates rules reads this table. A row stays once it has
-- stopped waiting, so that its expression is not suggested again.
CREATE TABLE proposals (
    id BIGINT NOT NULL,
    rule VARCHAR NOT NULL,
    description VARCHAR NOT NULL,
    level VARCHAR NOT NULL,
    expression_hash VARCHAR NOT NULL,
    text VARCHAR NOT NULL,
    tests VARCHAR,
    rationale VARCHAR NOT NULL,
    evidence VARCHAR[] NOT NULL,
    author VARCHAR NOT NULL,
    run VARCHAR NOT NULL,
    stored_us BIGINT NOT NULL,
    backtest JSON NOT NULL,
    state VARCHAR NOT NULL DEFAULT 'waiting',
    url VARCHAR
);
