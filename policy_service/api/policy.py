"""The rules that run, whether the service is up or down."""

from aggregates.sql import Database
from policy_engine.live.standing import Policy, Standing, standings
from policy_service.api.choice import loaded_rules
from policy_service.workspace import Workspace


def load_policy(workspace: Workspace) -> Policy:
    rules = workspace.config.memory.rules
    return Policy(tuple(loaded_rules(workspace)), rules.enforce, rules.shadow_period)


def running_rules(workspace: Workspace, db: Database) -> list[Standing]:
    """What the service runs now, or would run if it started."""
    return workspace.service.desk.running if workspace.service else standings(db, load_policy(workspace))
