"""Settings of the process that runs the tests, which its children inherit."""

import gc
import os
import signal
import sys
from functools import cache

import typer.main
import typer.testing

from harness_policy.collector import collect_rarely

# Container images often forbid bytecode, and each of some hundred children would then compile the product.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

collect_rarely()

# Typer builds the whole tree of commands anew for each of the many that run in this process.
typer.main.get_command = typer.testing._get_command = cache(typer.main.get_command)

# `nohup` and `&` ignore these. A child inherits that, and would not end when a test signals it.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    gc.freeze()
