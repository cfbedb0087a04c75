"""`python -m tests.kept.write`: keep a user's folder, as this version writes it, for later ones to open.

It writes the archive of the current format alone. That of a released format is never written again.
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

from harness_policy.store.backup import write_backup
from harness_policy.store.database import open_store
from harness_policy.store.migrations import FORMAT_VERSION
from policy_service.config.home import Home
from policy_service.runtime import last_holds
from tests.kept.contents import USER, archive_of, move_user, rows_of, tables_of
from tests.kept.story import live_through


def write(user, archive):
    now, store = live_through(user), Home.at(user / "harness-policy").store
    with open_store(store, write=True) as db:
        move_user(db, user, USER)
        tables = {
            table: {"columns": columns, "rows": rows_of(db, table, columns)}
            for table, columns in tables_of(db).items()
        }
        # A copy has no free blocks, in which the real path would stay.
        write_backup(db, user / "copy.duckdb")
    (user / "copy.duckdb").replace(store)
    store.with_name(last_holds.FILE_NAME).unlink()  # It names this folder, and a service writes it anew.
    (user / "kept.json").write_text(json.dumps({"now": now, "tables": tables}))
    for file in filter(Path.is_file, user.rglob("*")):
        assert os.fsencode(user) not in file.read_bytes(), f"{file} holds a path of this machine"
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(
            user, ".", filter=lambda file: file.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        user = Path(folder).resolve()
        os.environ.clear()
        os.environ["HOME"] = str(user)
        write(user, archive_of(FORMAT_VERSION))
    print(f"wrote {archive_of(FORMAT_VERSION)}")
