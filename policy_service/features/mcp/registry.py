"""Every tool, and who gets it."""

from policy_service.features.mcp.tool import Tool
from policy_service.features.mcp.tools import asking, facts, fleet, incidents, rules

_ALL = (
    Tool(
        fleet.who_else_is_here,
        "List the other agents at work in your repos, the files that they are editing, and collisions. "
        "Ask before you edit a file that others may be changing.",
    ),
    Tool(
        fleet.am_i_looping,
        "Tell how many times in a row you have made your latest call, and how the past runs ended that "
        "looped on it. Ask when you are making no progress.",
        for_work=True,
    ),
    Tool(
        facts.recall,
        "Search what earlier agents and the operator found out about your repos (facts), and what past runs "
        "did there (episodes). It also knows which test, lint and build commands pass there.",
        for_work=True,
    ),
    Tool(
        fleet.graph_neighbors,
        "List a node's edges in the fleet graph, newest first: which runs edited a file, what a run touched.",
    ),
    Tool(
        facts.record_fact,
        "Record something lasting that you have found out, for the agents after you. Stating a known fact "
        "again supports it. A run may record 20.",
        writes=True,
    ),
    Tool(
        facts.vote_fact,
        "Support or contradict a fact that an agent recorded, after you have checked it. One vote for each.",
        writes=True,
    ),
    Tool(
        facts.reverify_fact,
        "With no arguments, list the oldest suspect facts of your repos. Check each against the code, then "
        "renew or end it. A run may judge 5.",
        roles=("consolidator",),
        writes=True,
    ),
    Tool(
        incidents.list_incidents,
        "List the fleet's runs that ended badly, newest first, after a count of each sort of bad ending. "
        "An incident's id is its run.",
        roles=("miner", "asker"),
        heavy=True,
    ),
    Tool(
        incidents.run_events,
        "List one run's events, newest first, with the fields that a rule can read.",
        roles=("miner", "asker"),
    ),
    Tool(
        asking.why_run,
        "Tell what a run did, which rules fired, and how it and the five runs before it ended.",
        roles=("asker",),
    ),
    Tool(asking.why_branch, "Tell what changed on a branch since its last green run.", roles=("asker",)),
    Tool(
        asking.list_fires,
        "List the rules' live fires, newest first. The status is what was done.",
        roles=("asker",),
    ),
    Tool(
        asking.list_facts,
        "List what agents and the operator have found out, in every repo, newest first.",
        roles=("asker",),
    ),
    Tool(
        rules.rule_reference, "Read how a rule is written, or which fields each event has.", roles=("miner",)
    ),
    Tool(
        rules.list_rules,
        "List the loaded rules, each with its condition and its mode.",
        roles=("miner", "asker"),
    ),
    Tool(
        rules.propose_rule,
        "Backtest a rule on the last 30 days, and store it for the operator to review. A stored rule "
        "never runs by itself. Try it with dry_run first; a run may store 10.",
        roles=("miner",),
        writes=True,
        heavy=True,
    ),
)

TOOLS = {tool.name: tool for tool in _ALL}
