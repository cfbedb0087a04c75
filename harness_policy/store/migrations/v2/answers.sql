-- Of a fire that a hook has asked about: the hook's session, and a hash of its call. Otherwise null.
ALTER TABLE fires ADD COLUMN asked_by VARCHAR;
ALTER TABLE fires ADD COLUMN request VARCHAR;

-- The operator's leave for one refused call to run once. `seq` is that of the refusal's fires.
CREATE TABLE allowances (
    fire_id VARCHAR NOT NULL,
    seq BIGINT NOT NULL,
    given_us BIGINT NOT NULL,
    used_seq BIGINT,  -- of the call that it let through
    used_us BIGINT
);

-- The rules that have sent a session's agent back in its latest turn.
CREATE TABLE sent_back ("session" VARCHAR NOT NULL, rule VARCHAR NOT NULL);

-- The `turn-end` marks that a hook has reported, and the id under which the transcript gives each, once known.
CREATE TABLE hooked_turn_ends (
    id VARCHAR NOT NULL,
    "session" VARCHAR NOT NULL,
    at_us BIGINT NOT NULL,
    transcript_id VARCHAR
);
