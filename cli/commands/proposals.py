"""`harness rules mine`, `propose` and `proposals`."""

from typing import TYPE_CHECKING, Annotated

import typer

from cli.completion import own_rule_names
from cli.options import LOCAL, CommandGroup, Json, PolicyRepo, Server, Since, Snapshot, Until
from cli.output import complain, print_json, wait_aloud
from harness_policy.errors import UsageError
from harness_policy.text import clipped, printable

if TYPE_CHECKING:
    from policy_service.workflows.propose.results import ProposalOutcome

app = CommandGroup()


@app.command()
def mine(
    since: Since = "all",
    until: Until = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the rules, and store none.")] = False,
    as_json: Json = False,
    snapshot: Snapshot = None,
) -> None:
    """Find rules in your history, with no model.

    It looks for early signs of bad endings, and stores them as proposals.
    """
    from cli.reports.proposals import notes, print_mined
    from policy_service.api.proposals import MineRequest

    mining, request = LOCAL.connect(snapshot).proposals, MineRequest(since=since, until=until)
    result = mining.find_signs(request) if dry_run or snapshot else mining.mine(request)
    if as_json:
        print_json(result.rules)
        for note in notes(result):
            complain("note", note)
    else:
        print_mined(result)


@app.command()
def propose(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME|FILE|FOLDER]...",
            help="Your own rules, or stored proposals. By default, the proposals that wait.",
            autocompletion=own_rule_names,
        ),
    ] = None,
    policy_repo: PolicyRepo = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing, and show each pull request's body.")
    ] = False,
    as_json: Json = False,
    server: Server = LOCAL,
) -> None:
    """Open a pull request with a rule, its tests and its backtest."""
    from backtest.testing.files import read_with_tests
    from cli.rule_arguments import own_path
    from policy_service.workflows.propose import run
    from policy_service.workflows.propose.results import (
        Proposed,
        ProposedRule,
        stored_proposal,
        waiting_names,
    )

    api = server.connect()
    proposals = [] if arguments else [stored_proposal(api, name) for name in waiting_names(api)]
    for argument in arguments or ():
        if path := own_path(argument):
            proposals += [ProposedRule(rule=pair.rule, tests=pair.tests) for pair in read_with_tests(path)]
        else:
            proposals.append(stored_proposal(api, argument))
    if proposals:
        result = run.propose(api, proposals, policy_repo, dry_run=dry_run, sleep=wait_aloud)
    else:
        result = Proposed()
        complain("note", "no stored proposal is waiting; to propose a rule of your own, give its file")
    if as_json:
        print_json(result.outcomes)
    else:
        for outcome in result.outcomes:
            _print_outcome(outcome, dry_run)
    for label, messages in (("warning", result.warnings), ("error", result.errors)):
        for message in messages:
            complain(label, message)
    if not result.ok:
        raise typer.Exit(1)


def _print_outcome(outcome: "ProposalOutcome", dry_run: bool) -> None:
    state = "unchanged" if outcome.unchanged else outcome.state
    would = "would be " if dry_run and outcome.body is not None else ""
    lines = [f"{outcome.rule}: {would}{state} {outcome.url or ''}".rstrip()]
    lines += [f"  {line}" for line in (outcome.detail or "").splitlines()]
    if outcome.comment:
        lines += ["  last review comment:"]
        lines += [f"  > {line}" for line in clipped(outcome.comment, 2000).splitlines()]
    for line in lines:
        print(printable(line))
    if outcome.body is not None:
        # The zero-width spaces that disarm mentions would only clutter a terminal.
        body = outcome.body.replace("\N{ZERO WIDTH SPACE}", "").split("\n")
        print("", *map(printable, body), sep="\n")


@app.command()
def proposals(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Show this one in full.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also list those that no longer wait.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Drop NAME, and refuse its expression from now on.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List, show or discard the rules that miners have stored."""
    from cli.reports.proposals import print_proposal, print_proposals
    from policy_service.api.proposals import ProposalFilter, ProposalName

    if discard and name is None:
        raise UsageError("say which to discard: harness rules proposals NAME --discard")
    if everything and name is not None:
        raise UsageError("--all is for the list; leave it out, or leave out the name")
    store = LOCAL.connect().proposals
    if name is None:
        listed = store.listing(ProposalFilter(only_waiting=not everything)).proposals
        if as_json:
            print_json(listed)
        else:
            print_proposals(listed, everything)
    elif as_json:
        print_json((store.discard if discard else store.get)(ProposalName(rule=name)))
    elif discard:
        print(f"{store.discard(ProposalName(rule=name)).rule}: discarded")
    else:
        print_proposal(store.get(ProposalName(rule=name)))
