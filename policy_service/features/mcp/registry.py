"""Every tool, and who gets it."""

from policy_service.features.mcp.tool import Tool
from policy_service.features.mcp.tools import asking, facts, fleet, incidents, proposing, rules

_ALL = (
    Tool(
        "who_else_is_here",
        "List the other agents at work in your repos, the files that they are editing, and collisions. "
        "Ask before you edit a file that others may be changing.",
        fleet.WhoQuery,
        fleet.who_else_is_here,
    ),
    Tool(
        "am_i_looping",
        "Tell how many times in a row you have made your latest call, and how the past runs ended that "
        "looped on it. Ask when you are making no progress.",
        fleet.NoArguments,
        fleet.am_i_looping,
        for_work=True,
    ),
    Tool(
        "recall",
        "Search what earlier agents and the operator found out about your repos (facts), and what past runs "
        "did there (episodes).",
        facts.RecallQuery,
        facts.recall,
        for_work=True,
    ),
    Tool(
        "graph_neighbors",
        "List a node's edges in the fleet graph, newest first: which runs edited a file, what a run touched.",
        fleet.NeighborsQuery,
        fleet.graph_neighbors,
    ),
    Tool(
        "record_fact",
        "Record something lasting that you have found out, for the agents after you. Stating a known fact "
        "again supports it. A run may record 20.",
        facts.Finding,
        facts.record_fact,
        writes=True,
    ),
    Tool(
        "vote_fact",
        "Support or contradict a fact that an agent recorded, after you have checked it. One vote for each.",
        facts.Ballot,
        facts.vote_fact,
        writes=True,
    ),
    Tool(
        "reverify_fact",
        "With no arguments, list the oldest suspect facts of your repos. Check each against the code, then "
        "renew or end it. A run may judge 5.",
        facts.Reverification,
        facts.reverify_fact,
        roles=("consolidator",),
        writes=True,
    ),
    Tool(
        "list_incidents",
        "List the fleet's runs that ended badly, newest first, after a count of each sort of bad ending. "
        "An incident's id is its run.",
        incidents.IncidentsQuery,
        incidents.list_incidents,
        roles=("miner", "asker"),
        heavy=True,
    ),
    Tool(
        "run_events",
        "List one run's events, newest first, with the fields that a rule can read.",
        incidents.RunQuery,
        incidents.run_events,
        roles=("miner", "asker"),
    ),
    Tool(
        "why_run",
        "Tell what a run did, which rules fired, and how it and the five runs before it ended.",
        asking.RunQuery,
        asking.why_run,
        roles=("asker",),
    ),
    Tool(
        "why_branch",
        "Tell what changed on a branch since its last green run.",
        asking.BranchQuery,
        asking.why_branch,
        roles=("asker",),
    ),
    Tool(
        "list_fires",
        "List the rules' live fires, newest first. The status is what was done.",
        asking.FiresQuery,
        asking.list_fires,
        roles=("asker",),
    ),
    Tool(
        "list_facts",
        "List what agents and the operator have found out, in every repo, newest first.",
        asking.FactsQuery,
        asking.list_facts,
        roles=("asker",),
    ),
    Tool(
        "rule_reference",
        "Read how a rule is written, or which fields each event has.",
        rules.ReferenceQuery,
        rules.rule_reference,
        roles=("miner",),
    ),
    Tool(
        "list_rules",
        "List the loaded rules, each with its condition and its mode.",
        rules.RulesQuery,
        rules.list_rules,
        roles=("miner", "asker"),
    ),
    Tool(
        "propose_rule",
        "Backtest a rule on the last 30 days, and store it for the operator to review. A stored rule "
        "never runs by itself. Try it with dry_run first; a run may store 10.",
        proposing.Proposal,
        proposing.propose_rule,
        roles=("miner",),
        writes=True,
        heavy=True,
    ),
)

TOOLS = {tool.name: tool for tool in _ALL}
