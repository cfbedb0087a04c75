-- How far each transcript has been read. A row commits together with the events that it covers.
CREATE TABLE transcript_cursors (
    file BLOB NOT NULL,  -- the real path, without `.zst`, so that compressing a file keeps its place
    stamp VARCHAR NOT NULL,  -- inode, size and time when the file was read to its end, else ''
    "offset" BIGINT NOT NULL,  -- bytes read, after decompression
    line BIGINT NOT NULL,  -- the number of the line at that offset
    fingerprint BIGINT NOT NULL,  -- a checksum of those bytes
    adapter VARCHAR NOT NULL,
    state BLOB NOT NULL,  -- the reader's own
    deadline_us BIGINT,  -- when the reader has more to give without another line
    outdated BOOLEAN NOT NULL  -- it was read in an earlier edition, and must be read again
);

-- Recent instants at which a session acted before anyone followed its file. Their rows are never live.
CREATE TABLE backlog ("session" VARCHAR NOT NULL, at_us BIGINT NOT NULL);

-- The paths of `[sources] follow`, as the service last saw them.
CREATE TABLE followed_sources (
    "path" BLOB NOT NULL,
    since_us BIGINT NOT NULL,  -- what happened up to then is history
    gave_us BIGINT,  -- when it last gave an event, to within a minute
    files BIGINT NOT NULL,
    faults VARCHAR[] NOT NULL
);
