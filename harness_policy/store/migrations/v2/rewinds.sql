-- At `seq` the clock came back from a jump ahead, and the rows, ticks and fires with the seqs `moved` were dated
-- `by_us` earlier, the first of them to `from_us`. A replay of what came before dates them as they were.
CREATE TABLE rewinds (seq BIGINT NOT NULL, from_us BIGINT NOT NULL, by_us BIGINT NOT NULL, moved BIGINT[] NOT NULL);
