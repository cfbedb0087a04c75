"""What a harness that has opted in is told at its start."""

import json

from fleet_memory.facts.recall import recall
from fleet_memory.graph.presence import who_is_here
from fleet_memory.wrapper import MAX_ITEM_BYTES, Item, Wrapped, wrap
from harness_policy.store.sql import Database, run
from harness_policy.text import clipped
from policy_service.features.calling import CallingAgent
from policy_service.features.episodes import recalled_episodes
from policy_service.features.facts import observed_facts, open_facts
from policy_service.features.mcp.tools.facts import witness_of
from policy_service.features.mcp.tools.fleet import collisions, second_of
from policy_service.runtime.workspace import Workspace

_MOST_COLLISIONS = 3
_MOST_OUTCOMES = 5
_MOST_FACTS = 5
_MOST_EPISODES = 3
_PATIENCE_SECONDS = 0.25
"""A start waits no longer than this for an external provider."""
_FOOTER_BYTES = 200

# A run that named no repo has nothing of any project's to give away.
_OUTCOMES = f"""
    SELECT run, outcome, reason, at_us FROM journal
    WHERE type = 'closed' AND harness = $harness AND run NOT IN (
        SELECT run FROM journal WHERE kind = 'run_event' AND harness = $harness AND repo <> ''
        GROUP BY run HAVING NOT bool_or(list_contains($repos::JSON::VARCHAR[], repo)))
    ORDER BY at_us DESC, run LIMIT {_MOST_OUTCOMES}"""


def briefing_for(workspace: Workspace, agent: CallingAgent) -> Wrapped:
    cap, witness = workspace.config.memory.briefing.max_bytes, witness_of(workspace, agent)
    with workspace.reading() as db:
        colliding = collisions(who_is_here(db, workspace.now(), repos=agent.repos), agent)
        outcomes = _outcomes(db, agent)
    items = [*colliding[:_MOST_COLLISIONS], *outcomes]
    # Only as many facts as are sure to fit: one that is served costs this run its vote.
    room = (cap - len(wrap(items).text.encode()) - _FOOTER_BYTES) // (MAX_ITEM_BYTES + 2)
    observed = observed_facts(workspace, witness.repos)
    with open_facts(workspace) as store:
        facts, more = recall(store, witness, observed, limit=min(room, _MOST_FACTS))
    episodes, degraded = recalled_episodes(workspace, "", agent.repos, _MOST_EPISODES, _PATIENCE_SECONDS)
    total = len(colliding) + len(outcomes) + len(facts) + more + len(episodes)
    return wrap([*items, *facts, *episodes], total=total, degraded=degraded, max_bytes=cap)


def _outcomes(db: Database, agent: CallingAgent) -> list[Item]:
    rows = run(db, _OUTCOMES, {"harness": agent.harness, "repos": json.dumps(agent.repos)}).fetchall()
    lines = [
        f"{name} closed at {second_of(at)}: {outcome or 'outcome not recorded'}"
        + (f" ({clipped(reason, 80)})" if reason else "")
        for name, outcome, reason, at in rows
    ]
    return [Item(id=agent.harness, kind="recent_outcomes", text="\n".join(lines))] if lines else []
