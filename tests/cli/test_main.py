import subprocess
import sys

import pytest

INTERRUPTED_QUERY = """
import signal, duckdb, cli.app, cli.main

@cli.app.app.command()
def forever():
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    while True:
        duckdb.execute("SELECT DISTINCT hash(i) FROM range(3000000) t(i) ORDER BY 1 LIMIT 1")

cli.main.main()
"""


@pytest.mark.slow
def test_an_interrupted_query_ends_quietly():
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_QUERY, "forever"], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (130, b"")


def test_version(harness):
    assert harness("--version").stdout.startswith("harness-policy 0.")
