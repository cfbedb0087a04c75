"""When a service moves the store's log into its file. Reads go on meanwhile, but no write does.

Left alone, DuckDB does that inside whichever commit fills the log, and merges row groups too, which can take
seconds. An optimisation: these checkpoints are small, come between writes, and put merging off.
"""

from contextlib import suppress
from pathlib import Path

import duckdb

from harness_policy.store.sql import Database

LONGEST_LOG = "64MB"
"""A service's `checkpoint_threshold`, at which DuckDB steps in."""

_DUE_BYTES = 2 * 2**20
_BYTES_A_COMMIT, _MOST_DUE_BYTES = 2**15, 16 * 2**20
"""A commit of one journal row takes about this much of the log, and adds next to nothing to a checkpoint."""
_MOST_UNMERGED = 32
"""Each checkpoint leaves a row group in every table that grew, and each row group slows queries a little."""


class Checkpoints:
    """Those of one store, which this process has open."""

    def __init__(self, store: Path) -> None:
        self._log = Path(f"{store}.wal")
        self._unmerged = 0

    def is_due(self, *, in_demand: bool, commits: int = 0) -> bool:
        """`in_demand` says whether someone may wait for a write soon. `commits` came since the last one."""
        due = min(_DUE_BYTES + commits * _BYTES_A_COMMIT, _MOST_DUE_BYTES)
        with suppress(FileNotFoundError):
            return self._log.stat().st_size >= (due if in_demand or not self._unmerged else 1)
        return False

    def write(self, db: Database, *, in_demand: bool) -> None:
        """Call it between writes. It does nothing while a reader needs a row as it was before an update."""
        merges = not in_demand or self._unmerged >= _MOST_UNMERGED
        if not merges:
            db.execute("SET GLOBAL max_vacuum_tasks = 0")
        try:
            db.execute("CHECKPOINT")
            self._unmerged = 0 if merges else self._unmerged + 1
        except duckdb.TransactionException as error:
            if "Cannot CHECKPOINT" not in str(error):
                raise
        finally:
            with suppress(duckdb.FatalException):  # The checkpoint's own error names the cause.
                db.execute("RESET GLOBAL max_vacuum_tasks")
