"""A node with its neighbours, and where a walk through the graph starts."""

from dataclasses import dataclass, replace
from functools import partial

from cli.console.pages import facts, fires
from cli.console.pages.cells import (
    LINK_COLUMNS,
    PAGE,
    ago,
    link_row,
    page_keys,
    page_note,
    run_hops,
    short_name,
    word,
)
from cli.console.sheet import Action, Block, Cell, Column, Hop, Page, Prose, Row, Sheet, Table, empty
from cli.reports.graph import ending
from cli.reports.why import story_lines
from fleet_memory.graph.neighbors import Annotation, EdgeGroup, Neighbor
from harness_policy.nodes import node_id, parse_node, run_node
from policy_service.api.facts import FactFilter
from policy_service.api.graph import Landmark, NeighborsRequest, WhyRequest
from policy_service.api.groups import Api

_OF_EACH_KIND = 5
_FIRST_EDGES = ("spawned", "in_repo", "on_branch", "edited")
_FILE_EDGES = ("edited", "verified", "read")


class Start(Page):
    """The Graph screen: the repos, harnesses and latest runs."""

    title = "Graph"
    store_use = "read"

    def load(self, api: Api) -> Sheet:
        found = api.graph.landmarks()
        if not found.runs:
            return empty("The graph is empty.", "`harness ingest` builds it from your agents' transcripts.")

        def table(title: str, kind: str, marks: list[Landmark]) -> Table:
            node = run_node if kind == "run" else partial(node_id, kind)
            rows = [_node_row(node(each.name), when=ago(each.last_event)) for each in marks]
            return Table(title, LINK_COLUMNS, rows, f"{len(rows):,}", aligned=True)

        return Sheet(
            [
                Prose("Choose a repo, a harness or a run; tab skips ahead. g goes to any id.", "dim"),
                table("Repos", "repo", sorted(found.repos, key=lambda each: each.name)),
                table("Harnesses", "harness", sorted(found.harnesses, key=lambda each: each.name)),
                table("Latest runs", "run", found.runs),
            ]
        )


@dataclass(frozen=True)
class NodePage(Page):
    """A node with its annotations, facts and neighbours."""

    id: str

    @property
    def title(self) -> str:
        return f"{self.id.partition(':')[0].replace('_', ' ')} {short_name(self.id)}"

    def load(self, api: Api) -> Sheet:
        found = api.graph.neighbors(NeighborsRequest(node=self.id, limit=_OF_EACH_KIND))
        known = api.facts.listing(FactFilter(subject=self.id, tell=False))
        notes = [_note_row(each) for each in found.annotations]
        if not (found.groups or notes or known.facts):
            return empty(
                f"The graph has nothing at {self.id}.", "Press g to type another id, or 4 to browse."
            )
        groups = sorted(found.groups, key=lambda each: (*_FIRST_EDGES, each.edge).index(each.edge))
        blocks: list[Block] = [
            Prose(self.id, "dim"),
            Table(
                "Annotations",
                [Column(), Column(fit="end"), Column(fit="end"), Column(fit="right")],
                notes,
                page_note(0, len(notes), found.annotation_total),
            ),
            facts.fact_table("Facts", known),
            *(_group_table(self.id, group) for group in groups),
        ]
        return Sheet(blocks, _node_keys(self.id))


@dataclass(frozen=True)
class Files(Page):
    """The files that a run touched."""

    run: str

    store_use = "read"

    @property
    def title(self) -> str:
        return f"files of {short_name(self.run)}"

    def load(self, api: Api) -> Sheet:
        groups = api.graph.neighbors(NeighborsRequest(node=self.run, limit=PAGE)).groups
        tables = [
            _group_table(self.run, each) for edge in _FILE_EDGES for each in groups if each.edge == edge
        ]
        keys = [Hop("r", "run", NodePage(self.run))]
        return Sheet(tables, keys) if tables else empty("This run touched no file of a repo.", actions=keys)


@dataclass(frozen=True)
class Edges(Page):
    """A node's edges of one kind and direction."""

    node: str
    edge: str
    direction: str
    offset: int = 0

    store_use = "read"

    @property
    def title(self) -> str:
        return self.edge

    def load(self, api: Api) -> Sheet:
        request = NeighborsRequest(node=self.node, edge=self.edge, offset=self.offset, limit=PAGE)
        for group in api.graph.neighbors(request).groups:
            if group.direction == self.direction:
                rows = _neighbor_rows(self.node, group)
                note = page_note(self.offset, len(rows), group.total)
                turns = page_keys(
                    self.offset, group.total, partial(Edges, self.node, self.edge, self.direction)
                )
                return Sheet([Table(_heading(group), LINK_COLUMNS, rows, note)], turns)
        return empty("These edges are gone.")


@dataclass(frozen=True)
class Story(Page):
    """What happened in a run, or in a harness's latest."""

    name: str

    store_use = "read"
    title = "what happened"

    def load(self, api: Api) -> Sheet:
        story = api.graph.why_run(WhyRequest(name=self.name, commands="if_allowed"))
        return Sheet([Prose("\n".join(story_lines(story)))], run_hops(story.brief.run))


def _node_row(node: str, remark: str = "", when: Cell = "", key: str = "") -> Row:
    """On the graph's own pages, where `w` has no other meaning."""
    row = link_row(node, remark, when, key)
    return replace(row, actions=[*row.actions, _story_key(node)]) if node.startswith("run:") else row


def _story_key(node: str) -> Hop:
    return Hop("w", "what happened", Story(short_name(node)))


def _node_keys(node: str) -> list[Action]:
    kind = node.partition(":")[0]
    story = [_story_key(node)] if kind in ("run", "harness") else []
    return [*story, *([Hop("f", "files", Files(node))] if kind == "run" else [])]


def _heading(group: EdgeGroup) -> str:
    edge = group.edge.replace("_", " ")
    return f"{edge} →" if group.direction == "out" else f"← {edge}"


def _group_table(node: str, group: EdgeGroup) -> Table:
    rows = _neighbor_rows(node, group)
    if more := group.total - len(rows):
        every = Hop("enter", "list all", Edges(node, group.edge, group.direction))
        rows.append(Row("more", [(f"… and {more:,} more", "dim")], [every]))
    return Table(_heading(group), LINK_COLUMNS, rows, f"{group.total:,}", aligned=True)


def _neighbor_rows(node: str, group: EdgeGroup) -> list[Row]:
    def row(each: Neighbor) -> Row:
        other = parse_node(each.node)
        is_foreign = (
            other.kind != "repo" and not node.startswith("run:") and other.repo != parse_node(node).repo
        )
        detail = f"{each.detail} {ending(group, each)}".strip()
        remarks = (detail, is_foreign and other.repo, each.source_pruned and "source pruned")
        remark = ", ".join(text for text in remarks if text)
        return _node_row(each.node, remark, ago(each.since), f"{each.node} {each.since}")

    return [row(each) for each in group.neighbors]


def _note_row(note: Annotation) -> Row:
    cells = [word(note.level), (note.rule, "bold"), note.message, ago(note.at)]
    return Row(note.fire_id, cells, [*fires.fire_hops(note.fire_id, ""), *fires.verdict_keys(note.fire_id)])
