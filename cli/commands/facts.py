"""`harness facts` and `harness memory weights`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from cli.options import LOCAL, CommandGroup, Json, PolicyRepo, Server, WithCommands, showing
from cli.output import complain, print_json, print_result, wait_aloud
from harness_policy.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from policy_service.api.facts import Facts
    from policy_service.features.fact_views import FactView

app = CommandGroup(help="See what agents found, and decide what the fleet is told.", no_args_is_help=True)

FactId = Annotated[str, typer.Argument(metavar="ID", help="The fact, as `harness facts list` names it.")]
Limit = Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="List at most this many.")]
weights_app = CommandGroup(help="What each model's support for a fact weighs.", no_args_is_help=True)


@app.command("list")
def list_facts(
    subject: Annotated[str, typer.Option(metavar="NODE", help="Only those about this node.")] = "",
    predicate: Annotated[str, typer.Option(metavar="NAME", help="Only those with this predicate.")] = "",
    scope: Annotated[str, typer.Option(metavar="project:REPO|fleet", help="Only those of this scope.")] = "",
    status: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only those with this status. Repeatable.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also list ended and retracted facts.")] = False,
    contradicted: Annotated[bool, typer.Option("--contradicted", help="Only those voted against.")] = False,
    limit: Limit = 100,
    as_json: Json = False,
    commands: WithCommands = False,
    server: Server = LOCAL,
) -> None:
    """List facts, newest first, then those that the journal shows.

    Listing a pending one starts its veto window.
    """
    from cli.reports.facts import print_facts
    from fleet_memory.facts.fact import Status
    from policy_service.api.facts import FactFilter

    known = get_args(Status)
    for each in status or ():
        if each not in known:
            hint = did_you_mean(each, known) or f"; choose from {', '.join(known)}"
            raise UsageError(f'"{each}" is no status{hint}')
    request = FactFilter(
        statuses=status or (known if everything else ()),
        subject=subject,
        predicate=predicate,
        scope=scope,
        contradicted=contradicted,
        limit=limit,
        observed=True,
        commands=showing(commands, not as_json),
    )
    found = server.connect().facts.listing(request)
    _print_list(found) if as_json else print_facts(found)


@app.command()
def recall(
    words: Annotated[list[str], typer.Argument(metavar="QUESTION", help="Such as: how do I run the tests")],
    repo: Annotated[str, typer.Option("--repo", metavar="REPO", help="By default, this folder's.")] = "",
    as_json: Json = False,
    commands: WithCommands = False,
    server: Server = LOCAL,
) -> None:
    """Search a repo's facts, as its agents do."""
    from cli.reports.facts import print_recalled
    from fleet_memory.calls.places import Places
    from policy_service.api.facts import FactQuery
    from policy_service.config.home import Home
    from policy_service.config.loading import load_config

    repo = (
        repo or Places(load_config(Home.of_user().config_file).source_settings).locate(str(Path.cwd())).repo
    )
    request = FactQuery(query=" ".join(words), repo=repo, commands=showing(commands, not as_json))
    found = server.connect().facts.recall(request)
    _print_list(found) if as_json else print_recalled(found, repo)


@app.command()
def pending(limit: Limit = 100, as_json: Json = False, server: Server = LOCAL) -> None:
    """List the facts on their way to the whole fleet.

    This starts their veto windows.
    """
    from cli.reports.facts import print_pending
    from policy_service.api.facts import FactPaging

    found = server.connect().facts.pending(FactPaging(limit=limit))
    _print_list(found) if as_json else print_pending(found)


@app.command()
def show(fact: FactId, as_json: Json = False, commands: WithCommands = False, server: Server = LOCAL) -> None:
    """Show a fact with its anchors, evidence and history."""
    from cli.reports.facts import print_detail
    from policy_service.api.facts import FactId

    request = FactId(id=fact, commands=showing(commands, not as_json))
    print_result(server.connect().facts.show(request), as_json, print_detail)


@app.command()
def why(fact: FactId, as_json: Json = False, server: Server = LOCAL) -> None:
    """Show the arithmetic of a fact's confidence and of its promotion."""
    from cli.reports.facts import print_reckoning
    from policy_service.api.facts import FactId

    request = FactId(id=fact, commands=showing(False, not as_json))
    print_result(server.connect().facts.why(request), as_json, print_reckoning)


@app.command("assert")
def assert_fact(
    subject: Annotated[str, typer.Option(metavar="NODE", help="What it is about, such as file:REPO:PATH.")],
    predicate: Annotated[str, typer.Option(metavar="NAME", help="Such as flaky, requires or convention.")],
    value: Annotated[str, typer.Option(metavar="TEXT", help="What holds, in up to 280 characters.")],
    scope: Annotated[
        str, typer.Option(metavar="project:REPO|fleet", help="Who is told. By default, the subject's repo.")
    ] = "",
    anchor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHERE",
            help="What makes it suspect by changing: PATH, PATH:FIRST-LAST, dependency:ECOSYSTEM/MODULE, "
            "agent:NAME@VERSION or pull_request:NUMBER. Repeatable.",
        ),
    ] = None,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Record a fact of your own. Asserting a suspect one again renews it."""
    from policy_service.api.facts import Assertion

    request = Assertion(subject=subject, predicate=predicate, value=value, scope=scope, anchors=anchor or [])
    _print_outcome(server.connect().facts.assert_fact(request), as_json)


@app.command()
def retract(
    fact: FactId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept in the fact's history.")] = "",
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Withdraw a wrong fact. Nobody can record it again for 90 days."""
    from policy_service.api.facts import Retraction

    _print_outcome(server.connect().facts.retract(Retraction(id=fact, reason=reason)), as_json)


@app.command()
def promote(fact: FactId, as_json: Json = False, server: Server = LOCAL) -> None:
    """Give a fact to the whole fleet now, whatever its votes and its source."""
    from policy_service.api.facts import FactId

    _print_outcome(server.connect().facts.promote(FactId(id=fact)), as_json)


def _print_list(found: "Facts") -> None:
    print_json(found.facts)
    if found.omitted:
        complain("warning", f"{found.omitted:,} more are left out; raise --limit")


def _print_outcome(fact: "FactView", as_json: bool) -> None:
    from cli.reports.facts import print_outcome

    print_result(fact, as_json, print_outcome)


@weights_app.command()
def refresh(
    swe_bench: Annotated[
        str | None, typer.Option(metavar="URL|FILE", help="SWE-bench's leaderboards.json.")
    ] = None,
    aider_polyglot: Annotated[
        str | None, typer.Option(metavar="URL|FILE", help="Aider's polyglot_leaderboard.yml.")
    ] = None,
    policy_repo: PolicyRepo = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and open nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Propose public rankings as weights.

    It opens a pull request in the policy repo, and applies nothing.
    """
    from cli.reports.facts import print_refresh
    from policy_service.workflows.weights import refresh_weights

    given = {"swe-bench-verified": swe_bench, "aider-polyglot": aider_polyglot}
    if not (sources := {name: source for name, source in given.items() if source}):
        raise UsageError("give a ranking's URL or file with --swe-bench, --aider-polyglot or both")
    result = refresh_weights(LOCAL.connect(), sources, policy_repo, dry_run=dry_run, sleep=wait_aloud)
    print_result(result, as_json, print_refresh)
