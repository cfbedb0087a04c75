"""The store: one DuckDB file, with its SQL helpers, migrations, backups and snapshots."""
