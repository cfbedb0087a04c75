"""`harness serve`, `reload`, `doctor`, `init`, `policy` and `completion`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer.completion import shell_complete

from cli.completion import policy_repo_names
from cli.options import LOCAL, CommandGroup, Json, Server, checked
from cli.output import complain, print_json, print_result
from harness_policy.text import counted, printable

if TYPE_CHECKING:
    from policy_service.serve import Serving

app = CommandGroup()
repo_commands = CommandGroup(help="Keep rules in a git repository that a team reviews.", no_args_is_help=True)
app.add_typer(repo_commands, name="policy")


@app.command("serve")
def run_service(
    background: Annotated[bool, typer.Option("--background", hidden=True)] = False, as_json: Json = False
) -> None:
    """Evaluate the rules on live events.

    It runs until stopped with Ctrl-C or SIGTERM. `harness service start` runs it in the background.
    """
    from policy_service.config.home import Home
    from policy_service.runtime import logs
    from policy_service.serve import serve, serve_in_background
    from policy_service.workflows.service import remember_operator

    def announce(ready: "Serving") -> None:
        remember_operator(Home.of_user())
        # Standard error is the log. One write, since a caller may close the pipe after the first line.
        lines = [f"Serving {counted(ready.rules, 'rule')} on {printable(str(ready.socket))}"]
        lines += [printable(f"Following {path}") for path in ready.follows]
        lines += [printable(f"warning: {each.one_line}") for each in ready.findings]
        text = ready.model_dump_json(ensure_ascii=True) if as_json else "\n".join(lines)
        print(text + "\n", end="", flush=True)

    if background:
        serve_in_background(Home.of_user())
        return
    logs.configure()
    serve(Home.of_user(), announce)


@app.command()
def reload(as_json: Json = False, server: Server = LOCAL) -> None:
    """Have the service read policy.toml and the rules again.

    After a fault it keeps what it has.
    """

    result = server.connect().admin.reload()
    if as_json:
        print_json(result)
        return
    for finding in result.findings:
        complain("warning", finding.one_line)
    if result.needs_restart:
        complain("warning", "[server] has another address or certificate; restart the service to use it")
    rules = counted(result.rules, "rule")
    print(f"Reloaded {rules}." if result.reloaded else f"The service is not running. It would load {rules}.")


@app.command()
def doctor(
    notify: Annotated[
        bool, typer.Option("--notify", help="Instead, send a test to each destination under [notify].")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check the configuration, rules, hooks and service.

    It sends a trial call through each installed hook. It exits 1 on a failure, not on a warning.
    """
    if not (_try_notify if notify else _check)(as_json):
        raise typer.Exit(1)


def _check(as_json: bool) -> bool:
    from policy_service.config.home import Home
    from policy_service.workflows.doctor import examine

    result = examine(Home.of_user())
    if as_json:
        print_json(result)
        return result.ok
    for finding in result.findings:
        print(f"{finding.severity}: " + "\n  ".join(map(printable, finding.problem.split("\n"))))
        print(f"  remedy: {printable(finding.remedy)}")
    if (managed := result.managed) and not managed.distrust:
        parts = {"enforce": managed.enforce, "policy repos": managed.policy_repos, "hub": [managed.hub or ""]}
        said = "; ".join(f"{label} {', '.join(given)}" for label, given in parts.items() if any(given))
        print(printable(f"From {managed.path}: {said or 'nothing'}."))
    if result.store_bytes:
        print(f"The store takes {result.store_bytes / 1e6:,.1f} MB.")
    failures = sum(finding.severity == "failure" for finding in result.findings)
    tally = f"{counted(failures, 'failure')}, {counted(len(result.findings) - failures, 'warning')}"
    service = "running" if result.service_running else "not running"
    print(f"{tally if result.findings else 'No problems found'}. The service is {service}.")
    return result.ok


def _try_notify(as_json: bool) -> bool:

    result = LOCAL.connect().admin.try_notify()
    if as_json:
        print_json(result)
    else:
        for each in result.deliveries:
            print(
                f"{'failure' if each.failure else 'ok'}: {each.destination} {each.failure or 'took the test'}"
            )
    return not any(each.failure for each in result.deliveries)


@app.command("init")
def first_config(as_json: Json = False) -> None:
    """Write a commented first policy.toml.

    It names the transcripts that are found, and never overwrites.
    """
    from cli.reports.policy import print_first_config
    from policy_service.config.home import Home
    from policy_service.workflows.init import write_first_config

    print_result(write_first_config(Home.of_user()), as_json, print_first_config)


@repo_commands.command("init")
def new_repo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    within: Annotated[
        str | None,
        typer.Option("--folder", metavar="PATH", help="DIR is a project's checkout; keep its rules in PATH."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a policy repo.

    That is a git repository with an example rule, its tests, and workflows for review.
    """
    from cli.reports.policy import print_new_folder, print_new_repo
    from policy_service.config.home import Home
    from policy_service.config.remotes import folder_in_repo
    from policy_service.workflows.init import add_policy_folder, create_policy_repo

    config_file = Home.of_user().config_file
    if within is None:
        print_result(create_policy_repo(folder), as_json, print_new_repo, config_file)
    else:
        added = add_policy_folder(folder, checked("--folder", folder_in_repo, within))
        print_result(added, as_json, print_new_folder, config_file)


@repo_commands.command("sync")
def sync_repos(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="Which policy repo; by default, each one.",
            autocompletion=policy_repo_names,
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Fetch the policy repos, and load the rules at their branches' tips."""
    from cli.reports.policy import print_sync
    from policy_service.config.home import Home
    from policy_service.runtime.workspace import Workspace
    from policy_service.workflows.sync import sync

    result = sync(Workspace(Home.of_user()), name)
    print_result(result, as_json, print_sync)
    if not result.ok:
        raise typer.Exit(1)


@app.command()
def completion(
    context: typer.Context,
    shell: Annotated[
        Literal["bash", "zsh", "fish"], typer.Argument(metavar="SHELL", help="bash, zsh or fish.")
    ],
) -> None:
    """Print the script that makes TAB work in a shell.

    It is for the name that you call the program by.

    \b
    ~/.bashrc                   eval "$(harness completion bash)"
    ~/.zshrc, after compinit    eval "$(harness completion zsh)"
    ~/.config/fish/config.fish  harness completion fish | source
    """
    root = context.find_root()
    name = root.command_path
    variable = f"_{name}_COMPLETE".replace("-", "_").upper()
    raise typer.Exit(shell_complete(root.command, {}, name, variable, f"source_{shell}"))
