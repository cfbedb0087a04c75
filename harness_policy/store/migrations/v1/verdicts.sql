-- What the operator thought of a fire: one row for each, the latest.
CREATE TABLE verdicts (fire_id VARCHAR NOT NULL, verdict VARCHAR NOT NULL, given_us BIGINT NOT NULL);
