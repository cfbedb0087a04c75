"""A file for each run of `harness exec`, from before its start until the journal has its close.

The file is how a stop finds the run, and how a close outlasts a busy store or a killed `exec`.
"""

import hashlib
import hmac
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from harness_policy.files import replace_file
from policy_service.config.home import Home
from policy_service.processes.tree import running_pid

Trigger = Literal["exec", "schedule", "manual"]
"""What started a run. The last two are a one-shot's."""

Role = Literal["miner", "consolidator", "asker"]


class Grant(msgspec.Struct, frozen=True):
    """What the operator's configuration says of a one-shot. The bearer of its run's token has this."""

    roles: tuple[Role, ...] = ()
    model: str = ""
    folder: str = ""


class Ending(msgspec.Struct):
    """How a run ended, as its `closed` event will say."""

    at_us: int
    outcome: str
    reason: str = ""
    exit_code: int = 0
    duration_ms: int = 0
    cause_digest: str = ""


class RunFile(msgspec.Struct):
    """What is known of one run of `harness exec`.

    Only the run's own `exec` writes it. Processes are named as `identify` names them.
    """

    harness: str
    run: str
    at_us: int
    supervisor: str
    leader: str | None = None
    """The command, once it has started. Its pid is also its process group's."""
    ending: Ending | None = None
    trigger: Trigger = "exec"
    token_hash: str = ""
    grant: Grant = Grant()

    @property
    def is_running(self) -> bool:
        return self.ending is None and any(running_pid(each or "") for each in (self.supervisor, self.leader))


class RunFiles:
    """The folder of run files, and of requests to stop those runs."""

    def __init__(self, home: Home) -> None:
        self._folder = home.state_folder / "runs"

    def save(self, file: RunFile) -> None:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        replace_file(self._path(file.run, ".json"), msgspec.json.encode(file))

    def find(self, run: str) -> RunFile | None:
        return _read(self._path(run, ".json"))

    def running(self) -> Iterator[RunFile]:
        files = map(_read, self._folder.glob("*.json"))
        return (file for file in files if file and file.is_running)

    def finished(self) -> Iterator[RunFile]:
        """The runs that have ended, or whose processes are gone."""
        for path in self._folder.glob("*.json"):
            # Read again: `exec` may have written the ending just before it exited.
            if (file := _read(path)) and not file.is_running and (file := _read(path)):
                yield file

    def forget(self, run: str) -> None:
        for suffix in (".json", ".stop"):
            self._path(run, suffix).unlink(missing_ok=True)

    def ask_to_stop(self, run: str, rule: str) -> None:
        replace_file(self._path(run, ".stop"), rule.encode())

    def stopped_by(self, run: str) -> str | None:
        """The rule that has asked this run to stop."""
        with suppress(FileNotFoundError):
            return self._path(run, ".stop").read_text()
        return None

    def _path(self, run: str, suffix: str) -> Path:
        return self._folder / (hashlib.sha256(run.encode()).hexdigest()[:32] + suffix)


def _read(path: Path) -> RunFile | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=RunFile)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


TOKEN_VARIABLE = "HARNESS_RUN_TOKEN"


def issue_token(file: RunFile, grant: Grant) -> str:
    """It works once `file` is saved."""
    token = secrets.token_urlsafe(32)
    file.token_hash, file.grant = _hash(token), grant
    return token


def run_of_token(home: Home, token: str) -> RunFile | None:
    """None unless the run is still open, and no rule has stopped it."""
    files, wanted = RunFiles(home), _hash(token)
    found = next((file for file in files.running() if hmac.compare_digest(file.token_hash, wanted)), None)
    return found if found and not files.stopped_by(found.run) else None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()
