-- What the clock showed at the first import. Until the service has run for a week, ages are counted from it.
ALTER TABLE pruning ADD COLUMN first_import_us BIGINT;
