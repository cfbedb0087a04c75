"""Recalling, recording and judging facts. An exposure is committed before any answer."""

from typing import Literal

from pydantic import Field

from fleet_memory.facts import recall as serving
from fleet_memory.facts import recording, reverify
from fleet_memory.facts.fact import MAX_VALUE, Predicate, Stance, Statement, Witness
from fleet_memory.wrapper import Item, Wrapped, wrap
from harness_policy.errors import UsageError
from harness_policy.models import Model
from policy_service.features.calling import CallingAgent
from policy_service.features.episodes import recalled_episodes
from policy_service.features.facts import observed_facts, open_facts
from policy_service.features.mcp.tool import NO_REPO
from policy_service.runtime.workspace import Workspace

# Together they always fit an answer, so that no fact counts as shown that the wrapper left out.
_MOST_FACTS = 10
_MOST_EPISODES = 5

_ANCHORS = (
    "What it depends on, so that it turns suspect when that changes: PATH, PATH:FIRST-LAST, "
    "dependency:ECOSYSTEM/MODULE, agent:NAME@VERSION or pull_request:NUMBER."
)
_EVIDENCE = "What shows it: paths, run:<harness>#<id>, or facts' ids. Without any it is marked untrusted."
_LATEST_REPO = """SELECT arg_max(repo, (time_us, seq)) FROM journal
                  WHERE kind = 'run_event' AND run = ? AND repo <> ''"""
_OUTCOMES = {
    "recorded": "It is recorded.",
    "voted": "This run's vote is recorded.",
    "unchanged": "Nothing changed: this run or the operator has said so before.",
}


class RecallQuery(Model):
    query: str = Field(
        "", max_length=2000, description="Words to look for. Without any, the best and latest."
    )
    subject: str = Field("", description="Only facts about this node, such as file:<repo>:<path>.")


class Finding(Model):
    subject: str = Field(description="A node, such as file:<repo>:<path>, repo:<repo> or tool:<name>.")
    predicate: Predicate
    value: str = Field(description=f"What holds, in up to {MAX_VALUE} characters.")
    anchors: list[str] = Field([], description=_ANCHORS)
    evidence: list[str] = Field([], description=_EVIDENCE)
    repo: str = Field("", description="By default the subject's, else the one that you are working in.")


class Ballot(Model):
    id: str
    stance: Stance
    reason: str = ""
    evidence: list[str] = Field([], description=_EVIDENCE)


class Reverification(Model):
    id: str = Field("", description="Leave it out to get the facts that this run may still judge.")
    verdict: Literal["renew", "end", ""] = ""
    reason: str = ""
    anchors: list[str] = Field([], description="To renew it at other anchors than its own.")


def witness_of(workspace: Workspace, agent: CallingAgent) -> Witness:
    current = None
    if agent.run and len(agent.repos) > 1:
        with workspace.reading() as db:
            ((current,),) = db.execute(_LATEST_REPO, [agent.run]).fetchall()
    return Witness(
        run=agent.run,
        repos=tuple(sorted(agent.repos, key=lambda repo: repo != current)),
        harness=agent.harness,
        session=agent.session,
        model=agent.model,
        consolidator="consolidator" in agent.roles,
    )


def recall(workspace: Workspace, agent: CallingAgent, asked: RecallQuery) -> Wrapped:
    witness = witness_of(workspace, agent)
    observed = observed_facts(workspace, witness.repos)
    with open_facts(workspace) as store:
        facts, more = serving.recall(
            store, witness, observed, query=asked.query, subject=asked.subject, limit=_MOST_FACTS
        )
    episodes: list[Item] = []
    degraded = [] if agent.repos else [NO_REPO]
    if agent.repos and not asked.subject:
        episodes, degraded = recalled_episodes(workspace, asked.query, agent.repos, _MOST_EPISODES)
    return wrap([*facts, *episodes], total=len(facts) + more + len(episodes), degraded=degraded)


def record_fact(workspace: Workspace, agent: CallingAgent, found: Finding) -> Wrapped:
    statement, witness = (
        Statement.of(found.subject, found.predicate, found.value),
        witness_of(workspace, agent),
    )
    with open_facts(workspace) as store:
        receipt = recording.record_fact(
            store, witness, statement, anchors=found.anchors, evidence=found.evidence, repo=found.repo
        )
    return _acknowledged(receipt)


def vote_fact(workspace: Workspace, agent: CallingAgent, ballot: Ballot) -> Wrapped:
    witness = witness_of(workspace, agent)
    with open_facts(workspace) as store:
        receipt = recording.vote_fact(
            store, witness, ballot.id, ballot.stance, ballot.reason, ballot.evidence
        )
    return _acknowledged(receipt)


def reverify_fact(workspace: Workspace, agent: CallingAgent, asked: Reverification) -> Wrapped:
    """Each answer ends with the facts that are left."""
    if bool(asked.id) != bool(asked.verdict):
        raise UsageError("give both id and verdict, or neither")
    witness, done = witness_of(workspace, agent), []
    with open_facts(workspace) as store:
        if asked.id:
            status = (
                reverify.renew_suspect(store, witness, asked.id, asked.reason, asked.anchors)
                if asked.verdict == "renew"
                else reverify.end_suspect(store, witness, asked.id, asked.reason)
            )
            done.append(Item(id=asked.id, kind="receipt", status=status))
        left = serving.serve(store, witness, reverify.suspect_queue(store, witness))
    return wrap([*done, *left], degraded=[] if agent.repos else [NO_REPO])


def _acknowledged(receipt: recording.Receipt) -> Wrapped:
    lines = [_OUTCOMES[receipt.outcome]]
    if receipt.outcome != "unchanged" and not receipt.counted:
        lines.append("It does not count towards promotion, since this run had been shown the fact.")
    if receipt.distrust:
        lines.append(f"What this run said is marked untrusted: {receipt.distrust}.")
    return wrap([Item(id=receipt.fact, kind="receipt", status=receipt.outcome, text="\n".join(lines))])
