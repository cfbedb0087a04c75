"""Options that mean the same in every command."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeVar

import typer

from cli.completion import policy_repo_names
from cli.output import complain
from harness_policy.errors import RefusedError, UsageError
from harness_policy.text import shell_word

if TYPE_CHECKING:
    from policy_service.api.groups import Api
    from policy_service.runtime.workspace import Showing

_Value = TypeVar("_Value")
_Format = TypeVar("_Format", bound=str)

WithCommands = Annotated[
    bool, typer.Option("--commands", help="Include command text, which only text reports have by default.")
]
FiresPerDay = Annotated[
    float | None, typer.Option(metavar="N", min=0, help="Fail a rule that fires more often.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PolicyRepo = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Which [policy_repo.NAME], if there are several.",
        autocompletion=policy_repo_names,
    ),
]
Since = Annotated[
    str,
    typer.Option(
        metavar="30d|TIME|all", help="Start this long before --until, at this time, or at the first event."
    ),
]
Until = Annotated[
    str | None,
    typer.Option(metavar="TIME|now", help="End at this time (UTC by default), not at the newest event."),
]
Snapshot = Annotated[
    Path | None,
    typer.Option("--journal", metavar="FILE", help="Read this Parquet snapshot in place of the store."),
]


class Server(NamedTuple):
    """The service that a command asks. As a command's parameter `server`, each field is an option."""

    url: Annotated[
        str | None,
        typer.Option("--server", metavar="URL", help="Ask the service at this address, not this machine's."),
    ] = None
    token_file: Annotated[
        Path | None,
        typer.Option(
            "--token-file",
            metavar="FILE",
            help="Read the token for --server here, not in HARNESS_POLICY_TOKEN.",
        ),
    ] = None

    def connect(self, snapshot: Path | None = None) -> "Api":
        from policy_service.rpc.connect import connect

        return connect(snapshot=snapshot, server=self.url, token_file=self.token_file)


LOCAL = Server()


class CommandGroup(typer.Typer):
    """Commands that may take a `server`. Typer has no options that come as a set."""

    def command(self, *arguments: Any, **settings: Any) -> Callable[[Any], Any]:
        register = super().command(*arguments, **settings)
        return lambda command: register(_with_server_options(command))


def _with_server_options(command: Callable[..., None]) -> Callable[..., None]:
    if command.__annotations__.get("server") is not Server:
        return command

    @wraps(command)
    def run(**given: Any) -> None:
        server = Server(*(given.pop(name) for name in Server._fields))
        command(**given, server=server)

    fields = signature(Server).parameters.values()
    parameters = [
        each
        for own in signature(command).parameters.values()
        for each in (fields if own.name == "server" else [own])
    ]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def note_hub(api: "Api", server: Server) -> None:
    """On a member, a report of this machine's history may be taken for the team's."""
    if server.url is None and not api.workspace.snapshot:
        with suppress(RefusedError):  # A running service answers despite a faulty policy.toml.
            if hub := api.workspace.config.hub:
                there = f"--server {shell_word(hub.url)} and a read token"
                complain("note", f"this is only this machine's history; for the team's, add {there}")


def showing(asked: bool, is_text_report: bool = False) -> "Showing":
    """Whether an output gets command text. `asked` is `--commands`."""
    return "yes" if asked else "if_allowed" if is_text_report else "no"


def checked(flag: str, check: Callable[[_Value], _Value], value: _Value) -> _Value:
    """A flag's value, by the check of the setting that it stands for."""
    try:
        return check(value)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def chosen_format(given: _Format | None, as_json: bool) -> _Format | Literal["json"] | None:
    """`--json` is `--format json`."""
    if as_json and given not in (None, "json"):
        raise UsageError(f"--json and --format {given} ask for different reports; give one")
    return "json" if as_json else given
