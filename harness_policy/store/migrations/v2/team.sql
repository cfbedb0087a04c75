-- The member that an event came from. Empty for a machine's own.
ALTER TABLE journal ADD COLUMN machine VARCHAR DEFAULT '';
ALTER TABLE superseded ADD COLUMN machine VARCHAR DEFAULT '';
ALTER TABLE held_events ADD COLUMN machine VARCHAR DEFAULT '';
ALTER TABLE presences ADD COLUMN machine VARCHAR DEFAULT '';
ALTER TABLE fires ADD COLUMN machine VARCHAR DEFAULT '';
ALTER TABLE holds ADD COLUMN machine VARCHAR DEFAULT '';

-- On a member, a hold that its hub has placed. It has no fire here, and its seq is that of its arrival.
ALTER TABLE holds ADD COLUMN from_hub BOOLEAN DEFAULT false;
-- So that a verdict lies ahead of a member's cursor. Null in those of format 1.
ALTER TABLE verdicts ADD COLUMN seq BIGINT;

-- On a hub, the fires that its members have logged, under the hub's names. `seq` is the last before their arrival.
CREATE TABLE member_fires AS SELECT * EXCLUDE (asked_by, request) FROM fires LIMIT 0;

-- On a hub, each member as of its latest report that was stored. `cursor` is the member's to read.
CREATE TABLE team_members (
    machine VARCHAR NOT NULL,
    "cursor" VARCHAR NOT NULL,
    offset_us BIGINT NOT NULL,  -- added to its times
    seen_us BIGINT NOT NULL,
    waiting BIGINT NOT NULL,
    lacks VARCHAR[] NOT NULL,
    extra BIGINT NOT NULL,
    rejected BIGINT NOT NULL
);
