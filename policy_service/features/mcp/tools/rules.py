"""How rules are written, which are loaded, and a miner's one write: proposing another."""

import json
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from itertools import islice
from typing import Literal

from pydantic import Field

from aggregates.reference import events_reference
from fleet_memory.wrapper import MAX_ITEM_BYTES, Item, Wrapped, wrap
from harness_policy.models import Model
from policy_service.config.access import Caller
from policy_service.features.calling import CallingAgent
from policy_service.features.catalog import RuleDetail, Situation
from policy_service.features.mcp.tool import REFUSAL, Skip
from policy_service.features.proposals.intake import store_proposal
from policy_service.features.proposals.models import ProposalAnswer, ProposalDraft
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
    items = (item for entry in loaded_rules(workspace) for item in _rule(RuleDetail.of(entry, situation)))
    return wrap(islice(items, query.skip, None))


def _rule(rule: RuleDetail) -> Iterator[Item]:
    """A long rule goes on in further items with its name."""
    keys = f"on {rule.on}, level {rule.level}, target {rule.target}, cooldown {rule.cooldown}"
    text = f"{rule.description}\n{keys}\n{rule.when}" if rule.when else "It does not load."
    for part in _parts("\n".join(map(str.strip, text.splitlines()))):
        yield Item(
            id=rule.rule,
            kind="rule",
            status=rule.mode,
            source=rule.source,
            untrusted=rule.source != "starter",
            text=part,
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


_RULE_KEYS = ("name", "description", "on", "when", "level", "target", "cooldown", "message")


# The values are left to the proposal store, which refuses each fault by name.
class Proposal(Model):
    name: str = Field(description="Up to 63 lower-case letters, digits and hyphens, starting with a letter.")
    description: str = Field(description="What it catches, in one line of up to 200 characters.")
    on: str = Field("run_event", description="call, turn_end, run_event, graph_event, fact_event or tick.")
    when: str = Field(description="The condition, in CEL; see rule_reference.")
    level: str = Field("notify", description="annotate or notify.")
    target: str = Field("run", description="run, harness, repo, node or fleet.")
    cooldown: str = Field("1h", description="From 1m to 7d.")
    message: str = Field(description="What the operator reads when it fires, in up to 280 characters.")
    rationale: str = Field("", description="Why it is worth having, in up to 2,000 characters.")
    evidence: list[str] = Field([], description="1 to 50 ids of the runs or events that led you to it.")
    dry_run: bool = Field(False, description="Only check and backtest it.")


def propose_rule(workspace: Workspace, miner: CallingAgent, proposal: Proposal) -> Wrapped:
    text = "".join(f"{key} = {_toml_string(key, getattr(proposal, key))}\n" for key in _RULE_KEYS)
    draft = ProposalDraft(
        text=text, rationale=proposal.rationale, evidence=proposal.evidence, dry_run=proposal.dry_run
    )
    answer = store_proposal(replace(workspace, caller=Caller(miner_run=miner.run)), draft)
    return wrap(_items(draft, answer))


def _items(draft: ProposalDraft, answer: ProposalAnswer) -> Iterator[Item]:
    status = "stored" if answer.stored else "dry_run" if draft.dry_run else "refused"
    # The lines that a fault names are this text's.
    shown = draft.text if any(each.reason == "invalid_rule" for each in answer.refusals) else ""
    yield Item(id=answer.rule, kind="proposal", status=status, text=shown)
    for each in answer.refusals:
        yield Item(id=each.reason, kind="objection" if draft.dry_run else REFUSAL, text=each.message)
    if backtest := answer.backtest:
        figures = json.dumps(backtest.model_dump(mode="json", exclude={"in_words"}))
        yield Item(id=answer.rule, kind="backtest", text=f"{figures}\n{backtest.in_words}")


def _toml_string(key: str, value: str) -> str:
    """A reviewer reads the condition, so it goes unescaped where it can."""
    if key == "when" and "'''" not in value and value.replace("\n", "").isprintable():
        return f"'''\n{value.strip()}\n'''"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
