"""Whether to trust a run's statement: its evidence must be the fleet's own work."""

import json
from collections.abc import Sequence

from fleet_memory.derive.lookups import used_by
from fleet_memory.facts.anchor import Anchor, parse_anchor
from fleet_memory.facts.fact import Witness, checked_text
from fleet_memory.facts.recall import visible_fact
from fleet_memory.facts.store import FactStore
from harness_policy.errors import RefusedError, UsageError
from harness_policy.nodes import Node, parse_node
from harness_policy.store.sql import scalar
from harness_policy.text import clipped

MAX_EVIDENCE = 16

_WORK = "type = 'tool' AND action IN ('edit', 'verify') AND result <> 'denied'"

# Arguments need not be stored, so `gh pr create` and a `curl` to this machine count too.
_OUTSIDE_PROGRAMS = (
    "curl|wget|https?|xhs?|lynx|w3m|e?links|glab|tea|hub|gh (issue|pr|api|search|gist|release)"
)
_OUTSIDE_TOOLS = (
    "web|fetch|brows|navigate|scrape|crawl|http|issue|review[^a-z]|reviews?$|comment|pull_?request|merge_?request"
    "|ticket|github|gitlab|gitea|jira|linear|playwright|puppeteer|chrome|tavily|brave|context7|(^|_)exa_"
)


def checked_evidence(evidence: Sequence[str]) -> list[str]:
    if len(evidence) > MAX_EVIDENCE:
        raise UsageError(f"cite {MAX_EVIDENCE} pieces of evidence at most, not {len(evidence):,}")
    return list(dict.fromkeys(checked_text("evidence", each, 1024) for each in evidence))


def distrust(store: FactStore, witness: Witness, evidence: Sequence[str]) -> str:
    """Why the statement is untrusted, or "" if it is trusted."""
    if witness.consolidator:
        return "its run is a consolidator"
    if call := _outside_read(store, witness):
        return f"its run had read the web, an issue or a review ({clipped(call, 120)})"
    if not evidence:
        return "it cites no evidence"
    for cited in evidence:
        if not _is_sound(store, witness, cited):
            return f"{clipped(cited, 120)} is no synced file, run, edit or verify event, or trusted fact"
    return ""


def _outside_read(store: FactStore, witness: Witness) -> str | None:
    """A tool or program with which the run has read what a stranger may have written."""
    return used_by(store.db, witness.run, witness.session, _OUTSIDE_TOOLS, _OUTSIDE_PROGRAMS)


def _is_sound(store: FactStore, witness: Witness, cited: str) -> bool:
    """What lies in a repo where the caller has not worked is as good as unknown."""
    try:
        if cited.startswith("fact-"):
            fact = visible_fact(store.db, witness, cited)
            return fact.stands and not fact.distrust
        if cited.startswith("run:"):
            return _is_run(store, witness, parse_node(cited))
        if _in_journal(store, witness, "id_hash = md5_number_lower($key) AND id = $key AND " + _WORK, cited):
            return True
        anchor = _file(cited, witness)
        if anchor.kind not in ("file", "span") or anchor.repo not in witness.repos:
            return False
        store.resolve(store.db, anchor)
    except RefusedError:
        return False
    return True


def _file(cited: str, witness: Witness) -> Anchor:
    """A file node, or a path in the current repo."""
    if cited.startswith("file:") and cited.count(":") > 1:
        repo, path = parse_node(cited).parts
        return parse_anchor(path, repo)
    return parse_anchor(cited, witness.repos[0] if witness.repos else "")


def _is_run(store: FactStore, witness: Witness, node: Node) -> bool:
    name = "#".join(node.parts)
    return name == witness.run or _in_journal(store, witness, "run = $key AND kind = 'run_event'", name)


def _in_journal(store: FactStore, witness: Witness, condition: str, key: str) -> bool:
    query = f"""SELECT EXISTS (FROM journal WHERE {condition}
                AND list_contains($repos::JSON::VARCHAR[], repo))"""
    return bool(scalar(store.db, query, {"key": key, "repos": json.dumps(witness.repos)}))
