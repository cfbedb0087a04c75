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
    def variables(self) -> dict[str, str]:
        """Those under which `of_user` gives this."""
        if self.config_folder == self.state_folder:
            return {"HARNESS_POLICY_HOME": str(self.state_folder)}
        return {
            "XDG_CONFIG_HOME": str(self.config_folder.parent),
            "XDG_STATE_HOME": str(self.state_folder.parent),
        }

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
    def last_good_config(self) -> Path:
        return self.state_folder / "policy.last-good"

    @property
    def service_lock(self) -> Path:
        """The service holds a lock on it, and has written its pid there."""
        return self.state_folder / "service.lock"

    @property
    def log(self) -> Path:
        """Of the service in the background."""
        return self.state_folder / "service.log"

    @property
    def clones_folder(self) -> Path:
        return self.state_folder / "policy-repos"

    def clone_folder(self, policy_repo: str) -> Path:
        """The bare clone of `[policy_repo.<name>]`."""
        return self.clones_folder / f"{policy_repo}.git"
