"""`harness rules proposals`."""

from typing import Annotated

import typer

from cli.options import Json
from cli.output import print_json
from harness_policy.errors import UsageError

app = typer.Typer()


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
    from policy_service.rpc.connect import connect

    if discard and name is None:
        raise UsageError("say which to discard: harness rules proposals NAME --discard")
    if everything and name is not None:
        raise UsageError("--all is for the list; leave it out, or leave out the name")
    store = connect().proposals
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
