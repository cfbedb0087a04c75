"""What a check may read and write: a HOME, managed files and a store of its own."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from duckdb import DuckDBPyConnection

from fleet_memory.agents.table import AGENTS
from harness_policy.store.database import scratch_store
from policy_service.config import managed


@dataclass(frozen=True)
class Scratch:
    """The folder, which is also HOME, and the store that a check may write to."""

    folder: Path
    db: DuckDBPyConnection
    """Shared by all inputs of a run."""

    def file(self, name: str | Path, data: bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o600)
        return path


@contextmanager
def opened_scratch(folder: Path) -> Iterator[Scratch]:
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        enter = stack.enter_context
        enter(patch.dict(os.environ, {"HOME": str(folder), "PATH": os.environ["PATH"]}, clear=True))
        enter(patch.multiple(managed, MANAGED_FILE=folder / "etc/policy.toml", MANAGER_UID=os.getuid()))
        for agent in AGENTS.values():
            moved = agent.managed_file and f"{folder}/etc/{Path(agent.managed_file).name}"
            enter(patch.multiple(agent, managed_file=moved, managed_file_on_mac=""))
        yield Scratch(folder, enter(scratch_store()))
