"""The six screens, and the way to anything that has an id."""

from cli.console.pages import ask, board, facts, feed, fires, graph, rules
from cli.console.sheet import NodeLink, Page, Prompt
from harness_policy.nodes import parse_node
from policy_engine.rules.rule import as_fire_id


def first_pages() -> list[Page]:
    return [feed.Feed(), board.BoardPage(), rules.Rules(), graph.Start(), facts.FactsPage(), ask.Questions()]


def page_at(target: Page | NodeLink) -> Page:
    if isinstance(target, Page):
        return target
    return graph.Files(target.node) if target.files else graph.NodePage(target.node)


def _page_of(typed: str) -> Page:
    if typed.startswith("fact-"):
        return facts.FactPage(typed)
    return fires.Explained(typed) if as_fire_id(typed) else graph.NodePage(parse_node(typed).id)


GO_TO = Prompt(
    "g", "go", "Go to a node, a fact or a fire", "harness:NAME, run:NAME#7, file:REPO:PATH", _page_of
)
