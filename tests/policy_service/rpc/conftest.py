import sys

import pytest

from cli.main import main


@pytest.fixture
def command(monkeypatch, capfd):
    """Runs `harness` in this process, and gives its exit code, output and errors."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capfd.readouterr()

    return run
