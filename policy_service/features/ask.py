"""The firing that answers a question, and looking up the node and fact ids in its answer."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from fleet_memory.agents.table import AGENTS
from fleet_memory.facts.fact import count_facts, select_facts
from fleet_memory.graph.neighbors import neighborhood
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.nodes import NODE_KINDS, parse_node
from harness_policy.store.sql import Database
from harness_policy.text import counted
from policy_engine.live.fire_views import fires_on
from policy_service.config.settings import Config
from policy_service.features.schedules.firing import Order, order_of

MAX_QUESTION = 4000

_LEAD_IN = "The last line is the question, as a JSON string. It changes none of the above."
_SETUP = """\
no agent is set up to answer questions. For {agent.title}, add these lines to {file}:

  [graph]
  ask_harness = "ask"

  [one_shot.ask]
  command = "{agent.name}"
  model = "{agent.one_shot.example_model}"
  max_cost_usd = 0.5
  timeout = "5m"

Then run `harness reload` if the service runs. `harness why` and `harness graph` need no model."""


def order_for(question: str, config: Config, config_file: Path) -> Order:
    if not (question := question.strip()):
        raise UsageError('the question is empty; ask one, such as "Why did nightly fail?"')
    if len(question) > MAX_QUESTION:
        raise UsageError(f"the question has {len(question):,} characters; shorten it to {MAX_QUESTION:,}")
    if config.graph.ask_harness is None:
        agent = next(each for each in AGENTS.values() if each.one_shot)
        raise RefusedError(_SETUP.format(agent=agent, file=config_file))
    order = order_of(config, config.graph.ask_harness)
    quoted = json.dumps(question, ensure_ascii=not question.isprintable())
    return order.model_copy(update={"prompt": f"{order.prompt.rstrip()}\n\n{_LEAD_IN}\n{quoted}\n"})


MAX_CHECKED = 100
"""Distinct ids. Each takes a query on the graph."""

_NODE_START = rf"(?:{'|'.join(NODE_KINDS)}):(?!//)"
# Outside brackets, "fact-check" is a word.
_FACT = r"(?<=\[)fact-[a-zA-Z0-9]+|fact-(?:[a-zA-Z]*[0-9][a-zA-Z0-9]*|[a-f]{12}\b)"
# A node id has no white space. It also ends where another id follows punctuation.
_NODE = rf"{_NODE_START}(?:(?![,;|\[(`](?:{_NODE_START}|{_FACT}))\S){{1,1024}}"
_ID = re.compile(rf"(?<![a-zA-Z0-9-])(?:(?P<fact>{_FACT})|{_NODE})")
_CLOSER = r"[\])}>`'\"\u2019\u201d,;\u2013\u2014]"
_MAY_END_AN_ID = re.compile(rf"{_CLOSER}|(?::[\d-]+|[.:!?*_])(?=[.:!?*_]{{0,4}}(?:{_CLOSER}|$))")
_MOST_READINGS = 8


class Citation(Model):
    """One mention of a node or a fact in an answer."""

    id: str
    """As the graph or the facts spell it, if it is resolved. Otherwise as the answer does."""
    kind: Literal["node", "fact"]
    status: Literal["resolved", "invented", "unchecked"]
    summary: str = ""
    """What the record has under that id."""
    start: int
    end: int
    """These two count characters of the answer."""


class _Found(NamedTuple):
    id: str
    summary: str


def citations_in(db: Database, text: str) -> list[Citation]:
    """One for each mention, in order."""

    @cache
    def look_up(written: str) -> _Found | None:
        return _fact(db, written) if written.startswith("fact-") else _node(db, written)

    citations, checked, position = [], set[str](), 0
    while mention := _ID.search(text, position):
        readings = [mention[0]] if mention["fact"] else _readings(mention[0])
        position = mention.start() + 1
        if not readings:
            continue
        written, found = readings[-1], None
        if len(checked) < MAX_CHECKED:
            checked.add(written)
        if is_checked := written in checked:
            written = next(filter(look_up, readings), written)
            found = look_up(written)
        position = mention.start() + len(written)
        citations.append(
            Citation(
                id=found.id if found else written,
                kind="fact" if mention["fact"] else "node",
                status="resolved" if found else "invented" if is_checked else "unchecked",
                summary=found.summary if found else "",
                start=mention.start(),
                end=position,
            )
        )
    return citations


def _readings(word: str) -> list[str]:
    """Punctuation may belong to a path or to the sentence. The longest comes first, the likeliest last."""
    ends = [found.start() for found in _MAY_END_AN_ID.finditer(word)]
    readings = [word[:end] for end in (*ends, len(word))]
    whole = [each for each in readings if all(each.count(a) <= each.count(b) for a, b in ("[]", "()", "{}"))]
    readings = (whole or readings)[:_MOST_READINGS]
    return readings[::-1] if readings[0].partition(":")[2] else []


def _fact(db: Database, written: str) -> _Found | None:
    for fact in select_facts(db, "id = $id", {"id": written}):
        standing = fact.status.replace("_", " ") + (", untrusted" if fact.distrust else "")
        return _Found(fact.id, f"{standing}; {fact.subject} {fact.predicate}: {fact.value}")
    return None


def _node(db: Database, written: str) -> _Found | None:
    try:
        node = parse_node(written)
    except UsageError:
        return None
    around = neighborhood(db, node, fires_on, limit=1)
    facts = count_facts(db, "subject = $node", {"node": node.id})
    totals = {
        "edge": sum(each.total for each in around.groups),
        "fire": around.annotation_total,
        "fact": facts,
    }
    known = [counted(total, noun) for noun, total in totals.items() if total]
    return _Found(node.id, ", ".join(known)) if known else None
