"""What `harness graph sync` prints."""

from collections.abc import Sequence

from cli.output import complain
from fleet_memory.facts.anchor_checks import FactOutcome
from harness_policy.text import counted, printable
from policy_service.workflows.graph_sync.run import GraphSync, SyncedRepo


def print_graph_sync(result: GraphSync) -> None:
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


def _standing(repo: SyncedRepo) -> str:
    commit = repo.commit[:12]
    if repo.state == "failed":
        return f"failed; it stays at {commit}" if commit else "failed"
    moved = "rewritten to" if repo.rewritten else "updated to" if repo.commit != repo.previous else "still at"
    return f"{repo.repo}@{repo.branch} {'up to date at' if repo.state == 'unchanged' else moved} {commit}"


def _print_facts(outcomes: Sequence[FactOutcome]) -> None:
    for each in outcomes:
        print(f"  {each.outcome:<8} {each.fact}  {printable(each.detail)}")
