"""What the operator must hear at a start or a reload, without thinking of `harness doctor`."""

from collections.abc import Iterator
from pathlib import Path

from aggregates.sql import Database
from policy_engine.live.standing import Policy
from policy_service.config import Config
from policy_service.doctor.finding import Finding
from policy_service.doctor.rules import check_loading
from policy_service.doctor.setup import check_setup, check_unfollowed


def check_start(db: Database, policy: Policy, config: Config, config_file: Path) -> Iterator[Finding]:
    yield from check_loading(db, policy)
    yield from check_setup(config, config_file)
    yield from check_unfollowed(config, config_file)
