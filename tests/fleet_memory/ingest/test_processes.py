import os
import subprocess
import sys
from contextlib import closing

import pytest

from fleet_memory.ingest.transcripts.workers import Process, ProcessLostError

UNGUARDED = """
import os
from fleet_memory.ingest.transcripts.workers import Process
print("started", flush=True)
process = Process(abs)
print(process.ask(-1), process.ask(-2), flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once_and_leaves_no_process_behind(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED)
    # The worker shares the script's stderr, so one that lived on would run this into the timeout.
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("started\n1 2\n", "")


def test_a_process_that_dies_is_reported_each_time_it_is_asked():
    with closing(Process(os._exit)) as process:
        for _ in range(2):
            with pytest.raises(ProcessLostError):
                process.ask(1)


def test_modules_in_the_current_folder_are_not_imported(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    with closing(Process(abs)) as process:
        assert process.ask(-1) == 1
