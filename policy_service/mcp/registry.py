"""Every tool, and who gets it."""

from policy_service.mcp.tool import Tool
from policy_service.mcp.tools import incidents, proposing, rules

_ALL = (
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
