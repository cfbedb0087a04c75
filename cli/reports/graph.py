"""Presence, a node's neighbours, a rebuild and a sync in the terminal. Ids are never cut."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from backtest.wording import length, minute, moment
from cli.output import complain, report
from cli.reports.layout import labelled
from fleet_memory.facts.anchor_checks import FactOutcome
from fleet_memory.graph.neighbors import EdgeGroup, Neighbor, Neighborhood
from fleet_memory.graph.presence import Presence
from fleet_memory.graph.rebuild import Rebuild
from harness_policy.text import counted, printable
from policy_service.api.graph import WhoRequest

if TYPE_CHECKING:
    from policy_service.workflows.graph_sync.run import GraphSync, RepoSyncResult

_MOST_FILES = 5


def print_presence(presence: Presence, asked: WhoRequest) -> None:
    if not presence.runs:
        where = f" in {asked.repos[0]}" if asked.repos else ""
        what = "No run is open" if asked.path in ("", ".") else f"No open run is editing {asked.path}"
        print(printable(f"{what}{where}."))
        return
    with report() as out:
        for repo, runs in groupby(presence.runs, lambda each: each.repo):
            labelled(out, "", repo or "No repo yet", margin=0, style="bold")
            for each in runs:
                branch = f" on {each.branch}" if each.branch else ""
                seen = f"last seen {length(presence.at - each.last_event)} ago"
                labelled(out, "", f"{each.run}{branch}", seen, margin=2)
                for file in each.files[:_MOST_FILES]:
                    note, style = (" (collision)", "red") if file.colliding else ("", "")
                    labelled(out, "", file.path + note, margin=4, style=style)
                if (more := len(each.files) - _MOST_FILES) > 0:
                    labelled(out, "", f"and {counted(more, 'more file')}", margin=4)
        for collision in presence.collisions:
            out.print()
            heading = f"Collision on the {collision.scope} {collision.name} of {collision.repo}"
            labelled(out, "", heading, margin=0, style="bold red")
            labelled(out, "", *collision.runs, margin=2)


def print_neighborhood(found: Neighborhood, edge: str | None) -> None:
    if not found.groups and not found.annotations:
        print(printable(f"The graph has no {edge + ' ' if edge else ''}edge at {found.node}."))
        return
    with report() as out:
        labelled(out, "", found.node, margin=0, style="bold")
        for group in found.groups:
            arrow = f"{group.edge} ->" if group.direction == "out" else f"<- {group.edge}"
            out.print(f"\n{arrow} ({group.total:,})", style="bold")
            for each in group.neighbors:
                words = (
                    minute(each.since),
                    each.node,
                    each.detail,
                    ending(group, each),
                    each.source_pruned and "(source pruned)",
                )
                out.print(printable("  " + "  ".join(word for word in words if word)), soft_wrap=True)
            if group.next_offset:
                more = group.total - group.next_offset
                out.print(f"  {more:,} more: --edge {group.edge} --offset {group.next_offset}", style="dim")
        if found.annotations:
            out.print(f"\nNotes ({found.annotation_total:,})", style="bold")
        for note in found.annotations:
            labelled(out, "", f"{moment(note.at)} {note.rule}: {note.message}", margin=2)
        out.print("\nTimes are UTC, and say when each began.")


def ending(group: EdgeGroup, neighbor: Neighbor) -> str:
    """Only where it is news: a run's edges all end with the run."""
    is_news = group.edge in ("depends_on", "queued")
    return f"(until {minute(neighbor.until)})" if neighbor.until and is_news else ""


def print_rebuild(result: Rebuild, checked: bool) -> None:
    for each in result.differences:
        fault = "missing" if each.missing else "without a source"
        span = f"from {moment(each.since)}" + (f" to {moment(each.until)}" if each.until else "")
        print(printable(f"{fault}: {each.from_node} {each.edge} {each.to_node}, {span}"))
    sizes = f"{counted(sum(result.nodes.values()), 'node')}, {counted(sum(result.edges.values()), 'edge')}"
    print(sizes + (f" ({result.source_pruned:,} with their source pruned)" if result.source_pruned else ""))
    print(f"Digest {result.digest}")
    wrong = counted(result.differing, "edge")
    if not result.ok:
        remedy = "; `harness graph rebuild` repairs that" if checked else ", and still does"
        print(f"Failed: the stored graph differs from its sources in {wrong}{remedy}.")
    else:
        print(f"Repaired {wrong}." if result.differing else "The stored graph agrees with its sources.")


def print_graph_sync(result: "GraphSync") -> None:
    for repo in result.repos:
        for warning in repo.warnings:
            complain("warning", f"{repo.name}: {warning}")
        if repo.error:
            complain("error", f"{repo.name}: {repo.error}")
        print(printable(f"{repo.name}: {_standing(repo)}"))
        counts = (
            (repo.pulls, "pull request", "new or merged"),
            (repo.edges_added, "edge", "added"),
            (repo.edges_ended, "edge", "ended"),
        )
        if said := [f"{counted(number, noun)} {what}" for number, noun, what in counts if number]:
            print(f"  {', '.join(said)}")
        if repo.state == "updated" and not repo.previous and not repo.has_forge:
            print("  Pull requests are read only with a credential_file.")
        _print_facts(repo.facts)
    if result.agent_facts:
        print("Agents have been upgraded:")
        _print_facts(result.agent_facts)


def _standing(repo: "RepoSyncResult") -> str:
    commit = repo.commit[:12]
    if repo.state == "failed":
        return f"failed; it stays at {commit}" if commit else "failed"
    moved = "rewritten to" if repo.rewritten else "updated to" if repo.commit != repo.previous else "still at"
    return f"{repo.repo}@{repo.branch} {'up to date at' if repo.state == 'unchanged' else moved} {commit}"


def _print_facts(outcomes: Sequence[FactOutcome]) -> None:
    for each in outcomes:
        print(f"  {each.outcome:<8} {each.fact}  {printable(each.detail)}")
