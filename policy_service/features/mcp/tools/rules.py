"""How rules are written, and which are loaded."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Literal

from pydantic import Field

from aggregates.reference import events_reference
from fleet_memory.wrapper import MAX_ITEM_BYTES, Item, Wrapped, wrap
from harness_policy.models import Model
from policy_service.features.calling import CallingAgent
from policy_service.features.catalog import RuleDetail, Situation
from policy_service.features.mcp.tool import Skip
from policy_service.runtime.policy import loaded_rules
from policy_service.runtime.workspace import Workspace

_PART_BYTES = MAX_ITEM_BYTES - 100
"""Leaves room for the header."""


class ReferenceQuery(Model):
    topic: Literal["language", "events"] = Field("language", description="Read both before you write a rule.")


class RulesQuery(Model):
    skip: Skip = 0


def rule_reference(_: Workspace, __: CallingAgent, query: ReferenceQuery) -> Wrapped:
    if query.topic == "events":
        page = events_reference().partition("-->")[2]
    else:
        page = files(__package__).joinpath("language.md").read_text(encoding="utf-8")
    return wrap(
        Item(id=f"{query.topic}-{number}", kind="reference", untrusted=False, text=part)
        for number, part in enumerate(_parts(page), 1)
    )


def list_rules(workspace: Workspace, _: CallingAgent, query: RulesQuery) -> Wrapped:
    with workspace.reading() as db:
        situation = Situation.of(workspace, db)
    return wrap(_rule(RuleDetail.of(entry, situation)) for entry in loaded_rules(workspace)[query.skip :])


def _rule(rule: RuleDetail) -> Item:
    keys = f"on {rule.on}, level {rule.level}, target {rule.target}, cooldown {rule.cooldown}"
    return Item(
        id=rule.rule,
        kind="rule",
        status=rule.mode,
        source=rule.source,
        untrusted=rule.source != "starter",
        text=f"{rule.description}\n{keys}\n{rule.when}" if rule.when else "It does not load.",
    )


def _parts(page: str) -> Iterator[str]:
    """Whole lines, as many as an item holds."""
    part: list[str] = []
    for line in filter(None, page.splitlines()):
        if sum(len(f"\n> {each}".encode()) for each in (*part, line)) > _PART_BYTES:
            yield "\n".join(part)
            part = []
        part.append(line)
    yield "\n".join(part)
