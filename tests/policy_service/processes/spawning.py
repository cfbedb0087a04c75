"""Real processes that end with the test."""

import subprocess
from contextlib import contextmanager, suppress

import psutil

from policy_service.processes.tree import identify
from tests.served import eventually


@contextmanager
def started(*command, **options):
    """A process in a session of its own. `.pids(n)` reads n pids that it prints, which end with it too."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "start_new_session": True} | options
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        own = [psutil.Process(process.pid)]

        def pids(count):
            found = [psutil.Process(int(process.stdout.readline())) for _ in range(count)]
            own.extend(found)
            return [each.pid for each in found]

        process.pids = pids
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                own += own[0].children(recursive=True)
            for each in own:
                with suppress(psutil.Error):
                    each.kill()


def all_end(pids):
    return eventually(lambda: not any(map(identify, pids)), 20)
