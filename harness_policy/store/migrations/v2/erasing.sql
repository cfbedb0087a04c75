-- The journal time of the latest row whose command text was erased, and whether free blocks may still hold some.
ALTER TABLE pruning ADD COLUMN text_erased_us BIGINT DEFAULT 0;
ALTER TABLE pruning ADD COLUMN text_in_free_blocks BOOLEAN DEFAULT false;
