"""A child process kills itself with SIGKILL just before one of its commits; another ingest follows."""

import signal
import subprocess
import sys

import pytest

from aggregates.schema import FIELDS
from harness_policy.store.sql import columns
from policy_service.api.events import EventService, IngestRequest
from policy_service.config.home import Home
from policy_service.runtime.workspace import Workspace
from tests.fleet_memory.ingest.material import NOW, calls, event, write

pytestmark = pytest.mark.system

CHILD = """
import os, signal, sys
from pathlib import Path
from harness_policy.store.database import open_store
from fleet_memory.ingest import lines
from fleet_memory.ingest.native import batch as native
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.ingest.transcripts import batch, reading
from fleet_memory.settings import SourceSettings

store, folder, now, commits = sys.argv[1:]
lines._BLOCK_BYTES, native._BATCH_LINES, reading._READING_BYTES, batch._BATCH_OBSERVATIONS = 700, 1, 1, 2

class Doomed:
    left = int(commits)
    def __getattr__(self, name):
        if name == "commit":
            if not self.left:
                os.kill(os.getpid(), signal.SIGKILL)
            self.left -= 1
        return getattr(db, name)

with open_store(Path(store), write=True) as db:
    ingest(Doomed(), [folder], IngestOptions(SourceSettings(), int(now), 0, lambda *_: None))
"""


def completed(home, folder):
    workspace = Workspace(home, now=lambda: NOW)
    EventService(workspace).ingest(IngestRequest(paths=[str(folder)]))
    with workspace.reading() as db:
        return db.execute(f"SELECT time_us, {columns(FIELDS)} FROM journal ORDER BY id").fetchall()


def test_the_next_ingest_completes_one_that_was_killed(tmp_path):
    folder = tmp_path / "in"
    edits = [
        event(harness=name, run=f"{name}#1", repo="r", action="edit", path="a.py") for name in "abababab"
    ]
    write(folder / "events.jsonl", *edits)
    write(folder / "s1.jsonl", calls(1, 2, 3))
    expected = completed(Home.at(tmp_path / "whole"), folder)
    assert {"tool", "opened", "closed", "edge_added", "collision_started"} <= {row[3] for row in expected}
    # The settings, two native batches, two of the transcript, then the derivation.
    for commits in (2, 4, 6):
        home = Home.at(tmp_path / str(commits))
        child = subprocess.run([sys.executable, "-c", CHILD, home.store, folder, str(NOW), str(commits)])
        assert child.returncode == -signal.SIGKILL
        assert completed(home, folder) == expected
