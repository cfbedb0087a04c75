"""What a check may write to."""

from dataclasses import dataclass
from pathlib import Path

from harness_policy.store.sql import Database


@dataclass(frozen=True)
class Scratch:
    """The folder and the store that a check may write to."""

    folder: Path
    db: Database
    """Shared by all inputs of a run."""

    def file(self, name: str, data: bytes) -> Path:
        path = self.folder / name
        path.write_bytes(data)
        return path
