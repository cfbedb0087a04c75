"""Where the operator's configuration and state live."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs


@dataclass(frozen=True)
class Home:
    """The folders of the operator's configuration and state, and the files in them."""

    config_folder: Path
    state_folder: Path

    @classmethod
    def at(cls, folder: Path) -> Self:
        return cls(folder, folder)

    @classmethod
    def of_user(cls) -> Self:
        if folder := os.environ.get("HARNESS_POLICY_HOME"):
            return cls.at(Path(folder).expanduser().absolute())
        name = "harness-policy"
        return cls(platformdirs.user_config_path(name), platformdirs.user_state_path(name))

    @property
    def config_file(self) -> Path:
        return self.config_folder / "policy.toml"

    @property
    def rules_folder(self) -> Path:
        return self.config_folder / "rules"

    @property
    def store(self) -> Path:
        return self.state_folder / "journal.duckdb"

    @property
    def socket(self) -> Path:
        return self.state_folder / "service.sock"

    @property
    def clones_folder(self) -> Path:
        return self.state_folder / "policy-repos"

    def clone_folder(self, policy_repo: str) -> Path:
        """The bare clone of `[policy_repo.<name>]`."""
        return self.clones_folder / f"{policy_repo}.git"
