-- The exact cost, in billionths of a dollar, and a model whose use it leaves out for want of a price.
ALTER TABLE observations ADD COLUMN cost_nanos BIGINT DEFAULT 0;
ALTER TABLE observations ADD COLUMN unpriced VARCHAR DEFAULT '';
-- Where it was read: a hash of `transcript_cursors.file`, and the line; 0 where that is not known.
ALTER TABLE observations ADD COLUMN file_key BIGINT DEFAULT 0;
ALTER TABLE observations ADD COLUMN line BIGINT DEFAULT 0;
